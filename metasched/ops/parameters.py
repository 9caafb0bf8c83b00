"""The catalogue's parameters. A name means the same in every operator that takes it.

Each is read from a Python or JSON value, or from the text after the `=` of `NAME=VALUE`.
"""

import math
import re
import reprlib
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

from metasched.errors import WorkloadError, unknown_choice
from metasched.ir.dtypes import as_dtype
from metasched.ir.expr import Expr
from metasched.ir.nodes import MAX_EXTENT
from metasched.ir.tensor import Size, dim
from metasched.ops import activations

ACTIVATIONS = {
    function.__name__: function
    for function in (
        activations.relu,
        activations.leaky_relu,
        activations.elu,
        activations.gelu,
        activations.silu,
        activations.hardswish,
        activations.sigmoid,
        activations.tanh,
    )
}
_MAX_TEXT = 300
_FLAGS = {"true": True, "yes": True, "on": True, "1": True}
_FLAGS |= {"false": False, "no": False, "off": False, "0": False}


class ParameterType(NamedTuple):
    """`read` raises `ValueError` for a value that is not what `expected` describes."""

    expected: str
    read: Callable[[Any], Any]


def _integer(value: object, least: int = -MAX_EXTENT) -> int:
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not (whole or isinstance(value, str)):
        raise ValueError
    number: int = int(value)  # type: ignore[call-overload]
    if not least <= number <= MAX_EXTENT:
        raise ValueError
    return number


def _size(value: object) -> Size:
    if isinstance(value, Expr):
        return value
    if isinstance(value, str) and ":" in value:
        name, _, typical = value.partition(":")
        if name.strip().isidentifier():
            return dim(name.strip(), _integer(typical, least=1))
    return _integer(value, least=0)


def _integers(value: object, least: int = -MAX_EXTENT) -> int | tuple[int, ...]:
    items = re.split("[x,]", value.lower().strip("()[], ")) if isinstance(value, str) else value
    listed = items if isinstance(items, tuple | list) else [items]
    numbers = tuple(_integer(item, least) for item in listed)
    return numbers[0] if len(numbers) == 1 else numbers


def _padding(value: object) -> object:
    if isinstance(value, str) and value.isalpha():
        return value
    if isinstance(value, tuple | list) and any(isinstance(item, tuple | list) for item in value):
        return [_integers(item, least=0) for item in value]
    return _integers(value, least=0)


def _axis(value: object) -> object:
    everything = value is None or (isinstance(value, str) and value.lower() in ("all", "none"))
    return None if everything else _integers(value)


def _flag(value: object) -> bool:
    word = str(value).lower() if isinstance(value, str | Integral) else ""
    if word not in _FLAGS:
        raise ValueError
    return _FLAGS[word]


def _number(value: object, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, str | Real):
        raise ValueError
    if not 0 <= float(value) <= most:
        raise ValueError
    return float(value)


def _word(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError
    return value


def _activation(value: object) -> str:
    word = "none" if value is None else _word(value).lower()
    if word != "none" and word not in ACTIVATIONS:
        raise WorkloadError(unknown_choice("activation", word, ["none", *ACTIVATIONS]))
    return word


def _dtype(value: object) -> str:
    return str(
        as_dtype(value if isinstance(value, type) or hasattr(value, "itemsize") else _word(value))
    )


_NAMES_BY_TYPE = {
    ParameterType(
        "an integer from 0 to 2**40, or NAME:TYPICAL for a size given at call time", _size
    ): (
        "m n k batch rows cols length depth height width channels in_channels out_channels "
        "in_features out_features heads tokens head_dim bins segments units"
    ),
    ParameterType(
        "a positive integer", lambda value: _integer(value, least=1)
    ): "groups multiplier bits group_size",
    ParameterType(
        "a positive integer, or one for each axis as in 3x5", lambda v: _integers(v, least=1)
    ): ("kernel stride dilation"),
    ParameterType(
        "0 or more, for all axes or for each as in 1x0", lambda v: _integers(v, least=0)
    ): ("output_padding"),
    ParameterType(
        "0 or more, for all axes or for each as in 1x2, or same or valid", _padding
    ): "padding",
    ParameterType("an axis, several as in 0,1, or all", _axis): "axis",
    ParameterType("true or false", _flag): (
        "bias causal transpose_a transpose_b count_include_pad winograd zero_points "
        "int8_activations largest descending reverse exclusive weighted bidirectional"
    ),
    ParameterType("a number from 0 to 1", lambda value: _number(value, most=1)): "eps",
    ParameterType("a positive number, or inf", lambda value: _number(value, most=math.inf)): "p",
    ParameterType("channels_last or channels_first, or letters as in NHWC", _word): "layout",
    ParameterType(f"none, {', '.join(ACTIVATIONS)}", _activation): "activation",
    ParameterType("a data type, as in float32", _dtype): "dtype scale_dtype",
}
_TYPES = {name: kind for kind, names in _NAMES_BY_TYPE.items() for name in names.split()}


def read_parameter(operator: str, name: str, value: object) -> Any:
    kind = _TYPES[name]
    try:
        if isinstance(value, str | tuple | list) and len(value) > _MAX_TEXT:
            raise ValueError
        return kind.read(value.strip() if isinstance(value, str) else value)
    except WorkloadError:
        raise
    except (ValueError, OverflowError):
        raise WorkloadError(
            f"parameter {name!r} of {operator} must be {kind.expected}, not {_shown(value)}"
        ) from None


def _shown(value: object) -> str:
    # Python refuses to print an integer of thousands of digits.
    return (
        "a huge number"
        if isinstance(value, int) and value.bit_length() > 128
        else reprlib.repr(value)
    )
