"""Under which conditions each part of an expression is evaluated."""

from collections.abc import Callable, Iterable

from metasched.ir.dtypes import DType
from metasched.ir.nodes import TRUE, Call, Node, postorder
from metasched.ir.operations import Op

Path = tuple[Node, ...]
"""Conditions that all hold. Each is evaluated only where those before it hold."""


def paths_to(
    roots: Iterable[tuple[Node, Path]], enter: Callable[[Node], object]
) -> dict[Node, Path]:
    """The exact path of every node that `enter` accepts, operands first."""
    paths: dict[Node, Path] = {}

    def reach(node: Node, path: Path) -> None:
        paths[node] = either(paths[node], path) if node in paths else path

    for root, path in roots:
        reach(root, path)
    ordered = postorder(list(paths), enter)
    for node in reversed(ordered):
        path = paths[node]
        match node:
            case Call(Op.SELECT, (condition, chosen, other)):
                reach(condition, path)
                reach(chosen, (*path, condition))
                reach(other, (*path, Call(Op.NOT, (condition,), DType.BOOL)))
            case _:
                for arg in node.args:
                    reach(arg, path)
    return {node: paths[node] for node in ordered}


def either(a: Path, b: Path) -> Path:
    shared = 0
    while shared < min(len(a), len(b)) and a[shared] is b[shared]:
        shared += 1
    if shared in (len(a), len(b)):
        return a[:shared]
    return (*a[:shared], _choose(as_one(a[shared:]), TRUE, as_one(b[shared:])))


def as_one(path: Path) -> Node:
    """The path as a single condition that is as lazy as the path."""
    result = path[-1] if path else TRUE
    for condition in reversed(path[:-1]):
        result = _choose(condition, result, condition)
    return result


def _choose(condition: Node, a: Node, b: Node) -> Node:
    return Call(Op.SELECT, (condition, a, b), DType.BOOL)
