import pytest

import metasched as ms
from support.checking import assert_right, assert_right_on_gpu
from support.repeated import extreme_numbers


def layer(first="int8", second="int8", where=None):
    x, w = (
        ms.placeholder((40, 37), first, "x"),
        ms.placeholder((37, 50), second, "w", constant=True),
    )
    k = ms.reduce_axis(37)

    def total(i, j):
        return ms.sum(x[i, k].astype("int32") * w[k, j], k, where=where and where(i, k))

    y = ms.compute((40, 50), total, "y")
    return ms.Workload([x, w], [ms.compute(y.shape, lambda i, j: y[i, j] // 3 + x[i, 0], "z")])


@pytest.mark.parametrize(("dtype", "operand"), [("int8", 0), ("uint8", 1)])
def test_the_results_stay_exact_and_the_epilogue_sees_the_old_values(dtype, operand):
    sch = ms.Schedule(layer(dtype, dtype))
    sch.reverse_compute_inline("z")
    sch.flip_sign(sch.get_stages()[0], operand)
    assert_right(sch, *extreme_numbers(sch.workload))


def test_its_stages_are_ordinary_ones_on_a_gpu():
    sch = ms.Schedule(layer())
    sch.flip_sign("y", 0)
    assert_right_on_gpu(sch, *extreme_numbers(sch.workload))


@pytest.mark.parametrize("options", [{"first": "int16"}, {"where": lambda i, k: k <= i}])
def test_other_sums_are_refused(options):
    with pytest.raises(ms.ScheduleError, match="no int32 sum.* of bytes of 'x'"):
        ms.Schedule(layer(**options)).flip_sign("y", 0)


@pytest.mark.parametrize(
    ("target", "types", "instruction"),
    [
        ("cascadelake", ("int8", "int8"), "vpdpbusd.512"),
        ("neoverse-n1", ("uint8", "int8"), "sdot"),
    ],
)
def test_the_rule_reaches_the_fastest_instruction_and_sums_the_weights_ahead(
    target, types, instruction
):
    kernel = ms.compile(layer(*types), f"cpu/{target}/threads=1")
    assert f"with {instruction}\n" in str(kernel.schedule)
    prepare, run = kernel.lowered.split("run:")
    assert "excess" in prepare
    assert "x_flipped" in run
    assert str(kernel.schedule).count("# w_global") == 1


def test_the_rule_leaves_a_product_that_gains_nothing():
    for target in ("x86-64-v3", "neoverse-v2"):
        space = ms.design_space(layer(), f"cpu/{target}")
        assert not any("flip_sign" in str(space.sample(seed).trace) for seed in range(4))
