"""Running a list of passes, and keeping the tree after each for whoever wants to read it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from textwrap import indent

from metasched.codegen.printing import format_statement
from metasched.codegen.statements import NOTHING, Statement

Pass = Callable[[Statement], Statement]
"""A function, or a `partial` of one that needs more than the tree. Listings use its name."""


class Listing:
    """The trees of a program's functions after each step of lowering."""

    def __init__(self) -> None:
        self._steps: list[str] = []
        self._trees: defaultdict[str, dict[str | None, Statement]] = defaultdict(dict)

    def note(self, step: str, function: str, tree: Statement) -> None:
        if step not in self._steps:
            self._steps.append(step)
        self._trees[function][step] = tree

    def note_finished(self, function: str, tree: Statement) -> None:
        """A function that goes through no pass, and so is the same after each."""
        self._trees[function] = {None: tree}

    def texts(self) -> dict[str, str]:
        """By the steps' names, in the order in which they ran."""
        return {step: "\n".join(self._functions_after(step)) for step in self._steps}

    def _functions_after(self, step: str) -> Iterator[str]:
        for function, trees in self._trees.items():
            if (tree := trees.get(step) or trees[None]) is not NOTHING:
                yield f"{function}:\n{indent(format_statement(tree), '  ')}\n"


def run_passes(
    tree: Statement, passes: Iterable[Pass], listing: Listing | None, function: str
) -> Statement:
    for step in passes:
        tree = step(tree)
        if listing:
            name = step.func.__name__ if isinstance(step, partial) else step.__name__
            listing.note(name, function, tree)
    return tree
