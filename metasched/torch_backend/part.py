"""A part of a graph, as it runs on PyTorch's tensors."""

import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._C._dynamo.guards import _empty_strided_cpu

from metasched.errors import ArgumentError, BoundsError, DatabaseError
from metasched.model.choices import chosen_kernels
from metasched.model.compiled import CompiledModel, engine_of
from metasched.model.from_torch.sizes import order_of, torch_dtype
from metasched.model.graph.buffers import Order, dense_strides, fixed
from metasched.model.runnable import signature_of
from metasched.runtime.engine.signature import UnfitSizesError
from metasched.torch_backend.choosing import device_of, gives_tensors
from metasched.torch_backend.fallbacks import note_fallback
from metasched.torch_backend.options import Options
from metasched.torch_backend.recipe import Made, Recipe
from metasched.torch_backend.weights import Weights

_MOST_LAYOUTS = 8
_MOST_REMEMBERED_SIZES = 256
_GPU_ALIGNMENT = 16


class _Variant(NamedTuple):
    made: Made
    compiled: CompiledModel


class _Plan(NamedTuple):
    """Of the calls whose tensors have the same shapes and strides.

    `repacked` has the strides into which an input must be copied, by its number. An output is the
    number of the input that it overwrites, or else a function that makes a new tensor.
    """

    run: Callable[..., None]
    dims: tuple[int, ...]
    repacked: dict[int, tuple[int, ...]]
    outputs: list[int | Callable[[], torch.Tensor]]
    has_empty_ends: bool
    updated: tuple[int, ...]


@dataclass(slots=True)
class _ForWeights:
    """`variants` are by the inputs' orders. None leaves the call to PyTorch."""

    variants: dict[tuple[Order, ...], _Variant | None] = field(default_factory=dict)
    plans: dict[object, _Plan | None] = field(default_factory=dict)
    inputs: list[int] | None = None


class Part:
    """Whatever it cannot do, `in_torch` does: the same nodes, as PyTorch runs them."""

    def __init__(
        self,
        recipe: Recipe,
        weights: Collection[fx.Node],
        in_torch: Callable[..., Any],
        options: Options,
        kind: str,
    ) -> None:
        self._recipe, self._in_torch, self._options, self._kind = recipe, in_torch, options, kind
        self._nodes, self._device = recipe.piece.inputs, device_of(recipe.piece.own[0])
        self._weights = Weights([n for n, x in enumerate(self._nodes) if x in weights], _ForWeights)
        self._tensors = [n for n, node in enumerate(self._nodes) if gives_tensors(node)]
        self._numbers = [n for n, node in enumerate(self._nodes) if not gives_tensors(node)]
        self._is_on_gpu, self._is_tuned = self._device.index is not None, False
        self._told: set[str] = set()
        self._lock = threading.Lock()

    def run(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        known, weights = self._weights.made_for(arguments)
        if known.inputs is None:
            known.inputs = [n for n in self._tensors if n not in weights]
        inputs = [arguments[n] for n in known.inputs]
        key = (*[(x.shape, x.stride()) for x in inputs], *[arguments[n] for n in self._numbers])
        try:
            plan = known.plans[key]
        except KeyError:
            with self._lock:
                if len(known.plans) >= _MOST_REMEMBERED_SIZES:
                    known.plans = {}
                plan = known.plans[key] = self._plan(known, arguments, known.inputs, weights)
        outputs = plan and self._launch(plan, inputs)
        return outputs or self._in_torch(*arguments)

    def _launch(self, plan: _Plan, inputs: list[torch.Tensor]) -> list[torch.Tensor] | None:
        stream = 0
        for number, strides in plan.repacked.items():
            given = inputs[number]
            inputs[number] = given.new_empty_strided(given.shape, strides).copy_(given)
        if self._is_on_gpu:
            inputs = [x.clone() if x.data_ptr() % _GPU_ALIGNMENT else x for x in inputs]
            stream = torch.cuda.current_stream(self._device).cuda_stream
        outputs = [inputs[x] if isinstance(x, int) else x() for x in plan.outputs]
        addresses = [each.data_ptr() for each in inputs + outputs]
        if 0 in addresses and not plan.has_empty_ends:  # Autograd's zeros may have no memory.
            return None
        if plan.updated and any(_overlaps_another(inputs, addresses, n) for n in plan.updated):
            return None
        try:
            plan.run(addresses, plan.dims, stream)
        except (BoundsError, UnfitSizesError):  # PyTorch then raises what eager mode would.
            return None
        return outputs

    def _plan(
        self, known: _ForWeights, arguments: Sequence[Any], positions: list[int], weights: list[int]
    ) -> _Plan | None:
        inputs = [arguments[n] for n in positions]
        orders = tuple(map(order_of, inputs))
        if orders not in known.variants and len(known.variants) >= _MOST_LAYOUTS:
            orders = next(iter(known.variants))
        if orders not in known.variants:
            by_node = {self._nodes[n]: order for n, order in zip(positions, orders, strict=True)}
            constants = {self._nodes[n]: arguments[n] for n in weights}
            known.variants[orders] = self._variant(by_node, constants)
        if not (variant := known.variants[orders]):
            return None
        try:
            return self._fitted(variant, arguments, inputs, orders)
        except ArgumentError as error:
            self._give_up(f"in a call, {error}")
            return None

    def _variant(
        self, orders: dict[fx.Node, Order], weights: dict[fx.Node, torch.Tensor]
    ) -> _Variant | None:
        options = self._options
        try:
            made = self._recipe.made(orders, weights, options.winograd)
            target = options.target_for(self._device)
            if options.tunes and not self._is_tuned:
                from metasched.model.tuning import tune_model

                budgets: dict[str, Any] = {"trials": options.trials, "seconds": options.seconds}
                tune_model(made.model, target, **budgets, database=options.database)
                self._is_tuned = True
            _, kernels = chosen_kernels(made.model, target, options.records(), require_tuned=False)
            by_workload = dict(zip(made.model.workloads, kernels, strict=True))
            return _Variant(made, CompiledModel(made.model, target, by_workload))
        except (DatabaseError, Warning):  # These are about the user's settings.
            raise
        except Exception as error:
            if not options.fallback:
                raise
            self._give_up(f"its part could not be built: {error}")
            return None

    def _fitted(
        self,
        variant: _Variant,
        arguments: Sequence[Any],
        inputs: list[torch.Tensor],
        orders: Sequence[Order],
    ) -> _Plan:
        """Kernels trust their addresses, so nothing that was traced is taken for granted here."""
        signature, made = signature_of(variant.compiled), variant.made
        for tensor, (name, kind) in zip(inputs, signature.inputs.items(), strict=True):
            if tensor.dtype != torch_dtype(kind.dtype) or (
                tensor.numel() and tensor.device != self._device
            ):
                raise ArgumentError(f"{name} is a {tensor.dtype} on {tensor.device}")
        stored = [
            tuple(x.shape[axis] for axis in order) for x, order in zip(inputs, orders, strict=True)
        ]
        sizes = signature.solve(
            stored, {name: self._dim(name, arguments) for name in signature.dims}
        )
        repacked = {
            number: fixed(dense_strides(tuple(tensor.shape), order))
            for number, (tensor, order) in enumerate(zip(inputs, orders, strict=True))
            if not _is_dense(tensor, order)
        }
        outputs = [
            made.updates[n] if n in made.updates else self._new_output(n, shape, made.orders[n])
            for n, shape in enumerate(sizes.outputs)
        ]
        has_empty_ends = any(0 in shape for shape in [*stored, *sizes.outputs])
        run, updated = engine_of(variant.compiled).run_resident, tuple(made.updates.values())
        return _Plan(run, sizes.dims, repacked, outputs, has_empty_ends, updated)

    def _dim(self, name: str, arguments: Sequence[Any]) -> int:
        node, axis = self._recipe.symbols.sources[name]
        given = arguments[self._nodes.index(node)]
        return int(given if axis is None else given.shape[axis])

    def _new_output(
        self, number: int, stored: Sequence[int], order: Order
    ) -> Callable[[], torch.Tensor]:
        """Along an axis of one element any stride would do, and it gets that of eager mode."""
        traced = self._recipe.piece.outputs[number].meta["val"]
        shape = tuple(stored[order.index(axis)] for axis in range(len(order)))
        strides = [
            theirs if size <= 1 and type(theirs) is int else own
            for size, own, theirs in zip(
                shape, fixed(dense_strides(shape, order)), traced.stride(), strict=True
            )
        ]
        if self._is_on_gpu:
            return partial(
                torch.empty_strided, shape, strides, dtype=traced.dtype, device=self._device
            )
        # This one bypasses the dispatcher, which takes longer than a short kernel.
        return partial(_empty_strided_cpu, shape, tuple(strides), traced.dtype)

    def _give_up(self, reason: str) -> None:
        if not self._options.fallback:
            raise ArgumentError(reason)
        if reason not in self._told and len(self._told) < _MOST_LAYOUTS:
            self._told.add(reason)
            for node in filter(lambda x: hasattr(x.target, "tags"), self._recipe.piece.own):
                note_fallback(node, reason, self._kind)


def _is_dense(tensor: torch.Tensor, order: Order) -> bool:
    wanted = dense_strides(tuple(tensor.shape), order)
    axes = zip(tensor.shape, tensor.stride(), wanted, strict=True)
    return not tensor.numel() or all(size == 1 or own == dense for size, own, dense in axes)


def _overlaps_another(inputs: Sequence[torch.Tensor], addresses: Sequence[int], own: int) -> bool:
    """PyTorch looks for inputs that share memory only in the call that it traces."""
    start, end = addresses[own], addresses[own] + inputs[own].nbytes
    return any(
        n != own and addresses[n] < end and start < addresses[n] + each.nbytes
        for n, each in enumerate(inputs)
    )
