"""`Target`: the hardware that a kernel is made for."""

import copy
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from types import EllipsisType
from typing import Self

from metasched.errors import TargetError
from metasched.target import devices, host
from metasched.target.gpus import DESCRIBED_GPUS, MAX_BLOCK_THREADS, WARP, Gpu
from metasched.target.processors import DESCRIBED, Processor
from metasched.target.suggestions import advice_for

MAX_THREADS = 1024

_SPEC = re.compile(
    r"(?P<hardware>.*?)(?:/threads=(?P<threads>[0-9]{1,9}))?"
    r"(?:/max_threads_per_block=(?P<max_threads_per_block>[0-9]{1,9}|none))?"
    r"(?:/warp_size=(?P<warp_size>[0-9]{1,9}|none))?"
)
_STAND_INS = {Processor.kind: "cpu/x86-64-v4", Gpu.kind: "cuda/sm_90"}
_DIVISORS = ("l1_bytes", "l2_bytes", "multiprocessors", "hertz", "bandwidth")
_GPU_LIMITS = {"max_threads_per_block": MAX_BLOCK_THREADS, "warp_size": WARP}


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Target:
    """`"cpu"` is this machine, and `"cuda"` or `"cuda:1"` its GPUs. `"cpu/x86-64-v3"`,
    `"cuda/sm_90"` and the like describe hardware that may be absent.

    A CPU's `threads` default to the cores that this process may use. A GPU's
    `max_threads_per_block` and `warp_size` default to the hardware's; None means unknown. A `key`
    serves as a spec too, if it names this machine or a described one.
    """

    kind: str
    threads: int
    max_threads_per_block: int | None
    warp_size: int | None
    _hardware: Processor | Gpu

    def __init__(
        self,
        spec: str = "cpu",
        *,
        threads: int | None = None,
        max_threads_per_block: int | EllipsisType | None = ...,
        warp_size: int | EllipsisType | None = ...,
    ) -> None:
        if not isinstance(spec, str):
            raise TargetError(f"a target is a string such as 'cpu', not {type(spec).__name__}")
        parts = _SPEC.fullmatch("".join(spec[:200].lower().split()))
        assert parts
        hardware = _find_hardware(parts["hardware"])
        given: dict[str, object] = {
            name: None if text == "none" else int(text)
            for name in ("threads", *_GPU_LIMITS)
            if (text := parts[name])
        }
        given |= {} if threads is None else {"threads": threads}
        limits = zip(_GPU_LIMITS, (max_threads_per_block, warp_size), strict=True)
        given |= {name: value for name, value in limits if value is not ...}
        fields = {"kind": hardware.kind, "_hardware": hardware, **_settings(hardware, given)}
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @property
    def hardware_key(self) -> str:
        """The `key` without the thread count and the limits."""
        return f"{self.kind}/{self._hardware.name}"

    @property
    def key(self) -> str:
        """Tells apart whatever changes the best schedule. It is the same in every release."""
        return "/".join([self.hardware_key, *(s.lower() for s in self._stated_settings())])

    @property
    def full_description(self) -> str:
        """All that is known of it, with the caches and features that a `key` leaves out."""
        return json.dumps(asdict(self), default=sorted)

    @property
    def gpu(self) -> Gpu:
        if isinstance(self._hardware, Gpu):
            return self._hardware
        raise TargetError(f"{self.hardware_key} is not a GPU; use a target such as 'cuda/sm_90'")

    @property
    def block_limit(self) -> int:
        """The most threads that a GPU's block may have, whether or not the target states it."""
        return self.max_threads_per_block or MAX_BLOCK_THREADS

    @property
    def _processor(self) -> Processor:
        if isinstance(self._hardware, Processor):
            return self._hardware
        raise TargetError(f"{self.hardware_key} is not a CPU; use a target such as 'cpu'")

    def _stated_settings(self) -> list[str]:
        if isinstance(self._hardware, Processor):
            return [f"threads={self.threads}"]
        changed = [name for name, usual in _GPU_LIMITS.items() if getattr(self, name) != usual]
        return [f"{name}={getattr(self, name)}" for name in changed]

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
    def is_described(self) -> bool:
        """Whether it was named, as `"cpu/x86-64-v3"` is, and not found on this machine."""
        return self.hardware_key in _DESCRIBED_SPECS

    def limited_to(self, features: frozenset[str]) -> Self:
        """The same processor under the same key, with code that uses only these features."""
        limited, processor = copy.copy(self), self._processor
        missing = processor.missing | (processor.features - features)
        hardware = replace(processor, features=processor.features & features, missing=missing)
        object.__setattr__(limited, "_hardware", hardware)
        return limited

    @property
    def vector_bytes(self) -> int:
        """The width of the widest load."""
        return self._hardware.vector_bytes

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
        try:
            self.require_runs_here()
        except TargetError:
            return False
        return True

    def require_runs_here(self) -> None:
        """Raise a `TargetError` that says why, if this machine cannot run the target's code."""
        if isinstance(self._hardware, Gpu):
            devices.ordinal_for(self._hardware)
            return
        here = host.host_processor()
        reason = f"is {here.architecture}, not {self._processor.architecture}"
        if self._processor.architecture == here.architecture:
            if self.features <= here.features:
                return
            reason = f"lacks {', '.join(sorted(self.features - here.features))}"
        raise TargetError(
            f"code for {self.hardware_key} cannot run on this machine, which {reason}; "
            "use the target 'cpu'"
        )

    @property
    def portable_spec(self) -> str:
        """Like the `key`, but where that names this machine, it names whichever one reads it."""
        name = self.hardware_key
        if isinstance(self._hardware, Gpu) and self._hardware.ordinal is not None:
            name = f"cuda:{self._hardware.ordinal}"
        elif isinstance(self._hardware, Processor) and not self.is_described:
            name = "cpu"
        return self.key.replace(self.hardware_key, name)

    def __str__(self) -> str:
        return self.key

    def __repr__(self) -> str:
        return f"Target({', '.join([repr(self.hardware_key), *self._stated_settings()])})"


def as_target(target: str | Target) -> Target:
    return target if isinstance(target, Target) else Target(target)


def target_like(key: str) -> Target:
    """Another machine's hardware cannot be named here, so a described one stands in for it."""
    try:
        return Target(key)
    except TargetError:
        kind = key.partition("/")[0]
        return Target(_STAND_INS.get(kind, _STAND_INS[Processor.kind]))


def described_target(full_description: str) -> Target:
    """The target that gave this description, on whichever machine."""
    try:
        settings = json.loads(full_description)
        fields, target = settings["_hardware"], Target(_STAND_INS[settings["kind"]])
        if target.kind == Processor.kind:
            sets = {name: frozenset(fields[name]) for name in ("features", "missing")}
            settings["_hardware"] = Processor(**fields | sets)
        else:
            settings["_hardware"] = Gpu(**fields | {"ordinal": None})
        usual = asdict(target._hardware)
        numbers = [name for name in usual if type(usual[name]) in (int, float)]
        if min(fields[name] for name in numbers) < 0 or 0 in map(fields.get, _DIVISORS):
            raise ValueError
        for name in asdict(target):
            object.__setattr__(target, name, settings[name])
    except (ValueError, LookupError, TypeError):
        raise TargetError("a target's description is damaged, or another release's") from None
    return target


def seen_elsewhere(target: Target) -> Target:
    """As another machine must see it: a GPU's number means nothing there."""
    seen = copy.copy(target)
    if isinstance(target._hardware, Gpu):
        object.__setattr__(seen, "_hardware", replace(target._hardware, ordinal=None))
    return seen


def known_targets() -> dict[str, Target]:
    """Every target that can be named, by its spec, this machine first."""
    here = {"cpu": Target("cpu")}
    for gpu in _gpus_if_any():
        with suppress(TargetError):  # It is too old.
            here[f"cuda:{gpu.ordinal}"] = Target(f"cuda:{gpu.ordinal}")
    return here | {spec: Target(spec) for spec in _DESCRIBED_SPECS}


def known_processors() -> list[Target]:
    """This machine's, and then the described ones."""
    return [Target("cpu"), *(Target(f"cpu/{name}") for name in DESCRIBED)]


def targets_here(specs: Sequence[str]) -> list[Target]:
    """Raises if one cannot run here. With no `specs`, this machine's processor and GPUs."""
    targets = [Target(spec) for spec in specs]
    for target in targets:
        target.require_runs_here()
    return targets or [target for spec, target in known_targets().items() if "/" not in spec]


_DESCRIBED_SPECS: dict[str, Processor | Gpu] = {
    f"{hardware.kind}/{name}": hardware
    for described in (DESCRIBED, DESCRIBED_GPUS)
    for name, hardware in described.items()
}


def _gpus_if_any() -> list[Gpu]:
    try:
        return devices.present_gpus()
    except TargetError:
        return []


def _find_hardware(spec: str) -> Processor | Gpu:
    if spec in _DESCRIBED_SPECS:
        return _DESCRIBED_SPECS[spec]
    if numbered := re.fullmatch(r"cuda(?::([0-9]{1,9}))?", spec):
        return devices.gpu_at(int(numbered[1] or 0))
    for gpu in _gpus_if_any() if spec.startswith("cuda/") else ():
        if spec == f"cuda/{gpu.name}":
            return gpu
    if spec in ("cpu", f"cpu/{host.host_processor().name}"):
        return host.host_processor()
    raise TargetError(f"unknown target {spec[:80]!r}; {advice_for(spec)}")


def _settings(hardware: Processor | Gpu, given: dict[str, object]) -> dict[str, int | None]:
    """Every setting's value, checked. Those of the other kind of hardware are placeholders."""
    ranges = {"threads": range(1, MAX_THREADS + 1)}
    settings: dict[str, int | None] = {"threads": 1, **_GPU_LIMITS}
    if isinstance(hardware, Gpu):
        ranges = {
            "max_threads_per_block": range(1, MAX_BLOCK_THREADS + 1),
            "warp_size": range(WARP, WARP + 1),
        }
    else:
        settings = {"threads": min(host.usable_cores(), MAX_THREADS), **dict.fromkeys(_GPU_LIMITS)}
    for name, value in given.items():
        if name not in ranges:
            raise TargetError(f"a {hardware.kind} target takes {' and '.join(ranges)}, not {name}")
        allowed = ranges[name]
        if isinstance(value, Integral) and not isinstance(value, bool) and int(value) in allowed:
            settings[name] = int(value)
        elif value is None:
            settings[name] = None
        else:
            wanted = f"an int from 1 to {allowed[-1]}" if allowed[1:] else allowed[0]
            raise TargetError(f"{name} must be {wanted}, not {value!r}")
    return settings
