"""Attributes that are computed when first read."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class cached_property(Generic[_Value]):
    """Like that of `functools`, which on Python 3.11 holds one lock for all instances of a class.

    A child that is forked while another thread holds that lock waits for it for ever. Here, threads
    that race may each compute the value, and all of them get the one that was stored first.
    """

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute, self._name = compute, compute.__name__
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]  # Only `help` and its kin ask the class.
        value: _Value = vars(instance).setdefault(self._name, self._compute(instance))
        return value
