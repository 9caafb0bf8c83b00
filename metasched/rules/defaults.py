"""The rules that apply unless the user gives others."""

from metasched.rules.auto_inline import AutoInline
from metasched.rules.compute_location import ComputeLocation
from metasched.rules.gpu.auto_bind import AutoBind
from metasched.rules.gpu.cross_thread_reduction import CrossThreadReduction
from metasched.rules.gpu.inline import GpuInline
from metasched.rules.gpu.spread_reduction import SpreadReduction
from metasched.rules.gpu.streaming_reduction import StreamingReduction
from metasched.rules.gpu.tiling import GpuTiling
from metasched.rules.gpu.transposing import GpuTransposing
from metasched.rules.multi_level_tiling import MultiLevelTiling
from metasched.rules.parallel_vectorize_unroll import ParallelVectorizeUnroll
from metasched.rules.prefetching import Prefetching
from metasched.rules.rfactor import Rfactor
from metasched.rules.rule import Rule
from metasched.rules.transposing import Transposing
from metasched.target.target import Target, as_target


def default_rules(target: str | Target = "cpu") -> list[Rule]:
    """A stage is placed before it is tiled, so that its tiles fit the region that it computes."""
    if (target := as_target(target)).kind == "cuda":
        threaded = (SpreadReduction, CrossThreadReduction, StreamingReduction, GpuTiling)
        middle = [rule(target) for rule in threaded]
        last: list[Rule] = [GpuTransposing(target), AutoBind(target)]
        return [GpuInline(before_tiling=True), *middle, GpuInline(), *last]
    looping = (MultiLevelTiling, Transposing, ParallelVectorizeUnroll)
    fitted = (Rfactor, ComputeLocation, *looping, Prefetching)
    return [AutoInline(), *(rule(target) for rule in fitted)]
