"""Computations that no library has: drawn contractions, maps with reductions, and stencils."""

import math
from collections.abc import Callable, Mapping
from random import Random
from typing import Any

import metasched as ms
from sizes import size

_COMBINATIONS: list[Callable[[Any, Any], Any]] = [
    lambda a, b: a * b,
    lambda a, b: a * b,
    lambda a, b: (a - b) * (a - b),
    lambda a, b: abs(a - b),
    ms.minimum,
]
_FUNCTIONS: list[Callable[[Any], Any]] = [
    lambda x: x,
    lambda x: ms.maximum(x, 0),
    lambda x: x * 0.5 + 1,
    lambda x: ms.exp(-abs(x)),
    lambda x: ms.sqrt(abs(x)),
    ms.tanh,
]


def _shuffled(rng: Random, letters: str) -> str:
    """Mostly in order, as most arrays are."""
    return "".join(rng.sample(letters, len(letters))) if rng.random() < 0.4 else letters


def _read(tensor: ms.Tensor, letters: str, indices: Mapping[str, Any]) -> Any:
    return tensor[tuple(indices[letter] for letter in letters)]


def contraction(rng: Random) -> ms.Workload:
    """Two operands, each with axes of its own, and some that they share or reduce."""
    shared = rng.choice(["", "", "b"])
    rows, columns = rng.choice(["i", "i", "ih"]), rng.choice(["j", "j", "jg", ""])
    reduced = rng.choice(["k", "k", "kl"])
    letters = shared + rows + columns + reduced
    longest = round(8 * 2e7 ** (1 / len(letters)))
    extents = {letter: size(rng, 3, longest) for letter in letters}
    orders = [_shuffled(rng, shared + rows + reduced), _shuffled(rng, shared + reduced + columns)]
    inputs = [
        ms.placeholder(tuple(extents[x] for x in order), constant=is_weight)
        for order, is_weight in zip(orders, (False, rng.random() < 0.5), strict=True)
    ]
    kept, combine = _shuffled(rng, shared + rows + columns), rng.choice(_COMBINATIONS)
    axes = {letter: ms.reduce_axis(extents[letter]) for letter in reduced}

    def point(*at: Any) -> Any:
        indices = dict(zip(kept, at, strict=True)) | axes
        a, b = (_read(*operand, indices) for operand in zip(inputs, orders, strict=True))
        return ms.sum(combine(a, b), list(axes.values()))

    total, ending = ms.compute(tuple(extents[x] for x in kept), point), rng.choice(_FUNCTIONS)
    return ms.Workload(inputs, [ms.compute(total.shape, lambda *at: ending(total[at]))])


def map_and_reduce(rng: Random) -> ms.Workload:
    """A map of broadcast and transposed inputs, often followed by a statistic that it uses."""
    letters = "ijkl"[: rng.choice([1, 2, 2, 3, 3, 4])]
    extents = {x: size(rng, 2, round(6 * 4e5 ** (1 / len(letters)))) for x in letters}
    shape = tuple(extents.values())
    orders = [_shuffled(rng, letters)]
    for _ in range(rng.randrange(3)):
        orders.append(_shuffled(rng, "".join(x for x in letters if rng.random() < 0.6)))
    inputs = [ms.placeholder(tuple(extents[x] for x in order)) for order in orders]
    function, combine = rng.choice(_FUNCTIONS), rng.choice(_COMBINATIONS)

    def mapped(*at: Any) -> Any:
        indices = dict(zip(letters, at, strict=True))
        value, *others = (_read(*operand, indices) for operand in zip(inputs, orders, strict=True))
        for other in others:
            value = combine(value, other)
        return function(value)

    values = ms.compute(shape, mapped)
    if rng.random() < 0.35:
        return ms.Workload(inputs, [values])
    reduced = rng.sample(letters, rng.randint(1, max(len(letters) - 1, 1)))
    axes = {letter: ms.reduce_axis(extents[letter]) for letter in sorted(reduced)}
    kept, reducer = "".join(x for x in letters if x not in axes), rng.choice([ms.sum, ms.max])

    def statistic(*at: Any) -> Any:
        indices = dict(zip(kept, at, strict=True)) | axes
        return reducer(_read(values, letters, indices), list(axes.values()))

    def centred(*at: Any) -> Any:
        return values[at] - _read(totals, kept, dict(zip(letters, at, strict=True)))

    totals = ms.compute(tuple(extents[x] for x in kept), statistic)
    return ms.Workload(inputs, [ms.compute(shape, centred) if rng.random() < 0.5 else totals])


def stencils(rng: Random) -> ms.Workload:
    """A pipeline over an image, whose stages read windows of the earlier ones."""
    channels = rng.choice([(), (), (3,), (size(rng, 4, 32),)])
    longest = 2048 // round(math.sqrt(math.prod(channels)))
    image = ms.placeholder((size(rng, 64, longest), size(rng, 64, longest), *channels))
    stages = [image]
    for _ in range(rng.randint(1, 6)):
        stages.append(_window_of(stages[-1], rng.choice(stages), rng))
    return ms.Workload([image], [stages[-1]])


def _window_of(source: ms.Tensor, earlier: ms.Tensor, rng: Random) -> ms.Tensor:
    """Its edges are either repeated or dropped."""
    rows, columns = rng.choice([(1, 3), (3, 1), (3, 3), (1, 5), (5, 1), (1, 1), (2, 2), (5, 5)])
    height, width, *channels = source.shape
    keeps_size, function = rng.random() < 0.3, rng.choice(_FUNCTIONS[:3])
    stride = 2 if rng.random() < 0.12 and not keeps_size else 1
    weights = {(dy, dx): rng.randint(1, 4) / 8 for dy in range(rows) for dx in range(columns)}

    def tap(y: Any, x: Any, rest: tuple[Any, ...]) -> Any:
        if keeps_size:
            y = ms.minimum(ms.maximum(y - rows // 2, 0), height - 1)
            x = ms.minimum(ms.maximum(x - columns // 2, 0), width - 1)
        return source[(y, x, *rest)]

    def point(y: Any, x: Any, *rest: Any) -> Any:
        taps = [w * tap(stride * y + dy, stride * x + dx, rest) for (dy, dx), w in weights.items()]
        value = function(sum(taps[1:], taps[0]))
        return value if earlier is source else value - earlier[(y, x, *rest)]

    inner = (height - rows) // stride + 1, (width - columns) // stride + 1
    shape = (*((height, width) if keeps_size else inner), *channels)
    stage: ms.Tensor = ms.compute(shape, point)
    return stage
