"""The instructions of x86 processors."""

from collections.abc import Iterator

from metasched.instructions.instruction import Instruction
from metasched.instructions.products import dot_products


def x86_instructions() -> Iterator[Instruction]:
    yield _vpmaddwd(128, "sse2", "sse2.pmadd.wd")
    yield _vpmaddwd(256, "avx2", "avx2.pmadd.wd")
    yield _vpmaddwd(512, "avx512bw", "avx512.pmaddw.d.512")


def _vpmaddwd(bits: int, feature: str, intrinsic: str) -> Instruction:
    """It overflows only where all four factors are -32768, and then wraps as the sum does."""
    totals, factors = f"<{bits // 32} x i32>", f"<{bits // 16} x i16>"
    return Instruction(
        f"vpmaddwd.{bits}",
        dot_products(bits // 32, 2, "int16", "int16"),
        f"""%pairs = call {totals} @llvm.x86.{intrinsic}({factors} %a, {factors} %b)
            %sum = add {totals} %total, %pairs
            ret {totals} %sum""",
        features=[feature],
        cost=2,
    )
