"""The three transforms along one axis, and how far they may magnify rounding errors.

`tile` outputs of a filter with `taps` weights read `tile + taps - 1` inputs. As in Toom and Cook's
multiplication of polynomials, so many products are enough, one for each of as many points:

    outputs = inverse @ ((weights @ filter) * (image @ inputs))
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from typing import NamedTuple

Matrix = tuple[tuple[Fraction, ...], ...]

# The last point is always infinity. Whole numbers would give six points twice the gain.
_FINITE_POINTS = {
    3: "0 1",
    4: "0 1 -1",
    5: "1/2 -1/2 3/2 -3/2",
    6: "0 5/8 -5/8 13/8 -13/8",
}
MOST_POINTS = max(_FINITE_POINTS)
MOST_WHOLE_POINTS = 4
"""Up to so many, the only fractions are halves, in the weights' transform."""

GAIN = 13
"""No output's terms, by magnitude, exceed this times `max(abs(inputs)) * sum(abs(filter))`."""

ROUNDINGS = 20
"""A term meets at most so many in the three transforms, with the coefficients and product."""


class Transforms(NamedTuple):
    image: Matrix
    weights: Matrix
    inverse: Matrix


@cache
def transforms(tile: int, taps: int) -> Transforms:
    points = [Fraction(text) for text in _FINITE_POINTS[tile + taps - 1].split()]
    image, weights = [], []
    for point in points:
        others = [other for other in points if other != point]
        scale = math.prod(point - other for other in others)
        image.append((*_polynomial_with_roots(others), Fraction(0)))
        weights.append(tuple(point**tap / scale for tap in range(taps)))
    # At infinity, a polynomial's value is its leading coefficient.
    image.append(_polynomial_with_roots(points))
    weights.append(tuple(Fraction(tap == taps - 1) for tap in range(taps)))
    inverse = [(*(point**n for point in points), Fraction(n == tile - 1)) for n in range(tile)]
    return Transforms(tuple(image), tuple(weights), tuple(inverse))


def whole_transforms(tile: int, taps: int) -> tuple[Transforms, int]:
    """Of whole numbers only, and how many bits too far to the left they leave the outputs."""
    assert tile + taps - 1 <= MOST_WHOLE_POINTS
    image, weights, inverse = transforms(tile, taps)
    scale = math.lcm(*(entry.denominator for row in weights for entry in row))
    scaled = tuple(tuple(entry * scale for entry in row) for row in weights)
    return Transforms(image, scaled, inverse), scale.bit_length() - 1


def _polynomial_with_roots(roots: Sequence[Fraction]) -> tuple[Fraction, ...]:
    """Its coefficients, from the constant upwards."""
    coefficients = [Fraction(1)]
    for root in roots:
        pairs = zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
        coefficients = [lower - root * same for lower, same in pairs]
    return tuple(coefficients)
