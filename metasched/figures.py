"""Times, speeds and objects, as people read them."""

from collections.abc import Sequence
from html import escape
from typing import Any

_TYPES_SHOWN = 4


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


def gained(gain: float | None) -> str:
    """The end of a line that sums up a tuning."""
    if gain is None:
        return ""
    if round(gain, 2) <= 1:
        return "; no faster than untuned"
    return f"; {gain:.2f} times as fast as untuned"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def listed_types(tensors: Sequence[Any]) -> str:
    """The `dtype` and `shape` of the first few."""
    shown = [f"{x.dtype}[{', '.join(map(str, x.shape))}]" for x in tensors[:_TYPES_SHOWN]]
    return ", ".join(shown + ["…"] * (len(tensors) > _TYPES_SHOWN))[:200]


def plain(text: str) -> str:
    """Names are users' text, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def aligned(rows: Sequence[Sequence[object]]) -> list[str]:
    """Lines are never wrapped or cut, so that they can be searched."""
    cells = [[plain(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def preformatted(heading: str, *blocks: object) -> str:
    """For a notebook."""
    texts = (
        f'<pre style="overflow: auto; white-space: pre">{escape(str(x))}</pre>' for x in blocks
    )
    return f"<p><strong>{escape(heading)}</strong></p>{''.join(texts)}"
