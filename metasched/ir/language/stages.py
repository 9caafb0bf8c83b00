"""The one way in which a stage comes to exist, from Python or from JSON."""

from metasched.errors import WorkloadError
from metasched.ir import limits
from metasched.ir.bounds.safety import refuse_certain_faults
from metasched.ir.nodes import Dim, Node
from metasched.ir.operations import Range
from metasched.ir.tensor import (
    Axis,
    Definition,
    Formula,
    Reduction,
    ReductionKind,
    StepAxis,
    Tensor,
    check_bytes,
)


def define_stage(name: str | None, axes: tuple[Axis, ...], value: Formula) -> tuple[Tensor, ...]:
    """Check a stage that holds no nested reduction, and give its tensors."""
    label = name or "compute"
    definition = Definition(name, axes, value)
    # The stage of a nested reduction takes axes and conditions from those around it.
    limits.check_count(len(axes), limits.MAX_RANK, "axes around a nested reduction")
    if isinstance(value, Reduction):
        conditions = len(value.conditions)
        limits.check_count(conditions, limits.MAX_CONDITIONS, "conditions on a reduction")
    _check_variables(definition, label)
    extents = tuple(axis.stop for axis in axes)
    dtypes = (value.dtype,) if isinstance(value, Node) else value.dtypes
    outputs = []
    for component, dtype in enumerate(dtypes):
        check_bytes(extents, dtype, label)
        own = label if len(dtypes) == 1 else f"{label[: limits.MAX_NAME_LENGTH - 4]}.{component}"
        span = _value_range(value, component)
        outputs.append(Tensor(own, extents, dtype, span, name is not None, definition))
    definition.outputs = tuple(outputs)
    if not definition.is_of_one_step:  # Otherwise it is defined again, for all steps.
        refuse_certain_faults(definition)
    return definition.outputs


def _check_variables(definition: Definition, label: str) -> None:
    own = set(definition.axes)
    if isinstance(definition.value, Reduction):
        own.update(definition.value.axes)
    for root in definition.roots:
        for variable in root.variables - own:
            if not isinstance(variable, Dim | StepAxis):
                raise WorkloadError(
                    f"{label!r} uses the axis {variable.name!r}, which is neither one of its "
                    "indices nor reduced over; pass it as axis= to a reduction such as ms.sum"
                )


def _value_range(value: Formula, component: int) -> Range:
    """What is known of a stage's values spares run-time checks where they serve as indices."""
    if isinstance(value, Node):
        return value.lo, value.hi
    if not isinstance(value, Reduction):
        return value.dtypes[component].limits
    if value.rank_axis is not None and component == 0:
        return value.axes[0].lo, value.axes[0].hi
    gives_index = value.kind in (ReductionKind.ARGMAX, ReductionKind.ARGMIN) and component == 0
    if not gives_index or len(value.axes) != 1:
        return value.dtypes[component].limits
    (axis,) = value.axes
    if axis.start.hi < axis.stop.lo and not value.conditions:
        return axis.lo, axis.hi
    return min(axis.lo, -1), max(axis.hi, -1)
