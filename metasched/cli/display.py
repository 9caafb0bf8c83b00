"""Tables and progress, on a terminal or in a log."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from metasched.figures import aligned, counted, speed
from metasched.search.progress import Progress

_SECONDS_BETWEEN_LINES = 5


def print_table(rows: Sequence[Sequence[object]]) -> None:
    print(*aligned(rows), sep="\n")


def _progress_line(progress: Progress, trials: int | None, seconds: float | None) -> str:
    parts = [f"{progress.trials}/{trials} trials" if trials else counted(progress.trials, "trial")]
    parts += [f"{progress.failures} failed"] * bool(progress.failures)
    parts.append(f"best {speed(progress.best, progress.flops)}")
    left = [seconds - progress.elapsed] if seconds else []
    if trials and progress.trials:
        left.append(progress.elapsed / progress.trials * (trials - progress.trials))
    parts.append(f"{max(min(left), 0):.0f} s left" if left else f"{progress.elapsed:.0f} s so far")
    return ", ".join(parts)


@contextmanager
def showing() -> Iterator[Callable[[str, str, bool], None]]:
    """Give it a line, a view, and whether they are news.

    A terminal shows the view live. A log gets the line if it is news, and every few seconds.
    """
    if sys.stderr.isatty():
        # Loaded late, because rich would add a tenth to the start of every command.
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        # No refreshing thread: it would run while kernels are timed.
        with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
            yield lambda line, view, is_news: live.update(Text(view), refresh=True)
        return
    due = 0.0

    def show(line: str, view: str, is_news: bool) -> None:
        nonlocal due
        if is_news or time.monotonic() >= due:
            print(line, file=sys.stderr, flush=True)
            due = time.monotonic() + _SECONDS_BETWEEN_LINES

    yield show


@contextmanager
def showing_progress(
    trials: int | None, seconds: float | None
) -> Iterator[Callable[[Progress], None]]:
    shown_best = None
    with showing() as show:

        def report(progress: Progress) -> None:
            nonlocal shown_best
            line = _progress_line(progress, trials, seconds)
            show(line, line, progress.best != shown_best)
            shown_best = progress.best

        yield report
