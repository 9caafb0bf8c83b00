"""Running a schedule with inaccessible pages around its buffers, and judging the result."""

import ctypes
import math
import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import metasched as ms
from metasched.codegen import pipeline
from metasched.codegen.cuda import pipeline as cuda_pipeline
from metasched.codegen.cuda.nvrtc import compile_cubin
from metasched.ir.sizes import solve_dims, tensor_shape
from metasched.runner.checker import Expectation
from metasched.runtime.arrays import address_of, aligned_empty
from metasched.runtime.cpu_kernel import CpuKernel
from metasched.runtime.executable import Executable, addresses, words
from metasched.testing.emulator import EmulatedModule
from metasched.testing.kernel import EmulatedKernel, run_emulated

GPU = ms.Target("cuda/sm_90")

_GUARD = 16 * mmap.PAGESIZE
_FILLER = 0xFF
_libc = ctypes.CDLL(None)


def guarded(shape, dtype, at_end, alignment=1):
    """An array that touches a guard at one end. `.base` holds the margin at the other."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, inner + 2 * _GUARD), np.uint8)
    for start in (0, _GUARD + inner):
        assert _libc.mprotect(ctypes.c_void_p(address_of(whole) + start), _GUARD, 0) == 0
    pages = whole[_GUARD : _GUARD + inner]
    pages.fill(_FILLER)
    offset = (inner - size) // alignment * alignment if at_end else 0
    array = np.ndarray(shape, dtype, whole, _GUARD + offset)
    return array, (pages[:offset], pages[offset + size :])


class Judge:
    """One set of arguments, and what every schedule must make of them."""

    def __init__(self, workload, arrays, dims=None, winograd=False, rounded=False):
        self.arrays = [np.asarray(array) for array in arrays]
        self.dims = solve_dims(workload, [array.shape for array in self.arrays], dims)
        self.shapes = [tensor_shape(workload, tensor, self.dims) for tensor in workload.outputs]
        self.dtypes = [tensor.dtype.numpy for tensor in workload.outputs]
        try:
            self.expectation = Expectation(
                workload, self.arrays, self.dims, winograd=winograd, rounded=rounded
            )
        except ms.BoundsError:
            self.expectation = None
        self.workload = workload

    def reference_raises(self):
        """An index made from a rounded float may be in bounds at one end of its tolerance only."""
        try:
            self.workload.reference(*self.arrays, dims=self.dims)
        except ms.BoundsError:
            return True
        return False

    def fill(self, outputs):
        """Even a call that must raise needs the inputs that are updated in place."""
        if self.expectation:
            return self.expectation.poison(outputs)
        for output, updated in self.workload.in_place.items():
            contents = self.arrays[self.workload.inputs.index(updated)]
            outputs[self.workload.outputs.index(output)][...] = contents

    def _problem_of_raising(self, error, outputs):
        updated = self.workload.updated_slots.items()
        if any(outputs[n].tobytes() != self.arrays[slot].tobytes() for n, slot in updated):
            return "changed an array, and then raised"
        return None if self.reference_raises() else f"raised needlessly: {error}"

    def problem(self, executable, at_end):
        """What the executable does wrong, or None."""
        margins = []

        def place(shape, dtype, alignment=1):
            array, around = guarded(shape, dtype, at_end, alignment)
            margins.extend(around)
            return array

        inputs = [place(array.shape, array.dtype) for array in self.arrays]
        for copy, array in zip(inputs, self.arrays, strict=True):
            copy[...] = array
        outputs = list(map(place, self.shapes, self.dtypes))
        sizes = [executable.program.scratch_at(self.dims), *executable.program.prepared_bytes]
        scratch, *prepared = (place((size,), np.uint8, 64) for size in sizes)
        self.fill(outputs)
        buffers = addresses([*inputs, *outputs, *prepared])
        executable.prepare(buffers, address_of(scratch))
        scratch.fill(_FILLER)
        try:
            executable.run(buffers, words(list(self.dims.values())), address_of(scratch))
        except ms.BoundsError as error:
            return self._problem_of_raising(error, outputs)
        if not self.expectation:
            return "did not raise BoundsError"
        if any((part != _FILLER).any() for part in margins):
            return "wrote outside a buffer"
        if any(a.tobytes() != b.tobytes() for a, b in zip(inputs, self.arrays, strict=True)):
            return "wrote to an input"
        return self.expectation.mismatch(outputs)

    def emulated_problem(self, program, module):
        outputs = list(map(aligned_empty, self.shapes, self.dtypes))
        self.fill(outputs)
        try:
            run_emulated(program, module, self.arrays, outputs, self.dims)
        except ms.BoundsError as error:
            return self._problem_of_raising(error, outputs)
        except ms.testing.EmulationError as error:
            return str(error)
        return (
            self.expectation.mismatch(outputs) if self.expectation else "did not raise BoundsError"
        )


def first_problem(schedule, judges, target="cpu"):
    """On a GPU's target, the code is emulated. NVRTC must take it too."""
    target = ms.Target(target) if isinstance(target, str) else target
    if target.kind == "cuda":
        program = cuda_pipeline.generate(schedule, target)
        with ThreadPoolExecutor(1) as meanwhile:
            cubin = meanwhile.submit(compile_cubin, program.source, target.gpu.sm)
            problem = _emulated_problem(program, EmulatedModule(program.source), judges)
            cubin.result()
        return problem
    return _native_problem(Executable.of(pipeline.generate(schedule, target), target), judges)


def distinct_kernels(samples):
    """Of schedules with their targets, one for each code. A GPU's is emulated, and NVRTC takes it.

    Those come last, since they are compiled in the background while the others are checked.
    """
    kernels, jobs = {}, {}
    with ThreadPoolExecutor(2) as background:
        for schedule, target in sorted(samples, key=lambda sample: sample[1].kind != "cuda"):
            kind = EmulatedKernel if target.kind == "cuda" else CpuKernel
            kernel = kind(schedule.workload, target, schedule.copy, tuned=False)
            if kernels.setdefault((kernel.source, target), kernel) is not kernel:
                continue
            if target.kind == "cuda":
                cubin = background.submit(compile_cubin, kernel.source, target.gpu.sm)
                jobs[kernel] = cubin, background.submit(kernel._compile)
            else:
                yield kernel
        for kernel, both in jobs.items():
            for job in both:
                job.result()
            yield kernel


def kernels_problem(kernel, judges):
    """As `first_problem`, for one of `distinct_kernels`."""
    if kernel.target.kind == "cuda":
        return _emulated_problem(kernel._program, kernel._module, judges)
    return _native_problem(kernel._executable, judges)


def _emulated_problem(program, module, judges):
    return next(filter(None, (each.emulated_problem(program, module) for each in judges)), None)


def _native_problem(executable, judges):
    problems = (judge.problem(executable, at_end) for judge in judges for at_end in (True, False))
    return next(filter(None, problems), None)


def runnable_targets():
    """This machine with three threads, and each narrower instruction set that it can run."""
    described = [ms.Target(f"cpu/x86-64-v{level}", threads=2) for level in (2, 3)]
    return [ms.Target("cpu", threads=3), *(target for target in described if target.runs_here)]
