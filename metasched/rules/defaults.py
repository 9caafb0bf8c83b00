"""The rules that apply unless the user gives others."""

from metasched.rules.auto_inline import AutoInline
from metasched.rules.compute_location import ComputeLocation
from metasched.rules.multi_level_tiling import MultiLevelTiling
from metasched.rules.parallel_vectorize_unroll import ParallelVectorizeUnroll
from metasched.rules.rfactor import Rfactor
from metasched.rules.rule import Rule
from metasched.target.target import Target


def default_rules(target: str | Target = "cpu") -> list[Rule]:
    """A stage is placed before it is tiled, so that its tiles fit the region that it computes."""
    fitted = (Rfactor, ComputeLocation, MultiLevelTiling, ParallelVectorizeUnroll)
    return [AutoInline(), *(rule(target) for rule in fitted)]
