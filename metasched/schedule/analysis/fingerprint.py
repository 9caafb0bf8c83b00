"""Telling apart schedules by the loops that they run, not by the steps that made them.

Whatever lowering reads of the nest summary must be described here, or the search takes two
different kernels for one and never measures the second.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from metasched.ir.nodes import (
    ONE,
    Call,
    Const,
    Intrinsic,
    Linear,
    Load,
    Node,
    Var,
    postorder,
    variant,
)
from metasched.schedule.analysis.nest import Nest, NestLoop
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.summary import Group
from metasched.schedule.body import Body, Buffer
from metasched.schedule.state import LoopKind, Site


def fingerprint(groups: list[Group]) -> int:
    """Equal for schedules of one workload that differ only in plain loops of one iteration.

    It holds within a process.
    """
    return digest_of([_of_group(group) for group in groups])


def _of_group(group: Group) -> list[int]:
    hosts = frozenset({*group.before, *group.after})
    return [_of_stage(nest, group.storage[id], hosts) for id, nest in group.nests.items()]


@lru_cache(maxsize=1024)
def _of_stage(nest: Nest, storage: Storage, hosts: frozenset[Site]) -> int:
    """Loops are known by their depth, since their numbers depend on the steps that made them."""
    stage = nest.stage
    outer = [loop for loop in nest.outer if _shapes_code(loop, hosts)]
    own = [loop for loop in nest.loops if _shapes_code(loop, hosts)]
    depths = {loop.variable: depth for depth, loop in enumerate(outer + own)}
    windows = [
        (window.base, window.width, *window.limits) for window in nest.region + storage.region
    ]
    indices = [
        [loop.extent for loop in own],
        [nest.values[axis.variable] for axis in stage.body.axes],
        nest.spatial_limits,
        nest.reduce_limits,
        *windows,
    ]
    loops = [(loop.kind.value, loop.thread, loop.reduces) for loop in own]
    place = stage.site and stage.site.stage, len(outer), stage.follows, stage.is_cooperative
    stored_at = [loop.site == storage.site for loop in outer + own]
    stored_as = (
        storage.layout,
        storage.alignment,
        storage.rotation and (stage.copies, stage.is_pipelined),
        storage.piece,
        storage.in_threads is not None,
        storage.ring,
        stage.bypasses_cache,
    )
    prefetches = [
        (_name(x.buffer), x.axis.name, x.distance, len(x.loads)) for x in stage.prefetches
    ]
    notes = [note[1:] for note in stage.annotations]
    formulas = _of_body(stage.body), of_expressions(indices, depths)
    return digest_of(
        (formulas, loops, stage.instruction, place, stored_at, stored_as, prefetches, notes)
    )


def _shapes_code(loop: NestLoop, hosts: frozenset[Site]) -> bool:
    """A loop of one iteration leaves no trace, unless it has lanes, threads or stages inside."""
    is_plain = loop.kind not in (LoopKind.VECTOR, LoopKind.THREAD) and loop.site not in hosts
    return loop.extent is not ONE or not is_plain


@lru_cache(maxsize=1024)
def _of_body(body: Body) -> int:
    positions = {axis.variable: position for position, axis in enumerate(body.axes)}
    parts = body.terms, body.inside_reduction[len(body.terms) :], body.outside_reduction
    outputs = [_name(buffer) for buffer in body.outputs]
    form = body.form and (body.form.noun, body.form.settings)
    return digest_of((outputs, form, of_expressions(parts, positions)))


def _name(buffer: Buffer) -> tuple[str, int]:
    return buffer.name, buffer.order


def of_expressions(
    lists: Sequence[Sequence[Node]],
    positions: Mapping[Var, int],
    identify: Callable[[Buffer], object] = _name,
) -> list[list[int]]:
    digests: dict[Node, int] = {}
    for node in postorder(root for roots in lists for root in roots):
        operands = [digests[arg] for arg in node.args]
        match node := variant(node):
            case Const(value):
                digests[node] = digest_of((node.dtype.value, value))
            case Var(name):
                digests[node] = digest_of(positions.get(node, name))
            case Linear():  # Its terms are in an order that their variables' names decide.
                terms = sorted(zip(operands, node.coefficients, strict=True))
                digests[node] = digest_of((node.offset, terms))
            case Load(buffer):
                digests[node] = digest_of((identify(buffer), operands))
            case Call(op):
                digests[node] = digest_of((op.value, node.dtype.value, operands))
            case Intrinsic():
                raise AssertionError("only lowering makes these")
    return [[digests[root] for root in roots] for roots in lists]


def digest_of(description: object) -> int:
    """Of its text. Otherwise -1 would hash like -2, and a node by an address that is used again."""
    return hash(repr(description))
