"""Cutting the graph into layers, each of which becomes one workload.

A layer is one product or window with all the pointwise work, norms and softmax behind it. Longer
ones would give the search more decisions and less to share, and save no memory traffic.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from metasched.model.graph.buffers import Buffer, Kind, Operation, TensorView, computed_behind
from metasched.model.graph.layers import Fused

_MOST_MEMBERS = 32
_MOST_REDUCTIONS = 4
_LONGEST_SCALING = 4


@dataclass(eq=False)
class _Layer:
    """`members` are consumers first. `hosts` gives the stage in which each is computed."""

    members: list[Buffer] = field(default_factory=list)
    hosts: dict[Buffer, Buffer] = field(default_factory=dict)
    room_for_products: int = 1
    room_for_rescaling: int = 1
    room_for_reductions: int = _MOST_REDUCTIONS

    def add(self, buffer: Buffer, host: Buffer) -> None:
        self.members.append(buffer)
        self.hosts[buffer] = host
        match _operation(buffer).kind:
            case Kind.PRODUCT | Kind.WINDOW:
                self.room_for_products -= 1
            case Kind.REDUCTION:
                self.room_for_reductions -= 1
            case Kind.POINTWISE | Kind.MOVE:
                self.room_for_rescaling -= _operation(buffer).rescales_sums

    def fused(self) -> Fused:
        inlined = {buffer for buffer, host in self.hosts.items() if host is not buffer}
        return Fused(self.members[::-1], inlined)


_Use = tuple[Buffer, TensorView]
"""A consumer, and the operand through which it reads."""


def fuse(outputs: Collection[Buffer]) -> list[Fused]:
    """The layers that the outputs need, in an order in which they can run."""
    uses: defaultdict[Buffer, list[_Use]] = defaultdict(list)
    homes: dict[Buffer, _Layer] = {}
    # From the last to the first, so that all of a buffer's consumers have their layers already.
    for buffer in sorted(computed_behind(outputs), key=lambda each: -each.serial):
        own = uses[buffer]
        layers = {homes[consumer] for consumer, _ in own}
        if buffer not in outputs and len(layers) == 1 and _may_join(buffer, own, *layers):
            (layer,) = layers
            layer.add(buffer, _host(buffer, own, layer))
            if any(_operation(consumer).kind is Kind.PRODUCT for consumer, _ in own):
                layer.room_for_products += 1  # In attention, for the product that gives the scores.
                layer.room_for_rescaling += 1
        else:
            layer = _Layer()
            layer.add(buffer, host=buffer)
        homes[buffer] = layer
        for operand in _operation(buffer).operands:
            uses[operand.buffer].append((buffer, operand))
    return [layer.fused() for layer in reversed(dict.fromkeys(homes.values()))]


def _operation(buffer: Buffer) -> Operation:
    assert buffer.operation
    return buffer.operation


def _may_join(buffer: Buffer, uses: list[_Use], layer: _Layer) -> bool:
    match _operation(buffer).kind:
        case Kind.PRODUCT | Kind.WINDOW if layer.room_for_products <= 0:
            return False
        case Kind.REDUCTION if layer.room_for_reductions <= 0:
            return False
    # If its product could not follow it, sums would be stored in place of the narrower codes.
    room_for_sums = min(layer.room_for_products, layer.room_for_rescaling)
    if _operation(buffer).rescales_sums and room_for_sums <= 0:
        return False
    return len(layer.members) < _MOST_MEMBERS and all(
        _operation(consumer).kind in (Kind.POINTWISE, Kind.REDUCTION)
        or _weighs_rows(_operation(consumer), operand)
        for consumer, operand in uses
    )


def _weighs_rows(product: Operation, operand: TensorView) -> bool:
    """As in attention: normalized rows, which need never be stored whole, weigh other data."""
    if product.kind is not Kind.PRODUCT or operand is not product.operands[0]:
        return False
    if any(each.buffer.array is not None for each in product.operands):
        return False
    level = [_operation(operand.buffer)]
    for _ in range(_LONGEST_SCALING):
        sources = [x.buffer for each in level if each.kind is Kind.POINTWISE for x in each.operands]
        level = [each.operation for each in sources if each.operation]
        if any(each.kind is Kind.REDUCTION for each in level):
            return operand.shape[-1] >= product.shape[-1]
    return False


def _host(buffer: Buffer, uses: list[_Use], layer: _Layer) -> Buffer:
    """It is inlined if that surely repeats no work. Otherwise the search decides."""
    hosts = {layer.hosts[consumer] for consumer, _ in uses}
    read_once = all(
        operand.is_dense(operand.order) and _operation(consumer).kind is not Kind.PRODUCT
        for consumer, operand in uses
    )
    is_pointwise = _operation(buffer).kind is Kind.POINTWISE
    return hosts.pop() if is_pointwise and read_once and len(hosts) == 1 else buffer
