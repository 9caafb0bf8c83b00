"""The loops along which a scan carries its totals, and the order that they must keep."""

from metasched.errors import ScheduleError
from metasched.schedule.analysis.nest import Nest, NestLoop
from metasched.schedule.forms.scan import Scan
from metasched.schedule.state import LoopKind, Split, StageState


def carrying_leaves(stage: StageState) -> list[int]:
    """The loops that derive from the scan's axis, the one with the longest steps first."""
    form = stage.body.form
    assert isinstance(form, Scan)
    along = [stage.roots[stage.body.point.index(form.axis)]]
    for relation in stage.relations:
        if isinstance(relation, Split):
            if relation.whole in along:
                place = along.index(relation.whole)
                along[place : place + 1] = relation.parts
        elif any(part in along for part in relation.parts):
            if not all(part in along for part in relation.parts):
                raise ScheduleError(
                    f"a loop along the scan of {stage.name!r} cannot be fused with one across it"
                )
            place = along.index(relation.parts[0])
            along[place : place + len(relation.parts)] = [relation.whole]
    return along


def carrying_loops(nest: Nest) -> list[NestLoop]:
    """The nest's loops along the scan, outermost first."""
    along = carrying_leaves(nest.stage)
    return [loop for loop in nest.loops if loop.site.loop in along]


def check_scan(nest: Nest) -> None:
    """Each point along the axis must run after the one before it, or in one team of GPU threads."""
    name, loops = nest.stage.name, carrying_loops(nest)
    if any(
        loop.kind is LoopKind.PARALLEL or (loop.thread and not loop.on_threads) for loop in loops
    ):
        raise ScheduleError(
            f"threads would race on the totals of the scan {name!r}; split_scan gives it blocks "
            "that they can share"
        )
    if [loop.site.loop for loop in loops] != carrying_leaves(nest.stage):
        raise ScheduleError(
            f"the loops along the scan of {name!r} must keep their order, and only the innermost "
            "can be vectorized"
        )


def runs_backwards(host: Nest, loop: NestLoop) -> bool:
    form = host.stage.body.form
    return isinstance(form, Scan) and form.reverse and loop in carrying_loops(host)
