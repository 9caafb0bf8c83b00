"""Why a kernel lies above the roofline, which nothing should."""

from collections.abc import Sequence

from metasched.report.study import Study
from metasched.runtime.roofline import Roofline
from metasched.target.target import Target

_NOISE = 1.1
_LEAST_CALM = 0.8
_NAMES_SHOWN = 3
_AGAIN = "Write the report again on an idle machine."


def doubts_about(roof: Roofline, target: Target, studies: Sequence[Study]) -> list[str]:
    doubts = []
    if roof.calm < _LEAST_CALM:
        doubts.append(
            f"The machine was busy: the roofline's measurement had only {roof.calm:.0%} of its "
            f"processors' time, so the roof may be too low. {_AGAIN}"
        )
    causes: dict[str, list[tuple[float, str]]] = {}
    for study in studies:
        if study.point:
            intensity, rate, title = study.point
            excess = rate / min(roof.peak, intensity * roof.bandwidth)
            if excess > _NOISE:
                causes.setdefault(_cause(study, rate, roof, target), []).append((excess, title))
    for cause, above in causes.items():
        worst = sorted(above, reverse=True)[:_NAMES_SHOWN]
        listed = ", ".join(f"{title} ({excess:.1f} times)" for excess, title in worst)
        more = f", and {len(above) - len(worst)} more" * (len(above) > len(worst))
        doubts.append(f"Above the roof: {listed}{more}. {cause}")
    return doubts


def _cause(study: Study, rate: float, roof: Roofline, target: Target) -> str:
    if rate <= _NOISE * roof.peak:
        if study.bytes <= target.l3_bytes + target.l2_bytes * target.threads:
            return "The data fits in the caches, which are faster than the memory of the slope."
        return f"Either not all the data is read, or the machine was busy just now. {_AGAIN}"
    steps = {step.primitive for step in study.best.trace.steps} if study.best else set()
    if steps & {"winograd", "skip_masked", "tensorize"}:
        return "The schedule does the counted arithmetic in fewer instructions than plain float32."
    return f"The machine is slower now than when this was timed, as when it is busy. {_AGAIN}"
