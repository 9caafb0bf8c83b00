"""Giving the common case its own copy of a tile, without the tests that it always passes.

A tile is a reduction's registers, or a statement that holds no serial loop. A tail of one known
size gets a copy with fixed masks. All other conditions share one test for the interior.
"""

from collections.abc import Callable, Mapping

from metasched.codegen.statements import (
    Allocate,
    Block,
    For,
    If,
    Statement,
    Store,
    branch,
    map_children,
    map_nodes,
    walk,
)
from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import extreme
from metasched.ir.algebra.simplify import all_of, assuming, conjuncts
from metasched.ir.nodes import FALSE, TRUE, Call, Node, Var, postorder
from metasched.ir.operations import Op
from metasched.schedule.state import LoopKind

_MOST_FIXED_TAILS = 3
_FLAT = (LoopKind.UNROLLED, LoopKind.VECTOR)

_Floors = Mapping[Node, int]
"""The least value that the enclosing tests leave each of some sums."""
_Case = tuple[Node, Mapping[Node, Node]]
"""A test, and what the tile's conditions become if it is the first to pass."""


def version_tiles(statement: Statement) -> Statement:
    return _visit(statement, {}, None)


def _visit(statement: Statement, floors: _Floors, open_loops: frozenset[Var] | None) -> Statement:
    """Inside a tile, only conditions on its `open_loops` are still worth a version."""
    if isinstance(statement, If):
        inside = dict(floors)
        if (slack := index.slack_of(statement.condition)) is not None:
            offset, terms = index.terms_of(slack)
            key = index.linear(0, terms)
            inside[key] = max(inside.get(key, -offset), -offset)
        then = _visit(statement.then, inside, open_loops)
        return branch(statement.condition, then, _visit(statement.otherwise, floors, open_loops))
    serial = [each for each in walk(statement) if isinstance(each, For) and each.kind not in _FLAT]
    if isinstance(statement, Allocate) and statement.memories[0].in_registers and serial:
        own = frozenset(each.variable for each in serial)
        tile = _Tile(statement, own, open_loops)
        return tile.versions(floors, lambda copy: map_children(copy, lambda s: _visit(s, {}, own)))
    if serial or isinstance(statement, Block):
        return map_children(statement, lambda inner: _visit(inner, floors, open_loops))
    return _Tile(statement, frozenset(), open_loops).versions(floors, lambda copy: copy)


class _Tile:
    def __init__(
        self, statement: Statement, serial: frozenset[Var], open_loops: frozenset[Var] | None
    ) -> None:
        self._statement = statement
        parts = list(walk(statement))
        self._extents = {each.variable: each.end for each in parts if isinstance(each, For)}
        stores = [each for each in parts if isinstance(each, Store)]
        written = {memory for store in stores for memory in store.memories}

        def usable(condition: Node) -> bool:
            pending = open_loops is None or not open_loops.isdisjoint(condition.variables)
            slack = index.slack_of(condition)
            simple = slack is not None and not index.wraps(slack)
            return pending and simple and condition.reads.isdisjoint(written)

        tests = [each.condition for each in parts if isinstance(each, If)]
        self._guards = [
            test
            for test in dict.fromkeys(tests)
            if usable(test)
            and serial.isdisjoint(test.variables)
            and not test.variables.isdisjoint(self._extents)
        ]
        nodes = postorder([value for store in stores for value in store.values])
        chosen = [node.args[0] for node in nodes if isinstance(node, Call) and node.op is Op.SELECT]
        self._choices = [
            c for c in dict.fromkeys(c for each in chosen for c in conjuncts(each)) if usable(c)
        ]

    def versions(self, floors: _Floors, finish: Callable[[Statement], Statement]) -> Statement:
        tails: dict[Node, list[tuple[Node, Node]]] = {}
        others = list(self._choices)
        for guard in self._guards:
            outer, inner = index.partition(
                guard.args[1], lambda atom: atom.variables.isdisjoint(self._extents)
            )
            tails.setdefault(outer, []).append((guard, inner))
        fixed: list[list[_Case]] = []
        for outer, members in tails.items():
            cases = self._fixed_cases(outer, members, floors.get(outer, outer.lo))
            if cases and len(fixed) < _MOST_FIXED_TAILS:
                fixed.append(cases)
            else:
                others += [guard for guard, _ in members]
        return self._expand([*fixed, self._interior_cases(others)], {}, finish)

    def _fixed_cases(
        self, outer: Node, members: list[tuple[Node, Node]], floor: int
    ) -> list[_Case] | None:
        """Full, and the one value of `outer` that leaves a part, if there is just one."""
        step = index.alignment(outer)[0]
        if not step or any(not inner.variables <= self._extents.keys() for _, inner in members):
            return None
        full = -min(inner.lo for _, inner in members)
        least = max(-max(inner.hi for _, inner in members), floor)
        partial = range(least + -least % step, min(full, outer.hi + 1), step)
        if partial[1:]:
            return None
        cases = [(index.nonnegative(index.shift(outer, -full)), dict.fromkeys(dict(members), TRUE))]
        for value in partial:
            known = {
                guard: index.nonnegative(index.shift(inner, value)) for guard, inner in members
            }
            cases.append((index.nonnegative(index.shift(outer, -value)), known))
        if floor + -floor % step < least + -least % step:
            return [*cases, (TRUE, dict.fromkeys(dict(members), FALSE))]
        return [*cases[:-1], (TRUE, cases[-1][1])]

    def _interior_cases(self, conditions: list[Node]) -> list[_Case]:
        tests = {}
        for condition in conditions:
            test = index.nonnegative(extreme(condition.args[1], self._extents, upper=False))
            if test is not FALSE and test.variables.isdisjoint(self._extents):
                tests[condition] = test
        return [(all_of(dict.fromkeys(tests.values())), dict.fromkeys(tests, TRUE)), (TRUE, {})]

    def _expand(
        self,
        splits: list[list[_Case]],
        known: Mapping[Node, Node],
        finish: Callable[[Statement], Statement],
    ) -> Statement:
        if not splits:
            copy = self._statement
            return finish(map_nodes(copy, lambda roots: assuming(roots, known)) if known else copy)
        (test, facts), *rest = splits[0]
        if test is FALSE:
            return self._expand([rest, *splits[1:]], known, finish)
        then = self._expand(splits[1:], {**known, **facts}, finish)
        return (
            then
            if test is TRUE
            else branch(test, then, self._expand([rest, *splits[1:]], known, finish))
        )
