"""The back end for processors, through LLVM."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from metasched.backends.backend import Backend, GeneratedCode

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


class CpuBackend(Backend):
    is_accelerator = False

    def describe(self, target: Target) -> str:
        return f"{8 * target.vector_bytes}-bit vectors"

    def rules(self, target: Target) -> list[Rule]:
        from metasched.rules.auto_inline import AutoInline
        from metasched.rules.compute_location import ComputeLocation
        from metasched.rules.flip_sign import FlipSign
        from metasched.rules.join_outputs import JoinOutputs
        from metasched.rules.multi_level_tiling import MultiLevelTiling
        from metasched.rules.parallel_vectorize_unroll import ParallelVectorizeUnroll
        from metasched.rules.pipelines.fusion import PipelineFusion
        from metasched.rules.prefetching import Prefetching
        from metasched.rules.rank_rows import RankRows
        from metasched.rules.recurrences import Recurrences
        from metasched.rules.rfactor import Rfactor
        from metasched.rules.scans import FindScans, ScanTiling, SplitScan
        from metasched.rules.scatters import FindScatters, ScatterTiling
        from metasched.rules.skip_masked import SkipMasked
        from metasched.rules.streaming import Streaming
        from metasched.rules.tensorize import Tensorize
        from metasched.rules.transposing import Transposing
        from metasched.rules.winograd import Winograd

        return [
            # Before any rule counts the work of a sum over a triangle.
            FindScans(),
            # Next, since it places stages that the others would otherwise inline or tile.
            Recurrences(target),
            # Early, so that padding is inlined into the copy of the tiles, or not, as pays there.
            Winograd(target),
            Streaming(target),
            # Before inlining, which it decides for a whole pipeline at once.
            PipelineFusion(target),
            # Before inlining, which then puts padding or rounding into its copy.
            FlipSign(target),
            AutoInline(),
            JoinOutputs(),
            # After inlining, which may bring the comparison into the reduction.
            FindScatters(),
            Rfactor(target),
            SplitScan(target),
            SkipMasked(),
            # A stage is placed before it is tiled, so that its tiles fit the region it computes.
            ComputeLocation(target),
            ScanTiling(target),
            ScatterTiling(target),
            RankRows(target),
            Tensorize(target),
            MultiLevelTiling(target),
            Transposing(target),
            ParallelVectorizeUnroll(target),
            Prefetching(target),
        ]

    def check_limits(self, group: Group, target: Target) -> None:
        """A processor can run every legal schedule."""

    def features(self, groups: list[Group], workload: Workload, target: Target) -> Features:
        from metasched.cost_model.cpu_features import cpu_features

        return cpu_features(groups, workload, target)

    def shipped_model(self, target: Target) -> Forest:
        from metasched.cost_model.shipped import shipped_model

        return shipped_model(target.cpu_name)

    def generate(self, schedule: Schedule, target: Target) -> GeneratedCode:
        from metasched.codegen.pipeline import generate

        return generate(schedule, target)

    def kernel_class(self) -> type[Kernel]:
        from metasched.runtime.cpu_kernel import CpuKernel

        return CpuKernel

    def runner(
        self, workload: Workload, target: Target, *, inputs: Sequence[Any] | None = None, seed: int
    ) -> LocalRunner:
        from metasched.runner.cpu import CpuRunner

        return CpuRunner(workload, target, inputs=inputs, seed=seed)

    def engine(self, network: Network) -> Engine:
        from metasched.runtime.engine.on_cpu import OnCpu

        return OnCpu(network)

    def precompile(self, variants: Variants, target: Target) -> None:
        from metasched.runtime.jit import remembered_object
        from metasched.runtime.programs import program_of

        program = program_of(variants, target)
        if target.runs_here:
            remembered_object(program.source, target)

    def export_network(
        self,
        network: Network,
        engine: Engine | None,
        path: str | os.PathLike[str],
        name: str | None,
    ) -> None:
        from metasched.runtime.engine.export import export_network

        export_network(network, engine, path, name)

    def finalists_in_model(self, weight_bytes: int, target: Target) -> int:
        """The best meets the untuned choice, and others too if the weights outgrow the caches."""
        return 7 if weight_bytes > target.l2_bytes * target.threads else 2

    def roofline(self, target: Target) -> Roofline:
        from metasched.runtime.roofline import measure_roofline

        return measure_roofline(target)


BACKEND = CpuBackend()
