"""The places where PyTorch runs in our stead. Importing this loads no PyTorch."""

import re
from collections import deque
from typing import Any, NamedTuple

from metasched.logs import log

_MOST_KEPT = 10_000
_FRAME = re.compile(r'File "(.*)", line (\d+)')


class Fallback(NamedTuple):
    """`graph` is "inference", "forward" or "backward". `place` is a file and a line, if known."""

    operator: str
    reason: str
    graph: str
    place: str

    def __str__(self) -> str:
        where = f" at {self.place}" if self.place else ""
        return f"{self.operator}{where}, in the {self.graph} graph: {self.reason}"


_noted: deque[Fallback] = deque(maxlen=_MOST_KEPT)


def torch_fallbacks(*, clear: bool = False) -> list[Fallback]:
    """What `torch.compile` with this back end has left to PyTorch so far, and why."""
    listed = list(_noted)
    if clear:
        _noted.clear()
    return listed


def note_fallback(node: Any, reason: str, graph: str) -> None:
    *_, (file, line) = [("", ""), *_FRAME.findall(node.meta.get("stack_trace") or "")]
    reason = reason.removesuffix("; fix that in shapes=")  # Only a model of its own has that.
    _noted.append(fallback := Fallback(str(node.target), reason, graph, file and f"{file}:{line}"))
    log(f"metasched: PyTorch runs {fallback}")
