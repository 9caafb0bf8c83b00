"""How accurate a float sum is. Lowering keeps this promise, and the checker holds it to it.

A running total loses a little of each term that it takes, and more as it grows. So a long sum adds
its terms in blocks, the blocks' totals in blocks again, and so on.
"""

BLOCK = 1024
"""The most additions that any one total of a long sum takes."""

MOST_ROUNDINGS = 6 * BLOCK
"""No term passes through more additions than this. A sum of no more terms needs no blocks.

Six blocks cover a sum of 2⁵⁰ terms however a schedule groups them, and keep a float32 sum of equal
terms within 1e-4.
"""
