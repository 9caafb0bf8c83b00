"""The report's page. It needs no other file, and users' text is escaped."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib import resources

import jinja2

from metasched.backends.table import backend_for
from metasched.errors import TuningError
from metasched.figures import counted, duration, listed_types
from metasched.record import ALONE, IN_MODEL
from metasched.report.doubts import doubts_about
from metasched.report.study import Study, with_micro_sign
from metasched.runtime.engine.signature import Signature
from metasched.runtime.roofline import Roofline
from metasched.storage.open import Database
from metasched.target.target import Target
from metasched.version import VERSION
from metasched.workload import Workload

_MOST_PREDICTED = 2000
_MOST_PREDICTED_FOR_EACH = 500


def report_page(
    store: Database,
    name: str,
    workloads: Mapping[Workload, int],
    target: Target,
    *,
    is_model: bool,
    signature: Signature | None = None,
    nodes: Mapping[Workload, Sequence[Sequence[str]]] | None = None,
) -> str:
    """A model has a `signature`. `nodes` names those that each layer of a workload computes."""
    most = min(_MOST_PREDICTED // max(len(workloads), 1) + 1, _MOST_PREDICTED_FOR_EACH)
    conditions = IN_MODEL if is_model else ALONE
    studies = [
        Study(store, each, target, conditions, layers, most) for each, layers in workloads.items()
    ]
    studies.sort(key=lambda each: -each.expected)
    if not any(each.trials or each.best for each in studies):
        others = sorted({key for each in studies for key in each.other_targets})
        remedy = f", only for {', '.join(others)}" if others else "; run `metasched tune` first"
        raise TuningError(f"no record of {name!r} is stored for {target}{remedy}")
    total, timed_on = sum(each.total for each in studies), studies[0].target_key
    roof = _roof(target, timed_on) if total else None
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return (
        environment.from_string(_static("report.html"))
        .render(
            name=name,
            inputs=listed_types(list(signature.inputs.values()))
            if signature
            else studies[0].inputs,
            summary=_summary(studies, total, is_model=is_model),
            target=timed_on,
            version=VERSION,
            is_model=is_model,
            signature=signature,
            studies=studies,
            nodes=nodes or {},
            total=sum(each.expected for each in studies),
            counted=counted,
            roof=roof,
            doubts_about=roof and partial(doubts_about, roof, target),
            style=_static("look.css"),
            script=_static("plot.js") + _static("report.js"),
        )
        .lstrip()
    )


def _summary(studies: Sequence[Study], total: float, *, is_model: bool) -> str:
    if not is_model:
        return f"Best {studies[0].speed}" if total else studies[0].speed.capitalize()
    tuned = sum(bool(each.best) for each in studies)
    layers = f", whose layers sum to {with_micro_sign(duration(total))}" * bool(total)
    if total and tuned < len(studies):
        whole = with_micro_sign(duration(sum(each.expected for each in studies)))
        layers += f"; with estimates for the others, about {whole}"
    return f"{tuned} of {counted(len(studies), 'workload')} tuned{layers}"


def _static(name: str) -> str:
    return resources.files(__package__).joinpath("static", name).read_text("utf-8")


def _roof(target: Target, timed_on: str) -> Roofline | None:
    """With the threads that the records had, which need not be the target's."""
    return backend_for(target).roofline(Target(timed_on)) if target.runs_here else None
