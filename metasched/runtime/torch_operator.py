"""A kernel as an operator of `torch.library`."""

import hashlib
import importlib.util
import keyword
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from metasched.errors import ArgumentError
from metasched.ir.bounds.safety import obligations
from metasched.ir.nodes import Call, Node
from metasched.ir.operations import Op
from metasched.ir.sizes import size_value, solve_dims
from metasched.runtime.results import Results
from metasched.workload import Workload

_TAG = "+metasched-"
# What each operator's results were made from. PyTorch's own registry is global too.
_signatures: dict[str, object] = {}


class _Source(NamedTuple):
    """The extent of an input from which a dim follows."""

    slot: int
    axis: int


def register(kernel: Any, name: str, bound_shapes: dict[int, tuple[int, ...]]) -> Any:
    """It takes the inputs that are not bound, then the dims that do not follow from them.

    PyTorch lets no result be an argument, so outputs that update an input are not returned.
    """
    if not importlib.util.find_spec("torch"):
        raise ArgumentError("as_torch_op needs PyTorch, which is not installed")
    import torch

    _check_name(name)
    workload: Workload = kernel.workload
    if not (count := len(workload.inputs) - len(bound_shapes)):
        raise ArgumentError("a PyTorch operator needs at least one input that is not bound")
    sources = _sources_of_dims(workload)
    passed = [each for each in workload.dims if each not in sources]

    updated = Results(workload, bound_shapes).updated
    returned = [number for number in range(len(workload.outputs)) if number not in updated]

    def run(*arguments: Any) -> Any:
        dims = dict(zip(passed, arguments[count:], strict=True))
        results = kernel(*arguments[:count], dims=dims or None)
        listed = results if isinstance(results, tuple) else (results,)
        return _as_returned([listed[number] for number in returned])

    def shaped(*arguments: Any) -> Any:
        shapes = [tuple(each.shape) for each in arguments[:count]]
        for slot, shape in bound_shapes.items():
            shapes.insert(slot, shape)
        given = dict(zip(passed, arguments[count:], strict=True))
        dims = _symbolic_dims(workload, sources, shapes, given)
        outputs = [
            arguments[0].new_empty(
                [size_value(x, dims) for x in each.extents], dtype=getattr(torch, each.dtype)
            )
            for each in workload.outputs
            if each not in workload.in_place
        ]
        return _as_returned(outputs)

    schema = _schema(count, updated.values(), len(passed), len(returned))
    mutated = [f"input{position}" for position in updated.values()]
    options = {}
    # A call waits for its bounds checks, so a CUDA graph cannot hold it. Old PyTorch has no tag.
    if _checks_bounds(workload) and hasattr(torch.Tag, "cudagraph_unsafe"):
        options["tags"] = (torch.Tag.cudagraph_unsafe,)
    try:
        operator = torch.library.custom_op(
            name, run, mutates_args=mutated, schema=schema, **options
        )
    except (AttributeError, RuntimeError, ValueError) as error:
        raise ArgumentError(f"PyTorch refuses the name {name!r}; choose another") from error
    operator.register_fake(shaped)
    _outdate_compiled_code(torch.compiler, name, (workload.key, dict(bound_shapes), options))
    return operator


def _as_returned(tensors: Sequence[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors) or None


def _checks_bounds(workload: Workload) -> bool:
    return any(obligations(each, workload.dims) for each in workload.definitions)


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*::[A-Za-z]\w*", name, re.ASCII):
        raise ArgumentError(f"an operator's name is like 'my_library::dense', not {name!r}")
    if any(map(keyword.iskeyword, name.split("::"))):
        raise ArgumentError(f"{name!r} holds a keyword of Python, so torch.compile cannot call it")


def _schema(inputs: int, mutated: Collection[int], dims: int, outputs: int) -> str:
    types = [f"Tensor(a{n}!)" if n in mutated else "Tensor" for n in range(inputs)]
    parameters = [f"{type} input{n}" for n, type in enumerate(types)]
    parameters += [f"SymInt dim{n}" for n in range(dims)]
    results = ", ".join(["Tensor"] * outputs)
    return f"({', '.join(parameters)}) -> {results if outputs == 1 else f'({results})'}"


def _outdate_compiled_code(compiler: Any, name: str, signature: object) -> None:
    """PyTorch's caches, even those on disk, know an operator by its name alone.

    Code that was compiled for another workload of that name would misread the results' bytes.
    """
    if _signatures.get(name, signature) != signature:
        compiler.reset()
    _signatures[name] = signature
    if hasattr(getattr(compiler, "config", None), "cache_key_tag"):
        digest = hashlib.sha256(repr(sorted(_signatures.items())).encode()).hexdigest()
        users_own = compiler.config.cache_key_tag.partition(_TAG)[0]
        compiler.config.cache_key_tag = f"{users_own}{_TAG}{digest[:16]}"


def _sources_of_dims(workload: Workload) -> dict[str, _Source]:
    """Each source needs only the dims before it. Plain extents lead, since they need no guards."""
    extents = [
        (extent, _Source(slot, axis))
        for slot, tensor in enumerate(workload.inputs)
        for axis, extent in enumerate(tensor.extents)
    ]
    extents.sort(key=lambda each: isinstance(each[0], Call))
    sources: dict[str, _Source] = {}
    for _ in workload.dims:
        for extent, source in extents:
            unknown = {variable.name for variable in extent.variables} - sources.keys()
            if len(unknown) == 1 and _is_linear(extent, name := unknown.pop()):
                sources[name] = source
    return sources


def _is_linear(size: Node, name: str) -> bool:
    if not isinstance(size, Call):
        return True
    varying = [each for each in size.args if any(x.name == name for x in each.variables)]
    most = {Op.ADD: 2, Op.SUB: 2, Op.NEG: 1, Op.MUL: 1}.get(size.op, 0)
    return len(varying) <= most and all(_is_linear(each, name) for each in varying)


def _symbolic_dims(
    workload: Workload,
    sources: Mapping[str, _Source],
    shapes: Sequence[Sequence[Any]],
    given: Mapping[str, Any],
) -> dict[str, Any]:
    """By arithmetic alone, so that a new size compiles nothing. The call checks that they fit."""
    if list(map(len, shapes)) != [each.ndim for each in workload.inputs]:
        solve_dims(workload, shapes)  # It raises, and names the argument.
    dims = dict(given)
    for name, (slot, axis) in sources.items():
        extent = workload.inputs[slot].extents[axis]
        at_zero, at_one = (size_value(extent, dims | {name: value}) for value in (0, 1))
        dims[name] = (shapes[slot][axis] - at_zero) // (at_one - at_zero or 1)
    return dims
