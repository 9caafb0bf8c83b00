"""From CUDA C++ to machine code, which needs no driver and no GPU."""

import hashlib
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from metasched.cache import remembered
from metasched.errors import TargetError
from metasched.files import replacing
from metasched.target.driver import bindings

_USAGE = re.compile(
    r"entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) reg",
    re.DOTALL,
)


class Usage(NamedTuple):
    """Of one thread."""

    stack_bytes: int
    spilled_bytes: int
    registers: int


class Cubin(NamedTuple):
    code: bytes
    usage: dict[str, Usage]


def compile_cubin(source: str, sm: int) -> Cubin:
    code, log = _compiled(source, sm, "CUBIN")
    _dump(source, code)
    return Cubin(code, {name: Usage(*map(int, rest)) for name, *rest in _USAGE.findall(log)})


def remembered_cubin(source: str, sm: int) -> bytes:
    """Through the cache on disk, which a search's candidates would only flood."""
    key = ["cubin", source, repr((sm, _results_of("nvrtcVersion")))]
    code = remembered(key, lambda: _compiled(source, sm, "CUBIN")[0])
    _dump(source, code)
    return code


def _dump(source: str, code: bytes) -> None:
    """If `METASCHED_DUMP` names a folder, the source and the code are written there."""
    if folder := os.environ.get("METASCHED_DUMP"):
        stem = Path(folder, hashlib.sha256(code).hexdigest()[:16])
        stem.parent.mkdir(parents=True, exist_ok=True)
        with replacing(stem.with_suffix(".cu"), stem.with_suffix(".cubin")) as [text, binary]:
            text.write_text(source)
            binary.write_bytes(code)


def compile_ptx(source: str, sm: int) -> str:
    ptx, _ = _compiled(source, sm, "PTX")
    return ptx.decode().rstrip("\0")


def require_nvrtc() -> None:
    _call("nvrtcVersion")


def _compiled(source: str, sm: int, form: str) -> tuple[bytes, str]:
    """The code in that form, and the compiler's log."""
    # A cached result would come without the report on registers.
    options = [f"--gpu-architecture=sm_{sm}".encode(), b"--ptxas-options=-v", b"--no-cache"]
    program = _call("nvrtcCreateProgram", source.encode(), b"kernels.cu", 0, [], [])
    try:
        (status,) = bindings("nvrtc").nvrtcCompileProgram(program, len(options), options)
        log = _fetched(program, "ProgramLog").decode(errors="replace").rstrip("\0")
        if status:
            raise RuntimeError(f"NVRTC refused generated code with {status.name}: {log[:2000]}")
        return _fetched(program, form), log
    finally:
        _call("nvrtcDestroyProgram", program)


def _fetched(program: Any, what: str) -> bytes:
    buffer = bytearray(_call(f"nvrtcGet{what}Size", program))
    _call(f"nvrtcGet{what}", program, buffer)
    return bytes(buffer)


def _call(function: str, *arguments: Any) -> Any:
    return next(iter(_results_of(function, *arguments)), None)


def _results_of(function: str, *arguments: Any) -> list[Any]:
    try:
        status, *results = getattr(bindings("nvrtc"), function)(*arguments)
    except RuntimeError:
        raise TargetError(
            'NVRTC is not installed; run pip install ".[cuda]" in metasched\'s folder'
        ) from None
    if status:
        raise RuntimeError(f"{function} failed with {status.name}")
    return list(results)
