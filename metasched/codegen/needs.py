"""When each load is needed, and which loads cannot be trusted to stay inside their memory.

The side that a `where` does not choose may point anywhere. An index from data has been checked,
but a schedule's rounding or another thread could have changed it since.
"""

from collections.abc import Sequence
from typing import NamedTuple

from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import all_of
from metasched.ir.nodes import Call, Load, Node, postorder
from metasched.ir.operations import Op

Test = tuple[Node, bool]
"""A condition, and the value that it has."""


class Need(NamedTuple):
    """The tests that hold whenever the value is used. If they are `exact`, it is then used."""

    tests: tuple[Test, ...] = ()
    exact: bool = True


ALWAYS = Need()


def needs_of(roots: Sequence[Node]) -> dict[Node, Need]:
    """For every node that reads memory. No node's tests depend on the node itself."""
    needs = dict.fromkeys(roots, ALWAYS)
    for node in reversed(postorder(roots, lambda node: node.reads)):
        own, is_choice = needs[node], isinstance(node, Call) and node.op is Op.SELECT
        for position, arg in enumerate(node.args):
            if arg.reads:
                need = own
                if is_choice and position:
                    need = Need((*own.tests, (node.args[0], position == 1)), own.exact)
                needs[arg] = _either(needs[arg], need) if arg in needs else need
    return needs


def may_stray(load: Load, *, only_if_needed: bool, may_overrun: bool) -> bool:
    """Whether the load could lie outside its memory, and so has to test its offset.

    `only_if_needed` says that the back end runs it exactly when its value is used. With
    `may_overrun`, even the statement around it may run where the program would not.
    """
    if load.source.in_registers:
        return False
    return not only_if_needed or may_overrun or bool(load.args[0].reads)


def lies_inside(offset: Node, size: Node) -> Node:
    return all_of(map(index.nonnegative, (offset, index.room_below(offset, size))))


def _either(a: Need, b: Need) -> Need:
    common = tuple(test for test in a.tests if test in b.tests)
    covers = [each.exact and set(each.tests) == set(common) for each in (a, b)]
    return Need(common, any(covers))
