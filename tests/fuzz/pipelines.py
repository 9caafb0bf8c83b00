"""Random pipelines of stencils over small images, and the schedules that fuse them."""

from unittest import mock

import metasched as ms

_HEIGHTS, _WIDTHS = [5, 8, 16, 21, 40], [24, 64, 66, 75, 128]


def pipeline_source(rng):
    """Stages that blur, shrink, enlarge and mix images, with every kind of border."""
    height = "n" if rng.random() < 0.15 else rng.choice(_HEIGHTS)
    width = "ms.dim('w', 70)" if rng.random() < 0.15 else rng.choice(_WIDTHS)
    dtype = rng.choice(["float32"] * 4 + ["int16", "int32", "float64", "uint8"])
    layout = rng.choice(["{}, {}", "{}, {}", "{}, {}, {c}", "{c}, {}, {}"])
    channels = rng.choice([2, 3, 3, 4])
    lines = [
        "def at(size, index): return ms.clip(index, 0, size - 1)",
        f"h0, w0 = {height}, {width}",
        f"T0 = ms.placeholder([{layout.format('h0', 'w0', c=channels)}], {dtype!r})",
    ]
    layouts, siblings = [layout], set()

    def read(source, sides, own_layout):
        """An element near the point, which `sides` map to the source's rows and columns."""
        places, tests = [], []
        for side, size in zip(sides, (f"h{source}", f"w{source}"), strict=True):
            place = f"({side} + {rng.choice([-2, -1, 0, 0, 1, 3])})"
            if rng.random() < 0.1:
                tests.append(f"({place} >= 0) & ({place} < {size})")
            else:
                place = f"at({size}, {place})"
            places.append(place)
        shares_channel = "c" in own_layout and rng.random() < 0.9
        channel = "c" if shares_channel else rng.randrange(channels)
        name = rng.choice("ST") if source in siblings else "T"
        element = f"{name}{source}[{layouts[source].format(*places, c=channel)}]"
        return f"ms.where({' & '.join(tests)}, {element}, 1)" if tests else element

    stages = rng.randint(2, 5)
    for number in range(1, stages + 1):
        last, own = number - 1, rng.choice([layout, layout, "{}, {}"])
        (rows, down), (columns, across) = (
            rng.choice(_RESAMPLINGS).format(axis, f"{size}{last}").split(";")
            for axis, size in ("yh", "xw")
        )
        lines.append(f"h{number}, w{number} = {rows}, {columns}")
        taps = [read(last, (down, across), own) for _ in range(rng.randint(1, 3))]
        if rng.random() < 0.3:
            taps.append(read(rng.randrange(number), ("y", "x"), own))
        value = " + ".join(taps)
        if rng.random() < 0.2:
            lines.append(f"j{number}, k{number} = ms.reduce_axis(3), ms.reduce_axis((-1, 1))")
            term = read(last, (f"{down} + j{number}", f"{across} + k{number}"), own)
            value = f"ms.{rng.choice(['sum', 'max'])}({term}, [j{number}, k{number}])"
        elif rng.random() < 0.3:
            value = f"ms.where({rng.choice('yx')} % {rng.choice('223')} == 0, {value}, {taps[0]})"
        shape, axes = own.format(f"h{number}", f"w{number}", c=channels), own.format(*"yx", c="c")
        lines.append(
            f"T{number} = ms.compute([{shape}], lambda {axes}: ({value}).astype({dtype!r}))"
        )
        if number < stages and rng.random() < 0.4:  # A sibling, which the next stage reads too.
            other = read(last, (down, across), own)
            lines.append(f"S{number} = ms.compute([{shape}], lambda {axes}: {other} + {taps[0]})")
            siblings.add(number)
        layouts.append(own)
    return "\n".join(lines) + f"\nworkload = ms.Workload([T0], [T{stages}])\n"


# An axis's new size, and the index that it reads.
_RESAMPLINGS = [
    *["{1};{0}"] * 8,
    "({1} + 1) // 2;2 * {0}",
    "2 * {1};{0} // 2",
    "2 * {1};{0} // 2 - 1 + 2 * ({0} % 2)",
    "{1} + 3;({0} + 1) // 3",
]


def fused_sample(workload, seed, target="cpu"):
    """The rules' sample for a cache so small that these images overflow it."""
    with mock.patch.object(ms.Target, "l2_bytes", 256):
        return ms.design_space(workload, target).sample(seed)
