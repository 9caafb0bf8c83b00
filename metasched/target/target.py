"""`Target`: the hardware that a kernel is made for."""

import re
from dataclasses import dataclass
from numbers import Integral

from metasched.errors import TargetError, unknown_choice
from metasched.target import host
from metasched.target.processors import DESCRIBED, Processor

MAX_THREADS = 1024

_SPEC = re.compile(r"(?P<hardware>.*?)(?:/threads=(?P<threads>[0-9]{1,9}))?")


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Target:
    """`"cpu"` is this machine; `"cpu/x86-64-v3"` and the like describe hardware that may be absent.

    `threads` defaults to the cores that this process may use. A `key` serves as a spec too, if it
    names this machine or a described one.
    """

    kind: str
    threads: int
    _processor: Processor

    def __init__(self, spec: str = "cpu", *, threads: int | None = None) -> None:
        if not isinstance(spec, str):
            raise TargetError(f"a target is a string such as 'cpu', not {type(spec).__name__}")
        parts = _SPEC.fullmatch("".join(spec[:200].lower().split()))
        assert parts
        processor = _find_processor(parts["hardware"])
        if threads is None:
            threads = int(parts["threads"] or min(host.usable_cores(), MAX_THREADS))
        whole = isinstance(threads, Integral) and not isinstance(threads, bool)
        if not (whole and 1 <= threads <= MAX_THREADS):
            raise TargetError(f"threads must be an int from 1 to {MAX_THREADS}, not {threads!r}")
        object.__setattr__(self, "kind", "cpu")
        object.__setattr__(self, "threads", int(threads))
        object.__setattr__(self, "_processor", processor)

    @property
    def hardware_key(self) -> str:
        """The `key` without the thread count."""
        return f"{self.kind}/{self._processor.name}"

    @property
    def key(self) -> str:
        """Tells apart whatever changes the best schedule. It is the same in every release."""
        return f"{self.hardware_key}/threads={self.threads}"

    @property
    def triple(self) -> str:
        if self._processor.architecture == host.host_architecture():
            return host.host_triple()
        return f"{self._processor.architecture}-unknown-linux-gnu"

    @property
    def cpu_name(self) -> str:
        """LLVM's name for the processor."""
        return self._processor.cpu_name

    @property
    def features(self) -> frozenset[str]:
        """The instruction sets that code may use, by LLVM's names."""
        return self._processor.features

    @property
    def missing_features(self) -> frozenset[str]:
        """The instruction sets that code must not use, even if `cpu_name` implies them."""
        return self._processor.missing

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 32 if "avx512f" in self.features or self._processor.architecture != "x86_64" else 16

    @property
    def l1_bytes(self) -> int:
        return self._processor.l1_bytes

    @property
    def l2_bytes(self) -> int:
        return self._processor.l2_bytes

    @property
    def l3_bytes(self) -> int:
        return self._processor.l3_bytes

    @property
    def runs_here(self) -> bool:
        here = host.host_processor()
        return self._processor.architecture == here.architecture and self.features <= here.features

    def require_runs_here(self) -> None:
        """Raise a `TargetError` that says why, if this machine cannot run the target's code."""
        if self.runs_here:
            return
        here = host.host_processor()
        reason = f"is {here.architecture}, not {self._processor.architecture}"
        if self._processor.architecture == here.architecture:
            reason = f"lacks {', '.join(sorted(self.features - here.features))}"
        raise TargetError(
            f"code for {self.hardware_key} cannot run on this machine, which {reason}; "
            "use the target 'cpu'"
        )

    def __str__(self) -> str:
        return self.key

    def __repr__(self) -> str:
        return f"Target({self.hardware_key!r}, threads={self.threads})"


def as_target(target: str | Target) -> Target:
    return target if isinstance(target, Target) else Target(target)


def known_targets() -> dict[str, Target]:
    """Every target that can be named, by its spec, this machine first."""
    return {spec: Target(spec) for spec in _specs()}


def _specs() -> list[str]:
    return ["cpu", *(f"cpu/{name}" for name in DESCRIBED)]


def _find_processor(spec: str) -> Processor:
    kind, _, name = spec.partition("/")
    if kind.partition(":")[0] == "cuda":
        raise TargetError(f"target {spec!r} needs a CUDA back end, which this release lacks")
    if kind == "cpu" and name in DESCRIBED:
        return DESCRIBED[name]
    if spec in ("cpu", f"cpu/{host.host_processor().name}"):
        return host.host_processor()
    if kind.startswith("llvm"):
        raise TargetError(f"unknown target {spec!r}; did you mean 'cpu'?")
    raise TargetError(unknown_choice("target", spec, _specs()))
