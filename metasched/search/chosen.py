"""A kernel's schedules, through the cache on disk. A process that finds them loads no rules."""

from __future__ import annotations

from typing import TYPE_CHECKING

from metasched.cache import remembered
from metasched.runtime.programs import surroundings
from metasched.schedule.variants import Variants
from metasched.search.measured_sizes import Measured
from metasched.target.target import Target
from metasched.workload import Workload

if TYPE_CHECKING:
    from metasched.cost_model.forest import Forest


def chosen_variants(
    workload: Workload, target: Target, measured: Measured | None, prior: Forest | None = None
) -> Variants:
    """With nothing `measured`, the untuned ones. The `prior` is by default the shipped one."""
    if measured and not workload.dims:
        return Variants([measured.main], [{}])

    def chosen() -> bytes:
        from metasched.search.other_sizes import arranged

        return arranged(workload, target, measured, prior).variants.to_json().encode()

    grounds = measured.to_json() if measured else prior.digest if prior else ""
    key = ["variants", workload.key, grounds, *surroundings(target)]
    return Variants.from_json(remembered(key, chosen), workload)
