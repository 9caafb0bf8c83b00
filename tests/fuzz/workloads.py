"""Random workloads, written as Python so that a failure can be printed as a script."""

import math
import warnings
from dataclasses import dataclass

import numpy as np

import metasched as ms
from fuzz.convolutions import random_convolution
from fuzz.pipelines import pipeline_source
from metasched.ir.sizes import tensor_shape

SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 33]
DTYPES = [
    *["float32"] * 6,
    *["int32"] * 3,
    *["bool", "int8", "uint8", "int16", "int64", "float16", "bfloat16", "float64"],
    *["uint16", "uint32", "uint64"],
]
# Each float, the integer of its width, and the bits of 1.0.
_FLOAT_FORMATS = [
    ("float16", "uint16", 0x3C00),
    ("bfloat16", "int16", 0x3F80),
    ("float32", "uint32", 0x3F80 << 16),
    ("float64", "uint64", 0x3FF0 << 48),
]
MOST_STEPS = 6000
PRELUDE = """\
import metasched as ms
n, m = ms.dim("n", 9), ms.dim("m", 20)
pair_sum = ms.reducer(lambda x, y: (x[0] + y[0], ms.maximum(x[1], y[1])), (0, -1000))
compose = ms.reducer(lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1]), (1, 0), commutative=False)
"""


@dataclass
class Known:
    name: str
    shape: list
    dtype: str


def load(source):
    scope = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*may wrap")  # Random arithmetic is meant to.
        exec(source, scope)
    return scope["workload"]


def random_workload(rng, *, long_sum=False, convolution=False, pipeline=False):
    """Its source. Drafts that the language refuses are drawn again."""
    while True:
        if convolution:
            source = PRELUDE + random_convolution(rng)
        elif pipeline:
            source = PRELUDE + pipeline_source(rng)
        else:
            source = _long_sum(rng) if long_sum else Writer(rng).program()
        try:
            load(source)
        except ms.WorkloadError:
            continue
        return source


def random_arguments(workload, seed, *, finite=False, extreme=False):
    """Small whole numbers, which keep most float sums exact, and now and then a special value.

    If `extreme`, many integers are at their types' ends.
    """
    rng = np.random.default_rng(seed)
    dims = {name: int(rng.choice([0, 1, 2, 5, 9, 16, 20, 21, 35])) for name in workload.dims}
    arrays = []
    for tensor in workload.inputs:
        shape = tensor_shape(workload, tensor, dims)
        low, high = (bound.value for bound in tensor.values) if tensor.values else (-4, 5)
        array = np.asarray(rng.integers(low, high, shape)).astype(tensor.dtype.numpy)
        if extreme and tensor.dtype.is_integer and not tensor.values:
            ends = rng.choice(np.array(tensor.dtype.limits, array.dtype), shape)
            array = np.where(rng.random(shape) < 0.6, ends, array)
        if tensor.dtype.is_float and array.size and rng.random() < 0.15 and not finite:
            array.flat[rng.integers(array.size)] = rng.choice([np.nan, np.inf, -np.inf])
        arrays.append(array)
    return arrays, dims


def lopsided_arguments(workload):
    """Terms that one running total would lose: each is too small to change the first of its row."""
    dims = {variable.name: size for variable, size in workload.typical.items()}
    (tensor,) = workload.inputs
    array = np.ones(tensor_shape(workload, tensor, dims), tensor.dtype.numpy)
    array[:, 0, 0] = 4 / np.finfo(tensor.dtype.computed_as.numpy).eps
    return [array], dims


def _long_sum(rng):
    """Long enough that the bound on a sum's error holds only if it is added in blocks."""
    length = rng.randint(40_000, 400_000)
    inner = rng.choice([1, 3, 16, 700, 5000, length])
    sizes = [rng.choice([1, 2, 5]), length // inner, inner]
    sizes = [f"ms.dim('d{n}', {x})" if rng.random() < 0.4 else x for n, x in enumerate(sizes)]
    where = rng.choice([None, None, "k0 + k1 != i + 1", "k1 <= k0 + 4000", "X[i, k0, k1] > 0"])
    term = rng.choice(["X[i, k0, k1]", "X[i, k0, k1] * X[0, k0, k1 // 2].astype('bool')"])
    total = f"ms.sum({term}, [k0, k1], where={where})"
    if rng.random() < 0.2:
        total = f"pair_sum(({term}, k1.astype('int32')), [k0, k1], where={where})[0]"
    dtype = rng.choice(["float32", "float32", "float32", "float64"])
    return (
        f"{PRELUDE}X = ms.placeholder([{', '.join(map(str, sizes))}], {dtype!r})\n"
        "k0, k1 = map(ms.reduce_axis, X.shape[1:])\n"
        f"workload = ms.Workload([X], [ms.compute(X.shape[:1], lambda i: {total})])\n"
    )


def _volume(sizes):
    return math.prod(size if isinstance(size, int) else 24 for size in sizes)


class Writer:
    def __init__(self, rng):
        self.rng = rng
        self.sizes = [rng.choice(SIZES) for _ in range(3)]
        self.sizes += rng.choice([[], [], [], ["n"], ["n", "m"], [70], [0]])
        self.lines, self.inputs, self.tensors, self.unread = [], [], [], []

    def chance(self, share):
        return self.rng.random() < share

    def program(self):
        for number in range(self.rng.randint(1, 4)):
            self.stage(f"T{number}")
        outputs = [t.name for t in self.tensors if t in self.unread or self.chance(0.15)]
        ends = f"[{', '.join(t.name for t in self.inputs)}], [{', '.join(outputs)}]"
        return PRELUDE + "\n".join(self.lines) + f"\nworkload = ms.Workload({ends})\n"

    def shape(self, ranks, budget):
        while _volume(sizes := self.rng.choices(self.sizes, k=self.rng.choice(ranks))) > budget:
            ranks = [max(rank - 1, 0) for rank in ranks]
        return sizes

    def new_input(self, shape, dtype, options=""):
        known = Known(f"X{len(self.inputs)}", shape, dtype)
        options += ", constant=True" * self.chance(0.25)
        listed = ", ".join(map(str, shape))
        self.lines.append(f"{known.name} = ms.placeholder([{listed}], {dtype!r}{options})")
        self.inputs.append(known)
        return known

    def stage(self, name):
        rng = self.rng
        shape = self.shape([0, 1, 1, 2, 2, 2, 3], 1500)
        if self.tensors and self.chance(0.5):
            shape = list(rng.choice(self.tensors).shape)
            if self.chance(0.2):
                rng.shuffle(shape)
        axes = {f"i{position}": size for position, size in enumerate(shape)}
        dtype = rng.choice(DTYPES)
        body, dtypes = [f"return {self.value(axes, dtype)}"], [dtype]
        if self.chance(0.55):
            body, dtypes = self.reduction(axes, dtype)
        self.lines += [f"def {name}_at({', '.join(axes)}):", *(f"    {line}" for line in body)]
        names = [name] if len(dtypes) == 1 else [f"{name}a", f"{name}b"]
        listed = ", ".join(map(str, shape))
        self.lines.append(f"{', '.join(names)} = ms.compute([{listed}], {name}_at, {name!r})")
        made = [Known(each, shape, dtype) for each, dtype in zip(names, dtypes, strict=True)]
        self.tensors += made
        self.unread += made

    def reduction(self, spatial, dtype):
        rng, axes, lines = self.rng, dict(spatial), []
        most_terms = max(MOST_STEPS // max(_volume(spatial.values()), 1), 1)
        sizes = self.shape([1, 1, 1, 2], most_terms) or [2]
        for position, size in enumerate(sizes):
            lines.append(f"k{position} = ms.reduce_axis({self.bounds(spatial, size)})")
            axes[f"k{position}"] = size
        over = f"[{', '.join(f'k{position}' for position in range(len(sizes)))}]"
        over += f", where={self.condition(axes)}" if self.chance(0.25) else ""
        kind = rng.choice(["sum"] * 5 + ["max", "min", "prod", "argmax", "argmin", "pair_sum"])
        if kind == "pair_sum" and self.chance(0.6):
            # Maps x -> a * x + b of wrapping integers. With odd a, no term is ever forgotten.
            pair = f"({self.value(axes, 'int32')} * 2 + 3, {self.value(axes, 'int32')})"
            return [*lines, f"return compose({pair}, {over})"], ["int32", "int32"]
        if kind == "pair_sum":
            pair = f"({self.value(axes, 'int32')}, {self.value(axes, 'float32')})"
            return [*lines, f"return pair_sum({pair}, {over})"], ["int32", "float32"]
        call = f"ms.{kind}({self.value(axes, dtype)}, {over})"
        if kind.startswith("arg"):
            return [*lines, f"return {call}"], ["int64", dtype]
        return [*lines, f"return {call}.astype({dtype!r})"], [dtype]

    def bounds(self, spatial, size):
        """They stay within `[0, size)`, unless data says otherwise."""
        if self.chance(0.65):
            return size
        limit = self.rng.choice([*spatial, "2"])
        if self.chance(0.5):
            limit = self.from_data(spatial, size, 1)
        inside = f"ms.clip({limit}, 0, {size})"
        options = [f"ms.minimum({limit} + 1, {size})", f"({inside}, {size})", limit]
        options.append(f"(ms.maximum({limit} - 2, 0), {inside})")
        return self.rng.choice(options if "[" in limit else options[:2] + options[3:])

    def from_data(self, axes, size, extra=0):
        if self.tensors and self.chance(0.3):
            computed = f"{self.read(axes, 'int32')}.astype('int8').astype('int64')"
            return f"({computed} % {size})" if self.chance(0.8) else f"ms.abs({computed})"
        indexed = self.rng.sample(list(axes), min(len(axes), 1))
        top = (size if isinstance(size, int) else 2) + extra + self.chance(0.05)
        dtype = self.rng.choice(["int32", "int64", "uint8", "uint16", "uint32", "uint64"])
        table = self.new_input([axes[a] for a in indexed], dtype, f", values=(0, {max(top, 1)})")
        return f"{table.name}[{', '.join(indexed) or '()'}].astype('int64')"

    def value(self, axes, dtype):
        return f"({self.number(axes, self.rng.choice([0, 1, 1, 2]), dtype)}).astype({dtype!r})"

    def number(self, axes, depth, dtype):
        rng = self.rng
        if not depth:
            if axes and self.chance(0.08):
                return f"{rng.choice(list(axes))}.astype('int32')"
            return self.read(axes, dtype)
        if len(axes) < 3 and self.chance(0.08):
            inner, size = f"j{len(axes)}", rng.choice([2, 3, 5])
            term, kind = self.number(axes | {inner: size}, 0, dtype), rng.choice(["sum", "max"])
            return f"(lambda {inner}: ms.{kind}({term}, {inner}))(ms.reduce_axis({size}))"
        if self.chance(0.06):
            return self.from_bits(axes, depth, dtype)
        a, b = (self.number(axes, rng.randrange(depth), dtype) for _ in "ab")
        if self.chance(0.15):
            return f"ms.where({self.condition(axes)}, {a}, {b})"
        forms = ["{} * {}", "{} * {}", "{} + {}", "{} - {}", "ms.maximum({}, {})"]
        forms += ["{} // 3 + {}", "{} % 3 * {}", "ms.abs({}) + ms.tanh({})"][: rng.randrange(4)]
        return f"({rng.choice(forms).format(a, b)})"

    def from_bits(self, axes, depth, dtype):
        """A small number that is hashed out of a value's bits, or a float that is made of some."""
        real, bits, one = self.rng.choice(_FLOAT_FORMATS)
        value = self.number(axes, depth - 1, dtype)
        if self.chance(0.5):
            eighth = (one & -one) // 8
            made = f"ms.bitcast(({value}.astype({bits!r}) & 7) * {eighth} | {one}, {real!r})"
        else:
            made = f"(ms.bitcast(({value} + 0.5).astype({real!r}), {bits!r}) * {one + 77} % 7)"
        return f"{made}.astype({'int8' if dtype == 'bool' else dtype!r})"

    def condition(self, axes):
        rng = self.rng
        a, b = rng.choices([*axes] or ["n"], k=2)
        forms = [f"{a} <= {b} + 1", f"({a} + {b}) % 2 == 0", f"({a} >= 1) & ({b} < 6)"]
        return f"{self.read(axes, 'int32')} > 0" if self.chance(0.3) else rng.choice(forms)

    def read(self, axes, dtype):
        rng = self.rng
        if self.tensors and self.chance(0.7):
            tensor = rng.choice(self.unread if self.unread and self.chance(0.7) else self.tensors)
            self.unread = [each for each in self.unread if each is not tensor]
        elif self.inputs and self.chance(0.2):
            tensor = rng.choice(self.inputs)
        else:
            sizes = [size for size in axes.values() if self.chance(0.75)][-3:]
            tensor = self.new_input(sizes, dtype if self.chance(0.7) else rng.choice(DTYPES))
        plain, free, inside = self.chance(0.55), dict(axes), []
        indices = [self.index(axes, free, size, inside, plain) for size in tensor.shape]
        element = f"{tensor.name}[{', '.join(indices) or '()'}]"
        element += ".astype('int8')" * (tensor.dtype == "bool")
        return f"ms.where({' & '.join(inside)}, {element}, 1)" if inside else element

    def index(self, axes, free, size, inside, plain):
        rng = self.rng
        own = next((axis for axis, extent in free.items() if extent == size), None)
        if own and (plain or self.chance(0.4)):
            del free[own]
            return own if plain or self.chance(0.8) else f"{size} - 1 - {own}"
        if not axes or self.chance(0.05):
            return f"{size} // 2"
        if self.chance(0.1):
            return self.from_data(axes, size)
        a, b = rng.choices(list(axes), k=2)
        form = rng.choice([f"{a} + {b}", f"2 * {a} + {b}", f"{a} - {b}", f"{a} // 2 + {b}", a, a])
        form = f"({form} + {rng.randint(-2, 2)})" + rng.choice(["", "", "", " // 2", " // 3"])
        if self.chance(0.5):
            inside.append(f"({form} >= 0) & ({form} < {size})")
            return form
        return rng.choice([f"{form} % {size}", f"ms.clip({form}, 0, {size} - 1)"])
