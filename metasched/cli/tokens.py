"""`metasched token`."""

import json
from typing import Annotated

from typer import Argument, Option, Typer

from metasched.cli.administration import administered
from metasched.cli.display import print_table
from metasched.cli.options import AsJson, Location
from metasched.figures import plain

token = Typer(help="Create, list or revoke a service's tokens.", no_args_is_help=True)


@token.command()
def create(
    role: Annotated[str, Option(help="read, submit, worker or admin.")],
    name: Annotated[str | None, Option(help="Whose it is. Records note it.")] = None,
    database: Location = None,
) -> None:
    """Print a new token. Only its hash is stored."""
    from metasched.messages.base import checked
    from metasched.messages.tokens import NewToken

    wanted = checked(NewToken, role=role.strip().lower(), name=name)
    print(administered(database).create_token(wanted).token)


@token.command("list")
def list_tokens(database: Location = None, as_json: AsJson = False) -> None:
    """List the tokens, without their secrets."""
    tokens = administered(database).tokens()
    if as_json:
        print(json.dumps([each.model_dump(mode="json") for each in tokens]))
        return
    rows = [
        (
            x.id,
            x.name,
            x.role,
            *(f"{t:%Y-%m-%d %H:%M}" if t else "" for t in (x.created_at, x.revoked_at)),
        )
        for x in tokens
    ]
    print_table([("ID", "NAME", "ROLE", "CREATED (UTC)", "REVOKED"), *rows])


@token.command()
def revoke(
    id: Annotated[int, Argument(min=1, max=1 << 62, help="From `metasched token list`.")],
    database: Location = None,
) -> None:
    """Revoke a token. It fails from the next request on."""
    print(f"revoked {plain(administered(database).revoke_token(id).label)}")
