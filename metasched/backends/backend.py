"""`Backend`: everything that is done differently for each kind of hardware."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Protocol

from metasched.errors import ExportError

if TYPE_CHECKING:
    import os
    from collections.abc import Sequence

    from metasched.cost_model.features import Features
    from metasched.cost_model.forest import Forest
    from metasched.rules.rule import Rule
    from metasched.runner.local import LocalRunner
    from metasched.runtime.engine.network import Engine, Network
    from metasched.runtime.kernel import Kernel
    from metasched.runtime.roofline import Roofline
    from metasched.schedule.analysis.summary import Group
    from metasched.schedule.schedule import Schedule
    from metasched.schedule.variants import Variants
    from metasched.target.target import Target
    from metasched.workload import Workload


class GeneratedCode(Protocol):
    @property
    def source(self) -> str: ...


class Backend(ABC):
    """It joins parts of the layers below it, and the layers above reach those only through it.

    A method imports its part when it is called, so that a program loads only what it uses:
    building a schedule needs no rules, and compiling a workload needs no runner.
    """

    is_accelerator: bool
    """Whether a machine that has this hardware is better used for it than for its processor."""

    @abstractmethod
    def describe(self, target: Target) -> str:
        """How much the hardware does at once, in a few words for a listing."""

    @abstractmethod
    def rules(self, target: Target) -> list[Rule]:
        """The rules that apply unless the user gives others, in order."""

    @abstractmethod
    def check_limits(self, group: Group, target: Target) -> None:
        """Raise a `ScheduleError` if the group needs more than the hardware has."""

    @abstractmethod
    def features(self, groups: list[Group], workload: Workload, target: Target) -> Features:
        """A schedule's estimated time, and the numbers that the learned model is trained on."""

    @abstractmethod
    def generate(self, schedule: Schedule, target: Target) -> GeneratedCode:
        """Lower the schedule through the passes, and emit it. Nothing is compiled."""

    @abstractmethod
    def kernel_class(self) -> type[Kernel]:
        """The kernel that compiles the generated code, calls it and exports it."""

    @abstractmethod
    def runner(
        self, workload: Workload, target: Target, *, inputs: Sequence[Any] | None = None, seed: int
    ) -> LocalRunner:
        """What checks and times candidates on this machine. `inputs` replace drawn arrays."""

    @abstractmethod
    def engine(self, network: Network) -> Engine:
        """What runs a whole model on this machine."""

    @abstractmethod
    def shipped_model(self, target: Target) -> Forest:
        """What was learned from other workloads' `features`. It may have no trees."""

    def precompile(self, variants: Variants, target: Target) -> None:
        """Put into the cache what makes their kernel quick to build. Nothing is loaded."""
        return

    def export_network(
        self,
        network: Network,
        engine: Engine | None,
        path: str | os.PathLike[str],
        name: str | None,
    ) -> None:
        """Write a whole model as one library. `engine` is its own, if it runs on this machine."""
        raise ExportError("whole models export only for a CPU; its `kernels` export one by one")

    def finalists_in_model(self, weight_bytes: int, target: Target) -> int:
        """How many schedules of each workload should also be timed inside a model."""
        return 0

    def roofline(self, target: Target) -> Roofline | None:
        """The hardware's limits, measured now on this machine, if the back end can measure them."""
        return None
