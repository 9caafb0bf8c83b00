"""Random uses of weights that are packed several to a word, in the spellings that users have."""

from contextlib import suppress

import metasched as ms
from fuzz.schedules import pack_bits, precompute

_ROWS = [1, 1, 2, 5, 13, 27, "n"]
_COLUMNS = [1, 3, 8, 16, 19, 40]
_GROUP_SIZES = [2, 6, 8, 16, 24, 32, 32, 32, 64]
_WORDS = {"uint8": 8, "int8": 8, "int16": 16, "int32": 32, "uint32": 32}


def random_codes(rng):
    size = rng.choice(_GROUP_SIZES)
    depth = size * rng.choice([1, 2, 3, 5]) - rng.choice([0, 0, 1, size // 2])
    rows, columns = rng.choice(_ROWS), rng.choice(_COLUMNS)
    if rng.random() < 0.3:
        options = {
            "bits": rng.choice([4, 4, 8, 2] if size % 4 == 0 else [4]),
            "group_size": size,
            "zero_points": rng.random() < 0.5,
            "int8_activations": rng.random() < 0.6,
            "scale_dtype": rng.choice(["float32", "float16"]),
            "bias": rng.random() < 0.3,
        }
        sizes = f"batch={rows}, in_features={depth}, out_features={columns}"
        return f"workload = ms.Workload.from_op('quantized_dense', {sizes}, **{options})\n"
    constant, groups = rng.random() < 0.75, -(-depth // size)
    lines = [
        *_weights(rng, columns, depth, constant),
        f"S = ms.placeholder(({columns}, {groups}), constant={constant})",
        f"X = ms.placeholder(({rows}, {depth}), {rng.choice(['float32', 'int8', 'uint8'])!r})",
        f"Y = {_use(rng, rows, columns, depth, size)}",
        f"workload = ms.Workload([X, W, S], [{rng.choice(['Y', 'Y', 'ms.ops.transpose(Y)'])}])",
    ]
    return "\n".join(lines) + "\n"


def _weights(rng, columns, depth, constant):
    """Lines that define the words `W`, and `code(j, k)`."""
    dtype, bits = rng.choice(["uint8", "uint8", *_WORDS]), rng.choice([1, 2, 3, 4, 4, 4, 4])
    fields, mask, middle = _WORDS[dtype] // bits, (1 << bits) - 1, 1 << bits - 1
    sizes, along = {"j": columns, "k": depth}, rng.choice("kkkj")
    step = rng.choice([1, 1, 1, 4, 16])
    sizes[along] = -(-sizes[along] // (fields * step)) * step
    at = {"j": "j", "k": "k", along: f"{along} // {fields * step} * {step} + {along} % {step}"}
    first, second = rng.sample("jk", 2)
    word, field = f"W[{at[first]}, {at[second]}]", f"{along} // {step} % {fields}"
    spellings = [
        f"(({word} >> {field} * {bits}) & {mask})",
        f"(({word}.astype('int32') >> ({field} * {bits}).astype('int32')) & {mask})",
        f"(ms.where({field} == 0, {word}, {word} >> {bits}) & {mask}).astype('int16')",
    ]
    forms = ["{}", "{}", f"{{}} - {middle}", f"({{}} ^ {middle}) - {middle}", "{} * 3 - j % 2"]
    code = rng.choice(forms).format(rng.choice(spellings))
    half = 1 << _WORDS[dtype] - 1
    values = (0, 2 * half) if dtype.startswith("u") else (-half, half)
    shape = sizes[first], sizes[second]
    yield f"W = ms.placeholder({shape}, {dtype!r}, constant={constant}, values={values})"
    if rng.random() < 0.3:
        yield f"Q = ms.compute(({columns}, {depth}), lambda j, k: {code})"
        code = "Q[j, k]"
    yield f"code = lambda j, k: {code}"


def _use(rng, rows, columns, depth, size):
    weight = f"code(j, k) * S[j, k // {size}]"
    form = rng.choice(["weights", "flat", "flat", "nested", "nested", "nested"])
    if form == "weights":
        return f"ms.compute(({columns}, {depth}), lambda j, k: {weight})"
    if form == "flat":
        total = f"ms.sum(X[i, k] * ({weight}), k)"
        axes = f"k=ms.reduce_axis({depth})"
    else:
        k, dtype = f"g * {size} + k", "'float32' if X.dtype == 'float32' else 'int32'"
        term = f"X[i, {k}].astype({dtype}) * code(j, {k}).astype({dtype})"
        inside = f"{k} < {depth}"
        sums = [f"ms.sum({term}, k, where={inside})", f"ms.sum(ms.where({inside}, {term}, 0), k)"]
        total = f"ms.{rng.choice(['sum', 'sum', 'max'])}({rng.choice(sums)} * S[j, g], g)"
        axes = f"g=ms.reduce_axis({-(-depth // size)}), k=ms.reduce_axis({size})"
    return f"ms.compute(({rows}, {columns}), lambda i, j, {axes}: {total})"


def repacked(workload, rng):
    """The new stages come first, so that the other moves meet them."""
    schedule = ms.Schedule(workload, seed=0)
    for move in rng.choices([pack_bits, pack_bits, precompute], k=8):
        with suppress(ms.ScheduleError):
            move(schedule, rng.choice(schedule.get_stages()), rng)
    return schedule
