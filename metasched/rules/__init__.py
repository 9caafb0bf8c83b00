"""Schedule rules, and the design space that they span."""

from metasched.rules.auto_inline import AutoInline
from metasched.rules.compute_location import ComputeLocation
from metasched.rules.defaults import default_rules
from metasched.rules.multi_level_tiling import MultiLevelTiling
from metasched.rules.parallel_vectorize_unroll import ParallelVectorizeUnroll
from metasched.rules.rfactor import Rfactor
from metasched.rules.rule import Rule

__all__ = [
    "AutoInline",
    "ComputeLocation",
    "MultiLevelTiling",
    "ParallelVectorizeUnroll",
    "Rfactor",
    "Rule",
    "default_rules",
]
