"""Each way through a graph's `If` nodes, where sizes or flags decide them at the call.

The graph is built once for each route, so what one branch needs of the sizes never binds another.
An `If` goes the way of the typical sizes, and notes the comparisons that it took for granted.
Every one of those starts another route, on which it fails.

A flag is an input of one bool or integer. It becomes a dim, so only sizes ever decide.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from metasched.errors import ArgumentError, Error, ModelError
from metasched.ir.open_sizes import dims_of
from metasched.model.from_onnx.inputs import Inputs
from metasched.model.from_onnx.node import OnnxNode
from metasched.model.graph.assumptions import current_assumptions
from metasched.model.graph.buffers import Buffer, TensorView, computed_behind
from metasched.model.model import Model
from metasched.model.routes import Route, joined
from metasched.runtime.engine.layer import flag_dim

_MOST_ROUTES = 32
_SMALL_SIZE = 16


class UnsupportedError(ModelError):
    """It refuses the whole model, on whichever route it arises."""


class NewFlagsError(Exception):
    """The graph must be built again, with these inputs as dims."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)


def holds(node: OnnxNode, inputs: Mapping[str, TensorView]) -> bool:
    """The condition of an `If`. The `inputs` are those that may become flags."""
    if names := _flags_behind(node[0], inputs):
        raise NewFlagsError(names)
    assumptions = current_assumptions()
    earlier = len(assumptions.reasons)
    (truth,) = node.listed(0, "")
    assumptions.forks += list(assumptions.reasons)[earlier:]
    return bool(truth)


def _flags_behind(condition: TensorView, inputs: Mapping[str, TensorView]) -> list[str]:
    """None, unless they alone keep it from being known."""
    read: set[Buffer] = {condition.buffer}
    for each in computed_behind([condition.buffer]):
        assert each.operation
        read |= {operand.buffer for operand in each.operation.operands}
    data = {each for each in read if not each.operation and each.array is None}
    flags = {x.buffer: name for name, x in inputs.items() if x.size == 1 and not x.dtype.is_float}
    is_decided = all(each in flags and not each.is_state for each in data)
    return sorted(flags[each] for each in data) if is_decided else []


def explored(inputs: Inputs, build: Callable[[Inputs, Route], Model]) -> Model:
    """One model for all routes. `build` adds to a route the comparisons that it meets."""
    while True:
        try:
            return _explored(inputs, build)
        except NewFlagsError as found:
            inputs.flags.extend(found.names)
            inputs.typical.update(dict.fromkeys(map(flag_dim, found.names), 1))


def _explored(inputs: Inputs, build: Callable[[Inputs, Route], Model]) -> Model:
    routes, outcomes = [Route([])], list[Model | Error]()
    for route in routes:
        given = len(route.tests)
        try:
            # Only the first route lies at the sizes that the user chose.
            outcomes.append(
                _built(inputs._replace(chosen=set()) if given else inputs, route, build)
            )
        except UnsupportedError as error:
            raise ModelError(str(error)) from None
        except (ArgumentError, ModelError) as error:
            outcomes.append(error)
        for count in range(given, len(route.tests)):
            routes.append(Route([*route.tests[:count], -route.tests[count] - 1]))
        if len(routes) > _MOST_ROUTES:
            dims = ", ".join(map(str, dims_of(*(x for each in routes for x in each.tests))))
            raise ModelError(
                f"there are over {_MOST_ROUTES} ways through the model's If nodes, which depend "
                f"on {dims}; fix some sizes in shapes="
            )
    return joined(list(zip(routes, outcomes, strict=True)), inputs.flags)


def _built(inputs: Inputs, route: Route, build: Callable[[Inputs, Route], Model]) -> Model:
    """A slice's end takes its sign from the typical sizes, and a default may exceed a table."""
    given = len(route.tests)
    try:
        return build(inputs, route)
    except ModelError as error:
        large = [x for x, n in inputs.typical.items() if n > _SMALL_SIZE and x not in inputs.chosen]
        if large and not isinstance(error, UnsupportedError):
            smaller = inputs._replace(typical=inputs.typical | dict.fromkeys(large, _SMALL_SIZE))
            twin = Route(route.tests[:given])
            with suppress(ArgumentError, ModelError):
                model = build(smaller, twin)
                route.tests, route.sizes, route.shapes = twin.tests, twin.sizes, twin.shapes
                return model
        raise
