"""Trying a reducer's laws on numbers, before the types that it will be used with are known."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from metasched.errors import WorkloadError
from metasched.ir.dtypes import DType, Number
from metasched.ir.reference.exact import Exact
from metasched.ir.reference.operations import Array
from metasched.ir.reference.semantics import combine
from metasched.ir.tensor import Combiner

_TRIALS = 32
_FALLBACK_TYPES = (DType.UINT64, DType.FLOAT32, DType.UINT32, DType.UINT16)


def check_laws(make: Callable[[Sequence[DType]], Combiner], identity: Sequence[Number]) -> None:
    """The identity's own types are tried first, but `0` may as well stand for a float."""
    written = tuple(map(_widest_type, identity))
    uniform = [(dtype,) * len(identity) for dtype in (DType.FLOAT64, DType.INT64)]
    # These are for a reducer that none of those suits, as one with a bit cast or a huge literal.
    fallbacks = [(dtype,) * len(identity) for dtype in _FALLBACK_TYPES]
    broken: list[WorkloadError] = []
    untypable: list[WorkloadError] = []
    for dtypes in dict.fromkeys([written, *uniform, *fallbacks]):
        if broken and dtypes in fallbacks:
            break
        try:
            combiner = make(dtypes)
        except WorkloadError as error:
            untypable.append(error)
            continue
        if (problem := _broken_law(combiner)) is None:
            return
        remedy = "check=False skips this test"
        if _broken_law(replace(combiner, commutative=False)) is None:
            remedy = "pass commutative=False, and every schedule keeps the terms in order"
        broken.append(WorkloadError(f"the reducer {problem}; {remedy}"))
    raise (broken + untypable)[0]


def _widest_type(number: Number) -> DType:
    value = np.asarray(number).item()
    if isinstance(value, bool):
        return DType.BOOL
    if isinstance(value, int):
        return DType.INT64 if value <= DType.INT64.limits[1] else DType.UINT64
    return DType.FLOAT64


def keeps_identity(combiner: Combiner) -> bool:
    """Whether two identities, as idle lanes and empty parts hold, combine to the identity."""
    neutral = [(np.full(1, each.value, each.dtype.numpy),) for each in combiner.identity]
    with np.errstate(all="ignore"):
        return combine(Exact(), combiner, neutral, neutral) == neutral


def order_dependence(combiner: Combiner) -> str | None:
    """An example in which swapping two partial results matters, though nothing in them ties.

    This is for the types in use, so it allows for float32's rounding and for undefined results.
    """
    x, y, _ = _operands(combiner)
    forth, back = _combined(combiner, x, y), _combined(combiner, y, x)
    is_distinct = np.all([a != b for a, b in zip(x, y, strict=True)], axis=0)
    agree = [np.isclose(a, b, 1e-3, 1e-3, equal_nan=True) for a, b in zip(forth, back, strict=True)]
    differs = is_distinct & ~np.all(agree, axis=0)
    if not differs.any():
        return None
    left, right, one, other = (_shown(each, int(differs.argmax())) for each in (x, y, forth, back))
    return f"f({left}, {right}) is {one} but f({right}, {left}) is {other}"


def _operands(combiner: Combiner) -> list[Sequence[Array]]:
    """Three partial results: distinct, as ties may go either way, and whole, as some count."""
    rng = np.random.default_rng(0)

    def draw(dtype: DType) -> Array:
        numbers = rng.permutation(3 * _TRIALS).reshape(3, _TRIALS) + 1
        return np.asarray(numbers % 2 if dtype is DType.BOOL else numbers, dtype.numpy)

    return list(zip(*(draw(variable.dtype) for variable in combiner.left), strict=True))


def _combined(combiner: Combiner, left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
    with np.errstate(all="ignore"):
        results = combine(Exact(), combiner, [(v,) for v in left], [(v,) for v in right])
    return [result[0] for result in results]


def _broken_law(combiner: Combiner) -> str | None:
    both = partial(_combined, combiner)
    x, y, z = _operands(combiner)
    neutral = [np.full(_TRIALS, each.value, each.dtype.numpy) for each in combiner.identity]
    laws: dict[str, tuple[Sequence[Array], Sequence[Array]]] = {}
    if combiner.commutative:
        laws["is not commutative: f(x, y) is {} but f(y, x) is {}"] = both(x, y), both(y, x)
    laws |= {
        "is not associative: f(f(x, y), z) is {} but f(x, f(y, z)) is {}": (
            both(both(x, y), z),
            both(x, both(y, z)),
        ),
        "has the wrong identity: f(identity, x) is {} but x is {}": (both(neutral, x), x),
    }
    if not combiner.commutative:
        laws["has the wrong identity: f(x, identity) is {} but x is {}"] = both(x, neutral), x
    for law, (first, second) in laws.items():
        equal = np.all([np.isclose(a, b, 1e-5) for a, b in zip(first, second, strict=True)], 0)
        if not equal.all():
            at = int(equal.argmin())
            left, right, *operands = (_shown(each, at) for each in (first, second, x, y, z))
            return f"{law.format(left, right)}, with x, y, z = {', '.join(operands)}"
    return None


def _shown(components: Sequence[Array], at: int) -> str:
    numbers = tuple(each[at].item() for each in components)
    return str(numbers[0] if len(numbers) == 1 else numbers)
