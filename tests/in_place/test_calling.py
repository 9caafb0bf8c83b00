import ctypes
import functools

import numpy as np
import pytest

import metasched as ms
from metasched.runner.cpu_bench import Built, CpuBench
from metasched.runner.data import make_example
from metasched.runtime.jit import loadable_object
from support.checking import small_integers
from support.guarded import GPU
from support.workloads import momentum_step

STEP = momentum_step(ms.dim("n", 20))


@functools.cache
def step(target="cpu"):
    kernel = ms.compile(STEP, target)
    return kernel if target == "cpu" else ms.testing.emulate(kernel.schedule)


def assert_steps(call, w, g, v):
    """Often enough to reach the quick path."""
    for _ in range(4):
        expected = STEP.reference(*map(np.array, (w, g, v)))
        results = call(w, g, v)
        assert results[0] is w and results[1] is v
        np.testing.assert_equal(tuple(map(np.asarray, results)), expected)


def counter():
    table, at = ms.placeholder((3,), name="table"), ms.placeholder((), "int32", "at", values=(0, 3))
    following, picked = ms.compute((), lambda: at[()] + 1), ms.compute((), lambda: table[at[()]])
    return ms.Workload([table, at], [following, picked], in_place={following: at})


@pytest.mark.parametrize("target", ["cpu", GPU])
def test_the_arguments_are_the_results(target):
    assert_steps(step(target), *small_integers(STEP))


def test_repeated_calls_take_the_quick_path(monkeypatch):
    kernel, arrays = step(), small_integers(STEP)
    assert_steps(kernel, *arrays)
    monkeypatch.setattr(kernel, "_run", None)
    assert_steps(kernel, *arrays)


def test_out_holds_the_updated_array_or_none():
    w, g, v = small_integers(STEP)
    total = np.zeros((), "float32")
    assert_steps(functools.partial(step(), out=(w, None, total)), w, g, v)
    assert step()(w, g, v, out=[None, v, total])[2] is total
    with pytest.raises(ms.ArgumentError, match="updates 'w' in place"):
        step()(w, g, v, out=(w.copy(), v, total))


def test_a_bound_input_moves_the_others_up():
    w, g, v = small_integers(STEP)
    bound = step().bind(g=g)
    assert_steps(lambda w, g, v: bound(w, v=v), w, g, v)
    with pytest.raises(ms.ArgumentError, match="cannot be bound"):
        step().bind(w=w)


def test_strided_arrays_that_interleave():
    both = np.arange(40, dtype="float32")
    assert_steps(step(), both[::2], np.ones(20, "float32"), both[1::2])


def test_an_input_that_overlaps_is_read_as_it_was():
    memory = np.arange(21, dtype="float32")
    assert_steps(step(), memory[1:], memory[:-1], np.ones(20, "float32"))


def test_arrays_that_cannot_be_updated_are_refused_untouched():
    w, g, v = small_integers(STEP)
    assert_steps(step(), w, g, v)
    fixed, before = w.copy(), w.copy()
    fixed.flags.writeable = False
    repeated = np.lib.stride_tricks.as_strided(v, strides=(0,))
    for bad, cause in ((fixed, "'v' is read-only"), (w, "overlap 'v'"), (repeated, "broadcast")):
        with pytest.raises(ms.ArgumentError, match=cause):
            step()(w, g, bad)
    with pytest.raises(ms.ArgumentError, match="takes 3 inputs"):
        step()(w)
    np.testing.assert_equal(w, before)


def test_another_librarys_array():
    class Lent:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    w, g, v = small_integers(STEP)
    expected, lent = STEP.reference(w, g, v), Lent(w)
    assert step()(lent, g, v)[0] is lent
    np.testing.assert_equal(w, expected[0])


def test_a_broken_bound_leaves_the_array():
    kernel, table, at = ms.compile(counter()), np.float32([5, 6, 7]), np.zeros((), "int32")
    assert [kernel(table, at)[1] for _ in range(3)] == [5, 6, 7]
    with pytest.raises(ms.BoundsError, match="3"):
        kernel(table, at)
    assert at == 3


def test_a_profile_changes_no_argument():
    w, g, v = small_integers(STEP)
    assert step().profile(w, g, v=v, out=(w, v, np.zeros((), "float32")), runs=1).seconds > 0
    np.testing.assert_equal([w, g, v], small_integers(STEP))


def test_timed_runs_start_from_the_same_contents():
    """The counter would leave its table within three runs."""
    workload, target = counter(), ms.Target("cpu")
    program = ms.compile(workload)._program
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("metasched.runner.cpu_bench._limit_growth", lambda allowance: None)
        bench = CpuBench(workload, target, make_example(workload, None, {}, 0))
    bench.load(0, Built(program, loadable_object(program.source, target)))
    for _ in range(2):
        first = bench.first_run(0)
        bench.check()
        assert bench.time(0, first, None).latency > 0


@pytest.mark.large
def test_tuning():
    arrays = small_integers(STEP)
    kernel = ms.tune(STEP, trials=3, inputs=arrays).kernel
    np.testing.assert_equal(arrays, small_integers(STEP))
    assert kernel.tuned
    assert_steps(kernel, *arrays)


def test_an_export_takes_the_array_once(tmp_path):
    w, g, v = small_integers(STEP)
    step().bind(g=g).export(tmp_path / "step.so", "step")
    assert (
        "    float *in1 /* v: float32[n], updated in place */" in (tmp_path / "step.h").read_text()
    )
    total, expected = np.zeros((), "float32"), STEP.reference(w, g, v)
    pointers = [ctypes.c_void_p(each.ctypes.data) for each in (w, v, total)]
    assert ctypes.CDLL(tmp_path / "step.so").step(*pointers, ctypes.c_int64(20)) == 0
    np.testing.assert_equal((w, v, total), expected)
    loaded = ms.load(tmp_path / "step.so")
    assert_steps(lambda w, g, v: loaded(w, v), w, g, v)


@pytest.mark.large
def test_pytorch_learns_of_the_change():
    torch = pytest.importorskip("torch")
    w, g, v = map(torch.from_numpy, small_integers(STEP))
    version = w._version
    assert isinstance(step()(w, g, v)[2], torch.Tensor)
    assert w._version > version
    operator = step().as_torch_op("tests::momentum")
    torch.library.opcheck(operator, (w, g, v), test_utils=("test_schema", "test_faketensor"))
    expected = STEP.reference(w, g, v)
    compiled = torch.compile(lambda *x: operator(*x) + w[0], fullgraph=True, backend="aot_eager")
    assert compiled(w, g, v) == expected[2] + expected[0][0]
    np.testing.assert_equal(v.numpy(), expected[1])
