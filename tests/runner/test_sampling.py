"""A large workload's reference is computed in cells, and a dropped tile still fails anywhere."""

import random
from contextlib import closing, suppress
from functools import partial

import numpy as np
import pytest

import metasched as ms
from fuzz.workloads import load, random_arguments, random_workload
from metasched.ir.reference.evaluation import run_stages
from metasched.ir.reference.exact import Exact
from metasched.ir.reference.slicing import Slice
from metasched.ir.sizes import solve_dims
from metasched.runner import cpu
from metasched.runner.checker import Expectation
from metasched.runner.cpu import CpuRunner
from metasched.runner.data import make_example
from metasched.runner.sampling import cell_shapes
from support import planted
from support.checking import small_integers
from support.workloads import over_rows


def attention(heads, tokens, width=64):
    q, k, v = (ms.placeholder((1, heads, tokens, width)) for _ in range(3))
    return ms.Workload([q, k, v], [ms.ops.attention(q, k, v, causal=True)])


@pytest.mark.large
@pytest.mark.filterwarnings("ignore::metasched.TuningWarning")
def test_a_slice_of_the_reference_equals_that_part_of_the_whole():
    compared = 0
    for seed in range(100):
        rng = random.Random(seed)
        workload = load(random_workload(rng))
        arrays, dims = random_arguments(workload, seed)
        dims = solve_dims(workload, [array.shape for array in arrays], dims)
        with suppress(ms.BoundsError):
            whole = run_stages(workload, arrays, dims, Exact(), workload.outputs).tensors
            output = rng.choice(workload.outputs)
            (expected,) = whole[output]
            if expected.size:
                ends = [sorted(rng.choices(range(size), k=2)) for size in expected.shape]
                box = tuple(range(first, last + 1) for first, last in ends)
                boxes = Slice(workload, dims, output, box).boxes
                (part,) = run_stages(workload, arrays, dims, Exact(), [output], boxes).tensors[
                    output
                ]
                wanted = expected[np.ix_(*box)].astype(float)
                np.testing.assert_allclose(
                    part.astype(float), wanted, 1e-5, 1e-5, err_msg=str(seed)
                )
                compared += 1
    assert compared > 60


def test_only_a_slow_reference_that_can_be_cut_gets_cells():
    assert cell_shapes(attention(2, 256), {}) is None
    ((_, heads, rows, width),) = cell_shapes(attention(8, 8192), {})
    assert (heads, width) == (1, 64) and rows <= 256
    x, (i, j) = ms.placeholder((40_000,)), map(ms.reduce_axis, (40_000, 40_000))
    one_number = ms.compute((), lambda: ms.sum(ms.abs(x[i] - x[j]), [i, j]))
    assert cell_shapes(ms.Workload([x], [one_number]), {}) is None


@pytest.fixture
def judged():
    """An expectation with 64 cells, and the right output."""
    workload = attention(2, 128, 8)
    arrays = small_integers(workload)
    return Expectation(workload, arrays, None, [(1, 1, 4, 8)]), workload.reference(*arrays)


def with_a_wrong_tile(output, head, row, value=0):
    wrong = output.copy()
    wrong[0, head, row, 2:6] = value
    return wrong


def test_a_wrong_tile_fails_in_every_cell(judged):
    expectation, right = judged
    assert expectation.mismatch(right) is None
    for head, row in np.ndindex(2, 32):
        problem = expectation.mismatch(with_a_wrong_tile(right, head, 4 * row + 1, 3.5))
        assert f"[0, {head}, {4 * row + 1}, 2] is 3.5" in problem
    assert expectation.mismatch(right) is None


def test_rounding_costs_few_cells_and_hides_no_fault(judged):
    expectation, right = judged
    assert expectation.mismatch(right) is None
    assert expectation.mismatch(np.nextafter(right, np.float32(9))) is None
    assert len(expectation._judges[0]._cells) < 10
    slightly_wrong = right.copy()
    slightly_wrong[0, 1, 50] *= 1.01
    assert expectation.mismatch(slightly_wrong)


def test_poison_fails_even_in_the_first_candidate(judged):
    expectation, right = judged
    assert "is nan" in expectation.mismatch(with_a_wrong_tile(right, 1, 50, np.nan))


@pytest.mark.large
def test_a_wrong_first_candidate_fails_once_another_has_run(judged):
    expectation, right = judged
    wrong = with_a_wrong_tile(right, 1, 50, 3.5)
    assert expectation.mismatch(wrong) is None
    assert expectation.mismatch_elsewhere([wrong])
    assert expectation.mismatch(right) is None
    assert expectation.mismatch(wrong)
    assert expectation.mismatch_elsewhere([right]) is None


def test_integers_that_are_left_unwritten_fail():
    workload = over_rows(ms.sum, (64, 5), "uint8")
    arrays = small_integers(workload)
    expectation, right = Expectation(workload, arrays, None, [(1,)]), workload.reference(*arrays)
    assert expectation.mismatch(right) is None
    for row in range(64):
        output = np.empty_like(right)
        expectation.poison([output])
        output[np.arange(64) != row] = np.delete(right, row)
        assert expectation.mismatch(output)


def test_a_tie_of_argmax_is_judged_inside_a_cell():
    a = np.tile(np.float32([1, 5, 0, 5]), (8, 1))
    a[:7] = [9, 0, 0, 0]
    x, k = ms.placeholder(a.shape), ms.reduce_axis(4)
    workload = ms.Workload([x], [ms.compute((8,), lambda i: ms.argmax(ms.exp(x[i, k]), k))[0]])
    expectation = Expectation(workload, [a], None, [(2,)])
    verdicts = [expectation.mismatch(np.int64([0] * 7 + [index])) for index in range(4)]
    assert [verdict is None for verdict in verdicts] == [False, True, False, True]


def test_a_bad_index_outside_the_first_cells_is_an_error():
    table, picks = ms.placeholder((10,)), ms.placeholder((100,), "int64", "picks")
    workload = ms.Workload([table, picks], [ms.compute((100,), lambda i: table[picks[i]])])
    indices = np.where(np.arange(100) == 37, 10, 0)
    with pytest.raises(ms.BoundsError, match=r"picks\[37\] = 10"):
        Expectation(workload, [np.zeros(10, np.float32), indices], None, [(1,)])


@pytest.mark.large
def test_a_large_attention_is_ready_without_its_scores():
    example = make_example(attention(8, 8192), None, {}, 0)
    assert example.expectation.sharpness > 0.9


@pytest.fixture
def spoiled(monkeypatch):
    """A workload with cells, whose candidates go wrong outside the first of them if so marked."""
    runner = partial(CpuRunner, generate=planted.generate_with_one_wrong_element)
    monkeypatch.setattr(cpu, "CpuRunner", runner)
    x, w, k = ms.placeholder((1280, 96)), ms.placeholder((1024, 96)), ms.reduce_axis(96)
    distances = ms.compute((1280, 1024), lambda i, j: ms.sum(ms.abs(x[i, k] - w[j, k]), k), "y")
    workload = ms.Workload([x, w], [distances])
    assert cell_shapes(workload, {})
    return workload


@pytest.mark.parametrize(
    "marks", [["wrong", "sound"], pytest.param(["wrong"], marks=pytest.mark.large)]
)
def test_a_search_that_stops_after_a_wrong_first_candidate_leaves_no_good_record(spoiled, marks):
    def interrupt(progress):
        if progress.trials:
            raise KeyboardInterrupt

    with pytest.warns(ms.TuningWarning, match=r"\[1205, 647\] is 0.5"), suppress(KeyboardInterrupt):
        ms.tune(spoiled, trials=2, rules=[planted.Mark(marks)], seed=0, progress=interrupt)
    assert not ms.compile(spoiled).tuned


@pytest.mark.large
@pytest.mark.parametrize(
    ("marks", "failures"),
    [
        (["sound", "wrong"], [None, "wrong"]),
        (["wrong", "crash", "build", "sound"], ["wrong", "crash", "build", None]),
        (["sound", "crash", "wrong"], [None, "crash", "wrong"]),
    ],
)
def test_each_candidate_gets_its_own_verdict_whoever_is_its_witness(spoiled, marks, failures):
    schedules = [ms.Schedule(spoiled) for _ in marks]
    for schedule, mark in zip(schedules, marks, strict=True):
        schedule.annotate("y", "fault", mark)
    with closing(cpu.CpuRunner(spoiled, ms.Target("cpu"))) as runner:
        runner.expect({each.trace: 1 for each in schedules})
        records = [runner.next_record(None, float("inf")) for _ in marks]
    assert [record.error and record.error.kind for record in records] == failures


@pytest.mark.parametrize("random_signs", [False, True])
def test_winograds_bound_is_computed_in_cells_too(random_signs):
    image, weights = ms.placeholder((1, 20, 20, 8)), ms.placeholder((3, 3, 8, 8))
    workload = ms.Workload([image, weights], [ms.ops.conv2d(image, weights)], winograd=True)
    arrays = [each if random_signs else np.abs(each) + 1 for each in small_integers(workload)]
    signed, cells = workload.inputs if random_signs else (), [(1, 3, 6, 4)]
    expectation = Expectation(workload, arrays, None, cells, winograd=True, random_signs=signed)
    right = workload.reference(*arrays)
    assert expectation.mismatch(right * np.float32(1 + 1e-6)) is None
    assert expectation.mismatch_elsewhere([right]) is None
    assert expectation.mismatch(with_a_wrong_tile(right, 2, 7))
