"""`metasched export` and `metasched report`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import metasched
from metasched.cli.models import ModelFlags, model_files, model_in
from metasched.cli.options import (
    Feedback,
    Location,
    Parameters,
    Shapes,
    Stored,
    TargetSpec,
    Typical,
    Winograd,
)
from metasched.cli.overwriting import spare_databases, spare_inputs
from metasched.cli.workloads import find_with_files
from metasched.errors import ExportError
from metasched.files import descriptor_named, replacing
from metasched.storage.open import open_database
from metasched.target.target import Target

_STANDARD_OUTPUT = 1
_DEFAULT_TARGET = "cpu"


def export(
    source: Stored,
    output: Annotated[Path, Option("--output", "-o", help="A .so or .o, or for a GPU a .cu.")],
    parameters: Parameters = None,
    name: Annotated[str | None, Option(help="Of the C function. Default: the workload's.")] = None,
    target: TargetSpec = _DEFAULT_TARGET,
    database: Location = None,
    shapes: Shapes = None,
    typical: Typical = None,
    state: Feedback = None,
    winograd: Winograd = True,
    require_tuned: Annotated[bool, Option("--require-tuned", help="Fail without records.")] = False,
) -> None:
    """Write the best stored kernel, or a whole model, for C programs. A header lands beside it."""
    from metasched.model.untuned import count_as_told
    from metasched.runtime.export.files import files_of_export

    compiled: metasched.Kernel | metasched.CompiledModel
    model = model_in(source, parameters, ModelFlags(shapes, typical, state, winograd))
    outputs = files_of_export(output, has_weights=bool(model))
    spare_databases(outputs, database)
    if model:
        spare_inputs(outputs, model_files(source))
        count_as_told(model.name)
        compiled = metasched.compile_model(
            model, target, database=database, require_tuned=require_tuned
        )
    else:
        with open_database(database, write=False, or_memory=True) as store:
            workload, inputs = find_with_files(store, source, parameters)
        spare_inputs(outputs, inputs)
        compiled = metasched.compile(
            workload, target, database=database, require_tuned=require_tuned
        )
    compiled.export(output, name)
    if not compiled.tuned:
        command = "metasched tune" + f" --target {target}" * (target != _DEFAULT_TARGET)
        where = "" if compiled.target.runs_here else " on such hardware"
        print(f"warning: it is not fully tuned; run `{command}`{where} first", file=sys.stderr)
    print(*outputs, sep="\n")


def report(
    source: Stored,
    parameters: Parameters = None,
    output: Annotated[Path, Option("--output", "-o", help="The HTML file.")] = Path("report.html"),
    target: TargetSpec = _DEFAULT_TARGET,
    database: Location = None,
    shapes: Shapes = None,
    typical: Typical = None,
    state: Feedback = None,
    winograd: Winograd = True,
) -> None:
    """Write a page on how a workload or a model was tuned, and on its best schedule."""
    from metasched.model.former_layers import as_it_was_tuned
    from metasched.model.model import searched_nodes, searched_workloads, signature_for
    from metasched.report.page import report_page

    hardware = Target(target)
    model = model_in(source, parameters, ModelFlags(shapes, typical, state, winograd))
    spare_databases([output], database)
    with open_database(database, write=False) as store:
        if model:
            spare_inputs([output], model_files(source))
            model = as_it_was_tuned(model, hardware, store)
            name, workloads, nodes = model.name, searched_workloads(model), searched_nodes(model)
        else:
            workload, inputs = find_with_files(store, source, parameters)
            spare_inputs([output], inputs)
            name, workloads, nodes = workload.name, {workload: 1}, {}
        signature = signature_for(model) if model else None
        page = report_page(
            store, name, workloads, hardware, is_model=bool(model), signature=signature, nodes=nodes
        )
    try:
        with replacing(output) as [draft]:
            draft.write_text(page, "utf-8", "backslashreplace")
    except OSError as error:
        raise ExportError(f"cannot write {output}: {error.strerror}") from None
    if descriptor_named(output) != _STANDARD_OUTPUT:  # There the name would join the page.
        print(output)
