"""Which axis of a state is likely to grow. It must be known before the graph is built.

A wrong guess costs a copy of that state in each step, and nothing else.
"""

from collections.abc import Iterator

import onnx

from metasched.model.from_onnx.inputs import Inputs
from metasched.model.from_onnx.state_names import state_pairs
from metasched.model.stored_states import Feedback


def add_feedback(inputs: Inputs, graph: onnx.GraphProto, state: object) -> None:
    """A growing axis gets a dim of its own, if the file names it like another input's."""
    weights = {each.name for each in graph.initializer}
    names = [each.name for each in graph.input if each.name not in weights]
    pairs = state_pairs(state, names, [each.name for each in graph.output])
    joined = dict(_joined_axes(graph))
    others = {size for name, shape in inputs.shapes.items() if name not in pairs for size in shape}
    for name in filter(inputs.shapes.__contains__, pairs):
        shape = inputs.shapes[name]
        opened = [axis for axis, size in enumerate(shape) if isinstance(size, str)]
        own = [axis for axis in opened if shape[axis] not in others]
        concatenated = [axis for axis in opened if joined.get(name) in (axis, axis - len(shape))]
        growing = (concatenated or own)[-1:]
        if growing and (shared := shape[growing[0]]) in others:
            shape[growing[0]] = renamed = f"past {shared}"
            inputs.typical[renamed] = inputs.typical[str(shared)]
        order = (*growing, *(axis for axis in range(len(shape)) if axis not in growing))
        inputs.feedback[name] = Feedback(pairs[name], order)


def _joined_axes(graph: onnx.GraphProto) -> Iterator[tuple[str, int]]:
    """Each tensor that starts a concatenation, with the axis."""
    for node in graph.node:
        for attribute in node.attribute:
            yield from _joined_axes(attribute.g)
            if node.op_type == "Concat" and attribute.name == "axis" and node.input:
                yield node.input[0], attribute.i
