"""What `tune` and `submit` do with an ONNX file."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Exit

import metasched
from metasched.cli.display import showing
from metasched.cli.statuses import INTERRUPTED
from metasched.errors import ArgumentError
from metasched.figures import plain

if TYPE_CHECKING:
    from metasched.model.model import Model
    from metasched.model.progress import ModelProgress

_SHAPE = re.compile(r"\s*(?P<name>.*\S)\s*=\s*(?P<sizes>(\d{1,13}\s*[x×,]\s*)*\d{1,13})?\s*", re.I)
_ROWS_WHILE_TUNING = 16


def model_in(
    source: str,
    parameters: Sequence[str] | None,
    shapes: Sequence[str] | None,
    winograd: bool = True,
) -> Model | None:
    """None if the source is no ONNX file."""
    if not source.lower().endswith(".onnx"):
        if shapes:
            raise ArgumentError(f"--shape is for a model's .onnx file, not for {source!r}")
        if not winograd:
            raise ArgumentError(f"--no-winograd is for a model's .onnx file, not for {source!r}")
        return None
    if parameters:
        raise ArgumentError(f"a model takes --shape NAME=1x128, not {parameters[0]!r}")
    sizes: dict[str, list[int]] = {}
    for word in shapes or ():
        if not (match := _SHAPE.fullmatch(word)):
            raise ArgumentError(f"--shape is written NAME=1x128, not {word[:80]!r}")
        if match["name"] in sizes:
            raise ArgumentError(f"the shape of {match['name']!r} is given twice")
        sizes[match["name"]] = list(map(int, re.findall(r"\d+", match["sizes"] or "")))
    model: Model = metasched.load_onnx(source, sizes, winograd=winograd)
    return model


def model_files(source: str) -> list[Path]:
    from metasched.model.from_onnx.sources import files_of_model  # Late, since it loads `onnx`.

    return files_of_model(Path(source))


def tune_model(model: Model, target: str, options: dict[str, Any], *, as_json: bool) -> None:
    latest: ModelProgress | None = None
    interrupted = False
    try:
        with showing() as show:

            def report(progress: ModelProgress) -> None:
                nonlocal latest
                latest = progress
                summary = f"{plain(model.name)}: {progress.summary()}"
                table = progress.table()[: _ROWS_WHILE_TUNING + 1]
                show(summary, "\n".join([*table, summary]), False)

            latest = metasched.tune_model(model, target, progress=report, **options)
    except KeyboardInterrupt:
        print("interrupted; everything measured so far is stored", file=sys.stderr)
        interrupted = True
    if latest and as_json:
        print(json.dumps(_as_data(model, latest) | {"interrupted": interrupted}))
    elif latest:
        print(*latest.table(), f"{plain(model.name)}: {latest.summary()}", sep="\n")
    if interrupted:
        raise Exit(INTERRUPTED)


def _as_data(model: Model, progress: ModelProgress) -> dict[str, object]:
    workloads = [
        {"workload": x.workload.name, "key": x.workload.key, "layers": x.layers}
        | {"share": x.share, "trials": x.trials, "latency": x.best}
        for x in progress.workloads
    ]
    whole = {"model": model.name, "target": progress.target, "latency": progress.latency}
    return whole | {"trials": progress.trials, "seconds": progress.seconds, "workloads": workloads}
