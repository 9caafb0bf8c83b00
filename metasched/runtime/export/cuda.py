"""A `.cu` file: the kernels, and a host function that launches them through CUDA's runtime."""

from collections.abc import Mapping
from importlib import resources

from metasched.codegen.cuda.program import CudaProgram, KernelCall
from metasched.ir.algebra import index
from metasched.ir.nodes import MAX_EXTENT, Call, Const, Intrinsic, Linear, Load, Node, Var, variant
from metasched.ir.tensor import Tensor, normalize
from metasched.runtime.arrays import Array
from metasched.runtime.export.files import checked_path, staging
from metasched.runtime.export.interface import Interface
from metasched.runtime.export.kernels import interface_of, sizes_to_check
from metasched.runtime.kernel import Kernel
from metasched.workload import Workload

_BYTES_IN_A_LINE = 40


def export_for_gpu(
    kernel: Kernel,
    program: CudaProgram,
    bound: Mapping[int, Array],
    given: object,
    name: str | None,
) -> None:
    path = checked_path(given, (".cu",))
    interface = interface_of(kernel.workload, name, bound, program.failures)
    prototype, sm = interface.prototype("cudaStream_t stream"), kernel.target.gpu.sm
    summary = f"Compile the .cu with nvcc -arch=sm_{sm}. Pointers are the device's."
    header = interface.header(summary, [prototype], ["cuda_runtime"])
    host, space = _HostCode(kernel.workload, program, bound), f"metasched_{interface.name}"
    source = [
        header,
        "#include <mutex>\n#include <set>\n#include <vector>\n",
        f"namespace {space} {{",
        program.source.replace('extern "C" __global__', "static __global__"),
        resources.files(__package__).joinpath("call.cuh").read_text(),
        *host.globals(),
        "}  // namespace\n",
        f"{prototype} {{\n  " + "\n  ".join(host.body(space)) + "\n}\n",
        _messages(interface),
    ]
    with staging(path) as [code_draft, header_draft]:
        code_draft.write_text("\n".join(source), "ascii")
        header_draft.write_text(header, "ascii")


class _HostCode:
    """With all constants bound, they are packed once for each device, and else in every call."""

    def __init__(
        self, workload: Workload, program: CudaProgram, bound: Mapping[int, Array]
    ) -> None:
        self._workload, self._program, self._bound = workload, program, bound
        self._packs_once = all(n in bound for n, x in enumerate(workload.inputs) if x.constant)

    def globals(self) -> list[str]:
        array = "static __device__ __align__(256) unsigned char"
        lines = [f"{array} bound{n}[] =\n{_literal(x.tobytes())};" for n, x in self._bound.items()]
        sizes = self._program.prepared_bytes if self._packs_once else ()
        return lines + [f"{array} packed{n}[{max(size, 1)}];" for n, size in enumerate(sizes)]

    def body(self, space: str) -> list[str]:
        workload, program = self._workload, self._program
        sizes = map(self._size, [*workload.typical, *sizes_to_check(workload, self._bound)])
        lines = [f"using namespace {space};"]
        lines += [f"if ((uint64_t){x} > {MAX_EXTENT}) return METASCHED_BAD_SIZE;" for x in sizes]
        lines += ["Call call{stream};", f"void *buffers[] = {{\n      {self._buffers()}}};"]
        packing = " ".join(self._launch(space, each) for each in program.prepare)
        if packing:
            lines.append(
                f"call.once_for_each_device([&] {{ {packing} }});" if self._packs_once else packing
            )
        status = "buffers[sizeof buffers / sizeof *buffers - 1]" if program.failures else "nullptr"
        lines += [f"call.clear({status});"] * bool(program.failures)
        lines += [self._launch(space, each) for each in program.run]
        return [*lines, f"return call.finish({status});"]

    def _buffers(self) -> str:
        workload, program = self._workload, self._program
        free = [x for slot, x in enumerate(workload.inputs) if slot not in self._bound]
        new = [x for x in workload.outputs if x not in workload.in_place]
        given = {x: f"call.input(in{n}, {self._bytes(x)})" for n, x in enumerate(free)}
        given |= {x: f"call.output(out{n}, {self._bytes(x)})" for n, x in enumerate(new)}
        given |= {workload.inputs[slot]: f"call.symbol(bound{slot})" for slot in self._bound}
        for output, old in workload.in_place.items():
            given[output] = f"call.updated(in{free.index(old)}, {self._bytes(old)})"
            given[old] = "nullptr"
        buffers = [given[tensor] for tensor in workload.inputs + workload.outputs]
        for n, size in enumerate(program.prepared_bytes):
            buffers.append(f"call.symbol(packed{n})" if self._packs_once else f"call.take({size})")
        buffers += [f"call.take({self._size(size)})" for size in program.scratch_bytes]
        return ",\n      ".join(buffers)

    def _launch(self, space: str, kernel: KernelCall) -> str:
        grid, block = ", ".join(map(self._size, kernel.grid)), ", ".join(map(str, kernel.block))
        arguments = [f"&buffers[{slot}]" for slot in kernel.buffers]
        arguments += [f"&dim{self._workload.dims.index(name)}" for name in kernel.dims]
        shape = f"{{{grid}}}, dim3({block}), {kernel.shared_bytes}"
        return f"call.launch((void *){space}::{kernel.name}, {shape}, {{{', '.join(arguments)}}});"

    def _bytes(self, tensor: Tensor) -> str:
        count = index.product(normalize(each, self._workload.dims) for each in tensor.extents)
        return self._size(index.scale(count, tensor.dtype.itemsize))

    def _size(self, size: Node) -> str:
        match size := variant(size):
            case Const(value):
                return f"{value}LL"
            case Var(name):
                return f"dim{self._workload.dims.index(name)}"
            case Linear():
                pairs = zip(size.coefficients, size.args, strict=True)
                terms = [f"{n} * {self._size(atom)}" for n, atom in pairs]
                return f"({' + '.join([*terms, str(size.offset)])})"
            case Call(op, args):
                return f"size_{op.value}({', '.join(map(self._size, args))})"
            case Load() | Intrinsic():
                raise AssertionError("a size reads no memory")


def _literal(content: bytes) -> str:
    starts = range(0, len(content) or 1, _BYTES_IN_A_LINE)
    lines = ["".join(f"\\{byte:o}" for byte in content[n : n + _BYTES_IN_A_LINE]) for n in starts]
    return "\n".join(f'    "{line}"' for line in lines)


def _messages(interface: Interface) -> str:
    def quoted(text: str) -> str:
        content = text.encode(errors="backslashreplace")
        return "".join(
            chr(c) if 31 < c < 127 and c not in b'"\\?' else f"\\{c:03o}" for c in content
        )

    cases = [
        f'  if (status == {int(n)}) return "{quoted(x)}";' for n, x in interface.messages.items()
    ]
    start = f"const char *{interface.name}_message(int status) {{"
    return "\n".join([start, *cases, '  return "unknown status";', "}\n"])
