"""`design_space` and `default_rules`: what the search explores for a target."""

from collections.abc import Iterable

from metasched.backends.table import backend_for
from metasched.rules.rule import Rule
from metasched.rules.space import DesignSpace
from metasched.target.target import Target, as_target
from metasched.workload import Workload


def default_rules(target: str | Target = "cpu") -> list[Rule]:
    """The rules that apply unless others are given, in the order in which a stage meets them."""
    target = as_target(target)
    return backend_for(target).rules(target)


def design_space(
    workload: Workload, target: str | Target = "cpu", rules: Iterable[Rule] | None = None
) -> DesignSpace:
    """The space that the search explores. `rules` replace those of `rules.default_rules`."""
    target = as_target(target)
    chosen = default_rules(target) if rules is None else rules
    return DesignSpace(workload, target, chosen, backend_for(target).check_limits)
