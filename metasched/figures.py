"""Times, speeds and objects, as people read them."""

from html import escape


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


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def preformatted(heading: str, *blocks: object) -> str:
    """For a notebook."""
    texts = (
        f'<pre style="overflow: auto; white-space: pre">{escape(str(x))}</pre>' for x in blocks
    )
    return f"<p><strong>{escape(heading)}</strong></p>{''.join(texts)}"
