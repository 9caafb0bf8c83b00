"""Random small convolutions that allow Winograd, written as Python as the other workloads are."""

_TYPES = [*["float32"] * 5, "float64", "float16", "int8", "uint8"]
_FACTORS = ["{}", "{}", "{}", "ms.maximum({}, 0)", "({} * 0.3)", "ms.tanh({})"]
_INTEGER_FACTORS = ["{}.astype('int32')", "({}.astype('int32') - 77)"]
_ENDINGS = [
    "Y",
    "Y",
    "ms.compute(Y.shape, lambda *i: ms.maximum(Y[i] + i[0].astype('float32'), 0))",
    "ms.compute(Y.shape[::-1], lambda *i: Y[i[::-1]] * 2)",
    "ms.compute(Y.shape[1:], lambda *i: ms.sum(Y[(r, *i)], r))",
    "*ms.compute(Y.shape[1:], lambda *i: ms.argmax(Y[(r, *i)], r))",
]


def random_convolution(rng):
    """Its axes come in any order, and any of the batch, channels and filters may be missing."""
    rank = rng.choice([1, 1, 2, 2, 2, 2, 3])
    sizes = {"b": rng.choice([1, 2, 3, "n"]), "c": rng.choice([1, 2, 3, 8, 17, "m"])}
    sizes["f"] = rng.choice([1, 2, 5, 8, 19, "n"])
    sizes = {axis: size for axis, size in sizes.items() if rng.random() < 0.85}
    image = [(axis, size) for axis, size in sizes.items() if axis != "f"]
    weights = [(axis, size) for axis, size in sizes.items() if axis != "b" or rng.random() < 0.2]
    spatial = [(axis, size) for axis, size in sizes.items() if axis != "c"]
    reduced = [f"c = ms.reduce_axis({sizes['c']})"] if "c" in sizes else []
    inside = []
    for n in range(rank):
        length = rng.choice([2, 3, 5] if rank == 3 else [1, 2, 4, 5, 7, 8, 13, "m"])
        taps, border = rng.choice([2, 3, 3, 3, 4, 5]), rng.choice([0, 1, 1, 2])
        tap = f"k{n}" if rng.random() < 0.8 else f"{taps - 1} - k{n}"
        position, extent = f"i{n} + {tap} - {border}", f"{length} + {taps - 1}"
        if border:
            extent = length
            inside.append(f"({position} >= 0) & ({position} < {extent})")
        image.append((position, extent))
        weights.append((f"k{n}", taps))
        spatial.append((f"i{n}", length))
        reduced.append(f"k{n} = ms.reduce_axis({taps})")
    for axes in (image, weights, spatial, reduced):
        rng.shuffle(axes)

    dtype, constant = rng.choice(_TYPES), rng.random() < 0.6
    forms = _INTEGER_FACTORS if "int" in dtype else _FACTORS
    pixel = rng.choice(forms).format(f"X[{_indices(image)}]")
    pixel = f"ms.where({' & '.join(inside)}, {pixel}, {rng.choice([0, 0, 1])})" if inside else pixel
    factors = rng.sample([pixel, rng.choice(forms).format(f"W[{_indices(weights)}]")], 2)
    total = f"ms.sum({' * '.join(factors)}, [{', '.join(x.split()[0] for x in reduced)}])"
    lines = [
        f"X = ms.placeholder([{_sizes(image)}], {dtype!r})",
        f"W = ms.placeholder([{_sizes(weights)}], {dtype!r}, constant={constant})",
        *reduced,
        f"Y = ms.compute([{_sizes(spatial)}], lambda {_indices(spatial)}: {total}, 'Y')",
        "r = ms.reduce_axis(Y.shape[0])",
        f"workload = ms.Workload([X, W], [{rng.choice(_ENDINGS)}], winograd=True)",
    ]
    return "\n".join(lines) + "\n"


def _indices(axes):
    return ", ".join(index for index, _ in axes)


def _sizes(axes):
    return ", ".join(str(size) for _, size in axes)
