"""Copies of a statement for the cases in which some of its conditions are known."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from metasched.codegen.statements import Statement, branch
from metasched.codegen.traversal import map_nodes
from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import Extents, extreme
from metasched.ir.algebra.simplify import all_of, assuming
from metasched.ir.nodes import FALSE, TRUE, Node


class Case(NamedTuple):
    """If `test` is the first of a list to pass, the conditions in `known` become their values."""

    test: Node
    known: Mapping[Node, Node]


def interior_cases(conditions: Iterable[Node], extents: Extents) -> list[Case]:
    """Either the inequalities hold in every iteration of the loops, or nothing is known."""
    tests = {}
    for condition in conditions:
        at_its_worst = extreme(condition.args[1], extents, upper=False)
        test = index.nonnegative(at_its_worst)
        if test is not FALSE and test.variables.isdisjoint(extents):
            tests[condition] = test
    return [Case(all_of(_strictest(tests.values())), dict.fromkeys(tests, TRUE)), Case(TRUE, {})]


def _strictest(tests: Iterable[Node]) -> list[Node]:
    """One of each set that differ only by a constant. A single test can become a loop's bound."""
    kept: dict[Node, tuple[int, Node]] = {}
    for test in tests:
        constraint = index.constraint_of(test)
        if constraint is None or index.wraps(constraint):
            kept[test] = 0, test
            continue
        subject, slack = index.variable_part(constraint), index.terms_of(constraint)[0]
        if subject not in kept or slack < kept[subject][0]:
            kept[subject] = slack, test
    return [test for _, test in kept.values()]


def in_versions(
    statement: Statement,
    choices: Sequence[Sequence[Case]],
    finish: Callable[[Statement], Statement] = lambda copy: copy,
) -> Statement:
    """A copy for each way to pick one case from every list. Each copy goes through `finish`."""

    def expand(choices: Sequence[Sequence[Case]], known: Mapping[Node, Node]) -> Statement:
        if not choices:
            copy = (
                map_nodes(statement, lambda roots: assuming(roots, known)) if known else statement
            )
            return finish(copy)
        (case, *other_cases), *later = choices
        if case.test is FALSE:
            return expand([other_cases, *later], known)
        then = expand(later, {**known, **case.known})
        if case.test is TRUE:
            return then
        return branch(case.test, then, expand([other_cases, *later], known))

    return expand(choices, {})
