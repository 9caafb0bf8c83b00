"""Figures, tables and progress, for people."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from metasched.search.progress import Progress

_SECONDS_BETWEEN_LINES = 5


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "none"
    for unit, scale in (("s", 1), ("ms", 1e3)):
        if seconds * scale >= 1:
            return f"{seconds * scale:.3g} {unit}" if seconds * scale < 999 else f"{seconds:.2f} s"
    return f"{seconds * 1e6:.3g} us" if seconds < 999e-6 else "1 ms"


def speed(latency: float | None, flops: int) -> str:
    return duration(latency) + (
        f" ({flops / latency / 1e9:.1f} GFLOP/s)" if latency and flops else ""
    )


def plain(text: str) -> str:
    """Names are users' text, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Lines are never wrapped or cut, so that they can be searched."""
    cells = [[plain(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def progress_line(progress: Progress, trials: int | None, seconds: float | None) -> str:
    parts = [f"{progress.trials}{f'/{trials}' if trials else ''} trials"]
    parts += [f"{progress.failures} failed"] * bool(progress.failures)
    parts.append(f"best {speed(progress.best, progress.flops)}")
    left = [seconds - progress.elapsed] if seconds else []
    if trials and progress.trials:
        left.append(progress.elapsed / progress.trials * (trials - progress.trials))
    parts.append(f"{max(min(left), 0):.0f} s left" if left else f"{progress.elapsed:.0f} s so far")
    return ", ".join(parts)


@contextmanager
def showing_progress(
    trials: int | None, seconds: float | None
) -> Iterator[Callable[[Progress], None]]:
    """One live line on a terminal. Elsewhere, a line for each new best and every few seconds."""
    if sys.stderr.isatty():
        # No refreshing thread: it would run while kernels are timed.
        with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
            yield lambda progress: live.update(
                Text(progress_line(progress, trials, seconds)), refresh=True
            )
        return
    shown_best, due = None, 0.0

    def show(progress: Progress) -> None:
        nonlocal shown_best, due
        if progress.best != shown_best or time.monotonic() >= due:
            print(progress_line(progress, trials, seconds), file=sys.stderr, flush=True)
            shown_best, due = progress.best, time.monotonic() + _SECONDS_BETWEEN_LINES

    yield show
