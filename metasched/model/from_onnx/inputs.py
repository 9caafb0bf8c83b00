"""The model's inputs, with every size fixed."""

from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np
import onnx

from metasched.errors import ArgumentError, ModelError, unknown_choice
from metasched.model.builder.operations import model_input
from metasched.model.from_onnx.node import DeclaredShape, dtype_of
from metasched.model.graph.buffers import Shape, TensorView


def fixed_inputs(
    graph: onnx.GraphProto, shapes: Mapping[str, Sequence[int] | int], problems: list[str]
) -> dict[str, TensorView]:
    """Those that cannot be fixed are left out, and added to the problems."""
    weights = {each.name for each in graph.initializer}
    inputs = {each.name: each.type for each in graph.input if each.name not in weights}
    declared = {name: declared_shape(each.tensor_type) for name, each in inputs.items()}
    given, named = _given_sizes(declared, shapes)
    fixed = {}
    for name, wanted in declared.items():
        try:
            if not inputs[name].HasField("tensor_type"):
                raise ModelError("it is no tensor")
            dtype = dtype_of(inputs[name].tensor_type.elem_type)
            shape = given[name] if name in given else _filled_in(name, wanted, named)
        except ModelError as error:
            problems.append(f"input {name!r}: {error}")
            continue
        fixed[name] = model_input(shape, dtype)
    return fixed


def declared_shape(type: onnx.TypeProto.Tensor) -> DeclaredShape:
    sizes: list[int | str] = [
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or "?"
        for x in type.shape.dim
    ]
    return sizes if type.HasField("shape") else None


def _filled_in(name: str, wanted: DeclaredShape, named: Mapping[str, int]) -> Shape:
    sizes = [named.get(x, x) if isinstance(x, str) else x for x in wanted or ()]
    if wanted is None or any(isinstance(size, str) for size in sizes):
        shown = "unknown" if wanted is None else "x".join(map(str, sizes))
        raise ModelError(f"its shape is {shown}; fix it in shapes=, or with --shape {name}=...")
    return tuple(map(int, sizes))


def _given_sizes(
    declared: Mapping[str, DeclaredShape], shapes: Mapping[str, Sequence[int] | int]
) -> tuple[dict[str, Shape], dict[str, int]]:
    """The given shapes, and the sizes of named dimensions."""
    if not isinstance(shapes, Mapping):
        raise ArgumentError(f"shapes must be like {{'x': (1, 128)}}, not {shapes!r}")
    names = {x for each in declared.values() for x in each or () if isinstance(x, str)} - {"?"}
    given, named = {}, dict[str, int]()
    for name, value in shapes.items():
        sizes = tuple(value) if isinstance(value, Sequence | np.ndarray) else (value,)
        if not all(isinstance(size, Integral) and size >= 0 for size in sizes):
            raise ArgumentError(f"the shape of {name!r} must be whole numbers, not {value!r}")
        shape = tuple(map(int, sizes))
        if name not in declared and name not in names:
            raise ArgumentError(unknown_choice("input", str(name), [*declared, *sorted(names)]))
        wanted = declared.get(name, [name])
        if wanted is not None and not _fits(shape, wanted):
            raise ArgumentError(f"{name!r} has the shape {wanted}, and cannot be {list(shape)}")
        given[name] = shape
        for dimension, size in zip(wanted or (), shape, strict=False):
            if dimension == name and name not in declared:  # It overrides any input's shape.
                named[name] = size
            elif dimension in names:
                named.setdefault(str(dimension), size)
    return given, named


def _fits(shape: Shape, wanted: list[int | str]) -> bool:
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(a == b or isinstance(b, str) for a, b in pairs)
