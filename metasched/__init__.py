"""An auto-scheduler for tensor computations: describe one, and get a checked, fast kernel."""

from metasched.errors import (
    ArgumentError,
    BoundsError,
    DatabaseError,
    Error,
    ScheduleError,
    TargetError,
    TuningError,
    TuningWarning,
    WorkloadError,
)
from metasched.ir.compute import compute
from metasched.ir.elementwise import (
    abs,
    ceil,
    clip,
    cos,
    erf,
    exp,
    floor,
    isnan,
    log,
    maximum,
    minimum,
    pow,
    round,
    rsqrt,
    sigmoid,
    sin,
    sqrt,
    tanh,
    where,
)
from metasched.ir.expr import Expr
from metasched.ir.reductions import argmax, argmin, max, min, prod, reduce_axis, sum
from metasched.ir.tensor import Tensor, dim, placeholder
from metasched.ir.workload import Workload
from metasched.schedule.schedule import Schedule
from metasched.runtime.kernel import build
from metasched.target.target import Target
