"""Telling when a part's weights have changed, so that they are packed again."""

import ctypes
import weakref
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Generic, TypeVar

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

_Made = TypeVar("_Made")

# Packing pays only after some calls. A weight that twice has not lasted so long is an input.
_LEAST_CALLS = 8
_MOST_WASTED_PACKINGS = 2
_WATCHED_BYTES = 64


@dataclass(slots=True)
class _Packed(Generic[_Made]):
    """`memories` keep the addresses in `stamps` from being given to other tensors.

    `heads` look into the weights' memory, and `contents` are what they showed at first. PyTorch
    counts no change when a batch norm updates its statistics, or after a write through `data`.
    """

    positions: list[int]
    stamps: list[tuple[int, int]]
    memories: list[torch.Tensor]
    heads: list[Any]
    contents: list[bytes]
    made: _Made
    watchers: list[Any] = field(default_factory=list)
    calls: int = 0

    def changed(self, stamps: list[tuple[int, int]]) -> list[int]:
        """The stamps come first, since the memory of a tensor that has moved may be gone."""
        if stamps != self.stamps:
            return self._where_unequal(stamps, self.stamps)
        contents = [each.raw for each in self.heads]
        return [] if contents == self.contents else self._where_unequal(contents, self.contents)

    def _where_unequal(self, new: Sequence[object], old: Sequence[object]) -> list[int]:
        return [n for n, a, b in zip(self.positions, new, old, strict=True) if a != b]


def _head_of(tensor: torch.Tensor) -> Any:
    """Its first bytes, if the processor can read them."""
    dense_bytes = tensor.nbytes if tensor.is_contiguous() else tensor.element_size()
    if not (tensor.is_cpu and tensor.numel() and tensor.data_ptr()):
        return ctypes.create_string_buffer(0)
    return (ctypes.c_char * min(dense_bytes, _WATCHED_BYTES)).from_address(tensor.data_ptr())


class Weights(Generic[_Made]):
    """What was made for each set of weights, for as long as they live and stay as they are.

    PyTorch runs one graph for all modules of a kind, so there may be many sets. `positions` are
    those among the arguments that count as weights.
    """

    def __init__(self, positions: Sequence[int], new: type[_Made]) -> None:
        self.positions, self._new = list(positions), new
        self._sets: dict[tuple[int, ...], _Packed[_Made]] = {}
        self._wasted = Counter[int]()
        if self.positions:
            _watched_by_optimizers().add(self)

    def made_for(self, arguments: Sequence[Any]) -> tuple[_Made, list[int]]:
        """With the positions that it takes for weights. It is new if these were not met before."""
        positions = self.positions
        if not positions and (packed := self._sets.get(())):
            return packed.made, positions
        tensors = [arguments[position] for position in positions]
        key = tuple(map(id, tensors))
        try:
            stamps = [(each._version, each.data_ptr()) for each in tensors]
        except RuntimeError:  # A tensor that was made in inference mode counts no changes.
            self.positions = [n for n in positions if not arguments[n].is_inference()]
            if self.positions == positions:
                raise
            return self.made_for(arguments)
        packed = self._sets.get(key)
        if packed and (changed := packed.changed(stamps)):
            self._drop(key, changed)
            return self.made_for(arguments)
        if packed is None:
            memories, heads = [each.detach() for each in tensors], list(map(_head_of, tensors))
            contents = [each.raw for each in heads]
            packed = _Packed(positions, stamps, memories, heads, contents, self._new())
            for position, tensor in zip(positions, tensors, strict=True):
                packed.watchers.append(weakref.ref(tensor, partial(self._drop, key, [position])))
            self._sets[key] = packed
        packed.calls += 1
        return packed.made, packed.positions

    def forget(self, changed: Set[int]) -> None:
        """Given the `id` of each tensor that has changed."""
        for key, packed in list(self._sets.items()):
            pairs = zip(packed.positions, key, strict=True)
            if positions := [position for position, own in pairs if own in changed]:
                self._drop(key, positions)

    def _drop(self, key: tuple[int, ...], changed: Sequence[int], *_: object) -> None:
        packed = self._sets.pop(key, None)
        if packed is None or packed.calls >= _LEAST_CALLS:
            return
        self._wasted.update(changed)
        lasting = [n for n in self.positions if self._wasted[n] < _MOST_WASTED_PACKINGS]
        if lasting != self.positions:
            self.positions, self._sets = lasting, {}


@cache
def _watched_by_optimizers() -> weakref.WeakSet[Weights[Any]]:
    """PyTorch counts no change in the step of an optimizer with `fused=True`."""
    watched: weakref.WeakSet[Weights[Any]] = weakref.WeakSet()

    def after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
        if torch.compiler.is_compiling():  # A compiled step does count its changes.
            return
        groups = [group for group in optimizer.param_groups if group.get("fused")]
        if changed := {id(each) for group in groups for each in group["params"]}:
            for weights in list(watched):
                weights.forget(changed)

    register_optimizer_step_post_hook(after_step)
    return watched
