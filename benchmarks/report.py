"""A benchmark run as JSON, a Markdown table and a plot."""

import json
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from contests import HURRIED, TUNED, TVM, UNTUNED, Row
from peers.libraries import PEERS


@dataclass
class Run:
    """`seconds` is each workload's budget. `bandwidth` is the bytes a second of a large copy."""

    target: str
    versions: dict[str, str]
    seconds: float
    bandwidth: float
    rows: list[Row]


def _over_libraries(row: Row) -> float:
    return min(row.times[each] for each in PEERS if each in row.times) / row.times[TUNED]


def _over_tvm(row: Row) -> float:
    return row.times[TVM] / row.times[HURRIED]


def _untuned(row: Row) -> float:
    return row.times[TUNED] / row.times[UNTUNED]


def _columns(row: Row) -> dict[str, str]:
    def microseconds(label: str) -> str:
        if label not in row.times:
            return ""
        return f"{row.times[label] * 1e6:,.{int(row.times[label] < 1e-4)}f}"

    columns = {
        "Workload": row.name,
        "Trials": str(row.trials),
        "metasched": microseconds(TUNED),
        **{library: microseconds(library) for library in PEERS},
        "Speed-up": f"{_over_libraries(row):.2f}",
        "Of peak": f"{row.flops / row.times[TUNED] / row.peak:.0%}",
        "Of bandwidth": f"{row.reading / row.times[TUNED]:.0%}" if row.reading else "",
        "Untuned": f"{_untuned(row):.2f}",
    }
    if row.tvm_seconds:
        columns["TVM"] = microseconds(TVM)
        columns["TVM's tuning, s"] = f"{row.tvm_seconds:.0f}"
        columns["Speed-up in 1/100 of that"] = f"{_over_tvm(row):.2f}"
    return columns


def line(row: Row) -> str:
    return "  ".join(f"{title}: {text}" for title, text in _columns(row).items() if text)


def table(run: Run) -> str:
    rows = [_columns(row) for row in run.rows]
    filled = [title for title in rows[0] if any(row[title] for row in rows)]
    rows = [{title: row[title] for title in filled} for row in rows]
    cells = [list(rows[0]), ["---", *["--:"] * (len(rows[0]) - 1)], *(x.values() for x in rows)]

    def summary(title: str, ratio: Callable[[Row], float]) -> str:
        mean, worst = statistics.geometric_mean(map(ratio, run.rows)), min(run.rows, key=ratio)
        return f"- {title}: geometric mean {mean:.2f}, least {ratio(worst):.2f} ({worst.name})."

    peak = statistics.median(row.peak for row in run.rows)
    versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
    lines = [
        *(f"| {' | '.join(each)} |" for each in cells),
        "",
        summary(f"After {run.seconds:g} s, against the fastest library", _over_libraries),
        *([summary("In 1/100 of TVM's time", _over_tvm)] if run.rows[0].tvm_seconds else []),
        summary("Untuned, against tuned", _untuned),
        f"- The longest `ms.compile` took {max(row.compile_seconds for row in run.rows):.2f} s.",
        f"- Peak {peak / 1e9:.0f} GFLOP/s, copying {run.bandwidth / 1e9:.0f} GB/s.",
        f"- Times are in µs, on {run.target}, with {versions}.",
    ]
    return "\n".join(lines) + "\n"


def _plot(run: Run) -> Figure:
    panels = {f"Tuned for {run.seconds:g} s, against the fastest library": _over_libraries}
    if run.rows[0].tvm_seconds:
        panels["Against TVM, in 1/100 of its tuning time"] = _over_tvm
    figure = Figure((5 * len(panels), 1 + 0.24 * len(run.rows)), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, ratio) in zip(all_axes, panels.items(), strict=True):
        ratios = [ratio(row) for row in run.rows]
        colours = ["#2a6fb0" if each >= 1 else "#c8553d" for each in ratios]
        names, widths = [row.name for row in run.rows], [each - 1 for each in ratios]
        bars = axes.barh(names, widths, left=1, color=colours)
        axes.bar_label(bars, [f"{each:.2f}" for each in ratios], padding=3, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_xscale("log", base=2)
        axes.set_xlim(min(*ratios, 1) / 1.5, max(*ratios, 1) * 1.5)
        axes.xaxis.set_major_formatter("{x:g}×")
        axes.set_title(title, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    all_axes[0].set_ylim(len(run.rows) - 0.4, -0.6)
    return figure


def write(run: Run, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps(asdict(run), indent=1), "utf-8")
    (folder / "results.md").write_text(table(run), "utf-8")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "metasched"}):
        _plot(run).savefig(folder / "results.svg", metadata={"Date": None})
