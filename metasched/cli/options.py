"""The arguments that several commands share."""

from typing import Annotated

from typer import Argument, Option

Source = Annotated[
    str,
    Argument(
        metavar="WORKLOAD", help="An operator from `metasched ops`, file.py:name, or file.json."
    ),
]
Parameters = Annotated[
    list[str] | None, Argument(metavar="[NAME=VALUE]...", help="The operator's parameters.")
]
TargetSpec = Annotated[str, Option("--target", help="One of `metasched targets`.")]
Location = Annotated[
    str | None,
    Option(
        "--database", help="A file or a SQLAlchemy URL. Default: METASCHED_DB, then your own file."
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
