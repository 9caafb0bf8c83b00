"""Random float products and convolutions whose operands have 8 or 16 bits."""

from contextlib import suppress

import metasched as ms

_NARROW = ["float16", "float16", "bfloat16", "int8", "int8", "uint8", "int16"]


def random_narrow_product(rng):
    depth, columns = rng.choice([3, 8, 17, 40]), rng.choice([1, 7, 16, 35, 70])
    constant, wide = rng.random() < 0.6, rng.choice(["float32"] * 5 + ["float64"])
    if rng.random() < 0.3:
        image, shape, axis = (1, 6, rng.choice([3, 9]), depth), (3, 3, depth, columns), -1
        product = f"conv2d(X, V, padding={rng.randrange(2)}, stride={rng.choice([1, 1, 2])})"
    else:
        image = f"({rng.choice([1, 1, 4, 13, 30, 'n'])}, {depth})"
        product, shape, axis = rng.choice(
            [("matmul(X, V)", (depth, columns), 1), ("dense(X, V)", (columns, depth), 0)]
        )
    axis = axis if rng.random() < 0.85 else 0
    weight = f"W[at].astype({wide!r})" + rng.choice(["", f" * S[at[{axis}]]"])
    inputs = "X, W, S" if "S" in weight else "X, W"
    return (
        f"X = ms.placeholder({image}, {rng.choice(['float32'] * 7 + _NARROW)!r})\n"
        f"W = ms.placeholder({shape}, {rng.choice(_NARROW)!r}, constant={constant})\n"
        f"S = ms.placeholder(({shape[axis]},), constant={constant})\n"
        f"V = ms.compute(W.shape, lambda *at: {weight})\n"
        f"workload = ms.Workload([{inputs}], [ms.ops.{product}])\n"
    )


def widened(workload, rng):
    """The wide copies come first, so that the other moves meet them."""
    schedule = ms.Schedule(workload, seed=0)
    for stage in rng.choices(schedule.get_stages(), k=3):
        with suppress(ms.ScheduleError):
            copy = schedule.cache_read(stage, rng.randrange(2), "global")
            schedule.set_dtype(copy, rng.choice(["float32", "float32", "float64"]))
    return schedule
