"""The instructions that exported code may use."""

from collections.abc import Iterable

from metasched.codegen.llvm.machine import enabled_features
from metasched.instructions.table import stand_in
from metasched.runtime.export.detection import ARM_BITS, X86_BITS
from metasched.schedule.core import state_of
from metasched.schedule.schedule import Schedule
from metasched.target.target import Target

# Every processor of its architecture has these.
_UNIVERSAL = frozenset({"sse", "sse2", "neon", "fp-armv8"})
_DETECTED = (*X86_BITS, *ARM_BITS)
# Only tensorized stages gain from these. Others do without, and run on more processors.
_ON_REQUEST = frozenset({"avxvnni", "avx512vnni", "avx512bf16", *ARM_BITS})


def export_target(target: Target, schedules: Iterable[Schedule]) -> Target:
    """The target without the features that an export of these schedules leaves alone.

    A described target asks for all that it has. The exporting machine's are an accident.
    """
    known = target.features & {*_UNIVERSAL, *_DETECTED}
    features = known - _ON_REQUEST
    stages = [stage for each in schedules for stage in state_of(each).stages.values()]
    for stage in stages if target.is_described else ():
        if stage.instruction and (used := stand_in(stage.instruction, known)):
            features |= used.features
    return target.limited_to(features)


def needed_features(target: Target) -> list[str]:
    """Those of an `export_target` that a processor may lack."""
    return [name for name in _DETECTED if name in target.features]


def with_needed_features(source: str, target: Target) -> str:
    """Lets a kernel's functions use them. The rest of a library runs on the oldest processor.

    llvmlite cannot give a function an attribute with a value, so each header gains these as text.
    """
    features = ",".join(enabled_features(target))
    attributes = f'"tune-cpu"="{target.cpu_name}" "target-features"="{features}"'
    return "\n".join(
        f"{line.removesuffix('{')}{attributes} {{" if line.startswith("define ") else line
        for line in source.splitlines()
    )
