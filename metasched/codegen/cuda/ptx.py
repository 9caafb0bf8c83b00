"""The helpers for a warp's instructions, most in inline PTX.

A program's source has only those that it calls. The emulator reads these very statements, so each
keeps to one line, with plain operands.
"""

from functools import cache

from metasched.codegen.cuda.arithmetic import C_TYPES
from metasched.codegen.statements import Helper
from metasched.instructions.tensor_cores import WarpInstruction

_WORD_OF = Helper(
    "word_of",
    """template <class T> HELPER unsigned word_of(const T* first) {
  if constexpr (sizeof(T) == 2) return first[0] | (unsigned)first[1] << 16;
  const unsigned low = (first[0] & 255) | (first[1] & 255) << 8;
  return low | (first[2] & 255) << 16 | (unsigned)first[3] << 24;
}""",
)
_UNPACK = Helper(
    "unpack",
    """template <class T> HELPER void unpack(T* first, unsigned word) {
  if constexpr (T(0.5) > 0) first[0] = __uint_as_float(word);
  else first[0] = word;
  if constexpr (sizeof(T) == 2) first[1] = word >> 16;
  if constexpr (sizeof(T) == 1) first[1] = word >> 8, first[2] = word >> 16, first[3] = word >> 24;
}""",
)
_CONVERSIONS = {
    "float16": ("cvt.rn.f16x2.f32 %0, %2, %1;", 2),
    "bfloat16": ("cvt.rn.bf16x2.f32 %0, %2, %1;", 2),
    "tf32": ("cvt.rna.tf32.f32 %0, %1;", 1),
}

COMMIT_COPIES = Helper(
    "commit_copies",
    'HELPER void commit_copies() {\n  asm volatile("cp.async.commit_group;" : : : "memory");\n}',
)
QUICK_GREATEST = Helper(
    "quick_greatest",
    """HELPER float quick_greatest(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}""",
)
QUICK_DECAY = Helper(
    "quick_decay",
    """HELPER float quick_decay(float x) {
  float result, power = fabsf(x) * -1.442695f;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
  return result;
}""",
)
"""`exp(-|x|)`, within 2⁻²¹ of the true value."""


@cache
def wait_for_copies(later_groups: int) -> Helper:
    """All but that many of the thread's committed groups have then arrived."""
    name = f"wait_for_all_but_{later_groups}"
    line = f'asm volatile("cp.async.wait_group {later_groups};" : : : "memory");'
    return Helper(name, f"HELPER void {name}() {{\n  {line}\n}}")


@cache
def copy_ahead(size: int) -> Helper:
    """Unless it is `wanted`, nothing is read, and the bytes become zeros."""
    name, cache_level = f"copy_ahead_{size}", "cg" if size == 16 else "ca"
    spelling = f"cp.async.{cache_level}.shared.global [%0], [%1], {size}, %2;"
    text = f"""template <class T> HELPER void {name}(T& to, const T& from, bool wanted) {{
  const unsigned address = __cvta_generic_to_shared(&to), size = wanted ? {size} : 0;
  asm volatile("{spelling}" : : "r"(address), "l"(&from), "r"(size) : "memory");
}}"""
    return Helper(name, text)


@cache
def load_matrices(count: int, *, transposed: bool) -> Helper:
    name = f"load_{count}{'_transposed' * transposed}_matrices"
    words = ", ".join(f"%{n}" for n in range(count))
    outputs = ", ".join(f'"=r"(words[{n}])' for n in range(count))
    spelling = f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16"
    unpacked = " ".join(f"unpack(&to + {4 * n} / sizeof(T), words[{n}]);" for n in range(count))
    text = f"""template <class T> HELPER void {name}(T& to, const T& row) {{
  unsigned words[{count}], address = __cvta_generic_to_shared(&row);
  asm volatile("{spelling} {{{words}}}, [%{count}];" : {outputs} : "r"(address) : "memory");
  {unpacked}
}}"""
    return Helper(name, text, (_UNPACK,), is_collective=True)


@cache
def multiply_matrices(instruction: WarpInstruction) -> Helper:
    """It takes the first of a thread's totals, and the first element of each fragment."""
    name, meaning = instruction.name.replace(".", "_"), instruction.meaning
    packers = [
        _rounding(str(instruction.rounds_to)) if x.dtype.itemsize == 4 else _WORD_OF
        for x in meaning.operands
    ]
    step = instruction.terms_in_a_word
    words = [f"{packers[0].name}(&first + {step * n})" for n in range(4)]
    words += [f"{packers[1].name}(&second + {step * n})" for n in range(2)]
    total, first, second = (C_TYPES[x.dtype] for x in (meaning.total, *meaning.operands))
    kind = "f" if meaning.total.dtype.is_float else "r"
    outputs = ", ".join(f'"+{kind}"(totals[{n}])' for n in range(4))
    inputs = ", ".join(f'"r"(words[{n}])' for n in range(6))
    operands = "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}"
    text = f"""HELPER void {name}({total}& total, const {first}& first, const {second}& second) {{
  {total}* totals = &total;
  const unsigned words[] = {{{", ".join(words)}}};
  asm volatile("{instruction.spelling} {operands};" : {outputs} : {inputs});
}}"""
    return Helper(name, text, tuple(packers), is_collective=True)


@cache
def _rounding(dtype: str) -> Helper:
    """From the floats that fill one word."""
    name, (spelling, count) = f"{dtype}_word_of", _CONVERSIONS[dtype]
    inputs = ", ".join(f'"f"(first[{n}])' for n in range(count))
    text = f"""HELPER unsigned {name}(const float* first) {{
  unsigned word;
  asm("{spelling}" : "=r"(word) : {inputs});
  return word;
}}"""
    return Helper(name, text)


EXCHANGE = Helper(
    "exchange",
    """template <class T> HELPER void exchange(T& to, const T& own, unsigned lanes, int distance) {
  to = (T)__shfl_xor_sync(lanes, +own, distance);
}""",
    is_collective=True,
)
