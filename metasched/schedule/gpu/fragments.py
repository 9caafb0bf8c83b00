"""How each thread of a warp comes by its fragments of an instruction's operands.

Unrolled spatial loops right around the instruction are its *tile*. An operand is fetched once for
the whole tile. A read of shared memory goes by `ldmatrix` if it has aligned rows of 16 bytes: each
lane names one row, and gets its own elements of up to four matrices of eight rows.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, cast

from metasched.errors import ScheduleError
from metasched.instructions.tensor_cores import THREAD_COLUMNS, THREAD_ROWS
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import select, substitute, substitute_all
from metasched.ir.nodes import ZERO, Const, Load, Node, Var, loads_in
from metasched.schedule.analysis.nest import NestLoop, unravel_index
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.summary import Group
from metasched.schedule.analysis.warp_products import WarpLoops, WarpProduct, warp_product
from metasched.schedule.body import Buffer, loop_variable
from metasched.schedule.state import LoopKind
from metasched.target.gpus import VECTOR_BYTES

_WORD_BYTES = 4
_MOST_MATRICES = 4
_TWO = Const(2)


class Matrices(NamedTuple):
    """In each turn of the `turns` loop, a lane names the row at `offset`, of `at_once` matrices.

    The rows run along the terms, unless they are `transposed`. `zeros` are the tests that fail only
    where the memory holds zero.
    """

    turns: NestLoop
    offset: Node
    at_once: int
    transposed: bool
    zeros: frozenset[Node]


class Fragment(NamedTuple):
    """Of one operand. `value` is a thread's element, at each point of the `loops`.

    The last of those counts the elements for one instruction, and the others are of the tile.
    Some of the value's loads are `fetched` as matrices.
    """

    loops: tuple[NestLoop, ...]
    value: Node
    fetched: Mapping[Load, Matrices]


class WarpTile(NamedTuple):
    product: WarpProduct
    loops: tuple[NestLoop, ...]
    fragments: tuple[Fragment, ...]


@lru_cache(maxsize=256)
def warp_tile(group: Group, id: int) -> WarpTile | None:
    """Raises a `ScheduleError` if the stages around it do not suit the instruction."""
    if (product := warp_product(group.nests[id])) is None:
        return None
    _check_neighbours(group, product)
    loops = _tile_loops(group, product)
    fragments = (_Operand(group, product, loops, number).fragment() for number in range(2))
    return WarpTile(product, loops, tuple(fragments))


def _check_neighbours(group: Group, product: WarpProduct) -> None:
    stage, name = product.nest.stage, product.instruction.name
    if any(loop.site in group.before or loop.site in group.after for loop in product.loops):
        raise ScheduleError(f"no stage can be computed among the loops of {name}")
    read = {buffer for each in stage.body.inside_reduction for buffer in each.reads}
    for other in (nest.stage for nest in group.nests.values()):
        if not (other.is_cooperative or read.isdisjoint(other.body.outputs)):
            raise ScheduleError(
                f"the threads of {name} share their operands, so {other.name!r} must be in shared "
                "memory, or inlined"
            )
    if group.carried:
        raise ScheduleError(f"{name} cannot be used in the steps of a recurrence")


def _tile_loops(group: Group, product: WarpProduct) -> tuple[NestLoop, ...]:
    """They lie inside the reduction, so that their totals exist together."""
    outside = product.nest.loops[: -len(WarpLoops._fields)]
    tile: tuple[NestLoop, ...] = ()
    for depth in reversed(range(len(outside))):
        loop = outside[depth]
        is_host = loop.site in group.before or loop.site in group.after
        is_inside = any(each.reduces and each.extent.hi > 1 for each in outside[:depth])
        if loop.kind is not LoopKind.UNROLLED or loop.reduces or is_host or not is_inside:
            break
        wider = (loop, *tile)
        if any(_Operand(group, product, wider, number).bounds is None for number in range(2)):
            break
        tile = wider
    return tile


class _Operand:
    def __init__(
        self, group: Group, product: WarpProduct, tile: tuple[NestLoop, ...], number: int
    ) -> None:
        self._group, self._product, self._is_first = group, product, number == 0
        self._loops, self._per_word = product.loops, product.instruction.terms_in_a_word
        self._value = substitute(product.operands[number], product.nest.values)
        used = self._value.variables.union(*(each.variables for each in product.tests))
        self._tile = [loop for loop in tile if loop.variable in used]
        repeats = product.loops.across[number] | {x.variable for x in tile if x not in self._tile}
        self.bounds = product.bounds_of(product.operands[number], repeats)
        self._words = 4 if self._is_first else 2
        self._name = f"{self._loops.term.variable.name}_{'ab'[number]}"

    def fragment(self) -> Fragment:
        assert self.bounds is not None
        loads = loads_in((self._value,))
        fetched = {load: found for load in loads if (found := self._matrices(load))}
        tests = [*self.bounds, *self._product.tests]
        # A test that reads memory is safe only after all those before it, so then none is dropped.
        if not any(test.reads for test in tests):
            # What lies past the last row or column only reaches totals that are never stored.
            if all(load in fetched or self._is_in_registers(load) for load in loads):
                tests = list(self._product.tests)
            if self._value in fetched:
                tests = [each for each in tests if each not in fetched[self._value].zeros]
        value = self._value
        for test in reversed(tests):
            value = select(test, value, Const(0, value.dtype))

        element = self._loop(self._name, self._words * self._per_word)
        value, *reads = substitute_all([value, *fetched], self._places_of(element.variable))
        by_read = dict(zip(cast("list[Load]", reads), fetched.values(), strict=True))
        return Fragment((*self._tile, element), value, by_read)

    def _places_of(self, element: Node) -> dict[Var, Node]:
        """The point of the instruction's loops whose operand is this element of a thread."""
        loops, per_word = self._loops, self._per_word
        word, within = unravel_index(element, [Const(self._words), Const(per_word)])
        term = index.add(index.scale(loops.column.variable, per_word), within)
        return self._places(word, loops.row.variable, term)

    def _places(self, word: Node, line: Node, term: Node) -> dict[Var, Node]:
        """Each word comes from one matrix, which has eight lines and half of the terms."""
        loops = self._loops
        if self._is_first:
            later, half = unravel_index(word, [_TWO, _TWO])
            places = {loops.half.variable: half, loops.row.variable: line}
        else:
            later, (column, neighbour) = word, unravel_index(line, [Const(THREAD_COLUMNS), _TWO])
            places = {loops.column.variable: column, loops.neighbour.variable: neighbour}
        offset = index.scale(later, self._product.instruction.terms // 2)
        return places | {loops.term.variable: index.add(offset, term)}

    def _matrices(self, load: Load) -> Matrices | None:
        storage = self._filled_tile(load.source)
        size = load.dtype.itemsize
        if not storage or size * self._per_word != _WORD_BYTES or any(x.reads for x in load.args):
            return None
        along_terms = self._in_rows(load, storage, transposed=False)
        return along_terms or (self._in_rows(load, storage, transposed=True) if size == 2 else None)

    def _in_rows(self, load: Load, storage: Storage, *, transposed: bool) -> Matrices | None:
        loops, length = self._loops, VECTOR_BYTES // load.dtype.itemsize
        extents = [each.extent for each in self._tile]
        words = self._words * math.prod(each.hi for each in extents)
        count = math.gcd(words, _MOST_MATRICES)
        turns, along = self._loop(f"{self._name}_turn", words // count), self._loop("along", length)

        lane = index.add(index.scale(loops.row.variable, THREAD_COLUMNS), loops.column.variable)
        matrix, own_row = unravel_index(lane, [Const(_MOST_MATRICES), Const(THREAD_ROWS)])
        number = index.add(index.scale(turns.value, count), index.mod(matrix, Const(count)))
        *in_tile, word = unravel_index(number, [*extents, Const(self._words)])
        line, term = (along.variable, own_row) if transposed else (own_row, along.variable)
        places = self._places(word, line, term)
        places |= {loop.variable: at for loop, at in zip(self._tile, in_tile, strict=True)}

        wanted = substitute_all(load.args, places)
        if (inside := _rows_inside(wanted, storage, along.variable)) is None:
            return None
        offset = storage.offset(tuple(inside))
        start = substitute(offset, {along.variable: ZERO})
        if index.stride_of(offset, along.variable) != 1 or not _divides(length, start):
            return None
        axes = zip(load.args, load.source.extents, wanted, inside, strict=True)
        ends = [index.room_below(at, extent) for at, extent, own, kept in axes if own is kept]
        return Matrices(turns, start, count, transposed, frozenset(map(index.nonnegative, ends)))

    def _filled_tile(self, buffer: Buffer) -> Storage | None:
        """One in shared memory, which has zeros past its stage's edges."""
        for id, nest in self._group.nests.items():
            stage, storage = nest.stage, self._group.storage[id]
            if (
                buffer in stage.body.outputs
                and stage.body.is_elementwise
                and not storage.in_threads
            ):
                return storage if all(isinstance(x.width, Const) for x in storage.region) else None
        return None

    def _is_in_registers(self, load: Load) -> bool:
        group = self._group
        return any(
            storage.in_threads and load.source in group.nests[id].stage.body.outputs
            for id, storage in group.storage.items()
        )

    def _loop(self, name: str, count: int) -> NestLoop:
        extent = Const(count)
        variable = loop_variable(name, extent)
        return NestLoop(self._loops.term.site, variable, extent, LoopKind.UNROLLED, False)


def _rows_inside(subscripts: list[Node], storage: Storage, along: Var) -> list[Node] | None:
    """A row that lies outside the tile is replaced by the nearest. None if one could be cut."""
    inside = []
    for subscript, window in zip(subscripts, storage.region, strict=True):
        length = along.hi + 1 if along in subscript.variables else 1
        within = along if length > 1 else ZERO
        start = index.subtract(index.subtract(subscript, window.base), within)
        if along in start.variables or not (
            _divides(length, start) and _divides(length, window.width)
        ):
            return None
        last = Const(window.width.hi // length - 1)
        row = index.minimum(index.maximum(index.floordiv(start, Const(length)), ZERO), last)
        inside.append(index.weighted_sum(((window.base, 1), (row, length), (within, 1))))
    return inside


def _divides(factor: int, value: Node) -> bool:
    return math.gcd(*index.alignment(value)) % factor == 0
