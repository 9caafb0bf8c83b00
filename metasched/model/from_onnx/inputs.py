"""The model's inputs. A size that neither the file nor the user fixes is a dim."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np
import onnx

from metasched.errors import ArgumentError, ModelError, unknown_choice
from metasched.ir import limits
from metasched.ir.dtypes import DType
from metasched.ir.nodes import MAX_EXTENT
from metasched.model.from_onnx.node import DeclaredShape, dtype_of
from metasched.model.stored_states import Feedback

GivenSizes = Mapping[str, Sequence[int] | int]
"""By an input's name, its shape, and by a dimension's name, its size."""

_USUAL_LENGTH = 128


class Inputs(NamedTuple):
    """Shapes hold numbers and the names of dims. `typical` has the `chosen` dims first."""

    shapes: dict[str, list[int | str]]
    dtypes: dict[str, DType]
    typical: dict[str, int]
    chosen: set[str]
    problems: list[str]
    feedback: dict[str, Feedback]
    flags: list[str]


def inputs_of(graph: onnx.GraphProto, shapes: GivenSizes, typical: GivenSizes) -> Inputs:
    """Those that cannot be taken are left out, and listed among the problems."""
    weights = {each.name for each in graph.initializer}
    types = {each.name: each.type for each in graph.input if each.name not in weights}
    declared = {name: _named(name, declared_shape(x.tensor_type)) for name, x in types.items()}
    given, named = _given_sizes("shapes", declared, shapes)
    inputs = Inputs({}, {}, {}, set(), [], {}, [])
    for name, wanted in declared.items():
        try:
            if not types[name].HasField("tensor_type"):
                raise ModelError("it is no tensor")
            inputs.dtypes[name] = dtype_of(types[name].tensor_type.elem_type)
            inputs.shapes[name] = [*given[name]] if name in given else _filled(name, wanted, named)
        except ModelError as error:
            inputs.problems.append(f"input {name!r}: {error}")
    _choose_typical_sizes(inputs, _given_sizes("typical", declared, typical)[1])
    return inputs


def _choose_typical_sizes(inputs: Inputs, stated: Mapping[str, int]) -> None:
    usual: dict[str, int] = {}
    for name, shape in inputs.shapes.items():
        for axis, size in enumerate(shape):
            if isinstance(size, str):
                is_batch = axis == 0 and _starts_with_batch(shape, inputs.dtypes[name])
                usual.setdefault(size, 1 if is_batch else _USUAL_LENGTH)
    for name, size in stated.items():
        if not 0 < size <= MAX_EXTENT:
            raise ArgumentError(
                f"the typical size of {name!r} must be in 1..{MAX_EXTENT}, not {size}"
            )
    inputs.chosen.update(stated.keys() & usual.keys())
    inputs.typical.update({name: stated[name] for name in usual if name in stated})
    inputs.typical.update({name: size for name, size in usual.items() if name not in stated})


def _starts_with_batch(shape: Sequence[int | str], dtype: DType) -> bool:
    """A vector has none, and a matrix of floats with a fixed width is a list of rows."""
    is_list_of_rows = len(shape) == 2 and dtype.is_float and isinstance(shape[1], int)
    return len(shape) > 1 and not is_list_of_rows


def _named(name: str, shape: DeclaredShape) -> DeclaredShape:
    """A size with no name is called after its place, as in `x[0]`."""
    if shape is None:
        return None
    return [f"{name}[{axis}]" if size == "?" else size for axis, size in enumerate(shape)]


def declared_shape(type: onnx.TypeProto.Tensor) -> DeclaredShape:
    sizes: list[int | str] = [
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or "?"
        for x in type.shape.dim
    ]
    return sizes if type.HasField("shape") else None


def _filled(name: str, wanted: DeclaredShape, named: Mapping[str, int]) -> list[int | str]:
    remedy = f"fix it in shapes=, or with --shape {name}=..."
    if wanted is None:
        raise ModelError(f"its shape is unknown; {remedy}")
    sizes = [named.get(x, x) if isinstance(x, str) else x for x in wanted]
    if any(len(str(each)) > limits.MAX_NAME_LENGTH // 2 for each in sizes):
        raise ModelError(f"a size's name has over {limits.MAX_NAME_LENGTH // 2} letters; {remedy}")
    return sizes


def _given_sizes(
    argument: str, declared: Mapping[str, DeclaredShape], shapes: GivenSizes
) -> tuple[dict[str, tuple[int, ...]], dict[str, int]]:
    """The given shapes, and the sizes of named dimensions."""
    if not isinstance(shapes, Mapping):
        raise ArgumentError(f"{argument} must be like {{'x': (1, 128)}}, not {shapes!r}")
    names = {x for each in declared.values() for x in each or () if isinstance(x, str)}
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


def _fits(shape: Sequence[int], wanted: list[int | str]) -> bool:
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(a == b or isinstance(b, str) for a, b in pairs)
