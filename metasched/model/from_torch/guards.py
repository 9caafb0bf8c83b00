"""What an exported program assumes of its inputs' sizes, as conditions of a model's calls.

PyTorch keeps them as Python, such as `L['x'].size()[0] % 2 == 0`. That is parsed, and never run.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from functools import reduce

from metasched.errors import ModelError
from metasched.ir.open_sizes import Size
from metasched.model.graph.assumptions import maximum, minimum, require_at_least
from metasched.model.graph.buffers import Shape

_ARITHMETIC: dict[type, Callable[[Size, Size], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_EXTREMES = {"min": minimum, "max": maximum}
# Each gives a size that is not negative exactly if the comparison holds.
_ROOMS: dict[type, Callable[[Size, Size], Size]] = {
    ast.GtE: lambda a, b: a - b,
    ast.Gt: lambda a, b: a - b - 1,
    ast.LtE: lambda a, b: b - a,
    ast.Lt: lambda a, b: b - a - 1,
    ast.Eq: lambda a, b: minimum(a - b, b - a),
    ast.NotEq: lambda a, b: maximum(a - b, b - a) - 1,
}
_LONGEST_GUARD = 10_000


def require_guards(guards: Iterable[str], shapes: Mapping[str, Shape]) -> None:
    """`shapes` are by the names of the program's placeholders."""
    for guard in guards:
        # A model's inputs are dense. And as with its ranges, what serves 2 also serves 1.
        if ".stride()" in guard or ".storage_offset()" in guard or guard.endswith(" != 1"):
            continue
        shown = re.sub(r"L\['(\w+)'\]", r"\1", guard).replace(".size()", ".shape")
        try:
            room = _room(ast.parse(guard[:_LONGEST_GUARD], mode="eval").body, shapes)
        except (SyntaxError, LookupError, RecursionError, ModelError):
            raise ModelError(
                f"it was exported only for sizes with {shown:.200}, which cannot be checked here; "
                "export it with fixed sizes"
            ) from None
        require_at_least(room, 0, f"the sizes for which it was exported: {shown}")


def _room(test: ast.expr, shapes: Mapping[str, Shape]) -> Size:
    match test:
        case ast.Compare(left, comparisons, others):
            sides = [_size(each, shapes) for each in (left, *others)]
            pairs = zip(comparisons, sides, sides[1:], strict=False)
            return reduce(minimum, [_ROOMS[type(op)](a, b) for op, a, b in pairs])
        case ast.BoolOp(op, parts):
            join = minimum if isinstance(op, ast.And) else maximum
            return reduce(join, [_room(each, shapes) for each in parts])
        case ast.UnaryOp(ast.Not(), operand):
            return -_room(operand, shapes) - 1
        case _:
            raise LookupError


def _size(node: ast.expr, shapes: Mapping[str, Shape]) -> Size:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.UnaryOp(ast.USub(), operand):
            return -_size(operand, shapes)
        case ast.BinOp(left, op, right):
            return _ARITHMETIC[type(op)](_size(left, shapes), _size(right, shapes))
        case ast.Call(ast.Name(name), arguments):
            return reduce(_EXTREMES[name], [_size(each, shapes) for each in arguments])
        case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
            return shapes["_".join(_path(tensor)).lower()][axis]
        case _:
            raise LookupError


def _path(node: ast.expr) -> list[str]:
    """A placeholder is named for the keys that lead to its tensor."""
    match node:
        case ast.Name("L"):
            return []
        case ast.Subscript(inner, ast.Constant(key)) | ast.Attribute(inner, key):
            return [*_path(inner), re.sub(r"\W", "_", str(key))]
        case _:
            raise LookupError
