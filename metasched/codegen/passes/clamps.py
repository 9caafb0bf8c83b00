"""The cases of a tile whose reads clamp their indices, as `clip` does at an image's borders.

Inside the image no clamp has any effect. Without them, neighbouring lanes read neighbours.
"""

from collections.abc import Callable, Iterable

from metasched.codegen.passes.versions import Case
from metasched.codegen.statements import Store
from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import Extents, extreme
from metasched.ir.algebra.simplify import all_of, assuming
from metasched.ir.nodes import TRUE, Call, Node, Var, loads_in, postorder
from metasched.ir.operations import Op
from metasched.schedule.analysis.access import clamp_parts


def clamp_cases(
    stores: Iterable[Store],
    lanes: Iterable[Var],
    extents: Extents,
    is_open: Callable[[Node], bool],
) -> list[Case]:
    """Either no lane in any iteration of the loops reaches a bound, or nothing is known.

    Only the clamps that `is_open` accepts are considered.
    """
    loads = loads_in([value for store in stores for value in store.values])
    nodes = postorder([load.args[0] for load in loads])
    unclamped: dict[Node, Node] = {}
    margins: list[Node] = []
    for lane in lanes:
        for node in nodes:  # Inner clamps come first.
            if isinstance(node, Call) and is_open(node) and (parts := clamp_parts(node, lane)):
                subject, bound = assuming(parts, unclamped)
                lesser, greater = (bound, subject) if node.op is Op.MAX else (subject, bound)
                if (margin := _least_margin(lesser, greater, extents)) is not None:
                    unclamped[node] = subject
                    margins.append(margin)
    is_inside = all_of(map(index.nonnegative, _tightest(margins)))
    return [Case(is_inside, unclamped), Case(TRUE, {})]


def _least_margin(lesser: Node, greater: Node, extents: Extents) -> Node | None:
    """None if a test outside the loops could never show that the two are in order."""
    if (gap := index.exact_difference(greater, lesser)) is None:
        return None
    least = extreme(gap, extents, upper=False)
    is_known_outside = least.variables.isdisjoint(extents) and not least.reads
    return least if is_known_outside and least.hi >= 0 and not index.wraps(least) else None


def _tightest(margins: Iterable[Node]) -> list[Node]:
    """Of those that differ only by a constant, as a stencil's do, the least speaks for all."""
    ascending = sorted(margins, key=lambda margin: index.terms_of(margin)[0])
    tightest: dict[Node, Node] = {}
    for margin in ascending:
        tightest.setdefault(index.variable_part(margin), margin)
    return list(tightest.values())
