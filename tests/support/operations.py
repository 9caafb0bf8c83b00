"""Every elementwise operation and cast on one type, as a workload with awkward operands."""

import operator
from contextlib import suppress

import numpy as np

import metasched as ms
from metasched.ir.dtypes import DType
from metasched.runner.checker import Expectation
from support.elementwise import edge_values, operand_sets, random_bits

DTYPES = list(DType)
_EXACT = [
    *(getattr(operator, name) for name in ["add", "sub", "mul", "truediv", "floordiv", "mod"]),
    *(
        getattr(operator, name)
        for name in ["and_", "or_", "xor", "lshift", "rshift", "eq", "ne", "lt", "le"]
    ),
    *(lambda a, b, f=f: f(a) for f in (operator.neg, operator.invert, abs, ms.sqrt, ms.isnan)),
    *(lambda a, b, f=f: f(a) for f in (ms.floor, ms.ceil, ms.round)),
    *(lambda a, b, to=to: a.astype(to) for to in DTYPES),
    *(lambda a, b, to=to: ms.bitcast(a, to) for to in DTYPES),
    lambda a, b: (a >> 1) + (b >> 1),
    lambda a, b: a // 3 + b % 5,
    lambda a, b: a % -3,
    ms.maximum,
    ms.minimum,
]
_APPROXIMATE = [
    *(lambda a, b, f=f: f(a) for f in (ms.exp, ms.log, ms.rsqrt, ms.sin, ms.cos, ms.tanh)),
    *(lambda a, b, f=f: f(a) for f in (ms.erf, ms.sigmoid, ms.atan)),
    ms.pow,
]


def operands(dtype):
    if dtype.is_float and dtype.itemsize == 2:
        with np.errstate(over="ignore"):
            edges = edge_values(DType.FLOAT32).astype(dtype.numpy)
        return [np.concatenate([np.roll(edges, n), random_bits(dtype, 2000, n)]) for n in (0, 1)]
    return operand_sets(dtype, 2)


def workload_of(functions, dtype, size):
    a, b = (ms.placeholder((size,), dtype) for _ in "ab")
    outputs = []
    for function in functions:
        with suppress(ms.WorkloadError):  # The type lacks the operation.
            outputs.append(ms.compute((size,), lambda i, f=function: f(a[i], b[i])))
    return ms.Workload([a, b], outputs)


def check(dtype, build):
    arrays = operands(dtype)
    for functions in (_EXACT, _APPROXIMATE):
        workload = workload_of(functions, dtype, arrays[0].size)
        results = build(ms.design_space(workload, "cuda/sm_90").derive({}))(*arrays)
        assert Expectation(workload, arrays).mismatch(results) is None
        if functions is _EXACT:
            assert len(results) >= 15
            for result, expected in zip(results, workload.reference(*arrays), strict=True):
                with np.errstate(all="ignore"):
                    assert ((result == expected) | (expected != expected)).all()
