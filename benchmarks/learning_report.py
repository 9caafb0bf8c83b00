"""The figures of `learning.py` as JSON, tables and a plot."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

from metasched.cost_model.scores import Scores, mean_of
from metasched.figures import aligned
from strategies import NO_MODEL, WHOLE

RANDOM = "random draws"
_NEAR = 0.97
_MILESTONES = (1, 4, 8, 16, 32, 64, 200)


@dataclass
class Row:
    """Speeds are shares of the best known. A curve has the leader's after each trial."""

    name: str
    best_trace: str
    choices: dict[str, float]
    curves: dict[str, list[float]]
    by_model: Scores | None
    by_estimate: Scores | None
    compile_seconds: float
    short_trials: int


def _mean_after(rows: Sequence[Row], title: str, trials: int) -> float:
    """A search that has ended keeps its last speed."""
    return geometric_mean(row.curves[title][:trials][-1] for row in rows)


def _trials_to_come_near(curve: list[float]) -> int:
    """One more than it made, if it never did."""
    return next((n for n, speed in enumerate(curve, 1) if speed >= _NEAR), len(curve) + 1)


def _choices(rows: Sequence[Row]) -> list[str]:
    lines = [("of the best known", "geometric mean", "least", "")]
    for title in rows[0].choices:
        worst = min(rows, key=lambda row: row.choices[title])
        mean = geometric_mean(row.choices[title] for row in rows)
        lines.append((title, f"{mean:.3f}", f"{worst.choices[title]:.3f}", worst.name))
    return aligned(lines)


def _searches(rows: Sequence[Row]) -> list[str]:
    """Coming near counts only where the estimate's own first choice is not."""
    open_rows = [row for row in rows if row.curves[NO_MODEL][0] < _NEAR] or rows
    lines: list[Sequence[object]] = [
        ("after trials", *_MILESTONES, "trials to 3%", f"never, of {len(open_rows)}")
    ]
    for title in rows[0].curves:
        curves = [row.curves[title] for row in open_rows]
        means = [f"{_mean_after(rows, title, trials):.3f}" for trials in _MILESTONES]
        needed = geometric_mean(map(_trials_to_come_near, curves))
        lines.append((title, *means, f"{needed:.1f}", sum(max(each) < _NEAR for each in curves)))
    return aligned(lines)


def _rankings(rows: Sequence[Row]) -> list[str]:
    means = {
        "the estimate": mean_of([row.by_estimate for row in rows if row.by_estimate]),
        "the shipped model": mean_of([row.by_model for row in rows if row.by_model]),
    }
    lines = [(title, *(f"{score:.3f}" for score in own)) for title, own in means.items()]
    return aligned([("of the random draws", *Scores._fields), *lines])


def _plot(rows: Sequence[Row], trials: int) -> Figure:
    figure = Figure((6.4, 3.4), layout="constrained")
    axes, counts = figure.subplots(), range(1, trials + 1)
    for title, colour in {WHOLE: "#2a6fb0", NO_MODEL: "#c8553d", RANDOM: "#777777"}.items():
        means = [_mean_after(rows, title, count) for count in counts]
        axes.plot(counts, means, label=title.capitalize(), color=colour, drawstyle="steps-post")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="Trials", ylabel="Speed, as a share of the best known", ylim=(0.75, 1))
    axes.set_title(f"Geometric mean of {len(rows)} unseen workloads", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    return figure


def write(rows: Sequence[Row], trials: int, folder: Path) -> str:
    """Gives the tables."""
    makers = (_choices, _searches, _rankings) if trials else (_choices,)
    tables = "\n\n".join("\n".join(table(rows)) for table in makers)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps(list(map(asdict, rows))), "utf-8")
    (folder / "results.txt").write_text(tables + "\n", "utf-8")
    if trials:
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "metasched"}):
            _plot(rows, trials).savefig(folder / "results.svg", metadata={"Date": None})
    return tables
