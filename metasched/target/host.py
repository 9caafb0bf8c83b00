"""This machine: its processor, and the cores and memory that this process may use."""

import itertools
import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Set
from functools import cache
from pathlib import Path
from typing import NamedTuple

from metasched.cache import remembered
from metasched.forks import LLVM_LOCK
from metasched.target.affinity import allowed_cores
from metasched.target.processors import KIB, MIB, Processor

# The next three tables spell stored keys. Changing or adding an entry orphans records.
_VENDORS = {"GenuineIntel": "intel", "AuthenticAMD": "amd"}
_VECTOR_SETS = {"avx512f": "avx512", "avx2": "avx2", "avx": "avx", "sve": "sve", "neon": "neon"}
_EXTENSIONS = {"vnni": {"avx512vnni", "avxvnni"}, "bf16": {"avx512bf16", "bf16"}}

# LLVM overlooks these on Arm. Each is given by Linux's name for it, and then by LLVM's.
_ARM_FLAGS = {"asimddp": "dotprod", "asimdhp": "fullfp16", "i8mm": "i8mm", "bf16": "bf16"}
_CHANGING_LINE = re.compile("cpu MHz|bogomips", re.IGNORECASE)


class _Found(NamedTuple):
    triple: str
    cpu_name: str
    features: dict[str, bool]


@cache
def _found_by_llvm() -> _Found:
    """Through the cache on disk, since a process that finds its code there never loads LLVM."""

    def asked() -> bytes:
        from llvmlite import binding

        with LLVM_LOCK:
            names = binding.get_process_triple(), binding.get_host_cpu_name()
            return json.dumps([*names, binding.get_host_cpu_features()]).encode()

    key = _signs_of_the_processor()
    return _Found(*json.loads(remembered(key, asked) if key else asked()))


def _signs_of_the_processor() -> list[str] | None:
    """Under an emulator Linux describes the real processor, but NumPy asks the emulated one."""
    import llvmlite
    import numpy as np

    core = getattr(getattr(np, "_core", None), "_multiarray_umath", None)
    if not (_first_core() and (features := getattr(core, "__cpu_features__", None))):
        return None
    lasting = [x for x in _first_core().splitlines() if not _CHANGING_LINE.match(x)]
    return ["processor", *lasting, os.uname().machine, repr(features), llvmlite.__version__]


@cache
def _first_core() -> str:
    """Linux takes a while for each core that is read."""
    try:
        with open("/proc/cpuinfo") as lines:
            return "".join(itertools.takewhile(str.strip, lines)).strip()
    except OSError:
        return ""


def host_triple() -> str:
    return _found_by_llvm().triple


def host_architecture() -> str:
    return host_triple().split("-")[0].replace("arm64", "aarch64")


@cache
def host_processor() -> Processor:
    _, cpu_name, known = _found_by_llvm()
    return processor_from(_first_core(), cpu_name, known)


def processor_from(cpuinfo: str, cpu_name: str, known: Mapping[str, bool]) -> Processor:
    """This machine's, as Linux and LLVM report it. `known` says which features LLVM found."""
    first_core = cpuinfo.split("\n\n")[0]
    fields = dict(re.findall(r"^(.*?)\s*: *(.*)$", first_core, re.MULTILINE))
    found = frozenset(name for name, present in known.items() if present)
    flags = fields.get("Features", "").split()
    features = found | {name for flag, name in _ARM_FLAGS.items() if flag in flags}
    caches = _cache_sizes(Path(f"/sys/devices/system/cpu/cpu{min(allowed_cores())}/cache"))
    l2_bytes = caches.get(2, 512 * KIB)
    return Processor(
        name=_processor_name(fields, cpu_name, found),
        architecture=host_architecture(),
        cpu_name=cpu_name,
        features=features,
        l1_bytes=caches.get(1, 32 * KIB),
        l2_bytes=l2_bytes,
        l3_bytes=caches.get(3, max(l2_bytes, 8 * MIB)),
        missing=frozenset(known) - features,
    )


def _processor_name(fields: Mapping[str, str], cpu_name: str, features: Set[str]) -> str:
    """Name the core by the numbers that it reports.

    LLVM's name for a chip changes once LLVM learns of it, and hypervisors rewrite the brand text.
    """
    if "vendor_id" in fields:
        vendor = _VENDORS.get(fields["vendor_id"], fields["vendor_id"])
        model = f"{vendor}-family{fields['cpu family']}-model{fields['model']}"
    elif "CPU part" in fields:
        model = f"arm-implementer{fields['CPU implementer'][2:]}-part{fields['CPU part'][2:]}"
    else:
        model = cpu_name
    vectors = next((name for needed, name in _VECTOR_SETS.items() if needed in features), "sse")
    extensions = [name for name, spellings in _EXTENSIONS.items() if spellings & features]
    return re.sub(r"[^a-z0-9]+", "-", "-".join([model, vectors, *extensions]).lower())


def _cache_sizes(folder: Path) -> dict[int, int]:
    """Bytes of data cache by level, from one core's folder in sysfs."""
    return {
        int(_read(entry / "level")): int(size.removesuffix("K")) * KIB
        for entry in folder.glob("index*")
        if (size := _read(entry / "size")) and _read(entry / "type") != "Instruction"
    }


def usable_cores(root: Path = Path("/")) -> int:
    """The allowed cores, or fewer if a cgroup allows less time than they give."""
    cores = len(allowed_cores())
    for folder in _cgroups(root, "cpu"):
        version1 = [_read(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
        quota, period = _read(folder / "cpu.max").split() or version1
        if quota.isdigit():
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


@cache
def usable_memory(root: Path = Path("/")) -> int:
    """Bytes of physical memory, or a cgroup's lower limit."""
    limits = [
        _read(folder / name)
        for folder in _cgroups(root, "memory")
        for name in ("memory.max", "memory.limit_in_bytes")
    ]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of its ancestors, whose limits apply as well."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controllers and controller)
            group = Path(path.lstrip("/"))
            yield from (mount / ancestor for ancestor in (group, *group.parents))


def _read(path: Path) -> str:
    """Which of these files exist depends on the kernel and the container."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
