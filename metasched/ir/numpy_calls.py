"""What NumPy's ufuncs and functions mean for an expression or a tensor, or what to use instead."""

from collections.abc import Callable
from typing import Any

import numpy as np

from metasched.errors import WorkloadError
from metasched.ir.operations import Op

# By name, so that SciPy's `erf` and `expit` are among them.
_UFUNCS = {
    "add": Op.ADD, "subtract": Op.SUB, "multiply": Op.MUL, "divide": Op.DIV,
    "floor_divide": Op.FLOORDIV, "remainder": Op.MOD, "power": Op.POW, "minimum": Op.MIN,
    "maximum": Op.MAX, "bitwise_and": Op.AND, "bitwise_or": Op.OR, "bitwise_xor": Op.XOR,
    "invert": Op.NOT, "left_shift": Op.SHL, "right_shift": Op.SHR, "equal": Op.EQ,
    "not_equal": Op.NE, "less": Op.LT, "greater": Op.LT, "less_equal": Op.LE,
    "greater_equal": Op.LE, "negative": Op.NEG, "absolute": Op.ABS, "exp": Op.EXP, "log": Op.LOG,
    "sqrt": Op.SQRT, "sin": Op.SIN, "cos": Op.COS, "tanh": Op.TANH, "erf": Op.ERF,
    "expit": Op.SIGMOID, "floor": Op.FLOOR, "ceil": Op.CEIL, "rint": Op.ROUND, "isnan": Op.ISNAN,
    "arctan": Op.ATAN,
}  # fmt: skip
_REDUCTIONS = ("sum", "prod", "max", "min", "argmax", "argmin")
_FOR_EXPRESSIONS = {
    **{name: f"ms.{name}(expression, k), with k from ms.reduce_axis" for name in _REDUCTIONS},
    "mean": "ms.sum(expression, k) / count, with k from ms.reduce_axis",
    "where": "ms.where(condition, a, b)",
    "clip": "ms.clip(x, lo, hi)",
    "round": "ms.round(x)",
    "square": "x * x",
    "logical_and": "a & b",
    "logical_or": "a | b",
    "logical_not": "~a",
}
_IN_OPS = (*_REDUCTIONS, "mean", "norm", "matmul", "add", "multiply", "tanh", "transpose", "pad")
_SYNONYMS = {"amax": "max", "amin": "min", "around": "round", "dot": "matmul"}


def as_operation(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]
) -> tuple[Op, list[Any]]:
    """The operation and its operands. `scalar * expression` comes here too."""
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    if options and name in _UFUNCS:
        raise WorkloadError(f"np.{name} takes no {', '.join(options)} with an expression")
    if name not in _UFUNCS:
        raise _refusal_of_expression(name)
    # NumPy has turned the scalar of a comparison into an array of rank 0.
    operands = [x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in inputs]
    # Python asks the expression in `scalar == expression`, so it comes first in stored keys.
    is_reflected = name in ("equal", "not_equal") and isinstance(operands[0], np.generic)
    if is_reflected or name in ("greater", "greater_equal"):
        operands.reverse()
    return _UFUNCS[name], operands


def call_on_expression(function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    """A function that needs only Python's operators, such as `np.polyval`, works as it is."""
    name = _SYNONYMS.get(function.__name__, function.__name__)
    if name in _FOR_EXPRESSIONS:
        raise _refusal_of_expression(name)
    try:
        return getattr(function, "__wrapped__", function)(*args, **options)
    except WorkloadError:
        raise
    except (TypeError, ValueError, AttributeError, IndexError):
        raise _refusal_of_expression(function.__name__) from None


def refusal_of_tensor(tensor: str, function: str) -> WorkloadError:
    name = _SYNONYMS.get(function, function)
    operator = f"ms.ops.{name}" if name in _IN_OPS else "ms.ops"
    return WorkloadError(
        f"np.{function} cannot take {tensor!r}, a tensor that has no values until the kernel "
        f"runs. Index it inside ms.compute, or use {operator}"
    )


def _refusal_of_expression(name: str) -> WorkloadError:
    remedy = _FOR_EXPRESSIONS.get(name, "Python's operators, and ms.exp, ms.where and the like")
    return WorkloadError(
        f"np.{name} cannot take an expression, which has no value until the kernel runs. "
        f"Use {remedy}"
    )
