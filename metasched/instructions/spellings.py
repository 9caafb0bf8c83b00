"""The spellings that the built-in instructions share. Each calls one of LLVM's intrinsics."""


def accumulating(intrinsic: str, totals: str, factors: str) -> str:
    """`totals` and `factors` are types."""
    return f"""%sum = call {totals} @{intrinsic}({totals} %total, {factors} %a, {factors} %b)
        ret {totals} %sum"""


def of_bfloat16(intrinsic: str, bits: int) -> str:
    """The operands arrive as their bits."""
    totals, factors = f"<{bits // 32} x float>", f"<{bits // 16} x bfloat>"
    return f"""%x = bitcast <{bits // 16} x i16> %a to {factors}
        %y = bitcast <{bits // 16} x i16> %b to {factors}
        %sum = call {totals} @{intrinsic}({totals} %total, {factors} %x, {factors} %y)
        ret {totals} %sum"""


def with_sign_flipped(intrinsic: str, bits: int, *, b_first: bool = False) -> str:
    """For an intrinsic that reads the bytes of `b` as signed where they are not, or the reverse.

    Flipping a byte's top bit adds what that bit alone is worth to the intrinsic, so its product
    with `a` is subtracted again. All the totals that share an `a` share that product.
    """
    totals, factors = f"<{bits // 32} x i32>", f"<{bits // 8} x i8>"
    top_bit = "splat (i8 -128)"

    def call(start: str, b: str) -> str:
        first, second = (b, "%a") if b_first else ("%a", b)
        return (
            f"call {totals} @{intrinsic}({totals} {start}, {factors} {first}, {factors} {second})"
        )

    return f"""%flipped = xor {factors} %b, {top_bit}
        %excess = {call("zeroinitializer", top_bit)}
        %with_excess = {call("%total", "%flipped")}
        %sum = sub {totals} %with_excess, %excess
        ret {totals} %sum"""
