"""The instructions that exported code may use, and how it finds out whether they are there."""

from metasched.errors import TargetError
from metasched.target.host import host_architecture
from metasched.target.target import Target

# Where `cpuid` reports each: the leaf, the register (eax is 0) and the bit. The kernels gain
# nothing from later extensions, so an export does without them, and runs on more processors.
_X86_BITS = {
    "sse3": (1, 2, 0),
    "ssse3": (1, 2, 9),
    "fma": (1, 2, 12),
    "sse4.1": (1, 2, 19),
    "sse4.2": (1, 2, 20),
    "popcnt": (1, 2, 23),
    "avx": (1, 2, 28),
    "f16c": (1, 2, 29),
    "bmi": (7, 1, 3),
    "avx2": (7, 1, 5),
    "bmi2": (7, 1, 8),
    "avx512f": (7, 1, 16),
    "avx512dq": (7, 1, 17),
    "avx512cd": (7, 1, 28),
    "avx512bw": (7, 1, 30),
    "avx512vl": (7, 1, 31),
}
_SAVES_STATE = (1, 2, 27)
# The registers that the operating system must have agreed to save, as `xgetbv` reports them.
_SAVED = {"avx": 0x06, "avx512f": 0xE6}
_REGISTERS = "{ i32, i32, i32, i32 }"


def is_x86(target: Target) -> bool:
    return target.triple.startswith("x86_64")


def needed_features(target: Target) -> list[str]:
    """Every 64-bit Arm processor has all that the kernels use."""
    return [name for name in _X86_BITS if name in target.features] if is_x86(target) else []


def with_needed_features(source: str, target: Target) -> str:
    """Lets a kernel's functions use them. The rest of a library runs on the oldest processor.

    llvmlite cannot give a function an attribute with a value, so each header gains these as text.
    """
    features = ",".join(f"+{name}" for name in needed_features(target) or ["neon"])
    attributes = f'"tune-cpu"="{target.cpu_name}" "target-features"="{features}"'
    return "\n".join(
        f"{line.removesuffix('{')}{attributes} {{" if line.startswith("define ") else line
        for line in source.splitlines()
    )


def support_test(target: Target) -> str:
    """Defines `i1 @is_supported()`. It asks once: a hypervisor takes microseconds to answer."""
    if not (features := needed_features(target)):
        return "define i1 @is_supported() nounwind {\n  ret i1 true\n}"
    if host_architecture() != "x86_64":
        raise TargetError("code for x86-64 can be exported only on an x86-64 machine")
    saved = max(_SAVED.get(name, 0) for name in features)
    bits = [_X86_BITS[name] for name in features] + [_SAVES_STATE] * bool(saved)
    lines = [*_cpuid(0), "%last = extractvalue " + _REGISTERS + " %leaf0, 0"]
    lines += _requiring("leaves", f"icmp uge i32 %last, {max(bits)[0]}")
    for leaf, register in sorted({each[:2] for each in bits}):
        mask = sum(1 << bit for own, _, bit in bits if own == leaf)
        lines += [*_cpuid(leaf), f"%bits{leaf} = extractvalue {_REGISTERS} %leaf{leaf}, {register}"]
        lines += _having(f"bits{leaf}", mask)
    if saved:
        lines.append('%state = call i32 asm sideeffect "xgetbv", "={ax},{cx},~{dx}"(i32 0)')
        lines += _having("state", saved)
    body = "\n  ".join(lines)
    return f"""@known_good = internal global i8 0
define i1 @is_supported() nounwind {{
  %known = load atomic i8, ptr @known_good monotonic, align 1
  %is_known = trunc i8 %known to i1
  br i1 %is_known, label %yes, label %ask
ask:
  {body}
  store atomic i8 1, ptr @known_good monotonic, align 1
  br label %yes
yes:
  ret i1 true
no:
  ret i1 false
}}"""


def _cpuid(leaf: int) -> list[str]:
    code = 'asm sideeffect "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}"'
    return [f"%leaf{leaf} = call {_REGISTERS} {code}(i32 {leaf}, i32 0)"]


def _having(value: str, mask: int) -> list[str]:
    test = f"icmp eq i32 %{value}.masked, u0x{mask:x}"
    return [f"%{value}.masked = and i32 %{value}, u0x{mask:x}", *_requiring(value, test)]


def _requiring(name: str, test: str) -> list[str]:
    return [
        f"%{name}.ok = {test}",
        f"br i1 %{name}.ok, label %{name}.next, label %no",
        f"{name}.next:",
    ]
