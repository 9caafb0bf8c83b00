"""Schedule rules, and the design space that they span.

This file only lists the public names of `ms.rules`, as the package's own does for `ms`. Each loads
when it is first used, so that a program pays for no other hardware's rules.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metasched.backends.space import default_rules
    from metasched.rules.auto_inline import AutoInline
    from metasched.rules.compute_location import ComputeLocation
    from metasched.rules.flip_sign import FlipSign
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
    from metasched.rules.multi_level_tiling import MultiLevelTiling
    from metasched.rules.parallel_vectorize_unroll import ParallelVectorizeUnroll
    from metasched.rules.pipelines.fusion import PipelineFusion
    from metasched.rules.prefetching import Prefetching
    from metasched.rules.rank_rows import RankRows
    from metasched.rules.recurrences import Recurrences
    from metasched.rules.rfactor import Rfactor
    from metasched.rules.rule import Rule
    from metasched.rules.scans import FindScans, ScanTiling, SplitScan
    from metasched.rules.scatters import FindScatters, ScatterTiling
    from metasched.rules.skip_masked import SkipMasked
    from metasched.rules.streaming import Streaming
    from metasched.rules.tensorize import Tensorize
    from metasched.rules.transposing import Transposing
    from metasched.rules.winograd import Winograd

__all__ = [
    "AutoBind",
    "AutoInline",
    "ComputeLocation",
    "CrossThreadReduction",
    "FindScans",
    "FindScatters",
    "FlipSign",
    "GpuInline",
    "GpuPipelineFusion",
    "GpuRankRows",
    "GpuRecurrences",
    "GpuScan",
    "GpuScatter",
    "GpuSkipMasked",
    "GpuStreaming",
    "GpuTiling",
    "GpuTransposing",
    "GpuWinograd",
    "JoinEarlierOutputs",
    "JoinOutputs",
    "MultiLevelTiling",
    "NestedReduction",
    "ParallelVectorizeUnroll",
    "PipelineFusion",
    "Prefetching",
    "RankRows",
    "Recurrences",
    "Rfactor",
    "RowResults",
    "Rule",
    "ScanTiling",
    "ScatterTiling",
    "SkipMasked",
    "SplitScan",
    "SpreadReduction",
    "SpreadScan",
    "Streaming",
    "StreamingReduction",
    "TensorCores",
    "Tensorize",
    "Transposing",
    "Winograd",
    "default_rules",
]

_MODULES = {
    "AutoBind": "rules.gpu.auto_bind",
    "AutoInline": "rules.auto_inline",
    "ComputeLocation": "rules.compute_location",
    "CrossThreadReduction": "rules.gpu.cross_thread_reduction",
    "FindScans": "rules.scans",
    "FindScatters": "rules.scatters",
    "FlipSign": "rules.flip_sign",
    "GpuInline": "rules.gpu.inline",
    "GpuPipelineFusion": "rules.gpu.pipeline_fusion",
    "GpuRankRows": "rules.gpu.rank_rows",
    "GpuRecurrences": "rules.gpu.recurrences",
    "GpuScan": "rules.gpu.scans",
    "GpuScatter": "rules.gpu.scatter",
    "GpuSkipMasked": "rules.gpu.skip_masked",
    "GpuStreaming": "rules.gpu.streaming",
    "GpuTiling": "rules.gpu.tiling",
    "GpuTransposing": "rules.gpu.transposing",
    "GpuWinograd": "rules.gpu.winograd",
    "JoinEarlierOutputs": "rules.gpu.earlier_outputs",
    "JoinOutputs": "rules.join_outputs",
    "MultiLevelTiling": "rules.multi_level_tiling",
    "NestedReduction": "rules.gpu.nested_reduction",
    "ParallelVectorizeUnroll": "rules.parallel_vectorize_unroll",
    "PipelineFusion": "rules.pipelines.fusion",
    "Prefetching": "rules.prefetching",
    "RankRows": "rules.rank_rows",
    "Recurrences": "rules.recurrences",
    "Rfactor": "rules.rfactor",
    "RowResults": "rules.gpu.row_results",
    "Rule": "rules.rule",
    "ScanTiling": "rules.scans",
    "ScatterTiling": "rules.scatters",
    "SkipMasked": "rules.skip_masked",
    "SplitScan": "rules.scans",
    "SpreadReduction": "rules.gpu.spread_reduction",
    "SpreadScan": "rules.gpu.scans",
    "Streaming": "rules.streaming",
    "StreamingReduction": "rules.gpu.streaming_reduction",
    "TensorCores": "rules.gpu.tensor_cores",
    "Tensorize": "rules.tensorize",
    "Transposing": "rules.transposing",
    "Winograd": "rules.winograd",
    "default_rules": "backends.space",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'metasched.rules' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"metasched.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
