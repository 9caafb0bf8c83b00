"""Pipelines over images of 3 megapixels, each written as the plain mathematics of its stages."""

from collections.abc import Callable
from typing import Any

import metasched as ms

HEIGHT, WIDTH = 1536, 2048
PYRAMID_LEVELS = 4
GAUSSIAN = [weight / 256 for weight in (70, 55, 28, 10)]
"""The weights at distances 0 to 3, for a deviation of about 1.5."""


def _at(image: ms.Tensor, y: Any, x: Any) -> Any:
    """Beyond the image, its edge repeats."""
    height, width = image.shape
    return image[ms.clip(y, 0, height - 1), ms.clip(x, 0, width - 1)]


def harris(height: int = HEIGHT, width: int = WIDTH) -> ms.Workload:
    """The corner response of an image in three planes, which has a margin of 2."""
    rgb = ms.placeholder((3, height + 4, width + 4), name="rgb")
    gray = ms.compute(
        rgb.shape[1:],
        lambda y, x: 0.299 * rgb[0, y, x] + 0.587 * rgb[1, y, x] + 0.114 * rgb[2, y, x],
        name="gray",
    )

    def sobel(at: Callable[[int, int], Any]) -> Any:
        sides = (at(0, 2) - at(0, 0)) + (at(2, 2) - at(2, 0))
        return sides * (1 / 12) + (at(1, 2) - at(1, 0)) * (2 / 12)

    inner = (height + 2, width + 2)
    dx = ms.compute(inner, lambda y, x: sobel(lambda i, j: gray[y + i, x + j]), name="dx")
    dy = ms.compute(inner, lambda y, x: sobel(lambda i, j: gray[y + j, x + i]), name="dy")

    def summed_product(a: ms.Tensor, b: ms.Tensor, name: str) -> Any:
        product = ms.compute(inner, lambda y, x: a[y, x] * b[y, x], name=name)

        def window(y: Any, x: Any) -> Any:
            rows = [
                product[i, x] + product[i, x + 1] + product[i, x + 2] for i in (y, y + 1, y + 2)
            ]
            return rows[0] + rows[1] + rows[2]

        return ms.compute((height, width), window, name=f"sum_{name}")

    xx, yy = summed_product(dx, dx, "xx"), summed_product(dy, dy, "yy")
    xy = summed_product(dx, dy, "xy")

    def response(y: Any, x: Any) -> Any:
        trace = xx[y, x] + yy[y, x]
        return xx[y, x] * yy[y, x] - xy[y, x] * xy[y, x] - 0.04 * trace * trace

    return ms.Workload([rgb], [ms.compute((height, width), response, name="response")])


def blur(height: int = HEIGHT, width: int = WIDTH) -> ms.Workload:
    """A box of 3 by 3, in two passes over 16-bit integers."""
    image = ms.placeholder((height, width), "int16", name="image", values=(0, 4096))
    across = ms.compute(
        image.shape,
        lambda y, x: (_at(image, y, x - 1) + image[y, x] + _at(image, y, x + 1)) // 3,
        name="across",
    )
    down = ms.compute(
        image.shape,
        lambda y, x: (_at(across, y - 1, x) + across[y, x] + _at(across, y + 1, x)) // 3,
        name="down",
    )
    return ms.Workload([image], [down])


def gaussian(at: Callable[[int], Any]) -> Any:
    total = GAUSSIAN[0] * at(0)
    for distance in (1, 2, 3):
        total = total + GAUSSIAN[distance] * (at(-distance) + at(distance))
    return total


def unsharp_mask(height: int = HEIGHT, width: int = WIDTH) -> ms.Workload:
    """Sharpens the brightness of an image whose channels are interleaved."""
    rgb, plane = ms.placeholder((height, width, 3), name="rgb", values=(0.1, 1)), (height, width)
    gray = ms.compute(
        plane,
        lambda y, x: 0.299 * rgb[y, x, 0] + 0.587 * rgb[y, x, 1] + 0.114 * rgb[y, x, 2],
        name="gray",
    )
    down = ms.compute(plane, lambda y, x: gaussian(lambda n: _at(gray, y + n, x)), name="down")
    soft = ms.compute(plane, lambda y, x: gaussian(lambda n: _at(down, y, x + n)), name="soft")
    sharp = ms.compute(plane, lambda y, x: 2 * gray[y, x] - soft[y, x], name="sharp")
    ratio = ms.compute(plane, lambda y, x: sharp[y, x] / gray[y, x], name="ratio")
    result = ms.compute(rgb.shape, lambda y, x, c: ratio[y, x] * rgb[y, x, c], name="result")
    return ms.Workload([rgb], [result])


def demosaic(height: int = HEIGHT, width: int = WIDTH) -> ms.Workload:
    """Three planes from a Bayer mosaic with a margin of 4, interpolated along its edges.

    Each cell of the mosaic has green and red above, and blue and green below.
    """
    raw = ms.placeholder((height + 8, width + 8), name="raw")

    def plane(margin: int, name: str, value: Callable[[Any, Any], Any]) -> Any:
        """A value for each cell, as a function of coordinates that do not count the margin."""
        shape = (height // 2 + 2 * margin, width // 2 + 2 * margin)
        stage = ms.compute(shape, lambda y, x: value(y - margin, x - margin), name=name)
        return lambda y, x: stage[y + margin, x + margin]

    cells = bayer_cells(lambda y, x: raw[y + 4, x + 4], plane, ms.where)

    def color(c: Any, y: Any, x: Any) -> Any:
        return bayer_pixel(cells, c, y, x, ms.where)

    return ms.Workload([raw], [ms.compute((3, height, width), color, name="rgb")])


def bayer_cells(raw: Any, plane: Any, where: Any, magnitude: Any = abs) -> list[list[Any]]:
    """For red, green and blue, the planes of a cell's four pixels. The peer shares the formulas."""
    top = plane(2, "top", lambda y, x: raw(2 * y, 2 * x))
    red = plane(2, "red", lambda y, x: raw(2 * y, 2 * x + 1))
    blue = plane(2, "blue", lambda y, x: raw(2 * y + 1, 2 * x))
    low = plane(2, "low", lambda y, x: raw(2 * y + 1, 2 * x + 1))

    def smoother(a: Any, b: Any, c: Any, d: Any) -> Any:
        return where(magnitude(a - b) < magnitude(c - d), a + b, c + d) * 0.5

    def green_at_red(y: Any, x: Any) -> Any:
        return smoother(top(y, x), top(y, x + 1), low(y - 1, x), low(y, x))

    def green_at_blue(y: Any, x: Any) -> Any:
        return smoother(low(y, x - 1), low(y, x), top(y, x), top(y + 1, x))

    at_red, at_blue = plane(1, "at_red", green_at_red), plane(1, "at_blue", green_at_blue)

    def between(color: Any, its_green: Any, green: Any, *steps: tuple[int, int]) -> Any:
        """A color differs from green by the mean of what it does in two neighbouring cells."""

        def value(y: Any, x: Any) -> Any:
            a, b = (color(y + i, x + j) - its_green(y + i, x + j) for i, j in steps)
            return green(y, x) + (a + b) * 0.5

        return value

    def diagonal(color: Any, its_green: Any, green: Any, down: int, right: int) -> Any:
        falling, rising = ((0, 0), (down, right)), ((down, 0), (0, right))

        def value(y: Any, x: Any) -> Any:
            changes = [
                magnitude(color(y + a[0], x + a[1]) - color(y + b[0], x + b[1]))
                for a, b in (falling, rising)
            ]
            means = [between(color, its_green, green, *way)(y, x) for way in (falling, rising)]
            return where(changes[0] < changes[1], *means)

        return value

    reds = [
        plane(0, "red_at_top", between(red, at_red, top, (0, -1), (0, 0))),
        red,
        plane(0, "red_at_blue", diagonal(red, at_red, at_blue, 1, -1)),
        plane(0, "red_at_low", between(red, at_red, low, (0, 0), (1, 0))),
    ]
    blues = [
        plane(0, "blue_at_top", between(blue, at_blue, top, (-1, 0), (0, 0))),
        plane(0, "blue_at_red", diagonal(blue, at_blue, at_red, -1, 1)),
        blue,
        plane(0, "blue_at_low", between(blue, at_blue, low, (0, 0), (0, 1))),
    ]
    return [reds, [top, at_red, at_blue, low], blues]


def bayer_pixel(cells: list[list[Any]], c: Any, y: Any, x: Any, where: Any) -> Any:
    def pixel(planes: list[Any]) -> Any:
        first, second, third, fourth = (each(y // 2, x // 2) for each in planes)
        is_left = x % 2 == 0
        return where(y % 2 == 0, where(is_left, first, second), where(is_left, third, fourth))

    red, green, blue = map(pixel, cells)
    return where(c == 0, red, where(c == 1, green, blue))


def halved(at: Callable[[Any], Any], n: Any) -> Any:
    return (at(2 * n - 1) + 3 * (at(2 * n) + at(2 * n + 1)) + at(2 * n + 2)) * 0.125


def doubled(at: Callable[[Any], Any], n: Any) -> Any:
    return 0.75 * at(n // 2) + 0.25 * at(n // 2 - 1 + 2 * (n % 2))


def pyramid_blend(height: int = HEIGHT, width: int = WIDTH) -> ms.Workload:
    """Joins two images under a mask, each band of frequencies over a seam of its own width."""
    a, b, mask = (ms.placeholder((height, width), name=name) for name in ("a", "b", "mask"))

    def smaller(image: ms.Tensor) -> Any:
        h, w = image.shape
        rows = ms.compute((h // 2, w), lambda y, x: halved(lambda n: _at(image, n, x), y))
        return ms.compute((h // 2, w // 2), lambda y, x: halved(lambda n: _at(rows, y, n), x))

    def larger(image: ms.Tensor) -> Any:
        h, w = image.shape
        rows = ms.compute((h, 2 * w), lambda y, x: doubled(lambda n: _at(image, y, n), x))
        return ms.compute((2 * h, 2 * w), lambda y, x: doubled(lambda n: _at(rows, n, x), y))

    def blend(a: ms.Tensor, b: ms.Tensor, mask: ms.Tensor, levels: int) -> Any:
        if levels == 1:
            return ms.compute(a.shape, lambda *i: b[i] + mask[i] * (a[i] - b[i]))
        small_a, small_b = smaller(a), smaller(b)
        coarse = larger(blend(small_a, small_b, smaller(mask), levels - 1))
        soft_a, soft_b = larger(small_a), larger(small_b)

        def point(*i: Any) -> Any:
            band_a, band_b = a[i] - soft_a[i], b[i] - soft_b[i]
            return coarse[i] + band_b + mask[i] * (band_a - band_b)

        return ms.compute(a.shape, point)

    return ms.Workload([a, b, mask], [blend(a, b, mask, PYRAMID_LEVELS)])


IMAGES: dict[str, Callable[[], ms.Workload]] = {
    "harris": harris,
    "blur": blur,
    "unsharp-mask": unsharp_mask,
    "demosaic": demosaic,
    "pyramid-blend": pyramid_blend,
}
