"""Random products that tensor cores can take, and schedules that all use them."""

from contextlib import suppress

import metasched as ms
from fuzz.chains import MASKS, SHIFTS, SOFTMAX, WEIGHTS
from fuzz.gpu_schedules import GPU_MOVES, any_sample, make_gpu_moves
from metasched.codegen.cuda.pipeline import generate
from metasched.instructions import table
from metasched.schedule.analysis.summary import summarize
from metasched.schedule.core import choices_of, state_of
from metasched.schedule.gpu.launch import checked_launch
from support.guarded import GPU

_ROWS = [4, 5, 8, 15, 16, 17, 24, 32, 40, 64, 70, "n", "m"]
_COLUMNS = [8, 9, 12, 16, 24, 32, 33, 48, 64, "m"]
_DEPTHS = [16, 17, 20, 32, 40, 64, 72, 96, 136, 300, "m"]
_TYPES = [
    *[("float16", "float16")] * 4,
    *[("bfloat16", "bfloat16"), ("float32", "float32")] * 2,
    *[("int8", "int8"), ("uint8", "int8"), ("int8", "uint8"), ("uint8", "uint8")],
    ("float16", "int8"),
]
_CONDITIONS = [*[None] * 8, "k % 3 > 0", "k < lengths[b]", "t != 1", "k >= 5", "lengths[k % 2] > 9"]
_ENDINGS = [
    *["Y"] * 3,
    "ms.compute(Y.shape, lambda *i: ms.maximum(Y[i], 1).astype('float16'))",
    "ms.compute(Y.shape[::-1], lambda *i: Y[i[::-1]] + 1)",
    "ms.ops.sum(Y, 0)",
    "Y, ms.compute(Y.shape, lambda *i: ms.maximum(Y[i], 1))",
]
_PROLOGUES = [*["X"] * 5, "ms.compute(X.shape, lambda *i: ms.maximum(X[i], 1))"]


def random_warp_product(rng):
    """The source of a workload, to follow the fuzzer's prelude."""
    return rng.choice([*[_product] * 6, _product_by_groups, _attention, _attention])(rng)


def _product(rng):
    """A batch of products, or of convolutions, with its axes in any order."""
    rows, columns, depth = rng.choice(_ROWS), rng.choice(_COLUMNS), rng.choice(_DEPTHS)
    batch, types = rng.choice([1, 1, 2, 3]), rng.choice(_TYPES)
    taps, stride = rng.choice([*[(1, 1)] * 4, (3, 1), (2, 2)])
    border, groups = rng.choice([0, 1]) * (taps > 1), rng.choice([1, 1, 1, 2])
    position = f"i * {stride} + t - {border}"
    image = [("b", batch), (position, f"{rows} * {stride} + {taps - 1 - border}"), ("k", depth)]
    if groups > 1 and columns != "m":
        image.insert(2, (f"j // {(columns + 1) // 2}", 2))
    weights = [("b", batch)] * rng.randrange(2) + [("t", taps), ("k", depth), ("j", columns)]
    results = [("b", batch), ("i", rows), ("j", columns)]
    for axes in (image, weights, weights, results):
        if rng.random() < 0.3:
            rng.shuffle(axes)
    (pixel, image_shape), (weight, weights_shape), (point, shape) = (
        [", ".join(map(str, part)) for part in zip(*axes, strict=True)]
        for axes in (image, weights, results)
    )
    filler = rng.choice([0, 0, 1])
    pixel = f"ms.where({position} >= 0, P[{pixel}], {filler})" if border else f"P[{pixel}]"
    weight = rng.choice([*["W[{}]"] * 5, "ms.abs(W[{}])"]).format(weight)
    total = "float32" if "float" in types[0] else "int32"
    factors = rng.sample([f"{each}.astype({total!r})" for each in (pixel, weight)], 2)
    term = f"ms.sum({' * '.join(factors)}, [t, k], where={rng.choice(_CONDITIONS)})"
    return f"""\
X = ms.placeholder([{image_shape}], {types[0]!r})
W = ms.placeholder([{weights_shape}], {types[1]!r}, constant={rng.random() < 0.4})
lengths = ms.placeholder([3], 'int32', values=(-1, 40))
t, k, P = ms.reduce_axis({taps}), ms.reduce_axis({depth}), {rng.choice(_PROLOGUES)}
Y = ms.compute([{shape}], lambda {point}: {term}, 'Y')
workload = ms.Workload([X, W, lengths], [{rng.choice(_ENDINGS)}], tf32=True)
"""


def _product_by_groups(rng):
    rows, columns = rng.choice(_ROWS), rng.choice(_COLUMNS[:-1])
    groups, length = rng.choice([1, 2, 3, 8]), rng.choice([16, 20, 32, 64])
    dtype, total = rng.choice([("float16", "float32"), ("bfloat16", "float32"), ("int8", "int32")])
    code = "((codes[j, g, k // 2].astype('int32') >> (k % 2 * 4).astype('int32') & 15) - 8)"
    return f"""\
X = ms.placeholder([{rows}, {groups * length}], {dtype!r})
codes = ms.placeholder([{columns}, {groups}, {length // 2}], 'uint8', None, True, (0, 255))
scales = ms.placeholder([{columns}, {groups}], constant={rng.random() < 0.7})
k, each = ms.reduce_axis({length}), ms.reduce_axis({groups})
term = lambda i, j, g: X[i, g * {length} + k].astype({total!r}) * {code}.astype({total!r})
Y = ms.compute([{rows}, {columns}, {groups}], lambda i, j, g: ms.sum(term(i, j, g), k), 'Y')
scaled = lambda i, j: ms.sum(Y[i, j, each].astype('float32') * scales[j, each], each)
workload = ms.Workload([X, codes, scales], [ms.compute([{rows}, {columns}], scaled)])
"""


def _attention(rng):
    dtype, value = rng.choice(["float16", "bfloat16"]), "s[h, i, k] * 0.125"
    keys = rng.choice([32, 33, 40, 64, 72, 96, 136, "m"])
    for mask in rng.sample(MASKS, rng.choice([0, 1, 1, 2])):
        value = f"ms.where({mask}, {value}, -inf)"
    return f"""\
heads, rows, keys = {rng.choice([1, 2, 4])}, {rng.choice(_ROWS[2:])}, {keys}
depth, width = {rng.choice([8, 16, 20, 32])}, {rng.choice([8, 16, 20, 32])}
inf, c = float('inf'), ms.reduce_axis(depth)
q, u = ms.placeholder([heads, rows, depth], {dtype!r}), ms.placeholder([2, keys, depth], {dtype!r})
v, flags = ms.placeholder([2, keys, width], {dtype!r}), ms.placeholder([rows, keys], 'bool')
lengths = ms.placeholder([heads], 'int32', values=(-1, 80))
score = lambda h, i, k: ms.sum(q[h, i, c].astype('float32') * u[h // 2, k, c].astype('float32'), c)
s = ms.compute([heads, rows, keys], score, 'Y')
def over(reduce, h, i, term):
    k = ms.reduce_axis(keys)
    return reduce(term(k), k)
x = ms.compute(s.shape, lambda h, i, k: {value})
{SOFTMAX.format(shift=rng.choice([*SHIFTS, *SHIFTS[:1] * 3]), weight=rng.choice(WEIGHTS))}
term = lambda h, i, d, j: weights[h, i, j] * v[h // 2, j, d].astype('float32')
y = ms.compute([heads, rows, width], lambda h, i, d: over(ms.sum, h, i, lambda j: term(h, i, d, j)))
out = ms.compute(y.shape, lambda *i: y[i].astype({dtype!r}))
workload = ms.Workload([q, u, v, lengths, flags], [out])
"""


def on_tensor_cores(workload, rng):
    """The rules' schedule or one by hand, perhaps changed at random. None if nothing fits."""
    for _ in range(12):
        with suppress(ms.ScheduleError):
            makers = [any_sample, _by_hand, *[_streamed] * 6 * (len(workload.inputs) == 5)]
            schedule = rng.choice(makers)(workload, rng)
            _check_limits(schedule)
            schedule = make_gpu_moves(schedule, rng, rng.choice([0, 0, 4, 12]), _MOVES)
            if any(each.instruction for each in state_of(schedule).stages.values()):
                generate(schedule, GPU)
                return schedule
    return None


def _streamed(workload, rng):
    """An attention. Left to themselves, the rules would give each block a single tile of keys."""
    space = ms.design_space(workload, GPU)
    options = {
        "streams_on_tensor_cores": [True],
        "keys_in_a_tile": [16, 16, 32, 64],
        "parts_of_blocks": [1, 1, 2],
    }
    schedule, decisions = space.derive({}), {}
    for name, values in options.items():  # Each decision may bring up the next.
        decisions |= {x: rng.choice(values) for x in choices_of(schedule) if x[0].endswith(name)}
        schedule = space.derive(decisions)
    return space.derive(decisions, rng)


def _by_hand(workload, rng):
    """Any two spatial loops, tiles that need not divide, and warps along any loop."""
    schedule = ms.Schedule(workload, seed=0)
    loops = schedule.get_loops("Y")
    spatial, summed = ([x for x in loops if x.reduces == kind] for kind in (False, True))
    longest = sorted(spatial, key=schedule.typical_extent)[-2:]
    chosen = [*rng.sample(longest, 2), max(summed, key=schedule.typical_extent)]
    for instruction in rng.sample(list(table.of_warps().values()), len(table.of_warps())):
        with suppress(ms.ScheduleError):
            tiled = _with_instruction(schedule.copy(), chosen, instruction, rng)
            for position in range(2):
                with suppress(ms.ScheduleError):
                    if rng.random() < 0.8:
                        tiled = _staged(tiled.copy(), position, rng)
            return tiled
    raise ms.ScheduleError("no instruction fits")


def _with_instruction(schedule, chosen, instruction, rng):
    inner, tile, warps = [], [], []
    for loop, extent in zip(chosen, instruction.meaning.extents, strict=True):
        size = extent if rng.random() < 0.85 else rng.randint(1, extent)
        factors = [None, rng.choice([1, 1, 2, 3]), rng.choice([1, 1, 2, 3]), size]
        for loops, part in zip(
            (warps, tile, inner), schedule.split(loop, factors)[1:], strict=True
        ):
            loops.append(part)
    outer = [x for x in schedule.get_loops("Y") if x not in (*inner, *tile, *warps)]
    tile = rng.choice([tile[::-1], rng.sample(tile, 3)])
    schedule.reorder(*outer, *warps, *tile, *inner)
    schedule.tensorize(inner[0], instruction.name)
    for loop in tile:
        if rng.random() < 0.8:
            schedule.unroll(loop)
    if rng.random() < 0.8:
        schedule.bind(rng.choice(warps), "threadIdx.z")
    if rng.random() < 0.7:
        schedule.bind(schedule.fuse(*(x for x in outer if not x.reduces)), "blockIdx.x")
    return schedule


def _staged(schedule, position, rng):
    cache = schedule.cache_read("Y", position, "shared")
    loops = schedule.get_loops("Y")[:-5]
    steps = [each for each in loops if each.reduces][:2]
    schedule.compute_at(cache, rng.choice([*steps * 4, *loops]))
    flat = schedule.fuse(*schedule.get_loops(cache))
    _, rows, columns, lanes = schedule.split(flat, [None, 8, 4, rng.choice([1, 2, 4, 8, 8, 16])])
    schedule.bind(rows, "threadIdx.y")
    schedule.bind(columns, "threadIdx.x")
    schedule.vectorize(lanes)
    for move in (_swizzle, rng.choice([_pipeline, _pipeline, _double_buffer])):
        if rng.random() < 0.7:
            move(schedule, cache, rng)
    _check_limits(schedule)
    return schedule


def _check_limits(schedule):
    for group in summarize(state_of(schedule)):
        checked_launch(group, GPU)


def _swizzle(schedule, stage, rng):
    schedule.swizzle(stage)


def _pipeline(schedule, stage, rng):
    schedule.pipeline(stage, rng.randint(2, 4))


def _double_buffer(schedule, stage, rng):
    schedule.double_buffer(stage)


def _change_scope(schedule, stage, rng):
    schedule.set_scope(stage, 0, rng.choice(["registers", "registers", "shared"]))


_MOVES = [*GPU_MOVES, *[_swizzle, _pipeline, _double_buffer, _change_scope] * 6]
