"""The image pipelines in Halide, with schedules by hand and by its Adams2019 autoscheduler.

Halide lists coordinates innermost first, so `f[x, y]` here is `f[y, x]` in `images.py`.
"""

import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import halide as hl

import metasched as ms
from images import (
    HEIGHT,
    PYRAMID_LEVELS,
    WIDTH,
    bayer_cells,
    bayer_pixel,
    doubled,
    gaussian,
    halved,
)
from metasched.runtime.arrays import aligned_copy, aligned_empty
from peers.formulation import Formulation

BY_HAND, BY_ADAMS = "Halide by hand", "Halide, Adams2019"

x, y, c, strip, pair = (hl.Var(name) for name in ("x", "y", "c", "strip", "pair"))
_STRIP_HEIGHTS = (32, 128)
# With the default of 32, the search takes many minutes for a pyramid.
_BEAM_SIZES = {"pyramid-blend": 2}
_VARIANTS = {"blur": 3}


class _Algorithm(NamedTuple):
    """`schedule` takes a strip's height and the number of a variant."""

    output: Any
    shape: tuple[int, ...]
    schedule: Callable[[int, int], None]


def _stage(value: Any, *axes: Any) -> Any:
    func = hl.Func()
    func[axes or (x, y)] = value
    return func


def _lanes(func: Any) -> int:
    return int(hl.get_host_target().natural_vector_size(func.type()))


def _in_strips(output: Any, rows: int, sliding: Sequence[Any], site: Any = y) -> None:
    """Strips of rows run in parallel, and in each the stages keep only the rows still needed."""
    output.split(y, strip, y, rows).parallel(strip)
    for func in sliding:
        func.store_at(output, strip).compute_at(output, site).vectorize(x, _lanes(func))


def _harris(rgb: Any) -> _Algorithm:
    gray = _stage(
        hl.f32(0.299) * rgb[x, y, 0] + hl.f32(0.587) * rgb[x, y, 1] + hl.f32(0.114) * rgb[x, y, 2]
    )

    def sobel(at: Callable[[int, int], Any]) -> Any:
        sides = (at(0, 2) - at(0, 0)) + (at(2, 2) - at(2, 0))
        return _stage(sides * hl.f32(1 / 12) + (at(1, 2) - at(1, 0)) * hl.f32(2 / 12))

    dx, dy = sobel(lambda i, j: gray[x + j, y + i]), sobel(lambda i, j: gray[x + i, y + j])

    def summed_product(a: Any, b: Any) -> Any:
        product = _stage(a[x, y] * b[x, y])
        rows = [product[x, i] + product[x + 1, i] + product[x + 2, i] for i in (y, y + 1, y + 2)]
        return rows[0] + rows[1] + rows[2]

    xx, yy, xy = summed_product(dx, dx), summed_product(dy, dy), summed_product(dx, dy)
    response = _stage(xx * yy - xy * xy - hl.f32(0.04) * (xx + yy) * (xx + yy))

    def schedule(rows: int, variant: int) -> None:
        _in_strips(response, rows, [gray, dx, dy])
        response.vectorize(x, _lanes(response))
        dx.compute_with(dy, x)
        if variant:
            response.split(y, y, pair, 2).reorder(pair, x, y).unroll(pair)

    return _Algorithm(response, (HEIGHT, WIDTH), schedule)


def _blur(image: Any) -> _Algorithm:
    edged = hl.BoundaryConditions.repeat_edge(image)
    across = _stage((edged[x - 1, y] + edged[x, y] + edged[x + 1, y]) / 3)
    down = _stage((across[x, y - 1] + across[x, y] + across[x, y + 1]) / 3)

    def schedule(rows: int, variant: int) -> None:
        _in_strips(down, rows, [across] if variant < 2 else [], x if variant else y)
        down.vectorize(x, _lanes(down))
        if variant == 2:
            down.split(y, y, pair, 4).reorder(pair, x, y).unroll(pair)

    return _Algorithm(down, (HEIGHT, WIDTH), schedule)


def _unsharp_mask(rgb: Any) -> _Algorithm:
    gray = _stage(
        hl.f32(0.299) * rgb[0, x, y] + hl.f32(0.587) * rgb[1, x, y] + hl.f32(0.114) * rgb[2, x, y]
    )
    edged = hl.BoundaryConditions.repeat_edge(gray, [(0, WIDTH), (0, HEIGHT)])
    down = _stage(gaussian(lambda n: edged[x, y + n]))
    ratio = _stage((2 * gray[x, y] - gaussian(lambda n: down[x + n, y])) / gray[x, y])
    result = _stage(ratio[x, y] * rgb[c, x, y], c, x, y)

    def schedule(rows: int, variant: int) -> None:
        _in_strips(result, rows, [gray])
        for func in (down, ratio) if variant else (down,):
            func.compute_at(result, y).vectorize(x, _lanes(func))
        gray.fold_storage(y, 8)
        result.unroll(c).vectorize(x, _lanes(result))

    return _Algorithm(result, (HEIGHT, WIDTH, 3), schedule)


def _demosaic(raw: Any) -> _Algorithm:
    margins = {}

    def plane(margin: int, name: str, value: Callable[[Any, Any], Any]) -> Any:
        func = _stage(value(y, x))
        margins[name] = margin, func
        return lambda row, column: func[column, row]

    cells = bayer_cells(lambda row, column: raw[column + 4, row + 4], plane, hl.select, hl.abs)
    rgb = _stage(bayer_pixel(cells, c, y, x, hl.select), x, y, c)

    def schedule(rows: int, variant: int) -> None:
        stored = [func for margin, func in margins.values() if margin in (1, 2)[: variant + 1]]
        _in_strips(rgb, rows, stored)
        rgb.split(y, y, pair, 2).reorder(c, pair, x, y, strip).unroll(c).unroll(pair)
        rgb.vectorize(x, 2 * _lanes(rgb))

    return _Algorithm(rgb, (3, HEIGHT, WIDTH), schedule)


def _pyramid_blend(a: Any, b: Any, mask: Any) -> _Algorithm:
    whole, halved_rows, doubled_rows = [], [], []

    def edged(func: Any, level: int) -> Any:
        return hl.BoundaryConditions.repeat_edge(func, [(0, WIDTH >> level), (0, HEIGHT >> level)])

    def smaller(image: Any, level: int) -> Any:
        source = edged(image, level)
        rows = _stage(halved(lambda n: source[x, n], y))
        whole.append(_stage(halved(lambda n: rows[n, y], x)))
        halved_rows.append((rows, whole[-1]))
        return whole[-1]

    def larger(image: Any, level: int) -> Any:
        source = edged(image, level)
        rows = _stage(doubled(lambda n: source[n, y], x))
        return rows, doubled(lambda n: rows[x, n], y)

    def blend(a: Any, b: Any, mask: Any, level: int) -> Any:
        if level == PYRAMID_LEVELS - 1:
            whole.append(_stage(b[x, y] + mask[x, y] * (a[x, y] - b[x, y])))
            return whole[-1]
        small = [smaller(each, level) for each in (a, b, mask)]
        sources = blend(small[0], small[1], small[2], level + 1), small[0], small[1]
        rows, (coarse, soft_a, soft_b) = zip(*(larger(s, level + 1) for s in sources), strict=True)
        band_a, band_b = a[x, y] - soft_a, b[x, y] - soft_b
        joined = _stage(coarse + band_b + mask[x, y] * (band_a - band_b))
        doubled_rows.append((rows, joined))
        return joined

    result = blend(_stage(a[x, y]), _stage(b[x, y]), _stage(mask[x, y]), 0)

    def schedule(rows: int, variant: int) -> None:
        lanes = _lanes(result)
        for func in whole:
            func.compute_root().split(y, strip, y, 8).parallel(strip).vectorize(x, lanes)
        for func, consumer in halved_rows:
            func.compute_at(consumer, y).vectorize(x, lanes)
        for funcs, joined in doubled_rows:
            joined.compute_root().align_bounds(x, 2).align_bounds(y, 2)
            _in_strips(joined, rows, [])
            joined.split(y, y, pair, 2).reorder(pair, x, y).unroll(pair).vectorize(x, 2 * lanes)
            for func in funcs if variant else ():
                func.store_at(joined, strip).compute_at(joined, y).fold_storage(y, 4)
                func.align_bounds(x, 2).vectorize(x, 2 * lanes)

    return _Algorithm(result, (HEIGHT, WIDTH), schedule)


_ALGORITHMS: dict[str, Callable[..., _Algorithm]] = {
    "harris": _harris,
    "blur": _blur,
    "unsharp-mask": _unsharp_mask,
    "demosaic": _demosaic,
    "pyramid-blend": _pyramid_blend,
}


def in_halide(name: str, arrays: list[Any], target: ms.Target) -> dict[str, list[Formulation]]:
    """Every size and stride is fixed, as in our kernels, and the output exists before the call."""
    os.environ["HL_NUM_THREADS"] = str(target.threads)
    host = hl.get_host_target().with_feature(hl.TargetFeature.NoAsserts)
    host = host.with_feature(hl.TargetFeature.NoBoundsQuery)

    def build(schedule: Callable[[_Algorithm, Any], object]) -> Formulation:
        buffers = [hl.Buffer(aligned_copy(array)) for array in arrays]
        inputs = [hl.ImageParam(each.type(), each.dimensions()) for each in buffers]
        algorithm = _ALGORITHMS[name](*inputs)
        result = aligned_empty(algorithm.shape, arrays[0].dtype)
        buffers.append(hl.Buffer(result))
        for image, buffer in zip([*inputs, algorithm.output.output_buffer()], buffers, strict=True):
            _fix_layout(image, buffer)
        for axis, extent in zip(algorithm.output.args(), algorithm.shape[::-1], strict=True):
            algorithm.output.bound(axis, 0, extent).set_estimate(axis, 0, extent)
        pipeline = hl.Pipeline(algorithm.output)
        schedule(algorithm, pipeline)
        call = partial(pipeline.compile_to_callable(inputs, host), *buffers)
        return Formulation(call, lambda _: result)

    def by_hand(rows: int, variant: int) -> Formulation:
        return build(lambda algorithm, _: algorithm.schedule(rows, variant))

    _load_autoscheduler()
    settings = {"parallelism": str(target.threads), "beam_size": str(_BEAM_SIZES.get(name, 32))}
    adams = hl.AutoschedulerParams("Adams2019", settings)
    variants = _VARIANTS.get(name, 2)
    return {
        BY_HAND: [by_hand(rows, n) for rows in _STRIP_HEIGHTS for n in range(variants)],
        BY_ADAMS: [build(lambda _, pipeline: pipeline.apply_autoscheduler(host, adams))],
    }


def _fix_layout(image: Any, buffer: Any) -> None:
    for axis in range(buffer.dimensions()):
        extent, stride = buffer.dim(axis).extent(), buffer.dim(axis).stride()
        image.dim(axis).set_bounds(0, extent).set_stride(stride).set_estimate(0, extent)


@cache
def _load_autoscheduler() -> None:
    (plugin,) = Path(hl.__file__).parent.glob("lib*/libautoschedule_adams2019.*")
    hl.load_plugin(str(plugin))
