"""When each load is needed, so that the side which a `where` does not choose reads nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from metasched.ir.nodes import Call, Node, postorder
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
        own = needs[node]
        for position, arg in enumerate(node.args):
            need = own
            if position and isinstance(node, Call) and node.op is Op.SELECT:
                need = Need((*own.tests, (node.args[0], position == 1)), own.exact)
            if arg.reads:
                needs[arg] = _either(needs[arg], need) if arg in needs else need
    return needs


def _either(a: Need, b: Need) -> Need:
    common = tuple(test for test in a.tests if test in b.tests)
    covers = [each.exact and set(each.tests) == set(common) for each in (a, b)]
    return Need(common, any(covers))
