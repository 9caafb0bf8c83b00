"""`metasched best` and `metasched show`."""

import json
from dataclasses import astuple
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from metasched.cli.display import print_table
from metasched.cli.models import ModelFlags, model_in
from metasched.cli.options import (
    STORED,
    AsJson,
    Feedback,
    Location,
    Parameters,
    Shapes,
    Stored,
    TargetSpec,
    Typical,
    Winograd,
)
from metasched.cli.workloads import find_workload
from metasched.errors import TuningError
from metasched.figures import duration, plain
from metasched.record import Record
from metasched.storage.open import open_database
from metasched.target.target import Target

if TYPE_CHECKING:
    from metasched.model.model import Model


def best(
    source: Annotated[str | None, STORED] = None,
    parameters: Parameters = None,
    target: Annotated[str | None, Option(help="List only this target's records.")] = None,
    database: Location = None,
    as_json: AsJson = False,
    shapes: Shapes = None,
    typical: Typical = None,
    state: Feedback = None,
    winograd: Winograd = True,
) -> None:
    """List the best time of each stored workload, of one, or of a model's."""
    hardware = target and Target(target).hardware_key
    model = model_in(source, parameters, ModelFlags(shapes, typical, state, winograd))
    with open_database(database, write=False) as store:
        name, keys = None, set[str]()
        if model:
            name, keys = model.name, _keys_of(model)
        elif source:
            workload = find_workload(store, source, parameters)
            name, keys = workload.name, {workload.key}
        rows = [
            row
            for row in store.workloads()
            if (not source or row.key in keys)
            and (not hardware or f"{row.target_key}/".startswith(f"{hardware}/"))
        ]
    if source and not rows:
        raise TuningError(f"no record of {name!r} is stored; run `metasched tune` first")
    if as_json:
        fields = ("key", "workload", "target", "trials", "latency")
        print(json.dumps([dict(zip(fields, astuple(row), strict=True)) for row in rows]))
    elif rows:
        cells = [(r.key[:12], r.name, duration(r.latency), r.trials, r.target_key) for r in rows]
        print_table([("KEY", "WORKLOAD", "BEST", "TRIALS", "TARGET"), *cells])
    else:
        print("No records are stored yet. `metasched tune` makes some.")


def _keys_of(model: "Model") -> set[str]:
    from metasched.model.model import searched_workloads

    return {each.key for each in (*model.workloads, *searched_workloads(model))}


def show(
    source: Stored,
    parameters: Parameters = None,
    target: TargetSpec = "cpu",
    database: Location = None,
    code: Annotated[bool, Option("--source", help="Print only the generated code.")] = False,
    lowered: Annotated[bool, Option("--lowered", help="Print only the lowered loops.")] = False,
    passes: Annotated[bool, Option("--passes", help="Print the loops after each pass.")] = False,
    assembly: Annotated[bool, Option("--assembly", help="Print only the machine code.")] = False,
) -> None:
    """Show a workload's best stored schedule: its time, its loops and its trace."""
    from metasched.search.stored import look_up

    if code + lowered + passes + assembly > 1:
        raise BadParameter("give only one of --source, --lowered, --passes and --assembly")
    hardware = Target(target)
    with open_database(database, write=False) as store:
        workload = find_workload(store, source, parameters)
        stored = look_up(store, workload, hardware)
    if not (found := stored.first_buildable(hardware)):
        foreign = stored.foreign
        others = f", only for {', '.join(foreign)}" if foreign else "; run `metasched tune` first"
        raise TuningError(f"no schedule of {workload.name!r} is stored for {hardware}{others}")
    record, kernel = found
    if code:
        print(kernel.source)
    elif lowered:
        print(plain(kernel.lowered))
    elif passes:
        steps = [f"# After {step}\n{tree}" for step, tree in kernel.passes.items()]
        print(plain("\n\n".join(steps)))
    elif assembly:
        print(kernel.assembly)
    else:
        parts = (workload, _heading(record), kernel.schedule, record.trace)
        print(plain("\n\n".join(map(str, parts))))


def _heading(record: Record) -> str:
    heading = f"{duration(record.latency)} on {record.target_key}"
    if record.dims:
        heading += " at " + ", ".join(f"{name} = {size}" for name, size in record.dims.items())
    if record.in_model:
        heading += ", inside a model"
    return heading
