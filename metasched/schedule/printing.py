"""A schedule's loops as text, for people."""

from collections.abc import Iterator

from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute
from metasched.ir.nodes import Load, Node
from metasched.ir.printing import format_node
from metasched.schedule.analysis.nest import Nest
from metasched.schedule.analysis.scatters import scatter_loops
from metasched.schedule.analysis.summary import Group, summarize
from metasched.schedule.forms.ranking import Ranking
from metasched.schedule.forms.recurrence import Recurrent
from metasched.schedule.forms.scan import Scan
from metasched.schedule.forms.scatter import scatter_of, starts_in_place
from metasched.schedule.state import State

_INDENT = "  "


def format_schedule(state: State) -> str:
    lines: list[str] = []
    for group in summarize(state):
        lines += _stage_lines(group, group.nests[group.root], {}, "")
    return "\n".join(lines)


def _stage_lines(group: Group, nest: Nest, outer: dict[object, str], indent: str) -> Iterator[str]:
    stage, names = nest.stage, dict(outer)
    for loop in nest.loops:
        name = stage.loops[loop.site.loop].name
        while name in names.values():
            name += "'"
        names[loop.variable] = name
    ahead = "".join(f", prefetching {x.buffer.name} {x.distance} ahead" for x in stage.prefetches)
    using = f", with {stage.instruction.name}" if stage.instruction else ""
    heading = _heading(group, nest, names) + _direction(nest)
    yield f"{indent}# {heading}{using}{ahead}{_notes(nest, None)}"
    guards = [*nest.spatial_guards, *nest.reduce_guards]
    solved = scatter_loops(nest).solved if scatter_of(stage.body) else ()
    endings: list[Iterator[str]] = []
    for depth in range(len(nest.loops) + 1):
        inner = {loop.variable for loop in nest.loops[depth:]}
        for guard in [guard for guard in guards if inner.isdisjoint(guard.variables)]:
            guards.remove(guard)
            yield f"{indent}if {format_node(index.nonnegative(guard), names)}:"
            indent += _INDENT
        if depth:
            site = nest.loops[depth - 1].site
            for id in group.before.get(site, ()):
                yield from _stage_lines(group, group.nests[id], names, indent)
            followers = [group.nests[id] for id in group.after.get(site, ())]
            endings[:0] = [_stage_lines(group, follower, names, indent) for follower in followers]
        if depth < len(nest.loops):
            loop = nest.loops[depth]
            info = stage.loops[loop.site.loop]
            extent = format_node(loop.extent, names) + (f", {info.thread}" if info.thread else "")
            notes = _notes(nest, loop.site.loop)
            remark = f"  #{notes}" if notes else ""
            if loop.site in solved:
                remark += "  # the indices choose one"
            yield f"{indent}for {names[loop.variable]} in {loop.kind}({extent}):{remark}"
            indent += _INDENT
    yield from (indent + line for line in _statements(nest, names))
    for ending in endings:
        yield from ending


def _heading(group: Group, nest: Nest, names: dict[object, str]) -> str:
    stage = nest.stage
    if stage.is_output:
        updated = [buffer.updates.name for buffer in stage.body.outputs if buffer.updates]
        place = "".join(f", in place of {name}" for name in updated)
        return stage.name + place + (", bypassing the cache" if stage.bypasses_cache else "")
    storage = group.storage[stage.id]
    shape = ", ".join(format_node(size, names) for size in storage.shape)
    scope = "shared" if stage.is_cooperative and not storage.in_threads else stage.scope
    padded = ", padded" if storage.alignment else ""
    swizzled = ", swizzled" if storage.piece else ""
    kind = f"in a pipeline of {stage.copies}" if stage.is_pipelined else "double-buffered"
    ahead = f", {kind}" if storage.rotation else ""
    ring = f", sliding along axis {storage.ring}" if stage.slides else ""
    return f"{stage.name}: {scope} [{shape}]{padded}{swizzled}{ahead}{ring}"


def _direction(nest: Nest) -> str:
    body = nest.stage.body
    if not isinstance(body.form, Scan):
        return ""
    axis = body.spatial[body.point.index(body.form.axis)]
    return f", a scan {'back along' if body.form.reverse else 'along'} {axis.name}"


def _notes(nest: Nest, loop: int | None) -> str:
    return "".join(f" {key}={value!r}" for on, key, value in nest.stage.annotations if on == loop)


def _statements(nest: Nest, names: dict[object, str]) -> Iterator[str]:
    body = nest.stage.body

    def show(*nodes: Node) -> str:
        return ", ".join(format_node(substitute(node, nest.values), names) for node in nodes)

    stored = show(*(Load(buffer, body.point) for buffer in body.outputs))
    if body.combiner is None:
        yield f"{stored} = {show(*body.results)}"
        if isinstance(body.form, Recurrent):
            carried = ", ".join(buffer.name for buffer in body.form.carried)
            yield f"# The next step reads that as {carried}, at first {show(*body.form.initial)}"
        return
    if isinstance(form := body.form, Ranking):
        order = f"{'largest' if form.largest else 'smallest'}({show(*body.terms)})"
        yield f"{show(*body.combiner.left)} = {order}[{show(form.rank)}], by {form.method}"
        yield f"{stored} = {show(*body.results)}"
        return
    is_scan = isinstance(body.form, Scan)
    totals = stored if body.stores_totals and not is_scan else show(*body.combiner.left)
    kind = getattr(body.combiner.results[0], "op", None) if len(body.terms) == 1 else None
    update = {"add": "+=", "mul": "*=", "max": "max=", "min": "min="}.get(kind or "", "combine=")
    tests = list(map(show, body.conditions))
    if scatter := scatter_of(body):
        tests += [f"{show(at)} == {show(axis)}" for axis, at in scatter.destination.items()]
        update = "=" if scatter.replaces else update
        update += f" ({scatter.atomic} atomic)" if scatter.atomic else ""
        if scatter.initial and not starts_in_place(body):
            yield f"first {totals} = {show(*scatter.initial)}"
    where = f" if {' and '.join(tests)}" if tests else ""
    yield f"{totals} {update} {show(*body.terms)}{where}"
    if is_scan:
        yield f"{stored} = {show(*body.results)}"
    elif not body.stores_totals:
        yield f"finally {stored} = {show(*body.results)}"
