"""One model from those of several routes through a graph. Each layer says when it runs.

Every route has learned its own facts about the sizes, and so has dims of its own. Here they are
all put in terms of the dims that the file declares. Which route a call takes is a size too: 1 for
that route, and 0 for the others. So shapes, conditions and memory plans stay plain arithmetic.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from metasched.errors import Error
from metasched.ir.open_sizes import Size, dims_of, open_size, substituted, typical_of, value_of
from metasched.model.graph.assumptions import maximum, minimum
from metasched.model.model import Model, Parts, parts_of
from metasched.model.stored_states import with_starts
from metasched.runtime.engine.layer import Condition, Layer, TensorType, flag_dim


@dataclass
class Route:
    """A call takes it if none of its `tests` is negative. They are in the declared dims.

    `sizes` gives each declared dim in terms of the route's own. `shapes` are the inputs',
    with the names of the declared dims.
    """

    tests: list[Size]
    sizes: Mapping[str, Size] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)

    def declared(self, size: Size) -> Size:
        """A size of its own in the declared dims. Any other dim counts steps of one of those."""
        parts: dict[str, Size] = {}
        for name, whole in self.sizes.items():
            dims = list(map(str, dims_of(whole)))
            if len(dims) == 1 and dims[0] not in self.sizes:
                first, second = (value_of(whole, {dims[0]: n}) for n in (0, 1))
                parts.setdefault(dims[0], (open_size(name) - first) // (second - first))
        return substituted(size, parts)


class _Taken(NamedTuple):
    """A route in the joined model's dims. `when` is 1 if a call takes it."""

    route: Route
    dims: Mapping[str, Size]
    when: Size

    def size(self, own: Size) -> Size:
        return substituted(self.route.declared(own), self.dims)

    def condition(self, room: Size, reason: str) -> Condition:
        return Condition(maximum(room, -self.when), reason)


def joined(outcomes: Sequence[tuple[Route, Model | Error]], flags: Sequence[str]) -> Model:
    """A route that could not be built is refused at the call, unless all are such."""
    built = [(route, each) for route, each in outcomes if isinstance(each, Model)]
    if not built:
        raise next(each for _, each in outcomes if isinstance(each, Error))
    lead_route, lead = built[0]
    if len(outcomes) == 1 and not flags:
        return lead
    dims = _common_dims([route for route, _ in built], set(map(flag_dim, flags)))
    inputs = {
        name: kind._replace(
            shape=tuple(dims[x] if isinstance(x, str) else x for x in lead_route.shapes[name])
        )
        for name, kind in lead.inputs.items()
    }
    open_ways, conditions = list[tuple[_Taken, Parts]](), list[Condition]()
    for route, outcome in outcomes:
        when: Size = 1
        for test in route.tests:
            when = minimum(when, minimum(maximum(substituted(test, dims) + 1, 0), 1))
        taken = _Taken(route, dims, when)
        if fault := _fault_of(outcome, lead):
            conditions.append(Condition(-taken.when, f"an If then goes a way on which {fault}"))
        elif isinstance(outcome, Model):
            open_ways.append((taken, parts_of(outcome)))
            conditions += _conditions(taken, parts_of(outcome))
    return Model(lead.name, _joined_parts(open_ways, inputs, conditions, flags))


def _common_dims(routes: Sequence[Route], flags: set[str]) -> dict[str, Size]:
    """For each declared dim, itself, or what all routes have learned that it is.

    The inputs' shapes then hold a call to that. They do not show the `flags`.
    """
    lead = routes[0].sizes
    plain: dict[str, Size] = {x: open_size(x, max(typical_of(lead[x]), 1)) for x in lead}

    def common(name: str) -> Size:
        learned = {substituted(each.sizes[name], plain) for each in routes}
        is_agreed = len(learned) == 1 and set(dims_of(*learned)) <= set(plain.values())
        return learned.pop() if is_agreed and name not in flags else plain[name]

    return {name: common(name) for name in plain}


def _fault_of(outcome: Model | Error, lead: Model) -> str | None:
    if isinstance(outcome, Error):
        return " ".join(str(outcome).split())
    for (name, own), (_, other) in zip(outcome.outputs, lead.outputs, strict=True):
        if (own.dtype, len(own.shape)) != (other.dtype, len(other.shape)):
            return f"the output {name!r} has another type or rank; fix the sizes in shapes="
    return None


def _conditions(taken: _Taken, parts: Parts) -> list[Condition]:
    """Its own, and that the sizes are as it has learned them."""
    needs = [Condition(taken.size(room), reason) for room, reason in parts.conditions]
    for name, own in taken.route.sizes.items():
        if gap := taken.dims[name] - taken.size(own):
            reason = f"the branch that an If takes needs {name} to be {taken.size(own)}"
            needs += [Condition(gap, reason), Condition(-gap, reason)]
    return [taken.condition(*each) for each in needs]


def _joined_parts(
    ways: Sequence[tuple[_Taken, Parts]],
    inputs: Mapping[str, TensorType],
    conditions: Sequence[Condition],
    flags: Sequence[str],
) -> Parts:
    def chosen(sizes: Sequence[Size]) -> Size:
        """From one for each way."""
        options = [(way.when, way.size(x)) for (way, _), x in zip(ways, sizes, strict=True)]
        is_same = len({size for _, size in options}) == 1
        return options[0][1] if is_same else sum(when * size for when, size in options)

    lead, all_parts = ways[0][1], [parts for _, parts in ways]
    outputs = []
    for position, (name, kind) in enumerate(lead.outputs):
        by_axis = zip(*(each.outputs[position][1].shape for each in all_parts), strict=True)
        outputs.append((name, kind._replace(shape=tuple(map(chosen, by_axis)))))
    states = [
        state._replace(appends=chosen([each.states[n].appends for each in all_parts]))
        for n, state in enumerate(lead.states)
    ]
    layers: list[Layer] = []
    for way, parts in ways:
        layers += _layers(way, parts.layers, len(inputs) + len(outputs), layers)
    searched = [each for parts in all_parts for each in parts.searched]
    states = with_starts(states, inputs, outputs)
    return Parts(inputs, outputs, layers, searched, conditions, states, flags)


def _layers(way: _Taken, own: Sequence[Layer], ends: int, earlier: Sequence[Layer]) -> list[Layer]:
    """The buffers between them get numbers that no earlier layer has."""
    shift = max((n + 1 - ends for each in earlier for n in each.outputs if n >= ends), default=0)

    def renumbered(number: int) -> int:
        return number + shift if number >= ends else number

    return [
        replace(
            layer,
            inputs=[renumbered(x) if isinstance(x, int) else x for x in layer.inputs],
            outputs=list(map(renumbered, layer.outputs)),
            dims=list(map(way.size, layer.dims)),
            when=way.when,
        )
        for layer in own
    ]
