"""What commands do with a model's file."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from typer import Exit

import metasched
from metasched.cli.display import showing
from metasched.cli.statuses import INTERRUPTED
from metasched.cli.workloads import names_a_model
from metasched.errors import ArgumentError
from metasched.figures import plain

if TYPE_CHECKING:
    from metasched.model.model import Model
    from metasched.model.progress import ModelProgress

_SHAPE = re.compile(r"\s*(?P<name>.*\S)\s*=\s*(?P<sizes>(\d{1,13}\s*[x×,]\s*)*\d{1,13})?\s*", re.I)
_ROWS_WHILE_TUNING = 16
_USUAL_STATE = "auto"


class ModelFlags(NamedTuple):
    shapes: Sequence[str] | None
    typical: Sequence[str] | None
    state: Sequence[str] | None
    winograd: bool


def model_in(
    source: str | None, parameters: Sequence[str] | None, flags: ModelFlags
) -> Model | None:
    """None if the source is no model's file."""
    if not (source and names_a_model(source)):
        given = {"--shape": flags.shapes, "--typical": flags.typical, "--state": flags.state}
        for flag, value in (*given.items(), ("--no-winograd", not flags.winograd)):
            if value:
                other = f", not for {source!r}" if source else ""
                kinds = ".onnx" if flag == "--state" else ".onnx or .pt2"
                raise ArgumentError(f"{flag} is for a model's {kinds} file{other}")
        return None
    if parameters:
        raise ArgumentError(f"a model takes --shape NAME=1x128, not {parameters[0]!r}")
    shapes, typical = (
        _sizes("--shape", flags.shapes or ()),
        _sizes("--typical", flags.typical or ()),
    )
    if not _is_from_torch(source):
        state = _feedback(flags.state or ())
        return metasched.load_onnx(
            source, shapes, typical=typical, state=state, winograd=flags.winograd
        )
    if flags.state:
        raise ArgumentError("--state is for a model's .onnx file")
    return metasched.load_torch(source, shapes=shapes, typical=typical, winograd=flags.winograd)


def _is_from_torch(source: str) -> bool:
    return source.lower().endswith(".pt2")


def _sizes(flag: str, words: Sequence[str]) -> dict[str, list[int]]:
    sizes: dict[str, list[int]] = {}
    for word in words:
        if not (match := _SHAPE.fullmatch(word)):
            raise ArgumentError(f"{flag} is written NAME=128 or NAME=1x128, not {word[:80]!r}")
        if match["name"] in sizes:
            raise ArgumentError(f"the shape of {match['name']!r} is given twice")
        sizes[match["name"]] = list(map(int, re.findall(r"\d+", match["sizes"] or "")))
    return sizes


def _feedback(words: Sequence[str]) -> dict[str, str] | bool | None:
    if [word.strip().lower() for word in words] == [_USUAL_STATE]:
        return True
    pairs: dict[str, str] = {}
    for word in words:
        fed, _, feeding = (part.strip() for part in word.partition("="))
        if not (fed and feeding):
            raise ArgumentError(
                f"--state is written INPUT=OUTPUT, or once as {_USUAL_STATE}, not {word[:80]!r}"
            )
        if fed in pairs:
            raise ArgumentError(f"the output that feeds {fed!r} is given twice")
        pairs[fed] = feeding
    return pairs or None


def model_files(source: str) -> list[Path]:
    if _is_from_torch(source):
        return [Path(source)]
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
        if typical := _typical_sizes(model):
            print(plain("at " + ", ".join(f"{name} = {size}" for name, size in typical.items())))
    if interrupted:
        raise Exit(INTERRUPTED)


def _typical_sizes(model: Model) -> dict[str, int]:
    from metasched.model.model import signature_for

    signature = signature_for(model)
    return dict(zip(signature.dims, signature.typical, strict=True))


def _as_data(model: Model, progress: ModelProgress) -> dict[str, object]:
    workloads = [
        {"workload": x.workload.name, "key": x.workload.key, "layers": x.layers}
        | {"share": x.share, "trials": x.trials, "latency": x.best}
        for x in progress.workloads
    ]
    whole: dict[str, object] = {
        "model": model.name,
        "target": progress.target,
        "latency": progress.latency,
        "gain": progress.gain,
    }
    whole |= {"typical": typical} if (typical := _typical_sizes(model)) else {}
    return whole | {"trials": progress.trials, "seconds": progress.seconds, "workloads": workloads}
