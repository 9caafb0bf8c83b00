"""Checks on the plain arguments of primitives, which may come from a stored trace."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

from metasched.errors import ScheduleError
from metasched.ir.limits import MAX_NAME_LENGTH

Scalar = bool | int | float | str | None


def as_int(value: object, what: str) -> int:
    if type(value) is int:
        return value
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise ScheduleError(f"{what} must be an integer, not {value!r:.80}")
    return int(value)


def as_text(value: object, what: str) -> str:
    if not isinstance(value, str) or len(value) > MAX_NAME_LENGTH:
        raise ScheduleError(f"{what} must be text of at most {MAX_NAME_LENGTH} characters")
    return value


def as_items(values: object, what: str) -> tuple[Any, ...]:
    if not isinstance(values, (list, tuple, Iterable)) or isinstance(values, str):
        raise ScheduleError(f"{what} must be a list, not {values!r:.80}")
    return tuple(values)


def as_factors(values: object, what: str) -> tuple[int | None, ...]:
    return tuple(v if v is None else as_int(v, f"each of {what}") for v in as_items(values, what))


def as_scalar(value: object, what: str) -> Scalar:
    if value is None or type(value) is int or type(value) is bool:
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    if isinstance(value, str):
        return as_text(value, what)
    raise ScheduleError(f"{what} must be a finite number, text or None, not {value!r:.80}")


def as_weights(probs: object, count: int) -> tuple[float, ...]:
    weights = (1.0,) * count if probs is None else as_items(probs, "probs")
    usable = all(isinstance(w, (float, Real)) and not w < 0 and w < 1e300 for w in weights)
    if len(weights) != count or not usable or not any(weights):
        raise ScheduleError("there must be candidates, and probs must give each a weight")
    return tuple(map(float, weights))
