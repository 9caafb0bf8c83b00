"""Saying that workloads have no tuned schedule."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

from metasched.errors import TuningError, TuningWarning
from metasched.runtime.arguments import level_of_caller
from metasched.runtime.kernel import Kernel
from metasched.target.target import Target
from metasched.workload import Workload


class Chosen(NamedTuple):
    """`foreign` are the keys of other hardware that has records for the untuned kernels."""

    kernels: list[Kernel]
    foreign: list[str]


def report_lacking(
    lacking: Sequence[Workload],
    total: int,
    foreign: Sequence[str],
    target: Target,
    *,
    require_tuned: bool,
) -> None:
    """One error or warning for all. `foreign` are the keys of other hardware that has records."""
    if not lacking:
        return
    hardware = target.key.removesuffix(f"/threads={target.threads}")
    more = f" or of {len(lacking) - 1} more workloads" * (len(lacking) > 1)
    missing = f"no tuned schedule of {lacking[0].name!r}{more} is stored for {hardware}"
    if foreign:
        missing += f"; the records for {', '.join(foreign)} do not apply to it"
    if require_tuned:
        raise TuningError(f"{missing}. Run ms.tune{'_model' * (total > 1)} first")
    if foreign:
        message = f"{missing}, so the kernel is untuned"
        warnings.warn(message, TuningWarning, stacklevel=level_of_caller())
