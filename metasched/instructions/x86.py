"""The instructions of x86 processors. Each name ends in the bits of its vectors."""

from collections.abc import Iterator

from metasched.instructions.instruction import Instruction
from metasched.instructions.products import BYTE_TYPES, dot_products, matrix_times_vector
from metasched.instructions.spellings import accumulating, of_bfloat16, with_sign_flipped

# By a vector's bits: the feature, and LLVM's name for the instruction.
_VPMADDWD = {
    128: ("sse2", "llvm.x86.sse2.pmadd.wd"),
    256: ("avx2", "llvm.x86.avx2.pmadd.wd"),
    512: ("avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
}
_VPMADDUBSW = {
    128: ("ssse3", "llvm.x86.ssse3.pmadd.ub.sw.128"),
    256: ("avx2", "llvm.x86.avx2.pmadd.ub.sw"),
    512: ("avx512bw", "llvm.x86.avx512.pmaddubs.w.512"),
}
# The usual sizes of a group of weights, as far as an operand may have that many lanes.
_NIBBLE_TERMS = {128: (16, 32), 256: (16, 32), 512: (16,)}
_VNNI = {256: "avxvnni", 512: "avx512vnni"}


def x86_instructions() -> Iterator[Instruction]:
    for bits in _VPMADDWD:
        yield _vpmaddwd(bits)
        yield from _vpmaddwd_of_bytes(bits)
        yield from _vpmaddubsw(bits)
        yield from (_vpmaddubsw_of_nibbles(bits, terms) for terms in _NIBBLE_TERMS[bits])
    for bits in _VNNI:
        yield _vpdpwssd(bits)
        yield from _vpdpbusd(bits)
    yield Instruction(
        "vdpbf16ps.512",
        dot_products(16, 2, "bfloat16", "bfloat16", "float32"),
        of_bfloat16("llvm.x86.avx512bf16.dpbf16ps.512", 512),
        features=["avx512bf16"],
    )


def _vpmaddwd(bits: int) -> Instruction:
    """It overflows only where all four factors are -32768, and then wraps as the sum does."""
    feature, intrinsic = _VPMADDWD[bits]
    _, words, totals = _vectors(bits)
    return Instruction(
        f"vpmaddwd.{bits}",
        dot_products(bits // 32, 2, "int16", "int16"),
        f"""%pairs = call {totals} @{intrinsic}({words} %a, {words} %b)
            %sum = add {totals} %total, %pairs
            ret {totals} %sum""",
        features=[feature],
        cost=2,
    )


def _vpmaddwd_of_bytes(bits: int) -> Iterator[Instruction]:
    """The even and the odd bytes widen where they lie, so memory holds half as much."""
    feature, intrinsic = _VPMADDWD[bits]
    bytes_, words, totals = _vectors(bits)

    def widened(name: str, dtype: str) -> str:
        shift_right = "ashr" if dtype == "int8" else "lshr"
        return f"""%{name}.words = bitcast {bytes_} %{name} to {words}
            %{name}.raised = shl {words} %{name}.words, splat (i16 8)
            %{name}.even = {shift_right} {words} %{name}.raised, splat (i16 8)
            %{name}.odd = {shift_right} {words} %{name}.words, splat (i16 8)"""

    for signs, (first, second) in BYTE_TYPES.items():
        yield Instruction(
            f"vpmaddwd.{signs}.{bits}",
            dot_products(bits // 32, 4, first, second),
            f"""{widened("a", first)}
                {widened("b", second)}
                %even = call {totals} @{intrinsic}({words} %a.even, {words} %b.even)
                %odd = call {totals} @{intrinsic}({words} %a.odd, {words} %b.odd)
                %both = add {totals} %even, %odd
                %sum = add {totals} %total, %both
                ret {totals} %sum""",
            features=[feature],
            cost=6,
        )


def _vpmaddubsw(bits: int) -> Iterator[Instruction]:
    """It saturates the sum of two products at 16 bits, which these ranges never pass."""
    (feature, of_bytes), (_, of_words) = _VPMADDUBSW[bits], _VPMADDWD[bits]
    bytes_, words, totals = _vectors(bits)
    for signs, ranges in {"u8s7": {"b": (-64, 64)}, "u7s8": {"a": (0, 128)}}.items():
        yield Instruction(
            f"vpmaddubsw.{signs}.{bits}",
            dot_products(bits // 32, 4, "uint8", "int8"),
            f"""%pairs = call {words} @{of_bytes}({bytes_} %a, {bytes_} %b)
                %fours = call {totals} @{of_words}({words} %pairs, {words} splat (i16 1))
                %sum = add {totals} %total, %fours
                ret {totals} %sum""",
            features=[feature],
            cost=3,
            ranges=ranges,
        )


def _vpmaddubsw_of_nibbles(bits: int, terms: int) -> Instruction:
    """Its results are added up in 16 bits. A lane takes half the terms, and 16 * 15 * -128 fits."""
    (feature, of_bytes), (_, of_words) = _VPMADDUBSW[bits], _VPMADDWD[bits]
    bytes_, words, totals = _vectors(bits)
    width, steps = bits // 8, terms // 4
    codes, fours = f"<{steps * width} x i8>", f"<{steps} x i32>"
    lines, earlier = [f"%fours = bitcast <{terms} x i8> %b to {fours}"], "zeroinitializer"
    for n in range(steps):
        own = ", ".join(f"i32 {lane}" for lane in range(n * width, (n + 1) * width))
        lines += [
            f"%a{n} = shufflevector {codes} %a, {codes} poison, <{width} x i32> <{own}>",
            f"%four{n} = shufflevector {fours} %fours, {fours} poison, {totals} splat (i32 {n})",
            f"%b{n} = bitcast {totals} %four{n} to {bytes_}",
            f"%pairs{n} = call {words} @{of_bytes}({bytes_} %a{n}, {bytes_} %b{n})",
            f"%sum{n} = add {words} {earlier}, %pairs{n}",
        ]
        earlier = f"%sum{n}"
    lines += [
        f"%wide = call {totals} @{of_words}({words} {earlier}, {words} splat (i16 1))",
        f"%sum = add {totals} %total, %wide",
        f"ret {totals} %sum",
    ]
    return Instruction(
        f"vpmaddubsw.u4s8x{terms}.{bits}",
        matrix_times_vector(bits // 32, terms, "uint8", "int8"),
        "\n".join(lines),
        features=[feature],
        cost=2 * steps + 1,
        ranges={"a": (0, 15)},
    )


def _vpdpwssd(bits: int) -> Instruction:
    _, words, totals = _vectors(bits)
    return Instruction(
        f"vpdpwssd.{bits}",
        dot_products(bits // 32, 2, "int16", "int16"),
        accumulating(f"llvm.x86.avx512.vpdpwssd.{bits}", totals, words),
        features=[_VNNI[bits]],
    )


def _vpdpbusd(bits: int) -> Iterator[Instruction]:
    """It takes one unsigned operand, and then one signed."""
    intrinsic, (bytes_, _, totals) = f"llvm.x86.avx512.vpdpbusd.{bits}", _vectors(bits)
    spellings = {
        "u8s8": accumulating(intrinsic, totals, bytes_),
        "s8s8": with_sign_flipped(intrinsic, bits, b_first=True),
        "u8u8": with_sign_flipped(intrinsic, bits),
    }
    for signs, spelling in spellings.items():
        meaning = dot_products(bits // 32, 4, *BYTE_TYPES[signs])
        name, cost = ("vpdpbusd", 1) if signs == "u8s8" else (f"vpdpbusd.{signs}", 1.75)
        yield Instruction(f"{name}.{bits}", meaning, spelling, features=[_VNNI[bits]], cost=cost)


def _vectors(bits: int) -> list[str]:
    """The types with lanes of 8, 16 and 32 bits."""
    return [f"<{bits // lane} x i{lane}>" for lane in (8, 16, 32)]
