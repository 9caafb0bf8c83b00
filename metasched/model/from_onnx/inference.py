"""Building a graph until nothing more is learned about its open sizes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from metasched.errors import ArgumentError
from metasched.ir.expr import as_expr
from metasched.ir.open_sizes import Size, dims_of, open_size, substituted, typical_of
from metasched.model.builder.operations import listed, model_input, state_input
from metasched.model.from_onnx.inputs import Inputs
from metasched.model.graph.assumptions import Assumptions, equal, proves, require_at_least
from metasched.model.graph.buffers import TensorView
from metasched.model.routes import Route
from metasched.runtime.engine.layer import flag_dim

# The graph of every round is right, since it keeps its conditions. Later ones are only plainer.
_MOST_ROUNDS = 12
_LARGEST_TRIED = 1 << 16

_Graph = TypeVar("_Graph")


def with_sizes_inferred(
    inputs: Inputs, build: Callable[[dict[str, TensorView]], _Graph], route: Route
) -> tuple[_Graph, Assumptions]:
    """`build` makes the graph from its inputs. With fixed shapes, it is called once.

    The `route` gains the tests of the `If` nodes on it, and what is learned of the sizes.
    """
    sizes: dict[str, Size] = {name: open_size(name, n) for name, n in inputs.typical.items()}
    known: dict[Size, str] = {}
    of_route: set[Size] = set()
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        assumptions = Assumptions(list(sizes), dict(known))
        with assumptions.collecting():
            _assume([substituted(each, sizes) for each in route.tests])
            of_route |= assumptions.reasons.keys() - known.keys()
            graphs = [build({name: _input(inputs, name, sizes) for name in inputs.shapes})]
        route.sizes, route.shapes = sizes, inputs.shapes
        route.tests += map(route.declared, assumptions.forks)
        if not rounds_left:
            break
        changed = assumptions.solved or _sizes_that_fit(assumptions, inputs.chosen, of_route)
        if changed:
            sizes, known = {name: substituted(x, changed) for name, x in sizes.items()}, {}
        elif assumptions.is_blurred and assumptions.reasons != known:
            known = assumptions.reasons
        else:
            break
        graphs.clear()  # It holds copies of weights.
    return graphs[0], assumptions


def _assume(tests: Sequence[Size]) -> None:
    """Some pin a size down, as `n <= 0` does."""
    for each in tests:
        require_at_least(each, 0)
    for each in tests:
        if proves(-each):
            equal(each, 0)


def _input(inputs: Inputs, name: str, sizes: Mapping[str, Size]) -> TensorView:
    shape = tuple(sizes[x] if isinstance(x, str) else x for x in inputs.shapes[name])
    if name in inputs.flags:
        return listed([as_expr(sizes[flag_dim(name)])], shape, inputs.dtypes[name])
    if name in inputs.feedback:
        return state_input(shape, inputs.dtypes[name], inputs.feedback[name].order)
    return model_input(shape, inputs.dtypes[name])


def _sizes_that_fit(
    assumptions: Assumptions, chosen: set[str], of_route: set[Size]
) -> dict[str, Size]:
    """Layers are tuned at the typical sizes, so the graph must take those. Defaults give way.

    A route may hold no such sizes, as when a product must be 0.
    """
    rooms = list(assumptions.reasons)
    for room, reason in assumptions.reasons.items():
        if typical_of(room) >= 0:
            continue
        free = [each for each in dims_of(room) if str(each) not in chosen]
        for changed in _other_typical_sizes(free):
            kept = [x for x in rooms if x == room or typical_of(x) >= 0]
            if all(typical_of(substituted(x, changed)) >= 0 for x in kept):
                return changed
        if room in of_route:
            continue
        sizes = ", ".join(f"{each} = {typical_of(each)}" for each in dims_of(room))
        raise ArgumentError(f"{reason}, so it cannot be tuned at {sizes}; give others in typical=")
    return {}


def _other_typical_sizes(dims: Sequence[Size]) -> Iterator[dict[str, Size]]:
    """For one dim, and then for all at once, since a limit on `past + new` may need both lower."""
    for group in [*([each] for each in dims), dims] if dims else []:
        for value in _nearby(max(map(typical_of, group))):
            yield {str(each): open_size(str(each), value) for each in group}


def _nearby(size: int) -> list[int]:
    """Powers of two suit most models. A narrow range, as of a small test image, may hold none."""
    powers = [1 << n for n in range(_LARGEST_TRIED.bit_length())]
    return sorted(powers, key=lambda x: max(x / size, size / x)) + list(range(3, 256))
