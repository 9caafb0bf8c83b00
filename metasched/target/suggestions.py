"""What to say of an unknown target. A suggestion must suit the hardware, not just look alike."""

import difflib
import re
from collections.abc import Iterable

from metasched.target.gpus import DESCRIBED_GPUS
from metasched.target.processor_names import SUITING
from metasched.target.processors import DESCRIBED

_KINDS = {
    "cpu": "cpu",
    "llvm": "cpu",
    "native": "cpu",
    "host": "cpu",
    "cuda": "cuda",
    "gpu": "cuda",
    "nvidia": "cuda",
}
_LLVM_NAMES = {
    "icelake": "icelake-server",
    "graviton2": "neoverse-n1",
    "graviton3": "neoverse-v1",
    "graviton4": "neoverse-v2",
    **{f"zen{generation}": f"znver{generation}" for generation in range(1, 6)},
}
_GPU_PRODUCTS = {
    "sm_75": "t4 rtx2080",
    "sm_80": "a100 a30",
    "sm_86": "a10 a10g a40 rtx3080 rtx3090",
    "sm_87": "orin",
    "sm_89": "l4 l40 l40s rtx4080 rtx4090",
    "sm_90": "h100 h200 gh200",
    "sm_100": "b200 gb200",
    "sm_103": "b300 gb300",
    "sm_110": "thor",
    "sm_120": "rtx5080 rtx5090",
}
# As compilers and TVM take it, with the spaces gone: "llvm-mcpu=znver3-num-cores=4".
_COMPILER_FLAG = re.compile(r"-m(?:cpu|arch)=(.+?)(?:-(?:num-cores|m[a-z]+=).*)?$")
_CAPABILITY = re.compile(r"(?:sm|compute)[_-]?([0-9]{2,3})[af]?$|^([0-9]{1,2}\.?[0-9])$")


def advice_for(spec: str) -> str:
    """`spec` is in lower case, and has no spaces."""
    if re.search("/[^/]*=", spec):
        return "a setting is written as in 'cpu/threads=4' or 'cuda/max_threads_per_block=256'"
    first_word, *rest = re.split("[/:,-]", spec, maxsplit=1)
    kind = _KINDS.get(_nearest(first_word, _KINDS, likeness=0.75) or "")
    name = "".join(rest) if kind else spec
    if flag := _COMPILER_FLAG.search(spec):
        kind, name = "cpu", flag[1]
    if kind and (not name or _KINDS.get(name) == kind):
        return f"did you mean {kind!r}?"
    for_processor = _advice_on_processor(name) if kind != "cuda" else None
    for_gpu = _advice_on_gpu(name) if kind != "cpu" else None
    return for_processor or for_gpu or _choices(kind)


def _advice_on_processor(name: str) -> str | None:
    known = _nearest(_LLVM_NAMES.get(_bare(name), name), SUITING, likeness=0.85)
    if known is None:
        return None
    described = SUITING[known]
    if described is None:
        return (
            f"every described target needs more than LLVM's {known} has; use 'cpu' on that machine"
        )
    if described == known:
        return f"did you mean 'cpu/{described}'?"
    return f"did you mean 'cpu/{described}'? It is the described target that suits {known}"


def _advice_on_gpu(name: str) -> str | None:
    product = _bare(re.sub("nvidia|geforce|tesla|jetson|agx", "", name))
    for described, products in _GPU_PRODUCTS.items():
        if product in products.split():
            return f"did you mean 'cuda/{described}'?"
    capability = _CAPABILITY.search(name)
    if capability is None:
        return None
    sm = int(_bare(capability[1] or capability[2]))
    if f"sm_{sm}" in DESCRIBED_GPUS:
        return f"did you mean 'cuda/sm_{sm}'?"
    oldest = min(gpu.sm for gpu in DESCRIBED_GPUS.values())
    return f"CUDA 13 needs sm_{oldest} or later" if sm < oldest else _choices("cuda")


def _choices(kind: str | None) -> str:
    described = {"cpu": list(DESCRIBED), "cuda": list(DESCRIBED_GPUS)}
    kinds = [kind] if kind else list(described)
    here = " or ".join(map(repr, kinds))
    others = ", ".join(f"{each}/{name}" for each in kinds for name in described[each])
    return f"use {here} for this machine, or one of {others}"


def _nearest(word: str, names: Iterable[str], likeness: float) -> str | None:
    """A name with other digits is another product, however alike the two look."""
    digits = re.sub("[^0-9]", "", word)
    by_bare = {_bare(name): name for name in names if re.sub("[^0-9]", "", name) == digits}
    nearest = difflib.get_close_matches(_bare(word), by_bare, n=1, cutoff=likeness)
    return by_bare[nearest[0]] if nearest else None


def _bare(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name)
