"""Schedule rules, and the design space that they span."""

from metasched.rules.auto_inline import AutoInline
from metasched.rules.compute_location import ComputeLocation
from metasched.rules.defaults import default_rules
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

__all__ = [
    "AutoBind",
    "AutoInline",
    "ComputeLocation",
    "CrossThreadReduction",
    "GpuInline",
    "GpuTiling",
    "GpuTransposing",
    "MultiLevelTiling",
    "ParallelVectorizeUnroll",
    "Prefetching",
    "Rfactor",
    "Rule",
    "SpreadReduction",
    "StreamingReduction",
    "Transposing",
    "default_rules",
]
