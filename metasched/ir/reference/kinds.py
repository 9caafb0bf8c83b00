"""Choosing how a stage is evaluated, by what it computes."""

from metasched.ir.reference.points import Scope
from metasched.ir.reference.ranking import evaluate_ranking
from metasched.ir.reference.scans import ScanEvaluation, running_totals
from metasched.ir.reference.scatters import ScatterEvaluation, is_scatter
from metasched.ir.reference.semantics import Interval
from metasched.ir.reference.stage import Box, StageEvaluation
from metasched.ir.sizes import tensor_shape
from metasched.ir.stage_graph import StageGraph
from metasched.ir.tensor import Definition, Reduction


def evaluate_stage(
    workload: StageGraph, scope: Scope, definition: Definition, box: Box
) -> list[Interval]:
    """Each of its results, at the points of the box."""
    if running := running_totals(definition):
        shape = tensor_shape(workload, definition.outputs[0], scope.dims)
        return ScanEvaluation(scope, definition, workload.names, box, running, shape).run()
    if isinstance(definition.value, Reduction) and definition.value.rank_axis is not None:
        return evaluate_ranking(scope, definition, workload.names, box)
    if is_scatter(definition):
        return ScatterEvaluation(scope, definition, workload.names, box).run()
    return StageEvaluation(scope, definition, workload.names, box).run()
