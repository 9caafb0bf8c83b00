"""PyTorch's own samples of its operators, compiled with the fallback off, against eager mode."""

import argparse
import logging
import random
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import torch
from torch.testing._internal import common_methods_invocations
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map_only

from support.in_pytorch import compiled, spying

AGREES, NOT_TAKEN = "agrees", "not taken"
OPERATORS = {each.full_name: each for each in op_db if not each.has_nondeterministic_output}
# Their results hold whatever was in the memory.
_UNDEFINED = ("empty", "resize")
_TOLERANCES = {torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
# Dynamo cannot trace this wrapper, and would leave attention to eager mode.
common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


def outcomes_of(name, dtype=torch.float32, most=None, seed=0):
    """Of that many of its samples, or of all. A difference is told in words."""
    operator = OPERATORS[name]
    if dtype not in operator.supported_dtypes("cpu") or any(x in name for x in _UNDEFINED):
        return []
    with warnings.catch_warnings(action="ignore"):
        torch.manual_seed(seed)
        samples = list(operator.sample_inputs("cpu", dtype))
        chosen = random.Random(seed).sample(samples, min(most or len(samples), len(samples)))
        return [_outcome(operator.get_op(), each, _TOLERANCES.get(dtype, 1e-6)) for each in chosen]


def _outcome(operator, sample, tolerance):
    def call(*args, **kwargs):
        return operator(*args, **kwargs)

    torch.compiler.reset()
    args, kwargs = (sample.input, *sample.args), sample.kwargs
    try:
        expected = call(*args, **kwargs)
    except Exception:
        return NOT_TAKEN
    try:
        with spying("_launch") as launches:
            found = compiled(call)(*args, **kwargs)
        if not launches:  # Only views, or Dynamo has left it to eager mode.
            return NOT_TAKEN
        assert all(launches), "PyTorch ran it after all"
        slack = tolerance + 4 * _rounding_of_eager_mode(call, args, kwargs, expected)
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=slack, equal_nan=True)
    except Exception as error:
        if "fallback is off" in str(error):
            return NOT_TAKEN
        return f"{type(error).__name__}: {str(error)[:300]!r} for {sample.summary()}"
    return AGREES


def _rounding_of_eager_mode(call, args, kwargs, expected):
    """Where the terms of a sum cancel, eager mode is itself this far from the result in float64."""
    if not (isinstance(expected, torch.Tensor) and expected.is_floating_point()):
        return 0
    try:
        args, kwargs = tree_map_only(
            torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, (args, kwargs)
        )
        exact = call(*args, **kwargs)
        gaps = (exact - expected).abs()
        # A large result's own rounding is covered by the relative tolerance.
        return float(gaps[exact.abs() < 1000].nan_to_num(0, 0).max())
    except Exception:
        return 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(OPERATORS))
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--samples", type=int, help="for each operator; by default all")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    dtype, totals = getattr(torch, options.dtype), Counter()
    run = partial(outcomes_of, dtype=dtype, most=options.samples, seed=options.seed)
    with ProcessPoolExecutor(None, get_context("spawn"), logging.disable) as pool:
        for name, outcomes in zip(options.names, pool.map(run, options.names), strict=True):
            wrong = [each for each in outcomes if each not in (AGREES, NOT_TAKEN)]
            totals.update(each for each in outcomes if each not in wrong)
            totals.update({"differs": len(wrong), "operators": int(AGREES in outcomes)})
            for each in wrong:
                print(name, each, flush=True)
    print(dict(totals))
    return bool(totals["differs"])


if __name__ == "__main__":
    sys.exit(main())
