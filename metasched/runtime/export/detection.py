"""How exported code finds out whether its processor has the instructions that it needs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from metasched.errors import TargetError
from metasched.target.host import host_architecture


class _Word(NamedTuple):
    """One of the answers of `cpuid`."""

    leaf: int
    subleaf: int
    register: int


_EAX, _EBX, _ECX = range(3)
X86_BITS = {
    "sse3": (_Word(1, 0, _ECX), 0),
    "ssse3": (_Word(1, 0, _ECX), 9),
    "fma": (_Word(1, 0, _ECX), 12),
    "sse4.1": (_Word(1, 0, _ECX), 19),
    "sse4.2": (_Word(1, 0, _ECX), 20),
    "popcnt": (_Word(1, 0, _ECX), 23),
    "avx": (_Word(1, 0, _ECX), 28),
    "f16c": (_Word(1, 0, _ECX), 29),
    "bmi": (_Word(7, 0, _EBX), 3),
    "avx2": (_Word(7, 0, _EBX), 5),
    "bmi2": (_Word(7, 0, _EBX), 8),
    "avx512f": (_Word(7, 0, _EBX), 16),
    "avx512dq": (_Word(7, 0, _EBX), 17),
    "avx512cd": (_Word(7, 0, _EBX), 28),
    "avx512bw": (_Word(7, 0, _EBX), 30),
    "avx512vl": (_Word(7, 0, _EBX), 31),
    "avx512vnni": (_Word(7, 0, _ECX), 11),
    "avxvnni": (_Word(7, 1, _EAX), 4),
    "avx512bf16": (_Word(7, 1, _EAX), 5),
}
_SAVES_STATE = (_Word(1, 0, _ECX), 27)
# The registers that the operating system must have agreed to save, as `xgetbv` reports them.
_SAVED = {"avx": 0x06, "avx512f": 0xE6}

# Linux reports these through `getauxval`.
_HWCAP, _HWCAP2 = 16, 26
ARM_BITS = {"dotprod": (_HWCAP, 20), "i8mm": (_HWCAP2, 13), "bf16": (_HWCAP2, 14)}


def support_test(features: Sequence[str]) -> str:
    """Defines `i1 @is_supported()`. It asks once: a hypervisor takes microseconds to answer."""
    if not features:
        return "define i1 @is_supported() nounwind {\n  ret i1 true\n}"
    questions = _ask_linux if features[0] in ARM_BITS else _ask_cpuid
    body = "\n  ".join(questions(features))
    return f"""@known_good = internal global i8 0
declare i64 @getauxval(i64)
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


def _ask_linux(features: Sequence[str]) -> Iterator[str]:
    for name in features:
        entry, bit = ARM_BITS[name]
        yield f"%{name}.word = call i64 @getauxval(i64 {entry})"
        yield f"%{name} = trunc i64 %{name}.word to i32"
        yield from _having(name, 1 << bit)


def _ask_cpuid(features: Sequence[str]) -> Iterator[str]:
    if host_architecture() != "x86_64":
        raise TargetError("code for x86-64 can be exported only on an x86-64 machine")
    saved = max(_SAVED.get(name, 0) for name in features)
    bits = [X86_BITS[name] for name in features] + [_SAVES_STATE] * bool(saved)
    words = sorted({word for word, _ in bits})
    # Past its last leaf or subleaf, a processor may answer anything.
    last = words[-1]
    yield from _cpuid("last_leaf", _Word(0, 0, _EAX))
    yield from _requiring("last_leaf", f"icmp uge i32 %last_leaf, {last.leaf}")
    if last.subleaf:
        yield from _cpuid("last_subleaf", _Word(last.leaf, 0, _EAX))
        yield from _requiring("last_subleaf", f"icmp uge i32 %last_subleaf, {last.subleaf}")
    for number, word in enumerate(words):
        yield from _cpuid(f"bits{number}", word)
        yield from _having(f"bits{number}", sum(1 << bit for own, bit in bits if own == word))
    if saved:
        yield '%state = call i32 asm sideeffect "xgetbv", "={ax},{cx},~{dx}"(i32 0)'
        yield from _having("state", saved)


def _cpuid(name: str, word: _Word) -> Iterator[str]:
    registers = "{ i32, i32, i32, i32 }"
    code = 'asm sideeffect "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}"'
    yield f"%{name}.all = call {registers} {code}(i32 {word.leaf}, i32 {word.subleaf})"
    yield f"%{name} = extractvalue {registers} %{name}.all, {word.register}"


def _having(value: str, mask: int) -> Iterator[str]:
    yield f"%{value}.masked = and i32 %{value}, u0x{mask:x}"
    yield from _requiring(value, f"icmp eq i32 %{value}.masked, u0x{mask:x}")


def _requiring(name: str, test: str) -> Iterator[str]:
    yield f"%{name}.ok = {test}"
    yield f"br i1 %{name}.ok, label %{name}.next, label %no"
    yield f"{name}.next:"
