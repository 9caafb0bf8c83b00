"""Any workload, with more stages that update its inputs in place and read them on either side."""

import random
from contextlib import suppress

import metasched as ms


def with_updates(source, rng):
    return (
        f"{source}from fuzz.updates import updating\n"
        f"workload = updating(workload, {rng.randrange(1 << 30)})\n"
    )


def updating(workload, seed):
    rng, outputs, in_place = random.Random(seed), list(workload.outputs), {}

    def made(pairs):
        return ms.Workload(
            workload.inputs, outputs, None, workload.winograd, pairs, workload.float_atomics
        )

    free = [each for each in workload.inputs if not each.constant]
    for output in workload.outputs:
        for old in rng.sample(free, len(free)):
            with suppress(ms.WorkloadError):
                in_place = made(in_place | {output: old}).in_place
    left = [each for each in free if each not in in_place.values()]
    for old in rng.sample(left, min(len(left), rng.choice([1, 2]) - bool(in_place))):
        others = [*outputs, *in_place, *left] if rng.random() < 0.5 else []
        outputs.append(new := _update(old, rng.choice([old, *others]), rng))
        in_place[new] = old
        if rng.random() < 0.4:
            outputs.append(_update(rng.choice([old, new]), rng.choice([old, new]), rng))
    rng.shuffle(outputs)
    return made(in_place)


def _update(old, other, rng):
    """It only chooses among elements, so that every type suits and nothing is rounded."""
    kind = rng.choice(["own", "own", "mirrored", "row", "row"]) if old.ndim else "own"
    if kind == "row":
        k = ms.reduce_axis(old.shape[-1])
        peaks = ms.compute(old.shape[:-1], lambda *i: ms.max(old[(*i, k)], k))

    def element(*i):
        value = old[i]
        if kind == "mirrored":
            value = old[(*i[:-1], old.shape[-1] - 1 - i[-1])]
        elif kind == "row":
            value = ms.where(value == peaks[i[:-1]], _zero(old), peaks[i[:-1]])
        if other is old:
            return ms.where(sum(i, 1) % 3 == 0, _zero(old), value).astype(old.dtype)
        at = [*i, *[0] * other.ndim][: other.ndim]
        if 0 in [size for size in other.shape if isinstance(size, int)]:
            return value.astype(old.dtype)
        chosen = ms.where(other[tuple(at)].astype("float32") > 0, value, _zero(old))
        for position, size in zip(at, other.shape, strict=True):
            chosen = ms.where(position < size, chosen, value)
        return chosen.astype(old.dtype)

    return ms.compute(old.shape, element)


def _zero(tensor):
    return tensor.dtype.numpy.type(0)
