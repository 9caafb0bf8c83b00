"""What a tuple's combiner computes alike at all the points along some loops."""

from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Node, Var, postorder
from metasched.schedule.analysis.nest import Nest


def varying_components(nest: Nest, loops: frozenset[Var]) -> set[Var]:
    """The totals and operands of the combiner that differ along the loops."""
    body = nest.stage.body
    combiner = body.combiner
    assert combiner
    terms = substitute_all(body.terms, nest.values)
    components = list(zip(combiner.left, combiner.right, combiner.results, terms, strict=True))
    varying: set[Var] = set()
    for _ in components:  # Each round finds one more that varies, until none is left.
        for total, operand, result, term in components:
            if term.variables & loops or result.variables & varying:
                varying |= {total, operand}
    return varying


def uniform_parts(nest: Nest, loops: frozenset[Var]) -> tuple[Node, ...]:
    """The largest float parts of the combiner that use only components which no loop changes."""
    body = nest.stage.body
    combiner = body.combiner
    if combiner is None or len(body.terms) < 2:
        return ()
    varying = varying_components(nest, loops)

    def is_uniform(node: Node) -> bool:
        is_float = node.dtype in (DType.FLOAT32, DType.FLOAT64)
        return isinstance(node, Call) and is_float and varying.isdisjoint(node.variables)

    others = postorder(combiner.results, lambda node: not is_uniform(node))
    below = [*combiner.results, *(operand for node in others for operand in node.args)]
    return tuple(dict.fromkeys(filter(is_uniform, below))) if varying else ()
