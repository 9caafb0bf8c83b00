"""Running a list of passes, and keeping the tree after each for whoever wants to read it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from textwrap import indent

from metasched.codegen.printing import format_statement
from metasched.codegen.statements import NOTHING, Statement
from metasched.schedule.analysis.summary import summarize
from metasched.schedule.core import state_of
from metasched.schedule.schedule import Schedule

Pass = Callable[[Statement], Statement]
"""A function, or a `partial` of one that needs more than the tree. Listings use its name."""


class Listing:
    """The trees of a program's functions after each step of lowering."""

    def __init__(self, *schedules: Schedule) -> None:
        self.steps: list[str] = []
        # The main schedule comes first, and its names must win.
        groups = [group for each in reversed(schedules) for group in summarize(state_of(each))]
        nests = [nest for group in groups for nest in group.nests.values()]
        self._loop_names = {
            each.variable.name: nest.stage.loops[each.site.loop].name
            for nest in nests
            for each in nest.loops
        }
        self._trees: defaultdict[str, dict[str | None, Statement]] = defaultdict(dict)

    def note(self, step: str, function: str, tree: Statement) -> None:
        if step not in self.steps:
            self.steps.append(step)
        self._trees[function][step] = tree

    def note_finished(self, function: str, tree: Statement) -> None:
        """A function that goes through no pass, and so is the same after each."""
        self._trees[function] = {None: tree}

    def text_after(self, step: str) -> str:
        texts = []
        for function, trees in self._trees.items():
            if (tree := trees.get(step) or trees[None]) is not NOTHING:
                body = indent(format_statement(tree, self._loop_names), "  ")
                texts.append(f"{function}:\n{body}")
        return "\n\n".join(texts)


def run_passes(
    tree: Statement, passes: Iterable[Pass], listing: Listing | None, function: str
) -> Statement:
    for step in passes:
        tree = step(tree)
        if listing:
            name = step.func.__name__ if isinstance(step, partial) else step.__name__
            listing.note(name, function, tree)
    return tree
