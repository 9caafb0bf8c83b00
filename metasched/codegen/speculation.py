"""Which loads must protect themselves.

Both sides of a `where` are evaluated, so the side that is not chosen may point anywhere. An index
from data has been checked, but a schedule's rounding or another thread could have changed it.
"""

from collections.abc import Sequence
from enum import Enum, auto

from metasched.ir.nodes import Call, Load, Node, loads_in
from metasched.ir.operations import Op


class Risk(Enum):
    SPECULATIVE = auto()
    """Some lanes may lie outside the memory while others matter."""
    DISTRUSTED = auto()
    """All lanes should lie inside. If one does not, any values will do."""


def risky_loads(roots: Sequence[Node], *, wary: bool) -> dict[Node, Risk]:
    """A `wary` caller evaluates the roots where the program itself might not."""
    certain: set[Node] = set()
    pending = [root for root in roots if root.reads]
    chooses = False
    while pending:
        if (node := pending.pop()) not in certain:
            certain.add(node)
            is_choice = isinstance(node, Call) and node.op is Op.SELECT
            chooses |= is_choice
            pending += [arg for arg in (node.args[:1] if is_choice else node.args) if arg.reads]
    risks = {}
    for load in loads_in(roots) if chooses else certain:
        if isinstance(load, Load) and not load.source.in_registers:
            if load not in certain:
                risks[load] = Risk.SPECULATIVE
            elif wary or load.args[0].reads:
                risks[load] = Risk.DISTRUSTED
    return risks  # type: ignore[return-value]
