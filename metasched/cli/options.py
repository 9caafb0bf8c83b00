"""The arguments that several commands share."""

from typing import Annotated

from typer import Argument, Option

from metasched.cli.quantities import count, duration, quantity
from metasched.errors import ArgumentError
from metasched.storage.open import service_url

Source = Annotated[
    str,
    Argument(
        metavar="WORKLOAD",
        help="An operator from `metasched ops`, file.py:name, file.json, model.onnx or .pt2.",
    ),
]
STORED = Argument(metavar="WORKLOAD", help="A key from `metasched best`, or what `tune` takes.")
Stored = Annotated[str, STORED]
Parameters = Annotated[
    list[str] | None, Argument(metavar="[NAME=VALUE]...", help="The operator's parameters.")
]
Shapes = Annotated[
    list[str] | None,
    Option("--shape", metavar="NAME=1x128", help="Fix a model's input, or a named dimension."),
]
Typical = Annotated[
    list[str] | None,
    Option("--typical", metavar="NAME=128", help="Tune at this size, and leave it open."),
]
Feedback = Annotated[
    list[str] | None,
    Option("--state", metavar="INPUT=OUTPUT", help="Feed an input from the run before; or auto."),
]
Winograd = Annotated[
    bool, Option("--winograd/--no-winograd", help="Let a model's convolutions use Winograd.")
]
TargetSpec = Annotated[str, Option("--target", help="One of `metasched targets`.")]
Location = Annotated[
    str | None,
    Option("--database", help="A file or a URL. Default: METASCHED_DB, then your own file."),
]
Url = Annotated[
    str | None,
    Option("--url", "--database", envvar="METASCHED_URL", help="The service, as http://host:8000."),
]
Trials = Annotated[
    int | None, quantity(count, "Stop after this many new candidates, as 500 or 2k.")
]
Seconds = Annotated[
    float | None, quantity(duration, "Stop after this much wall time, as 90 or 2m.")
]
Seed = Annotated[int | None, Option(help="Seed the search and its data.")]
Scheduler = Annotated[
    str | None, Option("--cluster", metavar="ADDRESS", help="Measure on this Dask cluster's nodes.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def chosen_url(given: str | None) -> str:
    if url := given or service_url(None):
        return url
    raise ArgumentError("name the service with --url, or set METASCHED_URL")
