"""The back end for NVIDIA's GPUs, through CUDA C++."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from metasched.backends.backend import Backend, GeneratedCode

if TYPE_CHECKING:
    from collections.abc import Sequence

    from metasched.cost_model.features import Features
    from metasched.cost_model.forest import Forest
    from metasched.rules.rule import Rule
    from metasched.runner.local import LocalRunner
    from metasched.runtime.engine.network import Engine, Network
    from metasched.runtime.kernel import Kernel
    from metasched.schedule.analysis.summary import Group
    from metasched.schedule.schedule import Schedule
    from metasched.schedule.variants import Variants
    from metasched.target.target import Target
    from metasched.workload import Workload


class CudaBackend(Backend):
    is_accelerator = True

    def describe(self, target: Target) -> str:
        return f"{target.gpu.multiprocessors} multiprocessors"

    def rules(self, target: Target) -> list[Rule]:
        from metasched.rules.gpu.auto_bind import AutoBind
        from metasched.rules.gpu.cross_thread_reduction import CrossThreadReduction
        from metasched.rules.gpu.earlier_outputs import JoinEarlierOutputs
        from metasched.rules.gpu.inline import GpuInline
        from metasched.rules.gpu.nested_reduction import NestedReduction
        from metasched.rules.gpu.pipeline_fusion import GpuPipelineFusion
        from metasched.rules.gpu.rank_rows import GpuRankRows
        from metasched.rules.gpu.recurrences import GpuRecurrences
        from metasched.rules.gpu.row_results import RowResults
        from metasched.rules.gpu.scans import GpuScan, SpreadScan
        from metasched.rules.gpu.scatter import GpuScatter
        from metasched.rules.gpu.skip_masked import GpuSkipMasked
        from metasched.rules.gpu.spread_reduction import SpreadReduction
        from metasched.rules.gpu.streaming import GpuStreaming
        from metasched.rules.gpu.streaming_reduction import StreamingReduction
        from metasched.rules.gpu.tensor_cores import TensorCores
        from metasched.rules.gpu.tiling import GpuTiling
        from metasched.rules.gpu.transposing import GpuTransposing
        from metasched.rules.gpu.winograd import GpuWinograd
        from metasched.rules.join_outputs import JoinOutputs
        from metasched.rules.scans import FindScans

        return [
            FindScans(),
            # Early, since it places stages that the others would otherwise inline or tile.
            GpuRecurrences(target),
            GpuWinograd(target),
            GpuStreaming(target),
            RowResults(target),
            JoinEarlierOutputs(),
            GpuInline(before_tiling=True),
            JoinOutputs(),
            GpuRankRows(target),
            SpreadScan(target),
            GpuScan(target),
            GpuScatter(target),
            GpuSkipMasked(),
            TensorCores(target),
            NestedReduction(target),
            SpreadReduction(target),
            CrossThreadReduction(target),
            StreamingReduction(target),
            GpuTiling(target),
            GpuInline(),
            GpuPipelineFusion(target),
            GpuTransposing(target),
            # Last, since it gives threads to whatever the others have left.
            AutoBind(target),
        ]

    def check_limits(self, group: Group, target: Target) -> None:
        from metasched.schedule.gpu.launch import checked_launch

        checked_launch(group, target)

    def features(self, groups: list[Group], workload: Workload, target: Target) -> Features:
        from metasched.cost_model.gpu_features import gpu_features

        return gpu_features(groups, workload, target)

    def shipped_model(self, target: Target) -> Forest:
        from metasched.cost_model.forest import Forest
        from metasched.cost_model.gpu_features import NAMES

        return Forest.empty(NAMES)

    def generate(self, schedule: Schedule, target: Target) -> GeneratedCode:
        from metasched.codegen.cuda.pipeline import generate

        return generate(schedule, target)

    def kernel_class(self) -> type[Kernel]:
        from metasched.runtime.cuda.kernel import CudaKernel

        return CudaKernel

    def runner(
        self, workload: Workload, target: Target, *, inputs: Sequence[Any] | None = None, seed: int
    ) -> LocalRunner:
        from metasched.runner.cuda import CudaRunner

        return CudaRunner(workload, target, inputs=inputs, seed=seed)

    def engine(self, network: Network) -> Engine:
        from metasched.runtime.engine.on_gpu import OnGpu

        return OnGpu(network)

    def precompile(self, variants: Variants, target: Target) -> None:
        from metasched.codegen.cuda.nvrtc import remembered_cubin
        from metasched.codegen.cuda.pipeline import generate

        if target.runs_here:
            remembered_cubin(generate(variants, target).source, target.gpu.sm)


BACKEND = CudaBackend()
