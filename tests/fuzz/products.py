"""Random sums of products of narrow numbers, and schedules that give them to instructions.

Where this machine lacks an instruction, its operands are still gathered lane by lane as they would
be for it. So every layout is fuzzed on any machine.
"""

from contextlib import suppress

import metasched as ms
from fuzz.schedules import make_moves
from metasched.instructions import table
from metasched.schedule.core import state_of
from metasched.target.processors import DESCRIBED

_SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 19, 33, "n", "m"]
_TYPES = [
    *[("uint8", "int8")] * 3,
    *[("int8", "int8"), ("uint8", "uint8"), ("int8", "uint8"), ("int16", "int16")],
    *[("int16", "uint8"), ("bfloat16", "bfloat16"), ("bfloat16", "bfloat16")],
]
_INTEGER_FACTORS = [
    *["{}.astype('int32')"] * 5,
    "({}.astype('int32') - 3)",
    "({} >> 1).astype('int32')",
    "(({} & 15).astype('int32') - 8)",
    "({} & 15).astype('int32')",
]
_CONDITIONS = [*[None] * 7, "k <= i", "k < lengths[i]", "k >= j", "lengths[i] > 3", "t != 1"]
_ENDINGS = [
    *["Y"] * 3,
    "ms.compute(Y.shape, lambda *i: (Y[i].astype('float32') * 0.125).astype('uint8'))",
    "ms.compute(Y.shape[::-1], lambda *i: ms.maximum(Y[i[::-1]], 0))",
]


def random_product(rng):
    """The source of a matmul or a convolution, to follow the fuzzer's prelude."""
    rows, columns, depth = rng.choices(_SIZES, k=3)
    depth = rng.choice([depth, depth, 32, 70])
    taps, stride = rng.choice([(1, 1), (1, 1), (1, 1), (3, 1), (2, 2), (3, 2)])
    types, border = rng.choice(_TYPES), rng.choice([0, 1]) if taps > 1 else 0
    position = f"i * {stride} + t - {border}"
    image = [(position, f"{rows} * {stride} + {taps - 1 - border}"), ("k", depth)]
    weights = [("t", taps), ("k", depth), ("j", columns)]
    if rng.random() < 0.1:
        image.append(("j", columns))  # Neither operand is then the same in all lanes.
    results = [("i", rows), ("j", columns)]
    for axes in (image, weights, results):
        if rng.random() < 0.4:
            rng.shuffle(axes)

    (pixel, image_shape), (weight, weights_shape), (point, shape) = (
        [", ".join(map(str, part)) for part in zip(*axes, strict=True)]
        for axes in (image, weights, results)
    )
    pixel = f"ms.where({position} >= 0, X[{pixel}], 1)" if border else f"X[{pixel}]"
    forms = ["{}.astype('float32')"] if types[0] == "bfloat16" else _INTEGER_FACTORS
    factors = [rng.choice(forms).format(each) for each in (pixel, f"W[{weight}]")]
    if rng.random() < 0.15:
        factors = [f"({' - '.join(factors)})"] * 2  # Both operands then make the same reads.
    total = f"ms.sum({' * '.join(rng.sample(factors, 2))}, [t, k], where={rng.choice(_CONDITIONS)})"
    lines = [
        f"X = ms.placeholder([{image_shape}], {types[0]!r})",
        f"W = ms.placeholder([{weights_shape}], {types[1]!r}, constant={rng.random() < 0.6})",
        f"lengths = ms.placeholder([{rows}], 'int32', values=(-1, 40))",
        f"t, k = ms.reduce_axis({taps}), ms.reduce_axis({depth})",
        f"Y = ms.compute([{shape}], lambda {point}: {total}, 'Y')",
        f"workload = ms.Workload([X, W, lengths], [{rng.choice(_ENDINGS)}])",
    ]
    return "\n".join(lines) + "\n"


def tensorized(workload, rng):
    """The rules' schedule for some described processor, or a random one with an instruction."""
    if rng.random() < 0.25:  # Its tile is large. More moves could make minutes of compiling.
        target = ms.Target(f"cpu/{rng.choice(list(DESCRIBED))}", threads=2)
        return ms.design_space(workload, target).sample(rng.randrange(1 << 30))
    schedule = _with_any_instruction(workload, rng)
    make_moves(schedule, rng, rng.choice([0, 4, 12]))
    return schedule


def _with_any_instruction(workload, rng):
    schedule = ms.Schedule(workload, seed=0)
    with suppress(ms.ScheduleError):
        if rng.random() < 0.4:
            make_moves(schedule, rng, rng.choice([0, 0, 3]))
            schedule.flip_sign("Y", rng.randrange(2))
    for operand in range(2):
        with suppress(ms.ScheduleError):
            if rng.random() < 0.4:
                _pack(schedule, operand, rng)
    instructions = list(table.built_in().values())
    for instruction in rng.sample(instructions, len(instructions)):
        with suppress(ms.ScheduleError):
            return _with_instruction(schedule.copy(), instruction, rng)
    return schedule


def _pack(schedule, operand, rng):
    copy = schedule.cache_read("Y", operand, "local")
    rank = len(state_of(schedule).stages[copy.id].body.spatial)
    blocked = rng.sample(range(rank), min(rank, rng.choice([0, 1, 2, 2])))
    blocks = [(axis, rng.choice([2, 4, 8, 16])) for axis in blocked]
    schedule.set_layout(copy, [*blocks, *((axis, 1) for axis in rng.sample(range(rank), rank))])
    if rng.random() < 0.4:
        schedule.set_dtype(copy, "int16")


def _with_instruction(schedule, instruction, rng):
    """The loops are mostly as long as the instruction's axes. A few around them are unrolled."""
    meaning, inner, tile = instruction.meaning, [], []
    for axis, extent in enumerate(meaning.extents):
        reduces = axis in meaning.reduce or rng.random() < 0.15
        free = [x for x in schedule.get_loops("Y") if x not in (*inner, *tile)]
        loops = [x for x in free if x.reduces == reduces]
        loop = rng.choice([*loops, loops[-1]] if loops else free)
        size = extent if rng.random() < 0.8 else rng.randint(1, extent)
        _, repeats, own = schedule.split(loop, [None, rng.choice([1, 1, 2, 3]), size])
        inner.append(own)
        tile.append(repeats)
    outer = [x for x in schedule.get_loops("Y") if x not in (*inner, *tile)]
    schedule.reorder(*outer, *rng.sample(tile, len(tile)), *inner)
    schedule.tensorize(inner[0], instruction.name)
    for loop in tile:
        if rng.random() < 0.6:
            schedule.unroll(loop)
    return schedule
