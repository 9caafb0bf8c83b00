"""Expressions as text, for people."""

from collections.abc import Mapping

import numpy as np

from metasched.ir.algebra import index
from metasched.ir.dtypes import DType
from metasched.ir.nodes import (
    AnyNode,
    Call,
    Const,
    Intrinsic,
    Linear,
    Load,
    Node,
    Var,
    postorder,
)
from metasched.ir.operations import Op

# Text, and how tightly its outermost operator binds.
_Piece = tuple[str, int]
_COMPARE, _SUM, _PRODUCT, _PREFIX, _ATOM = 0, 5, 6, 7, 9
_INFIX = {
    Op.EQ: ("==", _COMPARE),
    Op.NE: ("!=", _COMPARE),
    Op.LT: ("<", _COMPARE),
    Op.LE: ("<=", _COMPARE),
    Op.OR: ("|", 1),
    Op.XOR: ("^", 2),
    Op.AND: ("&", 3),
    Op.SHL: ("<<", 4),
    Op.SHR: (">>", 4),
    Op.ADD: ("+", _SUM),
    Op.SUB: ("-", _SUM),
    Op.MUL: ("*", _PRODUCT),
    Op.DIV: ("/", _PRODUCT),
    Op.FLOORDIV: ("//", _PRODUCT),
    Op.MOD: ("%", _PRODUCT),
}
_FUNCTION_NAMES = {Op.SELECT: "where", Op.MIN: "minimum", Op.MAX: "maximum"}
# Written out as a tree, a graph with shared nodes can be exponentially long.
_MAX_LENGTH = 2000


def format_node(root: Node, names: Mapping[object, str] | None = None) -> str:
    """`names` overrides what variables and the sources of loads are called."""
    names = names or {}
    done: dict[Node, _Piece] = {}
    for node in postorder((root,)):
        text, binding = _format(node, done, names)
        done[node] = (text, binding) if len(text) <= _MAX_LENGTH else (text[:200] + " ...", 0)
    return done[root][0]


def _tighter(piece: _Piece, binding: int) -> str:
    return piece[0] if piece[1] >= binding else f"({piece[0]})"


def _format(node: Node, done: Mapping[Node, _Piece], names: Mapping[object, str]) -> _Piece:
    args = [done[arg] for arg in node.args]
    listed = ", ".join(text for text, _ in args)
    if (constraint := index.constraint_of(node)) is not None:
        return _format_inequality(constraint, done)
    if not isinstance(node, AnyNode):
        return "reduced()", _ATOM
    match node:
        case Const(value):
            text = str(np.float32(value) if node.dtype is DType.FLOAT32 else value)
            return text, _PREFIX if text.startswith("-") else _ATOM
        case Var(name):
            return names.get(node, name), _ATOM
        case Load(source):
            return f"{names.get(source, source.name)}[{listed or '()'}]", _ATOM
        case Linear():
            return _format_sum(*index.terms_of(node), done)
        case Intrinsic(operation):
            source = names.get(node.source, node.source.name) if node.source else ""
            return operation.text([text for text, _ in args], node.lanes, source), _ATOM
        case Call(Op.CAST):
            return f"{node.dtype}({listed})", _ATOM
        case Call(Op.BITCAST):
            return f"bitcast({listed}, {node.dtype})", _ATOM
        case Call(Op.NEG | Op.NOT as op):
            return ("-" if op is Op.NEG else "~") + _tighter(args[0], _PREFIX), _PREFIX
        case Call(op) if op in _INFIX:
            symbol, binding = _INFIX[op]
            left = _tighter(args[0], max(binding, _COMPARE + 1))
            return f"{left} {symbol} {_tighter(args[1], binding + 1)}", binding
        case Call(op):
            return f"{_FUNCTION_NAMES.get(op, op)}({listed})", _ATOM


def _format_sum(offset: int, terms: index.Terms, done: Mapping[Node, _Piece]) -> _Piece:
    def place(atom: Node) -> tuple[bool, int, str]:
        """Added terms come before subtracted ones, and large coefficients before small."""
        return terms[atom] < 0, -abs(terms[atom]), done[atom][0]

    parts = []  # Whether each is subtracted, and its text.
    for atom in sorted(terms, key=place):
        coefficient = terms[atom]
        term = _tighter(done[atom], _PREFIX if coefficient < 0 else _PRODUCT)
        factor = "" if abs(coefficient) == 1 else f" * {abs(coefficient)}"
        parts.append((coefficient < 0, term + factor))
    if offset or not terms:
        parts.append((offset < 0, str(abs(offset))))
    (is_negated, first), *others = parts
    rest = "".join(f" {'-' if is_subtracted else '+'} {text}" for is_subtracted, text in others)
    return f"{'-' if is_negated else ''}{first}{rest}", _SUM


def _format_inequality(constraint: Node, done: Mapping[Node, _Piece]) -> _Piece:
    offset, terms = index.terms_of(constraint)
    below = {atom: -n for atom, n in terms.items() if n < 0}
    above = {atom: n for atom, n in terms.items() if n > 0}
    if not below:
        return f"{_format_sum(0, above, done)[0]} >= {-offset}", _COMPARE
    return f"{_format_sum(0, below, done)[0]} < {_format_sum(offset + 1, above, done)[0]}", _COMPARE
