"""Faults to plant in the compiler, to show that the fuzzer would find their like."""

from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

from metasched.codegen.llvm import expressions
from metasched.codegen.passes import bounds, checks, reductions
from metasched.ir import index
from metasched.ir.nodes import Const
from metasched.schedule import initial, nest, regions


def _dropped_guard(needed):
    return lambda guards, extents: needed(guards, extents)[1:]


def _region_one_short(window):
    def faulty(spans, extent):
        found = window(spans, extent)
        return found._replace(width=index.shift(found.width, -1)) if found.width.lo > 1 else found

    return faulty


def _identity_zero(combiner):
    def faulty(reduction, dtypes):
        return replace(combiner(reduction, dtypes), identity=tuple(Const(0, d) for d in dtypes))

    return faulty


def _unfolded_lane(fold):
    return lambda *arguments: fold(*arguments)[:-1]


def _loop_ends_early(loop):
    return lambda variable, begin, end, *rest: loop(variable, begin, index.shift(end, -1), *rest)


FAULTS = {
    "a dropped guard": (nest, "_needed", _dropped_guard),
    "a region one short": (regions, "_window", _region_one_short),
    "a wrong identity": (initial, "_combiner", _identity_zero),
    "a lane left out of a total": (reductions.Reduction, "_fold", _unfolded_lane),
    "a tightened loop that ends early": (bounds, "loop", _loop_ends_early),
    "an unprotected read under where": (expressions, "risky_loads", lambda _: lambda *_, **__: {}),
    "no bounds checks": (checks, "obligations", lambda _: lambda *_: []),
}


def planted(name):
    if name is None:
        return nullcontext()
    owner, attribute, spoil = FAULTS[name]
    return mock.patch.object(owner, attribute, spoil(getattr(owner, attribute)))
