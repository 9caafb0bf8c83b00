"""The entry point, which turns errors into one line and an exit status."""

import atexit
import gc
import sys
import warnings

from typer import Typer

from metasched.cli import administration, listings, queue, serving, stored, taking, tokens, tuning
from metasched.errors import ArgumentError, Error, TargetError, WorkloadError
from metasched.figures import plain

FAILED, WRONG_USE = 1, 2

app = Typer(
    help="Find fast, checked schedules for tensor computations.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(tuning.tune, listings.ops, listings.targets, stored.best, stored.show),
    *(taking.report, taking.export),
    *(serving.serve, serving.worker, serving.node, queue.submit, queue.jobs, queue.cancel),
):
    app.command()(command)
app.add_typer(administration.db, name="db")
app.add_typer(tokens.token, name="token")


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {plain(str(message))}\n"
    atexit.register(gc.freeze)  # Collecting the search's caches at exit would take a second.
    try:
        app(prog_name="metasched")
    except Error as error:
        print(f"error: {plain(str(error))}", file=sys.stderr)
        sys.exit(
            WRONG_USE if isinstance(error, WorkloadError | TargetError | ArgumentError) else FAILED
        )
