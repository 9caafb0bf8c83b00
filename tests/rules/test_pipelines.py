import re

import pytest

import metasched as ms
from fuzz.pipelines import fused_sample
from images import IMAGES
from metasched.codegen.pipeline import generate
from metasched.search.untuned import untuned_schedule
from support.checking import assert_right

TARGET = ms.Target("cpu/x86-64-v3", threads=2)


def likeliest(workload):
    return ms.design_space(workload, TARGET).derive({})


@pytest.mark.large
@pytest.mark.parametrize("name", IMAGES)
def test_the_untuned_choice_stores_no_whole_image(name):
    schedule = untuned_schedule(ms.design_space(IMAGES[name](), TARGET))
    one_plane = 1536 * 2048 * 4
    assert generate(schedule, TARGET).scratch_at({}) < one_plane / 4


@pytest.mark.large
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", IMAGES)
def test_fused_schedules_agree_with_the_reference(name, seed):
    schedule = fused_sample(IMAGES[name](48, 80), seed)
    assert any(step.args[-1].endswith(".fused") for step in schedule.trace.steps[:1])
    assert_right(schedule)


def test_gradients_of_one_image_share_a_loop():
    assert re.search(r"dy\[.*\], dx\[.*\] = ", str(likeliest(IMAGES["harris"]())))


def test_work_is_inlined_into_a_result_that_waits_for_memory():
    def stages(height):
        return len(likeliest(IMAGES["demosaic"](height, 2048)).get_stages())

    assert stages(8192) == 1 < stages(128)


def test_windows_stay_a_few_rows_high_when_sizes_are_dims():
    workload = IMAGES["unsharp-mask"](ms.dim("h", 1536), ms.dim("w", 2048))
    assert re.search(r"gray: global \[\d+, w\], padded, sliding", str(likeliest(workload)))


def test_a_stage_whose_window_would_span_the_image_is_left_out():
    image = ms.placeholder((2048, 512))
    costly = ms.compute(image.shape, lambda y, x: ms.exp(image[y, x]), "costly")
    held = ms.compute(image.shape, lambda y, x: costly[ms.minimum(y, 100), x] + costly[y, x])
    assert str(likeliest(ms.Workload([image], [held]))).startswith("# costly: global [2048, 512]")


def test_a_stencil_with_wide_gaps_slides():
    image = ms.placeholder((2080, 512))
    costly = ms.compute(image.shape, lambda y, x: ms.exp(image[y, x]), "costly")
    apart = ms.compute((2048, 512), lambda y, x: costly[y, x] + costly[y + 32, x])
    assert "sliding" in str(likeliest(ms.Workload([image], [apart])))


def test_a_dilation_of_bytes_is_fused_untuned():
    image, j, k = ms.placeholder((1536, 2048), "uint8"), ms.reduce_axis(7), ms.reduce_axis(7)
    wide = ms.compute(image.shape, lambda y, x: ms.max(image[y, ms.clip(x + k - 3, 0, 2047)], k))
    tall = ms.compute(image.shape, lambda y, x: ms.max(wide[ms.clip(y + j - 3, 0, 1535), x], j))
    assert "sliding" in str(untuned_schedule(ms.design_space(ms.Workload([image], [tall]), TARGET)))


def test_stencils_written_as_sums_slide_too():
    image, weights = ms.placeholder((2, 1004, 1004)), ms.placeholder((5,))
    j, k = ms.reduce_axis(5), ms.reduce_axis(5)
    across = ms.compute((2, 1004, 1000), lambda n, y, x: ms.sum(image[n, y, x + k] * weights[k], k))
    down = ms.compute((2, 1000, 1000), lambda n, y, x: ms.sum(across[n, y + j, x] * weights[j], j))
    assert "sliding" in str(likeliest(ms.Workload([image, weights], [down])))


@pytest.mark.parametrize(
    ("source", "result", "read"),
    [
        ((3, 512, 512), (512, 512, 3), lambda a, y, x, c: a[c, y, x]),
        ((512, 512, 3), (3, 512, 512), lambda a, c, y, x: a[y, x, c]),
    ],
)
def test_channels_change_their_layout_by_shuffles(source, result, read):
    a = ms.placeholder(source)
    schedule = likeliest(ms.Workload([a], [ms.compute(result, lambda *i: read(a, *i))]))
    assert "llvm.masked" not in generate(schedule, TARGET).source
    assert_right(schedule)


def test_a_stage_whose_overlap_would_cost_more_than_its_traffic_is_left_out():
    image, k = ms.placeholder((144, 4096)), ms.reduce_axis(81)
    costly = ms.compute(image.shape, lambda y, x: ms.tanh(ms.exp(image[y, x])), "costly")
    total = ms.compute((64, 4096), lambda y, x: ms.sum(costly[y + k, x], k))
    assert "costly: global [144, 4096]" in str(likeliest(ms.Workload([image], [total])))


@pytest.mark.parametrize(
    ("operator", "sizes"),
    [
        ("depthwise_conv2d", {"channels": 64}),
        ("conv2d", {"in_channels": 3, "out_channels": 16, "layout": "NCHW"}),
    ],
)
def test_padded_convolutions_are_left_to_register_tiles(operator, sizes):
    workload = ms.Workload.from_op(operator, height=256, width=256, kernel=3, padding=1, **sizes)
    assert not re.search(r'\.fused"', likeliest(workload).trace.to_json())
