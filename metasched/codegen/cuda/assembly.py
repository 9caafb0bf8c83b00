"""A GPU's machine code as text, which needs no driver and no GPU."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from metasched.codegen.cuda.nvrtc import compile_cubin, compile_ptx


def assembly(source: str, sm: int) -> str:
    """SASS, if some `nvdisasm` can read the code. Otherwise the PTX from which SASS is made."""
    for disassembler in _disassemblers():
        # An older toolkit's refuses code for a newer GPU.
        with suppress(subprocess.CalledProcessError, OSError):
            return _disassembled(compile_cubin(source, sm).code, disassembler)
    return compile_ptx(source, sm)


def _disassemblers() -> list[str]:
    """That of NVIDIA's Python package, and then that of a toolkit on the `PATH`."""
    folders = [Path(folder) for folder in sys.path if folder]
    found = [str(x) for folder in folders for x in folder.glob("nvidia/*/bin/nvdisasm")]
    on_path = shutil.which("nvdisasm")
    return [*found, on_path] if on_path else found


def _disassembled(code: bytes, disassembler: str) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(code)
        file.flush()
        command = [disassembler, "--print-code", file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
