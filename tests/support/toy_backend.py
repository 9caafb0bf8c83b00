"""A third back end: a processor whose kernels have one stage each, and no vectors or threads."""

from dataclasses import asdict, dataclass

from metasched.backends.backend import Backend
from metasched.codegen import pipeline
from metasched.cost_model.features import Features
from metasched.cost_model.forest import Forest
from metasched.errors import ScheduleError
from metasched.runner.cpu import CpuRunner
from metasched.runtime.cpu_kernel import CpuKernel
from metasched.runtime.engine.on_cpu import OnCpu
from metasched.target.host import host_processor
from metasched.target.processors import Processor


@dataclass(frozen=True, slots=True)
class Toy(Processor):
    kind = "toy"


HARDWARE = Toy(**asdict(host_processor()) | {"name": "one"})


class Strips:
    def apply(self, schedule, stage):
        width = schedule.sample_categorical([2, 3, 4, 5], name=f"{stage.id}.strip")
        schedule.split(schedule.get_loops(stage)[0], [None, width])
        return [schedule]


class ToyKernel(CpuKernel):
    pass


class ToyBackend(Backend):
    is_accelerator = True

    def describe(self, target):
        return "one number at a time"

    def rules(self, target):
        return [Strips()]

    def check_limits(self, group, target):
        if len(group.nests) > 1:
            raise ScheduleError("a toy's kernel has only one stage")

    def features(self, groups, workload, target):
        """By this estimate, the widest strips are the fastest."""
        widths = [nest.loops[1].extent.hi for group in groups for nest in group.nests.values()]
        return Features.of(seconds := 1e-6 / sum(widths), [(seconds, [sum(widths)])], 1)

    def shipped_model(self, target):
        return Forest.empty(["width"])

    def generate(self, schedule, target):
        return pipeline.generate(schedule, target)

    def kernel_class(self):
        return ToyKernel

    def runner(self, workload, target, *, inputs=None, seed):
        return CpuRunner(workload, target, inputs=inputs, seed=seed)

    def engine(self, network):
        return OnCpu(network)


BACKEND = ToyBackend()
