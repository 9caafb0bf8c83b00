"""What a kernel for a GPU can do without one."""

import os

from metasched.codegen.cuda.assembly import assembly
from metasched.codegen.cuda.pipeline import generate
from metasched.codegen.cuda.program import CudaProgram
from metasched.codegen.listing import Listing
from metasched.lazy import cached_property
from metasched.runtime.export.cuda import export_for_gpu
from metasched.runtime.kernel import Kernel


class GeneratedKernel(Kernel):
    @property
    def source(self) -> str:
        return self._program.source

    @property
    def assembly(self) -> str:
        return assembly(self.source, self.target.gpu.sm)

    def export(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        export_for_gpu(self, self._program, self._bound, path, name)

    def _lower(self, listing: Listing) -> None:
        generate(self._variants, self.target, listing=listing)

    @cached_property
    def _program(self) -> CudaProgram:
        return generate(self._variants, self.target)
