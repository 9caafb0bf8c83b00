"""Arrays, records and names as users really bring them."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import metasched as ms
from metasched.storage.open import open_database
from support.checking import callable_kernel, small_integers
from support.workloads import dense_relu, elementwise


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "transposed": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, 1)[:, ::2],
    "reversed": lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": unaligned,
    "read-only": read_only,
    "broadcast": lambda array: np.broadcast_to(array[0], array.shape),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("target", ["cpu", "cuda/sm_90"])
def test_case_19_any_array_gives_the_right_answer(form, target):
    workload = dense_relu()
    kernel = callable_kernel(ms.design_space(workload, target).sample(0), ms.Target(target))
    a, w = map(FORMS[form], small_integers(workload))
    expected = np.maximum(a @ w, 0)
    np.testing.assert_equal(kernel(a, w), expected)
    np.testing.assert_equal(kernel.bind(W=w)(a), expected)
    out = FORMS[form](np.zeros((13, 37), "float32"))
    if out.flags.writeable:
        assert kernel(a, w, out=out) is out
        np.testing.assert_equal(out, expected)
    else:
        with pytest.raises(ms.ArgumentError, match="'out' is read-only"):
            kernel(a, w, out=out)


def test_case_19_an_out_that_overlaps_an_input():
    workload = ms.Workload.from_op("matmul", m=40, n=40, k=40)
    a, b = small_integers(workload)
    expected = a @ b
    np.testing.assert_equal(ms.compile(workload)(a, b, out=a), expected)


def test_case_20_records_stay_with_their_hardware():
    workload = dense_relu()
    traces = [ms.design_space(workload).sample(seed).trace for seed in (0, 1)]
    with open_database(write=True) as store:
        store.add(ms.Record(traces[0], 1e-6, None, "cuda/sm_90", "0"))
        store.add(ms.Record(traces[1], 1e-5, None, ms.Target("cpu").key, "0"))
    assert ms.compile(workload).schedule.trace == traces[1]
    with pytest.warns(ms.TuningWarning, match="cuda/sm_90"):
        assert not ms.compile(workload, "cpu/x86-64-v2").tuned


def test_case_20_a_gpu_takes_only_its_own_records():
    workload = dense_relu()
    trace = ms.design_space(workload, "cuda/sm_90").sample(3).trace
    with open_database(write=True) as store:
        store.add(ms.Record(trace, 1e-5, None, "cuda/sm_90", "0"))
        store.add(ms.Record(ms.Schedule(workload).trace, 1e-6, None, ms.Target("cpu").key, "0"))
    assert ms.compile(workload, "cuda/sm_90").schedule.trace == trace
    with pytest.warns(ms.TuningWarning, match="cuda/sm_90"):
        assert not ms.compile(workload, "cuda/sm_80").tuned


@pytest.mark.large
def test_case_21_cuda_source_is_the_same_in_every_process():
    program = """if True:
        import metasched as ms
        for name in ("conv2d", "layer_norm", "ragged_sum"):
            print(ms.compile(ms.Workload.from_op(name), "cuda/sm_90").source)
    """

    def output(seed):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "-c", program], env=environment)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(output, "12")
    assert first == second


@pytest.mark.large
def test_case_21_a_record_replays_in_another_process_under_other_names():
    program = """if True:
        import sys, numpy as np, metasched as ms
        x = ms.placeholder((1, 9, 9, 5), name=sys.argv[1])
        w = ms.placeholder((3, 3, 5, 24), name=sys.argv[2], constant=True)
        y = ms.ops.conv2d(x, w, padding=1, name=sys.argv[3])
        workload = ms.Workload([x, w], [ms.ops.relu(y)])
        if sys.argv[1] == "x":
            ms.tune(workload, trials=4)
        kernel = ms.compile(workload, require_tuned=True)
        arrays = [np.random.default_rng(0).random(t.shape, "float32") for t in workload.inputs]
        print(kernel.schedule.trace.to_json(), kernel.source, kernel(*arrays).tobytes().hex())
    """
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", program, *names], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed, names in (("1", "xwc"), ("2", ("image", "filters", "layer")))
    ]
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("name", ['*/ x; "é" <b>', "int", "threadIdx", "sch", "a\nb", "for"])
@pytest.mark.parametrize("target", ["cpu", "cuda/sm_90"])
def test_case_22_names_stay_text(name, target):
    def named(name):
        a, k = ms.placeholder((5, ms.dim(name)), name=name), ms.reduce_axis(ms.dim(name), name)
        return ms.Workload([a], [ms.compute((5,), lambda i: ms.sum(a[i, k], k), name)], name)

    plain, odd = (ms.design_space(named(each), target).sample(1) for each in ("plain", name))
    assert ms.build(odd, target).source == ms.build(plain, target).source
    replayed = ms.Schedule(odd.workload)
    exec(str(odd.trace), {"sch": replayed})
    assert replayed.trace == odd.trace


def test_a_wrong_argument_is_named():
    kernel = ms.build(ms.Schedule(elementwise(lambda a, b: a + b, (4,), "float32", "int32")))
    good = np.zeros(4, "float32"), np.zeros(4, "int32")
    for arguments, message in [
        ((good[0], good[0]), "'input1' has dtype float32, but must have int32"),
        ((good[0][:3], good[1]), r"'input0' has shape \(3,\), but must have shape \(4,\)"),
        (([1, 2, 3, 4], good[1]), "'input0' cannot be read .* its type is list"),
        (good[:1], r"takes 2 inputs \(input0, input1\), not 1"),
    ]:
        with pytest.raises(ms.ArgumentError, match=message):
            kernel(*arguments)
