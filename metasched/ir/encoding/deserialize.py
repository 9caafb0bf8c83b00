"""Reading the JSON that `serialize` writes. It may come from anyone, so every node is checked."""

from typing import Any

from metasched.errors import WorkloadError
from metasched.ir import limits
from metasched.ir.encoding import typecheck
from metasched.ir.encoding.json_values import JsonValue, parse_json
from metasched.ir.encoding.node_tables import NodeTable, read_name
from metasched.ir.encoding.serialize import FORMAT
from metasched.ir.expr import Expr
from metasched.ir.language.stages import define_stage
from metasched.ir.nodes import Const, Node, Var
from metasched.ir.placeholders import placeholder
from metasched.ir.tensor import (
    Axis,
    Combiner,
    Direction,
    Formula,
    Previous,
    Recurrence,
    Reduction,
    ReductionKind,
    Scattering,
    Tensor,
    dim,
)


def read_workload(text: str | bytes) -> dict[str, Any]:
    """The arguments of `Workload`."""
    document = parse_json(text)
    _check_format(document)
    fields = document.fields(
        "format",
        "inputs",
        "stages",
        "outputs",
        name=None,
        dims=[],
        winograd=False,
        in_place=[],
        float_atomics=False,
        tf32=False,
    )
    inputs = fields["inputs"].items(limits.MAX_INPUTS, "inputs")
    stages = fields["stages"].items(limits.MAX_STAGES, "stages")
    outputs = fields["outputs"].items(limits.MAX_STAGES * limits.MAX_TUPLE, "outputs")
    if sum(_node_count(part.raw) for part in inputs + stages) > limits.MAX_NODES:
        document.refuse(f"a workload may have at most {limits.MAX_NODES} operations")
    dims = _read_dims(fields["dims"])
    tensors = [_read_input(value, dims) for value in inputs]
    for stage in stages:
        tensors += _read_stage(stage, dims, tensors)
    chosen = [output.pick(tensors, "tensors") for output in outputs]
    return {
        "inputs": tensors[: len(inputs)],
        "outputs": chosen,
        "name": read_name(fields["name"]),
        "winograd": fields["winograd"].of_type(bool),
        "float_atomics": fields["float_atomics"].of_type(bool),
        "tf32": fields["tf32"].of_type(bool),
        "in_place": _read_updates(fields["in_place"], chosen, tensors[: len(inputs)]),
    }


def _read_updates(
    listed: JsonValue, outputs: list[Tensor], inputs: list[Tensor]
) -> dict[Tensor, Tensor]:
    updates = {}
    for pair in listed.items(limits.MAX_INPUTS, "updates"):
        positions = pair.items(2, "positions")
        if len(positions) != 2 or (output := positions[0].pick(outputs, "outputs")) in updates:
            pair.expected("[output, input], once for an output")
        updates[output] = positions[1].pick(inputs, "inputs")
    return updates


def _check_format(document: JsonValue) -> None:
    match document.raw:
        case {"format": int(version)} if version > FORMAT:
            raise WorkloadError(
                f"the workload has format {version}, from a newer metasched; "
                f"this one reads format {FORMAT}, so upgrade it"
            )
        case {"format": version} if type(version) is int and version == FORMAT:
            return
    document.refuse(f'expected an object with "format": {FORMAT}, as Workload.to_json() writes')


def _node_count(part: object) -> int:
    match part:
        case {"nodes": list(own), "reduction": {"combiner": {"nodes": list(combining)}}}:
            return len(own) + len(combining)
        case {"nodes": list(own)}:
            return len(own)
        case _:
            return 0


def _read_dims(listed: JsonValue) -> list[Node]:
    dims: dict[str, Node] = {}
    for value in listed.items(limits.MAX_DIMS, "dims"):
        fields = value.fields("name", "typical")
        name, typical = fields["name"].of_type(str), fields["typical"].of_type(int)
        if name in dims:
            value.refuse(f"there are two dims named {name!r}")
        with value:
            dims[name] = dim(name, typical).node
    return list(dims.values())


def _read_input(value: JsonValue, dims: list[Node]) -> Tensor:
    fields = value.fields(
        "dtype", "nodes", "shape", name=None, constant=False, values=None, sorted=False
    )
    table = NodeTable(fields["nodes"], {"dim": dims}, [])
    shape = table.nodes(fields["shape"], limits.MAX_RANK, "axes")
    bounds = None
    if fields["values"].raw is not None:
        bounds = tuple(
            node.value if isinstance(node, Const) and node.dtype.is_float else Expr(node)
            for node in table.nodes(fields["values"], 2, "bounds")
        )
    with value:
        return placeholder(
            map(Expr, shape),
            fields["dtype"].dtype(),
            read_name(fields["name"]),
            fields["constant"].of_type(bool),
            bounds,  # type: ignore[arg-type]  # It refuses anything but a pair.
            fields["sorted"].of_type(bool),
        )


def _read_stage(value: JsonValue, dims: list[Node], tensors: list[Tensor]) -> tuple[Tensor, ...]:
    kinds = dict.fromkeys(("value", "reduction", "previous", "recurrence"))
    fields = value.fields("nodes", "axes", name=None, **kinds)
    given = [kind for kind in kinds if fields[kind].raw is not None]
    if len(given) != 1:
        value.refuse("a stage has either a 'value' or a 'reduction', or is part of a recurrence")
    table = NodeTable(fields["nodes"], {"dim": dims}, tensors)
    axes = table.axes(fields["axes"], limits.MAX_RANK)
    with value:
        for axis in axes:
            typecheck.check_spatial_axis(axis)
        body: Formula
        match given[0], fields[given[0]]:
            case "reduction", part:
                body = _read_reduction(part, table, axes)
            case "previous", part:
                body = Previous(tuple(x.dtype() for x in part.items(limits.MAX_TUPLE, "types")))
            case "recurrence", part:
                body = _read_recurrence(part, table, axes, tensors)
            case _, part:
                body = table.node(part)
        return define_stage(read_name(fields["name"]), axes, body)


def _read_recurrence(
    value: JsonValue, table: NodeTable, axes: tuple[Axis, ...], tensors: list[Tensor]
) -> Recurrence:
    fields = value.fields("previous", "initial", "values")
    previous = fields["previous"].pick(tensors, "tensors").definition
    if previous is None or not isinstance(previous.value, Previous):
        fields["previous"].expected("a tensor of a stage that has 'previous'")
    initial, values = (table.nodes(fields[x], limits.MAX_TUPLE, x) for x in ("initial", "values"))
    recurrence = Recurrence(previous, initial, values)
    with value:
        typecheck.check_recurrence(recurrence, axes)
    return recurrence


def _read_reduction(value: JsonValue, table: NodeTable, spatial: tuple[Axis, ...]) -> Reduction:
    fields = value.fields(
        "kind",
        "axes",
        "values",
        "dtypes",
        conditions=[],
        combiner=None,
        scan=None,
        rank_axis=None,
        scatter=None,
    )
    values = table.nodes(fields["values"], limits.MAX_TUPLE, "values")
    dtypes = fields["dtypes"].items(limits.MAX_TUPLE, "types")
    reduction = Reduction(
        fields["kind"].choice(ReductionKind, "kind of reduction"),
        table.axes(fields["axes"], limits.MAX_REDUCE_AXES),
        values,
        table.nodes(fields["conditions"], limits.MAX_CONDITIONS, "conditions"),
        tuple(dtype.dtype() for dtype in dtypes),
        None if fields["combiner"].raw is None else _read_combiner(fields["combiner"], values),
        scan=None if fields["scan"].raw is None else _read_direction(fields["scan"], spatial),
        rank_axis=None if fields["rank_axis"].raw is None else fields["rank_axis"].of_type(int),
        scatter=None if fields["scatter"].raw is None else _read_scatter(fields["scatter"], table),
    )
    with value:
        typecheck.check_reduction(reduction, spatial)
    return reduction


def _read_direction(value: JsonValue, spatial: tuple[Axis, ...]) -> Direction:
    fields = value.fields("axis", reverse=False)
    axis = fields["axis"].pick(list(range(len(spatial))), "axes")
    return Direction(axis, fields["reverse"].of_type(bool))


def _read_scatter(value: JsonValue, table: NodeTable) -> Scattering:
    fields = value.fields("indices", initial=[])
    indices = table.nodes(fields["indices"], limits.MAX_RANK, "indices")
    return Scattering(indices, table.nodes(fields["initial"], limits.MAX_TUPLE, "values"))


def _read_combiner(value: JsonValue, combined: tuple[Node, ...]) -> Combiner:
    def operands(side: str) -> tuple[Var, ...]:
        dtypes = (node.dtype for node in combined)
        return tuple(Var.unique(f"{side}{n}", d.limits, d) for n, d in enumerate(dtypes))

    fields = value.fields("nodes", "results", "identity", commutative=True)
    left, right = operands("left"), operands("right")
    table = NodeTable(fields["nodes"], {"left": list(left), "right": list(right)}, [])
    results = table.nodes(fields["results"], limits.MAX_TUPLE, "results")
    if not all(result.variables <= {*left, *right} for result in results):
        value.refuse("a combiner cannot use an axis")
    commutative = fields["commutative"].of_type(bool)
    with fields["identity"]:
        identity = table.nodes(fields["identity"], limits.MAX_TUPLE, "values")
        return Combiner(left, right, results, typecheck.checked_identity(identity), commutative)
