"""A few fused operations as one workload."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from metasched.ir.expr import Expr
from metasched.ir.language.compute import compute
from metasched.ir.language.elementwise import clip
from metasched.ir.nodes import Const, Dim, Load, Node
from metasched.ir.open_sizes import Size, size_from, size_of
from metasched.ir.placeholders import placeholder
from metasched.ir.tensor import Tensor
from metasched.ir.written import as_written
from metasched.model.graph.addressing import place_of
from metasched.model.graph.buffers import Buffer, Build, Operation, Shape, TensorView
from metasched.model.graph.formulas import Formulas
from metasched.model.graph.offsets import (
    Offset,
    normal_index,
    offset_of,
    point_at,
    row_major_offset,
)
from metasched.ops.formulas.readers import Inlined, Reader
from metasched.workload import Workload

_OPERATORS_NAMED = 5


@dataclass(frozen=True, slots=True)
class Fused:
    """Buffers, producers first. Other layers see the `stored` ones.

    The readers of an `inlined` one compute it themselves, so it has a stage only if it is stored.
    """

    members: Sequence[Buffer]
    stored: Sequence[Buffer]
    inlined: Collection[Buffer] = ()

    @property
    def nodes(self) -> tuple[str, ...]:
        """The names of the nodes that its operations came from."""
        operations = [each.operation for each in self.members if each.operation]
        names = (name for each in operations for name in (each.name, *each.siblings))
        return tuple(dict.fromkeys(filter(None, names)))


def workload_of(fused: Fused) -> tuple[Workload, list[Buffer]]:
    """With the buffer that each of its inputs is."""
    scope = _Scope(fused)
    for buffer in fused.members:
        if buffer not in fused.inlined or buffer in fused.stored:
            scope.add_stage(buffer)
    operators = dict.fromkeys(each.operation.operator for each in fused.members if each.operation)
    name = "_".join(list(filter(None, operators))[:_OPERATORS_NAMED]) or "Copy"
    workload = Workload(scope.inputs.values(), [scope.stages[x] for x in fused.stored], name)
    return workload, [buffer for buffer, *_ in scope.inputs]


def sizes_of_dims(workload: Workload) -> list[Size]:
    """Each of its dims, as a size of the model."""
    dims = {each.name: each for each in workload.nodes() if isinstance(each, Dim)}
    return [size_from(dims[name]) for name in workload.dims]


class _Scope:
    def __init__(self, fused: Fused) -> None:
        self.inputs: dict[tuple[Buffer, object, object], Tensor] = {}
        self.stages: dict[Buffer, Tensor] = {}
        self._members, self._inlined = fused.members, fused.inlined
        self._built: dict[Build, Sequence[Reader]] = {}
        self._clips: dict[Tensor, Tensor] = {}
        self._elements: dict[tuple[Buffer, tuple[Node, ...]], Expr] = {}
        self._formulas = Formulas()

    def add_stage(self, buffer: Buffer) -> None:
        def element(*at: Expr) -> Expr:
            return self._element(
                buffer, row_major_offset(buffer.loops, list(map(normal_index, at)))
            )

        assert buffer.operation
        stage = compute(buffer.loops, element, buffer.operation.operator or None)
        original = _original_of(stage) if buffer.operation.built else None
        is_unclaimed = original not in self.stages.values()
        self.stages[buffer] = original if original and is_unclaimed else stage

    def _element(self, buffer: Buffer, offset: Offset) -> Expr:
        operation = buffer.operation
        assert operation
        return self._element_at(buffer, tuple(point_at(offset, operation.shape, operation.order)))

    def _element_at(self, buffer: Buffer, at: tuple[Node, ...]) -> Expr:
        if (buffer, at) not in self._elements:
            operation = buffer.operation
            assert operation
            value = operation.element(list(map(as_written, at)), *self._readers(operation))
            self._elements[buffer, at] = value.astype(buffer.dtype)
        return self._elements[buffer, at]

    def _readers(self, operation: Operation) -> Sequence[Reader]:
        """What its `element` takes. An operator's stages are built once for all its results."""
        operands = [Inlined(partial(self._read, each)) for each in operation.operands]
        if not operation.built:
            return operands
        build, position = operation.built
        if build not in self._built:
            results = [(x.operation and x.operation.built, x.dtype) for x in self._members]
            dtypes = {x.position: dtype for x, dtype in results if x and x.build is build}
            self._built[build] = build(dtypes, *operands)
        return [self._built[build][position]]

    def _read(self, view: TensorView, subscripts: Sequence[object]) -> Expr:
        if view.buffer.is_formula:
            return self._formulas.read(view, subscripts)
        buffer, dtype, at = view.buffer, view.dtype, list(map(normal_index, subscripts))
        must_be_checked = buffer.size == 1 and any(each.reads for each in at)
        is_literal = buffer.size in (0, 1) and not (must_be_checked or buffer.is_parameter)
        if buffer.array is not None and is_literal:
            literal = dtype.convert(buffer.array.item() if buffer.size else 0)
            return Expr(Const(literal, dtype.computed_as), dtype)
        if buffer in self._inlined and view.is_open and _is_all_of_its_result(view):
            # Under a concatenation's test, an index may leave its axis. An offset would carry it.
            return self._element_at(buffer, tuple(at))
        if buffer in self._inlined:
            return self._element(buffer, offset_of(view, at))
        if buffer in self.stages:
            stage = self.stages[buffer]
            return stage[list(map(as_written, point_at(offset_of(view, at), _shape_of(stage))))]
        place = place_of(view, at)
        if (key := (buffer, place.shape, view.values)) not in self.inputs:
            is_constant = buffer.array is not None
            self.inputs[key] = placeholder(place.shape, dtype, None, is_constant, view.values)
        source = self.inputs[key]
        if view.magnitude:
            source = self._clipped(source, view.magnitude)
        return source[list(map(as_written, place.at))]

    def _clipped(self, weights: Tensor, limit: int) -> Tensor:
        """It changes no weight and runs only once, but proves their range to the rules."""
        if weights not in self._clips:
            self._clips[weights] = compute(
                weights.shape, lambda *at: clip(weights[at], -limit, limit), "weights"
            )
        return self._clips[weights]


def _is_all_of_its_result(view: TensorView) -> bool:
    made = view.buffer.operation
    return made is not None and view.shape == made.shape and view.is_dense(made.order)


def _shape_of(tensor: Tensor) -> Shape:
    return tuple(map(size_of, tensor.shape))


def _original_of(stage: Tensor) -> Tensor | None:
    """The earlier stage that already holds the same elements in the same order, if one does."""
    assert stage.definition
    load, axes = stage.definition.value, stage.definition.axes
    if not isinstance(load, Load) or not load.source.definition:
        return None
    shape, original_shape = _shape_of(stage), _shape_of(load.source)
    written = row_major_offset(shape, [normal_index(Expr(each)) for each in axes])
    read = row_major_offset(original_shape, [normal_index(Expr(each)) for each in load.args])
    is_same = read == written and math.prod(shape) == math.prod(original_shape)
    return load.source if is_same else None
