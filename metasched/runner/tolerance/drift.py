"""How far rounding may carry a recurrence from the reference's own trajectory.

Intervals cannot be handed from step to step. They add up the errors' sizes where the errors
cancel, and so grow without bound even in a stable filter. So the growth is measured:

1. The *centre* is one trajectory of plain numbers.
2. From each of its states, intervals bound the error of that one step.
3. Other trajectories are nudged after each step, by more than that bound.
4. A result may lie several times as far from the centre as the furthest of them.

That is an estimate, and holds only while small errors have small effects. From the step at which a
trajectory leaves the centre by much, as when a comparison tips over, anything is allowed.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from metasched.errors import BoundsError
from metasched.ir.dtypes import DType
from metasched.ir.reference.operations import Array
from metasched.ir.reference.semantics import Interval, Steps, middle
from metasched.ir.tensor import Tensor
from metasched.runner.tolerance.intervals import between, choose, is_float, unknown_where

_PAIRS = 4
_NUDGE = 2
_MARGIN = 4
# All trajectories may cross the centre at once, so a step also takes the spread of a few before.
_STEPS_REMEMBERED = 8
# As a share of the state's largest element. A narrow float's own spacing may allow more.
_MOST_SPREAD = 1 / 32
_MOST_SPREAD_IN_ULP = 32


def tolerated_steps(steps: Steps) -> Iterator[Mapping[Tensor, Interval]]:
    """The loop's results, for each block of steps."""
    if steps.blocks:
        yield from map(_Drift(steps).follow, steps.blocks)


class _Drift:
    def __init__(self, steps: Steps) -> None:
        self._steps, self._rng = steps, np.random.default_rng(0)
        self._state = steps.results[: len(steps.previous)]
        initial = dict(zip(self._state, steps.initial(), strict=True))
        self._centre = [middle(value) for value in initial.values()]
        self._shape = self._centre[0].shape[1:]
        self._steady_signs = self._random_signs(())
        # The largest element and the latest spreads of each tensor, in the blocks so far.
        self._largest = dict.fromkeys(self._state, 0.0)
        self._recent: dict[Tensor, Array] = {}

        centre = dict(zip(self._state, self._centre, strict=True))
        errors = {x: _distance(centre[x], initial[x]) for x in self._state}
        self._is_exact = not any(error.any() for error in errors.values())
        self._is_lost = self._first_lost(centre, errors) == 0
        self._others = [np.repeat(each, 2 * _PAIRS, 0) for each in self._centre]
        if not self._is_exact:
            nudges = self._nudges(range(1), centre, errors, first_rounded=0)
            for tensor, others in zip(self._state, self._others, strict=True):
                others += nudges[tensor][0] if tensor in nudges else others.dtype.type(0)

    def follow(self, block: range) -> Mapping[Tensor, Interval]:
        steps = self._steps
        if self._is_lost:
            return {x: _anything(x, (len(block), *self._shape)) for x in steps.results}
        taken = steps.in_order(block, self._centre)
        centre = {tensor: taken[tensor][:, 0] for tensor in steps.results}
        local = steps.at_once(block, [taken[tensor][:, 0] for tensor in steps.previous])
        errors = {tensor: _distance(centre[tensor], local[tensor]) for tensor in steps.results}
        self._centre = [taken[tensor][-1] for tensor in self._state]

        rounds = np.logical_or.reduce([_in_each_step(errors[x] > 0) for x in self._state])
        if self._is_exact and not rounds.any():
            self._others = [np.repeat(each, 2 * _PAIRS, 0) for each in self._centre]
            return local
        first_rounded = int(rounds.argmax()) if self._is_exact else 0
        self._is_exact = False
        try:
            nudges = self._nudges(block, centre, errors, first_rounded)
            others = steps.in_order(block, self._others, nudges)
        except BoundsError:  # An index was in doubt.
            self._is_lost = True
            return self.follow(block)
        self._others = [others[tensor][-1] for tensor in self._state]
        spreads = {x: _distance(centre[x], others[x].swapaxes(0, 1)) + errors[x] for x in centre}

        first_lost = self._first_lost(centre, spreads)
        self._is_lost = first_lost < len(block)
        return {x: self._around(x, centre[x], spreads[x], first_lost) for x in centre}

    def _nudges(
        self,
        block: range,
        centre: Mapping[Tensor, Array],
        errors: Mapping[Tensor, Array],
        first_rounded: int,
    ) -> dict[Tensor, Array]:
        """For each step and trajectory. They come in opposite pairs, so one crosses a threshold.

        Errors may repeat from step to step and pile up, so two of the pairs keep their signs.
        """
        signs = self._random_signs((len(block), _PAIRS))
        signs[:, 0], signs[:, 1] = 1, self._steady_signs
        signs = np.concatenate([signs, -signs], 1)
        nudges = {}
        for tensor in filter(lambda tensor: tensor.dtype.is_float, centre):
            # Once two trajectories differ, even a step that is exact on one may round on the other.
            rounding = np.abs(centre[tensor].astype(errors[tensor].dtype)) * _ulp(tensor) / 2
            rounding[:first_rounded] = 0
            sizes = np.where(np.isfinite(rounding), np.maximum(errors[tensor], rounding), 0)
            nudges[tensor] = (signs * (_NUDGE * sizes[:, None])).astype(tensor.dtype.numpy)
        return nudges

    def _random_signs(self, lead: tuple[int, ...]) -> Array:
        return np.asarray(2 * self._rng.integers(0, 2, (*lead, *self._shape), np.int8) - 1)

    def _first_lost(self, centre: Mapping[Tensor, Array], spreads: Mapping[Tensor, Array]) -> int:
        """The first of these steps whose state is in doubt by more than a small error."""
        lost = []
        for tensor in self._state:
            limit = 0.0
            if tensor.dtype.is_float:
                sizes = np.abs(centre[tensor].astype(spreads[tensor].dtype))
                largest = sizes.max(initial=self._largest[tensor], where=np.isfinite(sizes))
                self._largest[tensor] = float(largest)
                limit = float(largest) * max(_MOST_SPREAD, _MOST_SPREAD_IN_ULP * _ulp(tensor))
            lost.append(_in_each_step(spreads[tensor] > limit))
        return int(np.append(np.logical_or.reduce(lost), True).argmax())

    def _around(self, tensor: Tensor, centre: Array, spread: Array, first_lost: int) -> Interval:
        spread[first_lost:] = np.inf
        if not tensor.dtype.is_float:
            return between(*choose(spread > 0, _anything(tensor, ()), (centre,)))
        recent = np.concatenate([self._recent.get(tensor, spread[:0]), spread])
        self._recent[tensor] = recent[-_STEPS_REMEMBERED:].copy()
        for distance in range(1, _STEPS_REMEMBERED):
            earlier = recent[:-distance][-len(spread) :]
            later = spread[len(spread) - len(earlier) :]
            np.maximum(later, earlier, out=later)
        radius = _MARGIN * spread
        ends = (centre - radius).astype(centre.dtype), (centre + radius).astype(centre.dtype)
        return unknown_where(np.isinf(radius), ends)


def _ulp(tensor: Tensor) -> float:
    """Of 1."""
    return 2.0**-7 if tensor.dtype is DType.BFLOAT16 else float(np.finfo(tensor.dtype.numpy).eps)


def _distance(centre: Array, points: Sequence[Array] | Array) -> Array:
    """To the furthest point. It is infinite where integers differ, or only one side is finite."""
    wide = np.float64 if centre.dtype == np.float64 else np.float32
    furthest = np.zeros(centre.shape, wide)
    for point in points:
        if is_float(centre):
            distance = np.abs(point.astype(wide, copy=False) - centre.astype(wide, copy=False))
            if (odd := np.isnan(distance)).any():
                same = (point == centre) | (np.isnan(point) & np.isnan(centre))
                distance[odd] = np.where(same, 0, np.inf)[odd]
            np.maximum(furthest, distance, out=furthest)
        else:
            furthest[point != centre] = np.inf
    return furthest


def _in_each_step(holds: Array) -> Array:
    """Whether it holds anywhere."""
    return np.asarray(holds.any(tuple(range(1, holds.ndim))))


def _anything(tensor: Tensor, shape: tuple[int, ...]) -> Interval:
    ends = (-np.inf, np.inf) if tensor.dtype.is_float else tensor.dtype.limits
    return tuple(np.broadcast_to(np.array(end, tensor.dtype.numpy), shape) for end in ends)
