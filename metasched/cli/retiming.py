"""`metasched db retime`."""

import sys
from typing import Annotated

from typer import Exit, Option

from metasched.cli.options import Location
from metasched.errors import ArgumentError, BoundsError, DatabaseError, TuningError
from metasched.figures import counted, duration, plain
from metasched.storage.open import open_database, service_url
from metasched.workload import title_of


def retime(
    database: Location = None,
    target: Annotated[
        str | None, Option(help="Default: this machine's processor, or for a service all.")
    ] = None,
    here: Annotated[
        bool, Option("--here", help="Time a service's winners on this machine, not its workers.")
    ] = False,
) -> None:
    """Check and time every stored winner again, as after an upgrade."""
    from metasched.storage.administration import Direct, ThroughService

    url = service_url(database)
    if url and not here:
        asked = counted(ThroughService(url).retime(target), "winner")
        print(f"the workers will time {asked} again; `metasched jobs --kind check` shows them")
        return
    if not url:
        Direct(database).require_existing()
    if not _retime_here(database, target or "cpu"):
        raise Exit(1)


def _retime_here(database: str | None, target: str) -> bool:
    """Tells whether every winner could be timed."""
    from metasched.rules.space import seeded
    from metasched.runner.spares import keeping_processes
    from metasched.search.hardware import hardware_for
    from metasched.search.retiming import retime
    from metasched.search.slices import Slices

    with (
        hardware_for(target, None, 0) as hardware,
        open_database(database, write=True) as store,
        keeping_processes(),
    ):
        tuned = [each for each in store.workloads() if each.latency]
        own = [each for each in tuned if each.target_key == hardware.target.key]
        slices, failures = Slices(hardware, store, seeded(None)), 0
        for summary in own:
            try:
                workload = store.workload(summary.key)
                rounds = retime(slices, workload)
            except (ArgumentError, BoundsError, DatabaseError, TuningError) as error:
                failures += 1
                print(plain(f"{summary.key[:8]} {summary.name}: {error}"), file=sys.stderr)
                continue
            for before, after in rounds:
                sizes = "".join(f", {name} = {size}" for name, size in before.dims.items())
                outcome = (
                    duration(after.latency) if after else "every schedule fails; tune it again"
                )
                changed = ", by another schedule" * bool(after and after.trace != before.trace)
                line = f"{summary.key[:8]} {title_of(workload)}{sizes}: {duration(before.latency)}"
                print(plain(f"{line} -> {outcome}{changed}"), flush=True)
    print(f"timed {counted(len(own) - failures, 'workload')} again on {hardware.target.key}")
    if others := sorted({each.target_key for each in tuned} - {hardware.target.key}):
        print(plain(f"the records for {', '.join(others)} were left as they are"), file=sys.stderr)
    return not failures
