"""From an index's normal form back to the plain arithmetic that a workload holds."""

from metasched.ir.expr import Expr
from metasched.ir.nodes import Call, Linear, Load, Node, postorder


def as_written(node: Node) -> Expr:
    done: dict[Node, Node] = {}
    for each in postorder([node]):
        args = tuple(done[arg] for arg in each.args)
        if isinstance(each, Linear):
            pairs = sorted(zip(args, each.coefficients, strict=True), key=lambda x: -abs(x[1]))
            first, *rest = [Expr(atom) if n == 1 else Expr(atom) * n for atom, n in pairs]
            total = sum(rest, first)
            done[each] = (total + each.offset if each.offset else total).node
        elif isinstance(each, Call):
            done[each] = Call(each.op, args, each.dtype)
        else:
            done[each] = Load(each.source, args) if isinstance(each, Load) else each
    return Expr(done[node])
