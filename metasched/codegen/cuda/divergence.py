"""Move the tests that only some threads pass inwards, off barriers and what all do together.

Before: a `Barrier` or a `Together` may stand under a test that differs between a block's threads.
After: every thread reaches each barrier and shuffle, and there is no `Together`.
"""

import itertools
from collections.abc import Set

from metasched.codegen.statements import (
    NOTHING,
    Barrier,
    Block,
    For,
    If,
    Statement,
    Together,
    block,
    branch,
)
from metasched.codegen.traversal import map_children, memories_written, needs_whole_warps, walk
from metasched.errors import ScheduleError
from metasched.ir.nodes import Node, Var


def converge(tree: Statement, *, threads: Set[Var]) -> Statement:
    """`threads` are the variables that number a block's threads."""
    written = memories_written(tree)  # What is read from these may differ between threads too.

    def diverges(node: Node) -> bool:
        return not (threads.isdisjoint(node.variables) and written.isdisjoint(node.reads))

    def visit(inner: Statement, tests: tuple[Node, ...]) -> Statement:
        if not _is_collective(inner):
            for test in reversed(tests):
                inner = branch(test, inner)
            return inner
        match inner:
            case Together(body):
                return visit(body, ())
            case Block(statements):
                runs = itertools.groupby(statements, _is_collective)
                parts = [part for apart, run in runs for part in (run if apart else [block(run)])]
                return block(visit(part, tests) for part in parts)
            # A test that reads memory may rely on the tests around it.
            case If(test, then, otherwise) if diverges(test) or (tests and test.reads):
                assert otherwise is NOTHING
                return visit(then, (*tests, test))
            case For(_, begin, end) if diverges(begin) or diverges(end):
                if any(map(needs_whole_warps, walk(inner))):
                    raise ScheduleError(
                        "a loop whose length differs between a block's threads holds a stage that "
                        "they compute together"
                    )
                return visit(_apart(inner), tests)
            case _:
                return map_children(inner, lambda child: visit(child, tests))

    return visit(tree, ())


def _is_collective(statement: Statement) -> bool:
    return any(isinstance(each, Barrier | Together) for each in walk(statement))


def _apart(statement: Statement) -> Statement:
    """With no barrier and no shuffle, nothing in it serves another thread."""
    if isinstance(statement, Together):
        return _apart(statement.body)
    return map_children(statement, _apart)
