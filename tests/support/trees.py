"""Small statement trees, written by hand, for testing a pass by its text."""

from textwrap import dedent

from metasched.codegen.printing import format_statement
from metasched.codegen.statements import For, Memory, Space, Store
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import fold
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ZERO, Const, Load, Node, counter
from metasched.ir.operations import Op
from metasched.schedule.state import LoopKind


def memory(name, size=1000, dtype="float32", space=Space.ARGUMENT):
    return Memory(name, DType(dtype), Const(size), ord(name[0]), space)


def variable(name, extent):
    return counter(name, Const(extent))


def total(*terms):
    """Each term is a number, a node, or a node and its coefficient."""
    pairs = [term if isinstance(term, tuple) else (term, 1) for term in terms]
    return index.weighted_sum((x if isinstance(x, Node) else Const(x), n) for x, n in pairs)


def below(value, limit):
    return fold(Op.LT, (value, total(limit)), DType.BOOL)


def load(source, *terms):
    return Load(source, (total(*terms),))


def store(target, terms, value, **options):
    return Store((target,), total(*terms), (value,), **options)


def over(loop_variable, body, kind="serial"):
    return For(loop_variable, ZERO, Const(loop_variable.hi + 1), LoopKind[kind.upper()], body)


def assert_pass(step, tree, before, after):
    assert format_statement(tree) == dedent(before).strip()
    assert format_statement(step(tree)) == dedent(after).strip()
