"""Models whose outputs feed their next run, and the object that keeps those in between.

A step writes only where the state is not: behind a cache's end, or into a second block. It then
takes effect by one assignment, so a step that fails leaves the state as it was.
"""

from __future__ import annotations

import math
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from metasched.errors import ArgumentError
from metasched.ir.dtypes import DType
from metasched.ir.open_sizes import value_of
from metasched.model.runnable import Run, Runnable
from metasched.runtime.arrays import Array, address_of, aligned_copy, aligned_empty
from metasched.runtime.engine.blocks import Blocks, Memory
from metasched.runtime.engine.layer import State, state_names
from metasched.runtime.engine.signature import CallSizes, Shape, Signature


class Startable(Runnable):
    """Its own `run` takes the state from the caller and gives it back, as the graph does."""

    def __init__(self, signature: Signature) -> None:
        super().__init__(signature)
        self.state = state_names(signature.states, self.inputs, self.outputs)
        self._steps: _Steps | None = None

    def start(self) -> ModelState:
        """A new state, which is empty along an open axis and otherwise zeros."""
        self._steps = self._steps or _Steps(self._signature)
        return ModelState(self, self._steps)

    @abstractmethod
    def _run_at(self, ends: Array, dims: tuple[int, ...]) -> None:
        """As `_run`, with an array of addresses. Those of the states are in `_memory`."""

    @abstractmethod
    def _memory(self) -> Memory:
        """Where states are kept."""

    def _call(
        self, inputs: Mapping[str, Any], dims: Mapping[str, int] | None, run: Run
    ) -> list[Array]:
        if not self.state:
            return super()._call(inputs, dims, run)
        return super()._call(inputs, dims, partial(self._run_on_copies, run))

    def _run_on_copies(self, run: Run, ends: list[Array], dims: tuple[int, ...]) -> None:
        """The layers get each state in the order in which they store it."""
        stored, results = list(ends), dict[int, Array]()
        named = dict(zip(self.dims, dims, strict=True))
        for state in self._signature.states:
            place = len(self.inputs) + state.output
            old, new = (ends[n].transpose(state.order) for n in (state.input, place))
            results[place] = result = aligned_empty(new.shape, new.dtype)
            if value_of(state.appends, named):
                result[: len(old)] = old
                stored[state.input], stored[place] = result[: len(old)], result[len(old) :]
            else:
                stored[state.input], stored[place] = aligned_copy(old), result
        run(stored, dims)
        for state in self._signature.states:
            place = len(self.inputs) + state.output
            ends[place].transpose(state.order)[...] = results[place]


class _Family(NamedTuple):
    """States that always have one shape, such as a decoder's caches, by their ends' numbers.

    Each is handled as a whole, so a step's work in Python does not grow with the layers.
    """

    first: State
    inputs: Array
    outputs: Array
    itemsize: int


class _Steps:
    """What all states of a model share. `signature` has each family's first, then the others."""

    def __init__(self, whole: Signature) -> None:
        inputs, outputs = list(whole.inputs.items()), whole.outputs
        alike: dict[object, list[State]] = {}
        for each in whole.states:
            kinds = inputs[each.input][1], outputs[each.output][1]
            alike.setdefault((kinds, each._replace(input=0, output=0)), []).append(each)
        self.families = [
            _Family(
                members[0],
                np.array([each.input for each in members]),
                np.array([len(inputs) + each.output for each in members]),
                DType(inputs[members[0].input][1].dtype).itemsize,
            )
            for members in alike.values()
        ]
        given, shown = whole.besides_states()
        self.end_count = len(inputs) + len(outputs)
        self.callers_ends = np.array([*given, *(len(inputs) + n for n in shown)], np.intp)
        self.visible = whole.part(given, shown)
        firsts = [each.first for each in self.families]
        self.signature = whole.part(
            [*(x.input for x in firsts), *given], [*(x.output for x in firsts), *shown]
        )

    def first_shapes(self, shapes: Sequence[Shape]) -> list[Shape]:
        """Of the families, beside other inputs of these shapes."""
        dims = self.visible.plain_dims(shapes)
        return [tuple(value_of(n, dims) for n in each.first.start) for each in self.families]


class _Held(NamedTuple):
    """A family's contents are the first `size` bytes of each of its `blocks`."""

    shape: Shape
    size: int
    blocks: Blocks
    spare: Blocks


class ModelState(Runnable):
    """Its inputs and outputs are the model's others. Runs from several threads take turns."""

    def __init__(self, model: Startable, steps: _Steps) -> None:
        super().__init__(steps.visible)
        self.dims, self._engine = model.dims, model._engine
        self._model, self._steps, self._memory = model, steps, model._memory()
        self._held: list[_Held] | None = None
        self._before: list[Shape] = []
        self._after: list[Shape] = []
        self._lock = threading.RLock()

    def run(self, inputs: Mapping[str, Any], *, dims: Mapping[str, int] | None = None) -> list[Any]:
        """One step, which gives the outputs that are not state. On a GPU it waits for its work."""
        with self._lock:
            return super().run(inputs, dims=dims)

    def reset(self) -> None:
        """Begin again. It gives back its memory, and the next run may have another batch size."""
        with self._lock:
            self._held = None

    def __copy__(self) -> ModelState:
        """Another state with the same contents, on the same model."""
        twin = self._model.start()
        with self._lock:
            twin._held = self._held and [
                x._replace(blocks=x.blocks.copy(x.size), spare=x.blocks.none()) for x in self._held
            ]
        return twin

    def __deepcopy__(self, memo: object) -> ModelState:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            contents = [(x.shape, x.blocks.read(x.size)) for x in self._held or ()]
        return _restore, (self._model, contents)

    def __repr__(self) -> str:
        size = sum(each.size * each.blocks.count for each in self._held or ())
        return f"<ModelState of {self.name}({', '.join(self.inputs)}), {size:,} bytes>"

    def _require_names(self, inputs: Mapping[str, Any]) -> None:
        if isinstance(inputs, Mapping) and not self._model.state.keys().isdisjoint(inputs):
            name = next(each for each in inputs if each in self._model.state)
            raise ArgumentError(f"{name!r} is state, so only the model's own run takes it")
        super()._require_names(inputs)

    def _sizes(self, shapes: list[Shape], dims: Mapping[str, int] | None) -> CallSizes:
        steps, held = self._steps, self._held
        self._before = steps.first_shapes(shapes) if held is None else [x.shape for x in held]
        sizes = steps.signature.solve([*self._before, *shapes], dims)
        self._after = sizes.outputs[: len(self._before)]
        return sizes._replace(outputs=sizes.outputs[len(self._before) :])

    def _refusal(
        self, reason: str, shapes: list[Shape], dims: Mapping[str, int] | None
    ) -> ArgumentError:
        return self._steps.signature.refusal(reason, [*self._before, *shapes], dims)

    def _run(self, ends: list[Array], dims: tuple[int, ...]) -> None:
        self._step(list(map(address_of, ends)), dims, self._model._run_at)

    def _run_resident(self, ends: Sequence[int], dims: tuple[int, ...], stream: int) -> None:
        def run(places: Array, values: tuple[int, ...]) -> None:
            self._model._run_resident(places.tolist(), values, stream)
            # The state may next be moved, copied or read on any other stream.
            self._memory.wait_for(stream)

        self._step(ends, dims, run)

    def _step(
        self,
        ends: Sequence[int],
        dims: tuple[int, ...],
        run: Callable[[Array, tuple[int, ...]], None],
    ) -> None:
        """`run` takes the addresses of all the model's ends, and `ends` are only the caller's."""
        steps, named = self._steps, dict(zip(self._steps.signature.dims, dims, strict=True))
        sizes = [_bytes(*each) for each in zip(steps.families, self._after, strict=True)]
        appends = [bool(value_of(each.first.appends, named)) for each in steps.families]
        places, after = np.empty(steps.end_count, np.int64), []
        places[steps.callers_ends] = ends
        for n, held in enumerate(self._with_room(sizes, appends)):
            family, blocks = steps.families[n], held.blocks
            target, other = (blocks, held.spare) if appends[n] else (held.spare, blocks)
            places[family.inputs] = blocks.addresses
            places[family.outputs] = target.addresses + held.size * appends[n]
            after.append(_Held(self._after[n], sizes[n], target, other))
        run(places, tuple(named[each] for each in self.dims))
        self._held = after

    def _with_room(self, sizes: Sequence[int], appends: Sequence[bool]) -> list[_Held]:
        """The same contents, with room for results of these sizes."""
        held = self._held or list(map(self._zeros, self._steps.families, self._before))
        needs = zip(held, sizes, appends, strict=True)
        self._memory.require_room(
            sum(x.blocks.count * (size if grows else size + x.size) for x, size, grows in needs)
        )
        return [
            x._replace(blocks=x.blocks.with_room(size, kept=x.size), spare=x.blocks.none())
            if grows
            else x._replace(spare=x.spare.with_room(size, kept=0))
            for x, size, grows in zip(held, sizes, appends, strict=True)
        ]

    def _zeros(self, family: _Family, shape: Shape) -> _Held:
        size, count = _bytes(family, shape), len(family.inputs)
        self._memory.require_room(size * count)
        blocks = Blocks.of(self._memory, np.zeros((count, size), np.uint8))
        return _Held(shape, size, blocks, blocks.none())


def _bytes(family: _Family, shape: Shape) -> int:
    return math.prod(shape) * family.itemsize


def _restore(model: Startable, contents: list[tuple[Shape, Array]]) -> ModelState:
    state = model.start()
    if contents:
        state._held = []
        for shape, rows in contents:
            blocks = Blocks.of(state._memory, rows)
            state._held.append(_Held(shape, rows.shape[1], blocks, blocks.none()))
    return state
