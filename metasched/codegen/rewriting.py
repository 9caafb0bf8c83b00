"""Changing expressions node by node, without simplifying them."""

from collections.abc import Sequence
from typing import Any

from metasched.ir.nodes import Node, with_operands


class Rewriter:
    """A subclass overrides `before`, `after` or both. An instance is called with a list of roots.

    It remembers each result, since the copies of an unrolled body share most of their nodes. It
    keeps its own stack, since an inlined chain can be deeper than Python's.
    """

    def __init__(self) -> None:
        self.done: dict[Node, Node] = {}

    def before(self, node: Node) -> Node | None:
        """The result, if it can be given without rewriting the node's operands."""
        return None

    def after(self, node: Node, operands: tuple[Node, ...]) -> Node:
        """The result, given the rewritten operands."""
        return with_operands(node, operands)

    def __call__(self, roots: Sequence[Node]) -> list[Node]:
        done = self.done
        # Above a node that waits for its operands lies a None.
        stack: list[Any] = list(roots)[::-1]
        while stack:
            node = stack.pop()
            if node is None:
                node = stack.pop()
                done[node] = self.after(node, tuple([done[arg] for arg in node.args]))
            elif node in done:
                continue
            elif (result := self.before(node)) is not None:
                done[node] = result
            else:
                stack += (node, None, *node.args[::-1])
        return [done[root] for root in roots]

    def one(self, root: Node) -> Node:
        return self.done.get(root) or self((root,))[0]
