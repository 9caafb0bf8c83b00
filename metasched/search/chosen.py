"""A kernel's schedules, through the cache on disk. A process that finds them loads no rules."""

from metasched.cache import remembered
from metasched.runtime.programs import surroundings
from metasched.schedule.variants import Variants
from metasched.search.measured_sizes import Measured
from metasched.target.target import Target
from metasched.workload import Workload


def chosen_variants(workload: Workload, target: Target, measured: Measured | None) -> Variants:
    """With nothing `measured`, the untuned ones."""
    if measured and not workload.dims:
        return Variants([measured.main], [{}])

    def chosen() -> bytes:
        from metasched.search.other_sizes import arranged

        return arranged(workload, target, measured).variants.to_json().encode()

    key = ["variants", workload.key, measured.to_json() if measured else "", *surroundings(target)]
    return Variants.from_json(remembered(key, chosen), workload)
