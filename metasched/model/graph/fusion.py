"""Cutting the graph into layers, each of which becomes one workload.

A layer is one product, window or sweep with all the pointwise work, norms and softmax behind it. A
sweep also takes the work before it, unless that can end an earlier layer. Longer layers
would give the search more decisions and less to share, and save no memory traffic.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from metasched.ir.open_sizes import is_open, nominal
from metasched.model.graph.buffers import Buffer, Kind, Operation, TensorView, computed_behind
from metasched.model.graph.layers import Fused

_MOST_MEMBERS = 32
_MOST_REDUCTIONS = 4
_LONGEST_SCALING = 4
_MOST_STORED = 4


@dataclass(eq=False)
class _Layer:
    """`members` are consumers first. `hosts` gives the stage in which each is computed."""

    members: list[Buffer] = field(default_factory=list)
    stored: list[Buffer] = field(default_factory=list)
    hosts: dict[Buffer, Buffer] = field(default_factory=dict)
    read_through: set[Buffer] = field(default_factory=set)
    room_for_products: int = 1
    room_for_rescaling: int = 1
    room_for_reductions: int = _MOST_REDUCTIONS

    def add(self, results: list[Buffer], host: Buffer | None, stored: list[Buffer]) -> None:
        """The results of one operator. With no `host`, each has a stage of its own."""
        self.members += reversed(results)
        self.stored += stored
        self.hosts |= {each: host or each for each in results}
        operation = _operation(results[0])
        match operation.kind:
            case Kind.PRODUCT | Kind.WINDOW | Kind.SWEEP:
                self.room_for_products -= 1
            case Kind.REDUCTION:
                self.room_for_reductions -= 1
            case Kind.POINTWISE | Kind.MOVE:
                self.room_for_rescaling -= operation.rescales_sums

    def turn(self) -> int:
        """A layer with a lower one runs earlier."""
        return self.members[0].serial

    def fused(self) -> Fused:
        inlined = {buffer for buffer, host in self.hosts.items() if host is not buffer}
        return Fused(self.members[::-1], self.stored, inlined)


_Use = tuple[Buffer, TensorView]
"""A consumer, and the operand through which it reads."""


def fuse(outputs: Collection[Buffer], *, as_released: bool) -> list[Fused]:
    """The layers that the outputs need, in an order in which they can run.

    A model that may have stored records is cut `as_released`, so that its layers keep their keys.
    """
    uses: defaultdict[Buffer, list[_Use]] = defaultdict(list)
    homes: dict[Buffer, _Layer] = {}
    # From the last to the first, so that all of a buffer's consumers have their layers already.
    for results in reversed(_by_operator(computed_behind(outputs))):
        lead, own = results[0], [use for each in results for use in uses[each]]
        # Only the first layer that reads them can compute them for all the others.
        layer = min((homes[consumer] for consumer, _ in own), key=_Layer.turn, default=_Layer())
        inside = [(consumer, operand) for consumer, operand in own if homes[consumer] is layer]
        outside = {operand.buffer for consumer, operand in own if homes[consumer] is not layer}
        stored = [each for each in results if each in outputs or each in outside]
        is_free = not as_released or is_open(lead.size)
        if is_free and not stored and _is_read_through(lead, inside, layer):
            layer.add(results, layer.hosts[inside[0][0]], stored)
            layer.read_through.add(lead)
        elif len(stored) < len(results) and _may_join(lead, inside, layer):
            layer.add(results, _host(lead, inside, layer), stored)
            if any(_operation(consumer).kind is Kind.PRODUCT for consumer, _ in inside):
                layer.room_for_products += 1  # In attention, for the product that gives the scores.
                layer.room_for_rescaling += 1
        elif not as_released and _is_stored_on_the_way(results, inside, layer):
            layer.add(results, layer.hosts[inside[0][0]], stored)
        else:
            layer = _Layer()
            layer.add(results, host=None, stored=results)
        homes |= dict.fromkeys(results, layer)
        for operand in _operation(lead).operands:
            uses[operand.buffer].append((lead, operand))
    return [layer.fused() for layer in reversed(dict.fromkeys(homes.values()))]


def _by_operator(buffers: Iterable[Buffer]) -> list[list[Buffer]]:
    """In the order in which they were made. Results of the same stages stay together."""
    groups: defaultdict[object, list[Buffer]] = defaultdict(list)
    for buffer in sorted(buffers, key=lambda each: each.serial):
        built = _operation(buffer).built
        groups[built.build if built else buffer].append(buffer)
    return list(groups.values())


def _operation(buffer: Buffer) -> Operation:
    assert buffer.operation
    return buffer.operation


def _is_read_through(buffer: Buffer, uses: list[_Use], layer: _Layer) -> bool:
    """Whether its one reader had better compute each element than find it stored.

    That holds for keys that are repeated for a group of heads, and for half a rotated vector.
    """
    if len(uses) != 1:
        return False
    consumer = uses[0][0]
    reader = _operation(consumer)
    if reader.kind is Kind.PRODUCT or consumer in layer.read_through:
        return _repeats(buffer)
    source = _only_source(buffer)
    is_of_a_part = source is not None and nominal(source.size) < nominal(source.buffer.size)
    return is_of_a_part and reader.kind is Kind.MOVE and _leads_a_layer(reader)


def _is_stored_on_the_way(results: list[Buffer], uses: list[_Use], layer: _Layer) -> bool:
    """Whether it can be one more result of a layer that only maps elements, as in an optimizer.

    The last step of a product stays there, where it finds its operand in registers.
    """
    buffer, made = results[0], _operation(results[0])
    if len(results) > 1 or not uses or len(layer.stored) >= _MOST_STORED:
        return False
    members = [buffer, *layer.members]
    if any(_operation(each).kind is not Kind.POINTWISE for each in members) or made.built:
        return False
    is_alike = all(each.loops == buffer.loops for each in layer.stored)
    is_own_point = all(
        x.shape == _operation(y).shape and x.is_dense(_operation(y).order) for y, x in uses
    )
    hosts = {layer.hosts[consumer] for consumer, _ in uses}
    fits = len(layer.members) < _MOST_MEMBERS and len(hosts) == 1
    return fits and is_alike and is_own_point and not _follows_a_leader(buffer)


def _only_source(buffer: Buffer) -> TensorView | None:
    """The one operand of a pointwise operation that is more than a number."""
    made = buffer.operation
    if not made or made.kind is not Kind.POINTWISE or made.decodes or made.rescales_sums:
        return None
    sources = [each for each in made.operands if each.buffer.size != 1]
    return sources[0] if len(sources) == 1 and not sources[0].values else None


def _repeats(buffer: Buffer) -> bool:
    """Whether it is a broadcast of a tensor that is not constant, perhaps scaled since."""
    for _ in range(_LONGEST_SCALING):
        source = _only_source(buffer)
        if source is None or source.buffer.array is not None:
            return False
        axes = zip(source.strides, source.shape, strict=True)
        if any(stride == 0 and size != 1 for stride, size in axes):
            return True
        buffer = source.buffer
    return False


def _may_join(buffer: Buffer, uses: list[_Use], layer: _Layer) -> bool:
    if any(consumer in layer.read_through for consumer, _ in uses):
        return False
    match _operation(buffer).kind:
        case Kind.PRODUCT | Kind.WINDOW | Kind.SWEEP if layer.room_for_products <= 0:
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
        or _feeds_sweep(_operation(consumer), operand)
        for consumer, operand in uses
    )


def _feeds_sweep(sweep: Operation, operand: TensorView) -> bool:
    """Indices must be the layer's inputs, so that tuning can draw valid ones."""
    if sweep.kind is not Kind.SWEEP or operand.values:
        return False
    return not _follows_a_leader(operand.buffer)


def _follows_a_leader(buffer: Buffer) -> bool:
    """As the last step of that one's layer, it would find its operand in registers."""
    level = {buffer}
    for _ in range(_MOST_MEMBERS):
        operations = [x.operation for x in level if x.operation and not x.is_formula]
        if any(map(_leads_a_layer, operations)):
            return True
        followers = [each for each in operations if each.kind is not Kind.MOVE]
        level = {x.buffer for each in followers for x in each.operands}
    return False


def _leads_a_layer(operation: Operation) -> bool:
    """Only loops of its own free a concatenation or a pad from its tests. A gather has none."""
    if operation.kind is Kind.MOVE:
        return not any(each.values for each in operation.operands)
    return operation.kind in (Kind.PRODUCT, Kind.WINDOW, Kind.SWEEP)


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
            keys, width = operand.shape[-1], product.shape[-1]
            return is_open(keys) or nominal(keys) >= nominal(width)
    return False


def _host(buffer: Buffer, uses: list[_Use], layer: _Layer) -> Buffer | None:
    """It is inlined if that surely repeats no work. Otherwise the search decides."""
    hosts = {layer.hosts[consumer] for consumer, _ in uses}
    read_once = all(
        operand.is_dense(operand.order) and _operation(consumer).kind is not Kind.PRODUCT
        for consumer, operand in uses
    )
    kind = _operation(buffer).kind
    # Two stages may group open axes differently, and then only a test at each call relates them.
    is_open_join = kind is Kind.MOVE and is_open(buffer.size) and _leads_a_layer(_operation(buffer))
    follows_reader = is_open_join and all(_operation(x).kind is Kind.POINTWISE for x, _ in uses)
    is_inlined = kind is Kind.POINTWISE or (follows_reader and len(uses) == 1)
    return hosts.pop() if is_inlined and read_once and len(hosts) == 1 else None
