"""Bounds checks. They run before any stage and ignore the schedule, so every schedule fails alike.

A stage whose results serve as unproved indices is computed once more for them, in plain loops.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from metasched.codegen.loop_nests.checked_stages import groups_behind
from metasched.codegen.loop_nests.loops import memories_at
from metasched.codegen.loop_nests.stages import lower_group
from metasched.codegen.memories import Memories
from metasched.codegen.passes.unrolling import unroll_loops
from metasched.codegen.statements import Fail, Memory, Statement, Store, block, branch, loop
from metasched.codegen.traversal import map_children
from metasched.ir.algebra import index
from metasched.ir.algebra.diagonals import find_diagonal
from metasched.ir.algebra.equalities import given_values, in_range, solutions, solved
from metasched.ir.algebra.simplify import all_of, fold, negate, rewrite, substitute, substitute_all
from metasched.ir.bounds.safety import Obligation, obligations
from metasched.ir.dtypes import DType
from metasched.ir.nodes import MAX_EXTENT, TRUE, ZERO, Call, Const, Load, Node
from metasched.ir.operations import Op
from metasched.schedule.analysis.summary import Group
from metasched.schedule.initial import buffers_of
from metasched.schedule.state import LoopKind
from metasched.workload import Workload


@dataclass(frozen=True, slots=True)
class Checks:
    """Each step is one check or one stage. `memories` hold those stages' results.

    An index from data is tested again at each read. `covers_plain_indices` says whether the checks
    vouch for any other.
    """

    steps: tuple[Statement, ...]
    memories: tuple[Memory, ...]
    failures: tuple[str, ...]
    covers_plain_indices: bool

    def made_safe_ahead(self, tree: Statement) -> Statement:
        """For what is prepared before any call, and so before the checks. It trusts no load."""
        if not self.covers_plain_indices:
            return tree
        if isinstance(tree, Store):
            return replace(tree, may_overrun=True)
        return map_children(tree, self.made_safe_ahead)


@lru_cache(maxsize=16)
def bounds_checks(workload: Workload, *, on_gpu: bool = False) -> Checks:
    buffers = buffers_of(workload)
    owed = [obligations(definition, workload.dims) for definition in workload.definitions]
    read = {x for own in owed for each in own for root in _roots(each) for x in root.reads}
    groups = groups_behind(workload, read, on_gpu=on_gpu)
    memories = Memories([x for each in groups.values() for x in each], -1, scratch_outputs=True)
    in_steps = {x for inside in workload.steps.values() for each in inside for x in each.outputs}

    def on_buffers(node: Node) -> Node:
        return Load(buffers[node.source], node.args) if isinstance(node, Load) else node

    def flat(node: Node) -> Node:
        return memories.flattened(rewrite((node,), on_buffers))[0]

    steps: list[Statement] = []
    failures: list[str] = []
    allocated: list[Memory] = []
    # Those that need a recurrence's state wait for its loop, each with its status.
    waiting: defaultdict[int, list[tuple[Obligation, int]]] = defaultdict(list)
    for id, each in enumerate(owed):
        for obligation in each:
            failures.append(obligation.describe(workload.names))
            if any(root.reads & in_steps for root in _roots(obligation)):
                waiting[id].append((obligation, len(failures)))
            else:
                steps.append(_check(_where_equal(_on_diagonals(obligation)), len(failures), flat))
        for group in groups.get(id, ()):
            inside = _checks_in_steps(group, waiting, flat)
            steps.append(unroll_loops(lower_group(group, memories, 0, checks=inside)))
            allocated += memories_at(group, None, memories)
    is_plain = any(not obligation.subscript.reads for own in owed for obligation in own)
    return Checks(tuple(steps), tuple(allocated), tuple(failures), is_plain)


def _on_diagonals(obligation: Obligation) -> Obligation:
    """If the points of a triangle make the same reads, only the first to make each is tested."""
    counters = list(obligation.extents)
    spatial = {x: obligation.extents[x] for x in counters[: obligation.rank]}
    for counter in counters[len(spatial) :]:
        extents = dict(obligation.extents)
        extent, subscript, path = extents.pop(counter), obligation.subscript, obligation.path
        if diagonal := find_diagonal(
            spatial, counter, extent, [subscript, *extents.values()], path
        ):
            subscript, *moved = substitute_all([subscript, *path], {counter: diagonal.newest})
            path = tuple(each for each in (*diagonal.inside, *moved) if each is not TRUE)
            obligation = replace(obligation, subscript=subscript, path=path, extents=extents)
    return obligation


def _checks_in_steps(
    group: Group, waiting: Mapping[int, list[tuple[Obligation, int]]], flat: Callable[[Node], Node]
) -> dict[int, Statement]:
    """Each stage of a step is followed by the checks of the next, at that step alone."""
    order = [*(id for ids in group.before.values() for id in ids), group.root]

    def at_step(obligation: Obligation, status: int) -> Statement:
        counter, *others = obligation.extents
        step = {counter: group.nests[group.root].loops[0].value}
        within = replace(obligation, extents={x: obligation.extents[x] for x in others})
        return _check(within, status, lambda node: flat(substitute(node, step)))

    return {
        before: block(at_step(*each) for each in waiting.get(id, ()))
        for before, id in itertools.pairwise(order)
    }


def _roots(obligation: Obligation) -> list[Node]:
    return [obligation.subscript, *obligation.path, *obligation.extents.values()]


def _where_equal(obligation: Obligation) -> Obligation:
    """Under `X[k] == b`, each term needs a check at one `b` only."""
    path, extents, rank = obligation.path, obligation.extents, obligation.rank
    in_lengths = {variable for extent in extents.values() for variable in extent.variables}
    spatial = [variable for variable in list(extents)[:rank] if variable not in in_lengths]
    if not (found := solutions(path, spatial, list(extents)[rank:])):
        return obligation
    values, conditions = solved(path, found)
    return replace(
        obligation,
        subscript=substitute(obligation.subscript, values),
        path=(*given_values(conditions, values, extents), in_range(values, extents)),
        extents={variable: x for variable, x in extents.items() if variable not in values},
    )


def _check(obligation: Obligation, status: int, flat: Callable[[Node], Node]) -> Statement:
    """A loop over which the index is linear is tested at its two ends only."""
    path = [flat(condition) for condition in obligation.path]
    low = high = flat(obligation.subscript)
    used = {variable for condition in path for variable in condition.variables}
    levels = []
    sane = []
    for variable, written in reversed(obligation.extents.items()):
        extent = flat(written)
        strides = index.stride_of(low, variable), index.stride_of(high, variable)
        walked = variable in used or None in strides
        if not walked:
            last = index.shift(extent, -1)
            low = substitute(low, {variable: last if (strides[0] or 0) < 0 else ZERO})
            high = substitute(high, {variable: last if (strides[1] or 0) > 0 else ZERO})
            if any(strides):  # The far end of a longer loop could wrap back into range.
                longest = Const(MAX_EXTENT // max(abs(stride or 1) for stride in strides) + 1)
                sane.append(fold(Op.LE, (extent, longest), DType.BOOL))
        used |= extent.variables
        levels.append((variable, extent, walked))
    ends = dict.fromkeys((low, high))
    inside = [index.nonnegative(end) for end in ends]
    inside += [Call(Op.LT, (end, obligation.limit), DType.BOOL) for end in ends]
    statement = branch(negate(all_of(inside + sane)), Fail(status))
    for condition in reversed(path):
        statement = branch(condition, statement)
    for variable, extent, walked in levels:
        if walked:
            statement = loop(variable, ZERO, extent, LoopKind.SERIAL, statement)
        else:
            statement = branch(fold(Op.LT, (ZERO, extent), DType.BOOL), statement)
    return statement
