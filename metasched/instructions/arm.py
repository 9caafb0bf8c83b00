"""The instructions of 64-bit Arm processors, on NEON's vectors of 128 bits."""

from collections.abc import Iterator

from metasched.instructions.instruction import Instruction
from metasched.instructions.products import BYTE_TYPES, dot_products, matrix_product
from metasched.instructions.spellings import accumulating, of_bfloat16, with_sign_flipped

_NEON = "llvm.aarch64.neon"
_BFLOAT16 = ("bfloat16", "bfloat16", "float32")


def arm_instructions() -> Iterator[Instruction]:
    for name, feature, meaning in (
        ("sdot", "dotprod", dot_products(4, 4, *BYTE_TYPES["s8s8"])),
        ("udot", "dotprod", dot_products(4, 4, *BYTE_TYPES["u8u8"])),
        ("usdot", "i8mm", dot_products(4, 4, *BYTE_TYPES["u8s8"])),
        ("smmla", "i8mm", matrix_product(2, 2, 8, *BYTE_TYPES["s8s8"])),
        ("ummla", "i8mm", matrix_product(2, 2, 8, *BYTE_TYPES["u8u8"])),
        ("usmmla", "i8mm", matrix_product(2, 2, 8, *BYTE_TYPES["u8s8"])),
    ):
        spelling = accumulating(f"{_NEON}.{name}", "<4 x i32>", "<16 x i8>")
        yield Instruction(name, meaning, spelling, features=[feature])
    yield Instruction(
        "udot.u8s8",
        dot_products(4, 4, *BYTE_TYPES["u8s8"]),
        with_sign_flipped(f"{_NEON}.udot", 128),
        features=["dotprod"],
        cost=2.5,
    )
    for name, meaning in (
        ("bfdot", dot_products(4, 2, *_BFLOAT16)),
        ("bfmmla", matrix_product(2, 2, 4, *_BFLOAT16)),
    ):
        yield Instruction(name, meaning, of_bfloat16(f"{_NEON}.{name}", 128), features=["bf16"])
