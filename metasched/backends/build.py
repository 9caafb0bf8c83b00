"""`build`: the right kind of kernel for a target."""

from collections.abc import Sequence

from metasched.backends.table import backend_for
from metasched.errors import ArgumentError
from metasched.runtime.kernel import Kernel
from metasched.schedule.schedule import Schedule
from metasched.schedule.variants import Ranges, checked_variants
from metasched.target.target import Target, as_target


def build(
    schedule: Schedule,
    target: str | Target = "cpu",
    *,
    variants: Sequence[tuple[Schedule, Ranges]] = (),
) -> Kernel:
    """A kernel from any schedule. One for other hardware has a `source`, but cannot be called.

    `variants` are schedules for other sizes, as in `[(few_rows, {"rows": (0, 4)})]`.
    """
    if not isinstance(schedule, Schedule):
        raise ArgumentError(f"build takes a Schedule, not {type(schedule).__name__}")
    target = as_target(target)
    return backend_for(target).kernel_class().of(checked_variants(schedule, variants), target)
