"""mypy checks matches over nodes against a list of their kinds, which must be complete."""

from typing import get_args

from metasched.ir.language.reductions import Reduced
from metasched.ir.nodes import AnyNode, Node


def test_every_kind_of_node_is_listed():
    assert set(Node.__subclasses__()) == {*get_args(AnyNode), Reduced}
