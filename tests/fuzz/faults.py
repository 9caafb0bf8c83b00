"""Faults to plant in the compiler, to show that the fuzzer would find their like."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

from metasched.codegen.cuda import barriers, divergence, fetching, packs, ptx, rows, stages
from metasched.codegen.cuda import expressions as cuda_expressions
from metasched.codegen.cuda import reductions as thread_reductions
from metasched.codegen.loop_nests import checks, instructions, levels, reductions
from metasched.codegen.needs import ALWAYS
from metasched.codegen.passes import bounds, masks, speculation
from metasched.codegen.statements import NOTHING, Barrier, Store, Together, block
from metasched.codegen.traversal import children, walk
from metasched.ir.algebra import index
from metasched.ir.nodes import Const
from metasched.schedule import initial
from metasched.schedule.analysis import nest, regions
from metasched.schedule.gpu import fragments
from metasched.schedule.winograd import stages as winograd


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


def _without_barriers(chosen):
    """It leaves out the barriers that `chosen` picks from each block's statements."""

    def spoil(block):
        def faulty(statements):
            listed = list(statements)
            return block(x for n, x in enumerate(listed) if x != Barrier() or not chosen(n, listed))

        return faulty

    return spoil


def _packs_anywhere(alignment):
    return lambda index: (0, alignment(index)[1])


def _last_piece_left_out(collect):
    return lambda sharing: block(children(collect(sharing))[:-1])


def _without_levels(in_levels):
    return lambda update, *_: update


def _last_input_of_a_tile_left_out(transforms):
    def faulty(tile, taps):
        real = transforms(tile, taps)
        return real._replace(image=tuple((*row[:-1], 0) for row in real.image))

    return faulty


def _lanes_past_the_end_filled(guarded):
    return lambda guards, store: store if isinstance(store, Store) else guarded(guards, store)


def _halves_exchanged(places):
    def faulty(operand, word, line, term):
        return places(operand, index.mod(index.shift(word, 1), Const(operand._words)), line, term)

    return faulty


_ON_A_CPU = {
    "an operand that goes on past its sum": (instructions, "guarded", _lanes_past_the_end_filled),
    "a Winograd tile one input short": (winograd, "transforms", _last_input_of_a_tile_left_out),
    "a dropped guard": (nest, "_needed", _dropped_guard),
    "a region one short": (regions, "_window", _region_one_short),
    "a wrong identity": (initial, "_combiner", _identity_zero),
    "a lane left out of a total": (reductions.Reduction, "_fold", _unfolded_lane),
    "a long sum in one total": (reductions, "in_levels", _without_levels),
    "a block left out of a sum": (levels.Levels, "carry", lambda _: lambda _: NOTHING),
    "a tightened loop that ends early": (bounds, "loop", _loop_ends_early),
    "an unprotected read under where": (speculation, "may_stray", lambda _: lambda *_, **__: False),
    "a load without its mask": (masks._Masker, "before", lambda _: lambda _, node: node),
    "no bounds checks": (checks, "obligations", lambda _: lambda *_: []),
}
_ON_A_GPU = {
    "no barrier after a write": (barriers, "block", _without_barriers(lambda n, xs: xs[n + 1 :])),
    "no barrier between a loop's turns": (
        barriers,
        "block",
        _without_barriers(lambda n, xs: not xs[n + 1 :]),
    ),
    "no barrier in a double buffer": (fetching, "block", _without_barriers(lambda n, xs: True)),
    "a barrier under a thread's test": (
        divergence,
        "_is_collective",
        lambda _: (
            lambda s: isinstance(s, Together) or any(isinstance(x, Together) for x in walk(s))
        ),
    ),
    "idle threads that store": (stages, "_participation", lambda _: lambda *_: []),
    "a vector at any address": (
        packs,
        "index",
        lambda module: SimpleNamespace(
            **vars(module) | {"alignment": _packs_anywhere(module.alignment)}
        ),
    ),
    "a warp left out of a total": (thread_reductions._Sharing, "collect", _last_piece_left_out),
    "a long sum in one total of a thread": (thread_reductions, "in_levels", _without_levels),
    "a read on both sides of where": (
        cuda_expressions,
        "needs_of",
        lambda real: lambda roots: dict.fromkeys(real(roots), ALWAYS),
    ),
}
_ON_TENSOR_CORES = {
    "a wait that leaves one group too many": (ptx, "wait_for_copies", lambda f: lambda n: f(n + 1)),
    "no barrier in a pipeline": (fetching, "block", _without_barriers(lambda n, xs: True)),
    "a fragment with its halves exchanged": (fragments._Operand, "_places", _halves_exchanged),
    "matrices that are never transposed": (
        ptx,
        "load_matrices",
        lambda real: lambda count, transposed: real(count, transposed=False),
    ),
    "an operand that goes on past its terms": (fragments, "select", lambda _: lambda _, a, b: a),
    "a total that is not exchanged": (
        thread_reductions,
        "_exchanged",
        lambda _: lambda *_: NOTHING,
    ),
    "a row whose first point comes first": (rows, "backwards", lambda _: lambda tree, _: tree),
}
FAULTS = {"cpu": _ON_A_CPU, "cuda": _ON_A_GPU, "tensor-cores": _ON_TENSOR_CORES}


def planted(name):
    if name is None:
        return nullcontext()
    owner, attribute, spoil = (_ON_A_CPU | _ON_A_GPU | _ON_TENSOR_CORES)[name]
    return mock.patch.object(owner, attribute, spoil(getattr(owner, attribute)))
