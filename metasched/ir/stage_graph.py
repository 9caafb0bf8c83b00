"""The stages between some inputs and some outputs, checked, ordered and named."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from metasched.errors import WorkloadError
from metasched.ir import limits
from metasched.ir.in_place import checked_updates
from metasched.ir.nodes import ZERO, Dim, Node, SizeVar, loads_in, postorder
from metasched.ir.recurrences import steps_of
from metasched.ir.tensor import (
    DEFAULT_TYPICAL,
    Definition,
    Recurrence,
    Reduction,
    Tensor,
    check_name,
    dim_variable,
)
from metasched.lazy import cached_property


class StageGraph:
    """The structure of a `Workload`, from which its JSON, sizes and reference are derived.

    `definitions` lists the stages, producers first, in an order that only the structure decides.
    `steps` has those that run inside each recurrence.
    `names` gives every stage and tensor a name that no other has. `typical` maps each dim to the
    size at which it is tuned, in the order of `dims`. With `winograd`, schedules may compute small
    convolutions by that algorithm, which rounds differently. `in_place` maps outputs to the inputs
    whose arrays they overwrite. Every stage still reads an input as it was before the call.
    With `float_atomics`, a GPU may add a scatter's floats in another order in each call.
    With `tf32`, its tensor cores may round the factors of a float32 sum to 11 significant bits.
    """

    def __init__(
        self,
        inputs: Tensor | Iterable[Tensor],
        outputs: Tensor | Iterable[Tensor],
        name: str | None = None,
        winograd: bool = False,
        in_place: Mapping[Tensor, Tensor] | None = None,
        float_atomics: bool = False,
        tf32: bool = False,
    ) -> None:
        consents = {"winograd": winograd, "float_atomics": float_atomics, "tf32": tf32}
        for option, consent in consents.items():
            if not isinstance(consent, bool):
                raise WorkloadError(f"{option} must be True or False, not {consent!r:.80}")
        self.winograd, self.float_atomics, self.tf32 = winograd, float_atomics, tf32
        self.name = check_name(name) or "workload"
        self.inputs = _tensors(inputs, "inputs")
        self.outputs = _tensors(outputs, "outputs")
        limits.check_count(len(self.inputs), limits.MAX_INPUTS, "inputs")
        self.definitions = stages_behind(self.outputs)
        self.steps = steps_of(self.definitions, self.outputs)
        self.typical = _typical_sizes(self.nodes())
        self._check_ends()
        self.names = self._unique_names()
        updates = {} if in_place is None else in_place
        self.in_place = checked_updates(
            updates, self.inputs, self.outputs, self.definitions, self.names
        )

    @cached_property
    def dims(self) -> tuple[str, ...]:
        """The names of the sizes given at call time, in order of first appearance."""
        return tuple(variable.name for variable in self.typical)

    @cached_property
    def updated_slots(self) -> dict[int, int]:
        """`in_place` by positions: from an output's to its input's."""
        pairs = self.in_place.items()
        return {self.outputs.index(new): self.inputs.index(old) for new, old in pairs}

    def _check_ends(self) -> None:
        if not self.outputs:
            raise WorkloadError("a workload needs at least one output")
        for tensor in self.inputs:
            if tensor.definition:
                raise WorkloadError(f"input {tensor.name!r} is computed; inputs are placeholders")
        for tensor in self.outputs:
            if not tensor.definition:
                raise WorkloadError(
                    f"output {tensor.name!r} is a placeholder; copy it with ms.compute"
                )
        given = set(self.inputs)
        for definition in self.definitions:
            for load in loads_in(definition.roots):
                if not load.source.definition and load.source not in given:
                    raise WorkloadError(
                        f"stage {definition.name or 'compute'!r} reads {load.source!r}, "
                        "which is not among the workload's inputs"
                    )

    def nodes(self) -> Iterator[Node]:
        """Counted for each input and stage on its own, which is how the JSON form holds them."""
        tables: list[Sequence[Node]] = [(*t.extents, *(t.values or ())) for t in self.inputs]
        for definition in self.definitions:
            axes, value = definition.axes, definition.value
            reduced = value.axes if isinstance(value, Reduction) else ()
            tables.append((*(a.stop for a in axes), *definition.roots, *axes, *reduced, ZERO))
            if isinstance(value, Reduction) and value.combiner:
                tables.append((*value.combiner.results, *value.combiner.identity))
        count = 0
        for roots in tables:
            nodes = postorder(roots)
            count += len(nodes)
            limits.check_count(count, limits.MAX_NODES, "operations")
            yield from nodes

    def _unique_names(self) -> dict[object, str]:
        wanted: dict[object, str] = {t: t.name for t in self.inputs if t.named}
        wanted |= {d: d.name for d in self.definitions if d.name}
        wanted |= {t: f"input{n}" for n, t in enumerate(self.inputs) if not t.named}
        wanted |= {d: f"stage{n}" for n, d in enumerate(self.definitions) if not d.name}
        reserved = set(wanted.values())
        spares: dict[str, Iterator[int]] = {}
        names: dict[object, str] = {}
        for owner, name in wanted.items():
            if name in spares:
                name = next(f"{name}_{n}" for n in spares[name] if f"{name}_{n}" not in reserved)
                reserved.add(name)
            else:
                spares[name] = itertools.count(1)
            names[owner] = name
        for definition in self.definitions:
            for component, tensor in enumerate(definition.outputs):
                suffix = f".{component}" if len(definition.outputs) > 1 else ""
                names[tensor] = names[definition] + suffix
        return names


def _tensors(given: Any, role: str) -> tuple[Tensor, ...]:
    listed = isinstance(given, Iterable) and not isinstance(given, Tensor)
    tensors = tuple(given) if listed else (given,)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise WorkloadError(f"a workload's {role} must be tensors, not {type(tensor).__name__}")
    if len(set(tensors)) != len(tensors):
        raise WorkloadError(f"a tensor is listed twice among the workload's {role}")
    return tensors


def stages_behind(
    outputs: Sequence[Tensor], known: Container[Tensor] = ()
) -> tuple[Definition, ...]:
    """Depth first from the outputs, as far as the `known` tensors.

    Stored traces number stages this way: it must not change.
    """
    ordered: list[Definition] = []
    seen: set[Definition] = set()
    stack = [(t.definition, False) for t in reversed(outputs) if t.definition and t not in known]
    while stack:
        definition, expanded = stack.pop()
        if expanded:
            ordered.append(definition)
        elif definition not in seen:
            seen.add(definition)
            limits.check_count(len(seen), limits.MAX_STAGES, "stages")
            stack.append((definition, True))
            producers = [each.definition for each in definition.reads if each not in known]
            if isinstance(definition.value, Recurrence):
                producers.insert(0, definition.value.previous)
            stack.extend((producer, False) for producer in reversed(producers) if producer)
    return tuple(ordered)


def _typical_sizes(nodes: Iterable[Node]) -> dict[SizeVar, int]:
    stated: dict[str, int | None] = {}
    for node in nodes:
        if isinstance(node, Dim):
            earlier = stated.get(node.name)
            if earlier and node.typical and earlier != node.typical:
                raise WorkloadError(
                    f"dim {node.name!r} has two typical sizes, {earlier} and {node.typical}"
                )
            stated[node.name] = earlier or node.typical
            limits.check_count(len(stated), limits.MAX_DIMS, "dims")
    return {
        dim_variable(name, list(stated)): size or DEFAULT_TYPICAL for name, size in stated.items()
    }
