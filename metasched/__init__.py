"""An auto-scheduler for tensor computations: describe one, and get a checked, fast kernel."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

if sys.platform == "win32":
    raise ImportError("metasched does not run on Windows itself; install it under WSL")

from metasched.errors import (
    ArgumentError,
    BoundsError,
    ClusterError,
    DatabaseError,
    DeviceError,
    Error,
    ExportError,
    JobError,
    ModelError,
    ScheduleError,
    ServiceError,
    TargetError,
    TuningError,
    TuningWarning,
    WorkloadError,
)
from metasched.forks import abandon_other_threads_imports
from metasched.old_pickles import register_moved_modules
from metasched.version import VERSION

if TYPE_CHECKING:
    from metasched import ops, rules, testing
    from metasched.backends.build import build
    from metasched.backends.instructions import add_instruction
    from metasched.backends.space import design_space
    from metasched.client import Client, Job
    from metasched.instructions.instruction import Instruction
    from metasched.ir.expr import Expr
    from metasched.ir.language.compute import compute
    from metasched.ir.language.elementwise import (
        abs,
        atan,
        bitcast,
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
    from metasched.ir.language.ranking import top_k
    from metasched.ir.language.recurrence import recurrence
    from metasched.ir.language.reducer import reducer
    from metasched.ir.language.reductions import argmax, argmin, max, min, prod, reduce_axis, sum
    from metasched.ir.language.scan import scan
    from metasched.ir.language.scatter import scatter
    from metasched.ir.placeholders import placeholder
    from metasched.ir.tensor import Tensor, dim
    from metasched.model.compiled import CompiledModel, compile_model
    from metasched.model.load import load, load_onnx, load_torch
    from metasched.model.model import Model
    from metasched.model.tuning import tune_model
    from metasched.record import Record
    from metasched.runtime.kernel import Kernel
    from metasched.schedule.handles import Loop, Stage
    from metasched.schedule.schedule import Schedule, Trace
    from metasched.search.compile import compile
    from metasched.search.measure import measure
    from metasched.search.tune import TuneResult, tune
    from metasched.target.target import Target
    from metasched.torch_backend.fallbacks import torch_fallbacks
    from metasched.workload import Workload

__version__ = VERSION
__all__ = [
    "ArgumentError", "BoundsError", "Client", "ClusterError", "CompiledModel", "DatabaseError",
    "DeviceError", "Error", "ExportError", "Expr", "Instruction", "Job", "JobError", "Kernel",
    "Loop", "Model", "ModelError", "Record", "Schedule", "ScheduleError", "ServiceError", "Stage",
    "Target", "TargetError", "Tensor", "Trace", "TuneResult", "TuningError", "TuningWarning",
    "Workload", "WorkloadError", "abs", "add_instruction", "argmax", "argmin", "atan", "bitcast",
    "build", "ceil", "clip", "compile", "compile_model", "compute", "cos", "design_space", "dim",
    "erf", "exp", "floor", "isnan", "load", "load_onnx", "load_torch", "log", "max", "maximum",
    "measure", "min", "minimum", "ops", "placeholder", "pow", "prod", "recurrence", "reduce_axis",
    "reducer", "round", "rsqrt", "rules", "scan", "scatter", "sigmoid", "sin", "sqrt", "sum",
    "tanh", "testing", "top_k", "torch_fallbacks", "tune", "tune_model", "where",
]  # fmt: skip

# Only the errors load at once. A program pays for no part that it does not use, and the command
# can take charge of Ctrl-C before NumPy loads.
_LOADED_LATE = {
    "backends.build": ("build",),
    "backends.instructions": ("add_instruction",),
    "backends.space": ("design_space",),
    "client": ("Client", "Job"),
    "instructions.instruction": ("Instruction",),
    "ir.expr": ("Expr",),
    "ir.language.compute": ("compute",),
    "ir.language.elementwise": (
        "abs", "atan", "bitcast", "ceil", "clip", "cos", "erf", "exp", "floor", "isnan", "log",
        "maximum", "minimum", "pow", "round", "rsqrt", "sigmoid", "sin", "sqrt", "tanh", "where",
    ),
    "ir.language.recurrence": ("recurrence",),
    "ir.language.ranking": ("top_k",),
    "ir.language.reducer": ("reducer",),
    "ir.language.reductions": ("argmax", "argmin", "max", "min", "prod", "reduce_axis", "sum"),
    "ir.language.scan": ("scan",),
    "ir.language.scatter": ("scatter",),
    "ir.placeholders": ("placeholder",),
    "ir.tensor": ("Tensor", "dim"),
    "model.compiled": ("CompiledModel", "compile_model"),
    "model.load": ("load", "load_onnx", "load_torch"),
    "model.model": ("Model",),
    "model.tuning": ("tune_model",),
    "runtime.kernel": ("Kernel",),
    "schedule.handles": ("Loop", "Stage"),
    "record": ("Record",),
    "schedule.schedule": ("Schedule", "Trace"),
    "search.compile": ("compile",),
    "search.measure": ("measure",),
    "search.tune": ("TuneResult", "tune"),
    "target.target": ("Target",),
    "torch_backend.fallbacks": ("torch_fallbacks",),
    "workload": ("Workload",),
}  # fmt: skip

os.register_at_fork(after_in_child=abandon_other_threads_imports)
register_moved_modules()


def __getattr__(name: str) -> Any:
    if name in ("ops", "rules", "testing"):
        return importlib.import_module(f"metasched.{name}")
    for module, names in _LOADED_LATE.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"metasched.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'metasched' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
