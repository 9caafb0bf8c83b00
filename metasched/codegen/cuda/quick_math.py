"""Shorter instructions for a softmax whose weights the tensor cores will round.

Before: maxima and exponentials are the language's own.
After: in a kernel that rounds, a float32 maximum is one instruction, with the same result. In what
a thread keeps for itself, `exp(-|x|)` is two, whose error is a thousandth of that rounding.
"""

from metasched.codegen.cuda import ptx
from metasched.codegen.intrinsics import helper_call
from metasched.codegen.rewriting import Rewriter
from metasched.codegen.statements import Memory, Space, Statement, Store
from metasched.codegen.traversal import map_children, map_nodes
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Node, with_operands
from metasched.ir.operations import Op


def use_quick_math(tree: Statement, *, kept: frozenset[Memory], rounds: bool) -> Statement:
    """`kept` are the memories of the stages that stay in registers."""
    quicken = _Quickener()

    def visit(statement: Statement) -> Statement:
        if not isinstance(statement, Store):
            return map_children(statement, visit)
        is_own = statement.memories[0].space is Space.TILE or statement.memories[0] in kept
        return map_nodes(statement, quicken) if is_own else statement

    return visit(tree) if rounds else tree


class _Quickener(Rewriter):
    def before(self, node: Node) -> Node | None:
        return None if node.reads else node

    def after(self, node: Node, operands: tuple[Node, ...]) -> Node:
        match changed := with_operands(node, operands) if operands else node:
            case Call(Op.MAX) if node.dtype is DType.FLOAT32:
                return helper_call(ptx.QUICK_GREATEST, operands)
            case Call(Op.EXP, (Call(Op.NEG, (Call(Op.ABS, (x,)),)),)) if x.dtype is DType.FLOAT32:
                return helper_call(ptx.QUICK_DECAY, (x,))
            case _:
                return changed
