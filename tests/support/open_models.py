"""A model with open sizes, judged by the same model at fixed shapes."""

import re

import numpy as np
import onnx

import metasched as ms
from metasched.ir.algebra.simplify import evaluate
from metasched.ir.open_sizes import value_of
from metasched.ir.tensor import normalize
from metasched.model.model import layers_of, signature_for

_DIM = re.compile(r"in\d+axis\d+")
_DRAWS = 40


def evaluated(model, feeds):
    """By NumPy, layer by layer. Sizes that the model does not take raise, as they do in a run."""
    signature, arrays = signature_for(model), [feeds[name] for name in model.inputs]
    sizes = signature.solve([each.shape for each in arrays])
    dims, buffers = dict(zip(signature.dims, sizes.dims, strict=True)), dict(enumerate(arrays))
    for layer in layers_of(model):
        workload = layer.workload
        own = {x: value_of(size, dims) for x, size in zip(workload.dims, layer.dims, strict=True)}
        given = [buffers[each] if isinstance(each, int) else each for each in layer.inputs]
        shapes = [[_extent(n, own) for n in each.extents] for each in workload.inputs]
        results = workload.reference(*map(np.reshape, given, shapes), dims=own)
        buffers |= zip(layer.outputs, results if len(layer.outputs) > 1 else [results], strict=True)
    return [
        np.reshape(buffers.get(len(arrays) + n, np.empty(0, kind.dtype)), shape)
        for n, ((_, kind), shape) in enumerate(zip(model.outputs, sizes.outputs, strict=True))
    ]


def _extent(written, dims):
    node = normalize(written)
    return evaluate(node, {each: dims[each.name] for each in node.variables})


def opened(proto, feeds, is_open):
    """Each axis for which `is_open(position, size)` gets a dim of its own. With their sizes."""
    copy, sizes = onnx.ModelProto(), {}
    copy.CopyFrom(proto)
    for position, each in enumerate(x for x in copy.graph.input if x.name in feeds):
        for axis, size in enumerate(feeds[each.name].shape):
            if is_open(position, size):
                name = each.type.tensor_type.shape.dim[axis].dim_param = f"in{position}axis{axis}"
                sizes[name] = size
    for each in copy.graph.output:
        if each.type.HasField("tensor_type"):
            each.type.tensor_type.ClearField("shape")
    return copy, sizes


def as_open_as_possible(proto, sizes):
    """The model, and the dims that its errors asked for. They must always name one."""
    fixed, typical = {}, {}
    while True:
        try:
            return ms.load_onnx(proto, fixed, typical=typical), list(fixed)
        except ms.ModelError as error:
            named = [x for x in _DIM.findall(str(error)) if x not in fixed]
            if not named or "shapes=" not in str(error):
                raise
            fixed[named[0]] = sizes[named[0]]
        except ms.ArgumentError as error:
            if typical or "typical=" not in str(error):
                raise
            typical = {name: max(size, 1) for name, size in sizes.items() if name not in fixed}


def other_feeds(model, feeds, count, seed=0):
    """At sizes near those of the feeds that the model takes, with values drawn from theirs."""
    rng, signature = np.random.default_rng(seed), signature_for(model)
    shapes = [feeds[name].shape for name in model.inputs]
    try:
        start = signature.solve(shapes).dims
    except ms.ArgumentError:
        start = [3] * len(signature.dims)
    found = {tuple(shapes)}
    for _ in range(_DRAWS if start else 0):
        dims = [rng.choice([n, n, n, n + 1, n + 2, 2 * n + 1, n // 2, 1, 0]) for n in start]
        shapes = signature.input_shapes(list(map(int, dims)))
        try:
            signature.solve(shapes)
        except ms.ArgumentError:
            continue
        if tuple(shapes) not in found and len(found) <= count:
            found.add(tuple(shapes))
            yield {
                x: _like(feeds[x], shape, rng)
                for x, shape in zip(model.inputs, shapes, strict=True)
            }


def _like(array, shape, rng):
    if array.shape == shape:
        return array
    return rng.choice(array.ravel(), shape) if array.size else np.ones(shape, array.dtype)


def assert_as_at_fixed_shapes(proto, run, feeds):
    """`run(feeds)` may also give a result where there is nothing to compute."""
    shapes = {name: each.shape for name, each in feeds.items()}
    try:
        expected = evaluated(ms.load_onnx(proto, shapes), feeds)
    except (ms.ModelError, ms.BoundsError) as refusal:
        expected = refusal
    try:
        results = run(feeds)
    except ms.BoundsError:
        assert isinstance(expected, ms.Error) or not all(x.size for x in feeds.values()), shapes
        return
    if isinstance(expected, ms.Error):
        assert not all(x.size for x in feeds.values()), f"{shapes} must be refused: {expected}"
        return
    for ours, theirs in zip(results, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), shapes
        tolerance = {2: 2e-2, 4: 1e-4, 8: 1e-9}.get(ours.itemsize, 0) * (ours.dtype.kind in "fV")
        wide = [each.astype(float) for each in (ours, theirs)]
        np.testing.assert_allclose(*wide, tolerance, tolerance / 10, err_msg=str(shapes))
