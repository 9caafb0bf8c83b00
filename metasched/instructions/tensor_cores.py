"""The `mma.sync` instructions of NVIDIA's GPUs, which a whole warp runs together.

The warp's 32 threads stand in 8 rows and 4 columns. Of the 16 × 8 totals, a thread has two
neighbours in its own row, and the two that lie 8 rows further down. Its part of a matrix is its
*fragment*.
"""

from collections.abc import Iterator

from metasched.instructions.instruction import Instruction
from metasched.instructions.products import matrix_product

THREAD_ROWS, THREAD_COLUMNS = 8, 4
ROWS, COLUMNS = 16, 8
FIRST_SM = 80
"""From this compute capability on, GPUs have all of them, and asynchronous copies too."""

_BYTES = {"s8": "int8", "u8": "uint8"}
_HALVES = {"f16": "float16", "bf16": "bfloat16"}


class WarpInstruction(Instruction):
    """`spelling` is its name in PTX. It first rounds float32 operands to the type `rounds_to`."""

    most_lanes = 512
    converts_integers = True

    def __init__(
        self,
        name: str,
        types: tuple[str, str, str],
        terms: int,
        suffix: str,
        rounds_to: str | None = None,
    ) -> None:
        spelling = f"mma.sync.aligned.m{ROWS}n{COLUMNS}k{terms}.row.col.{suffix}"
        super().__init__(name, matrix_product(ROWS, COLUMNS, terms, *types), spelling)
        self.terms, self.rounds_to = terms, rounds_to

    @property
    def terms_in_a_word(self) -> int:
        """A row of threads covers half of the terms with one register each."""
        return self.terms // (2 * THREAD_COLUMNS)


def warp_instructions() -> Iterator[WarpInstruction]:
    """The exact ones come first."""
    for short, dtype in _HALVES.items():
        suffix = f"f32.{short}.{short}.f32"
        yield WarpInstruction(f"mma.{short}", (dtype, dtype, "float32"), 16, suffix)
    for a, first in _BYTES.items():
        for b, second in _BYTES.items():
            yield WarpInstruction(f"mma.{a}{b}", (first, second, "int32"), 32, f"s32.{a}.{b}.s32")
    for short, dtype in _HALVES.items():
        types, suffix = ("float32", dtype, "float32"), f"f32.{short}.{short}.f32"
        yield WarpInstruction(f"mma.{short}.weights", types, 16, suffix, dtype)
    floats = ("float32", "float32", "float32")
    yield WarpInstruction("mma.tf32", floats, 8, "f32.tf32.tf32.f32", "tf32")
