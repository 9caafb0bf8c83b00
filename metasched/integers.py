"""Rounding of whole numbers."""


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(number: int, step: int) -> int:
    """The least multiple of `step` that is not below the number."""
    return ceil_div(number, step) * step
