"""The passes that make vector code, each by the tree's text before and after it."""

from functools import partial

from metasched.codegen.passes.masks import mask_lanes
from metasched.codegen.passes.narrowing import narrow_indices
from metasched.codegen.passes.speculation import protect_loads
from metasched.codegen.passes.transposing import transpose_in_registers
from metasched.codegen.passes.vectorizing import vectorize_loops
from metasched.codegen.statements import Space, block, branch
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import cast, select
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Const
from support.trees import assert_pass, below, load, memory, over, store, total, variable

A, B = memory("A"), memory("B")
IDS = memory("ids", dtype="int64")
ZERO = Const(0, DType.FLOAT32)
i, j, n = variable("i", 4), variable("j", 100), variable("n", 1000)
lane = variable("lane", 8)

vectorize = partial(vectorize_loops, quick_masked_stores=False)


def copy(*terms):
    return store(B, terms, load(A, *terms))


def guarded_copy(limit, *terms):
    return branch(below(total(*terms), limit), copy(*terms))


def test_a_load_under_where_tests_its_offset():
    tree = store(B, [j], select(below(j, n), load(A, j, -1), ZERO))
    assert_pass(
        protect_loads,
        tree,
        """
        B[j] = where(j < n, A[j - 1], 0.0)
        """,
        """
        B[j] = where(j < n, A[j - 1 if j >= 1], 0.0)
        """,
    )


def test_a_full_vector_at_an_index_from_data_has_one_test():
    tree = over(lane, store(B, [lane], load(A, load(IDS, j), lane)), "vector")
    assert_pass(
        protect_loads,
        tree,
        """
        vector for lane in range(0, 8):
          B[lane] = A[ids[j] + lane]
        """,
        """
        vector for lane in range(0, 8):
          B[lane] = A[ids[j] + lane if (ids[j] >= 0) & (ids[j] < 993)]
        """,
    )


def test_a_partial_vector_at_an_index_from_data_tests_each_lane():
    row = store(B, [lane], load(A, load(IDS, j), lane))
    tree = over(lane, branch(below(lane, 5), row), "vector")
    assert_pass(
        protect_loads,
        tree,
        """
        vector for lane in range(0, 8):
          if lane < 5:
            B[lane] = A[ids[j] + lane]
        """,
        """
        vector for lane in range(0, 8):
          if lane < 5:
            B[lane] = A[ids[j] + lane if (ids[j] + lane >= 0) & (ids[j] + lane < 1000)]
        """,
    )


def test_a_load_from_memory_that_may_be_unwritten_is_frozen():
    local = memory("local", 100, space=Space.LOCAL)
    tree = store(B, [j], select(below(j, n), load(local, j), ZERO))
    assert_pass(
        protect_loads,
        tree,
        """
        B[j] = where(j < n, local[j], 0.0)
        """,
        """
        B[j] = where(j < n, freeze(local[j]), 0.0)
        """,
    )


def test_a_fixed_test_of_the_lane_becomes_a_mask():
    tree = over(lane, guarded_copy(5, lane), "vector")
    assert_pass(
        mask_lanes,
        tree,
        """
        vector for lane in range(0, 8):
          if lane < 5:
            B[lane] = A[lane]
        """,
        """
        vector for lane in range(0, 8):
          B[lane if lane < 5] = A[lane if lane < 5]
        """,
    )


def test_a_mask_that_may_be_empty_is_tested_first():
    tree = over(lane, branch(below(lane, n), store(B, [lane], load(A, j))), "vector")
    assert_pass(
        mask_lanes,
        tree,
        """
        vector for lane in range(0, 8):
          if lane < n:
            B[lane] = A[j]
        """,
        """
        vector for lane in range(0, 8):
          if any(lane < n):
            B[lane if lane < n] = A[j]
        """,
    )


def test_a_mask_that_has_its_first_lane_needs_no_test():
    tree = over(lane, branch(below(lane, total(n, 1)), store(B, [lane], load(A, j))), "vector")
    assert_pass(
        mask_lanes,
        tree,
        """
        vector for lane in range(0, 8):
          if lane < n + 1:
            B[lane] = A[j]
        """,
        """
        vector for lane in range(0, 8):
          B[lane if lane < n + 1] = A[j]
        """,
    )


def test_lanes_that_are_off_keep_their_totals():
    totals = memory("totals", 8, space=Space.LANES)
    tree = over(lane, branch(below(lane, 5), store(totals, [lane], load(A, lane))), "vector")
    assert_pass(
        mask_lanes,
        tree,
        """
        vector for lane in range(0, 8):
          if lane < 5:
            totals[lane] = A[lane]
        """,
        """
        vector for lane in range(0, 8):
          totals[lane] = where(lane < 5, A[lane if lane < 5], totals[lane])
        """,
    )


def test_each_kind_of_read_has_its_own_load():
    offsets = [j, total(j, lane), total((lane, 2)), total(9, (lane, -1)), total((lane, 9))]
    offsets += [index.floordiv(lane, Const(3)), load(IDS, lane)]
    tree = over(lane, block([store(B, [lane], load(A, x)) for x in offsets]), "vector")
    assert_pass(
        vectorize,
        tree,
        """
        vector for lane in range(0, 8):
          B[lane] = A[j]
          B[lane] = A[j + lane]
          B[lane] = A[lane * 2]
          B[lane] = A[-lane + 9]
          B[lane] = A[lane * 9]
          B[lane] = A[lane // 3]
          B[lane] = A[ids[lane]]
        """,
        """
        B[0 : +8] = A[j]
        B[0 : +8] = A[j : +8]
        B[0 : +8] = shuffle(shuffle(A[0 : +8], A[7 : +8], [0, 2, 9, 11, 4, 6, 13, 15]), \
[0, 1, 4, 5, 2, 3, 6, 7])
        B[0 : +8] = A[9 : +8 by -1]
        B[0 : +8] = A[0 : gather int32(ramp(8) * 9)]
        B[0 : +8] = shuffle(A[0 : +2], A[1 : +2], [0, 0, 0, 1, 1, 1, 3, 3])
        B[0 : +8] = A[0 : gather ids[0 : +8]]
        """,
    )


def test_a_strided_write_is_a_scatter():
    tree = over(lane, store(B, [j, (lane, 2)], cast(lane, DType.FLOAT32)), "vector")
    assert_pass(
        vectorize,
        tree,
        """
        vector for lane in range(0, 8):
          B[lane * 2 + j] = float32(lane)
        """,
        """
        B[j : scatter int32(ramp(8) * 2)] = float32(ramp(8))
        """,
    )


def test_the_first_lanes_are_stored_without_a_mask():
    tree = mask_lanes(over(lane, guarded_copy(5, lane), "vector"))
    assert_pass(
        vectorize,
        tree,
        """
        vector for lane in range(0, 8):
          B[lane if lane < 5] = A[lane if lane < 5]
        """,
        """
        B[0 : +5] = A[0 : +8 if ramp(8) < 5]
        """,
    )


def test_the_mask_stays_where_masked_stores_are_quick():
    tree = mask_lanes(over(lane, guarded_copy(5, lane), "vector"))
    assert_pass(
        partial(vectorize_loops, quick_masked_stores=True),
        tree,
        """
        vector for lane in range(0, 8):
          B[lane if lane < 5] = A[lane if lane < 5]
        """,
        """
        B[0 : +8 if ramp(8) < 5] = A[0 : +8 if ramp(8) < 5]
        """,
    )


def test_indices_are_compared_and_converted_in_32_bits():
    flags, position = memory("flags", dtype="bool"), total(j, lane)
    stores = [store(flags, [lane], below(position, n)), store(B, [lane], cast(position, B.dtype))]
    tree = vectorize(over(lane, block(stores), "vector"))
    assert_pass(
        narrow_indices,
        tree,
        """
        flags[0 : +8] = j + ramp(8) < n
        B[0 : +8] = float32(j + ramp(8))
        """,
        """
        flags[0 : +8] = 0 <= int32(n - j - 1) + int32(-ramp(8))
        B[0 : +8] = float32(int32(j) + int32(ramp(8)))
        """,
    )


def test_neighbouring_gathers_become_loads_and_shuffles():
    source, target, pair = (
        memory("A", dtype="float64"),
        memory("B", dtype="float64"),
        variable("x", 2),
    )
    rows = [store(target, [2 * row, pair], load(source, row, (pair, 10))) for row in (0, 1)]
    tree = vectorize(over(pair, block(rows), "vector"))
    assert_pass(
        transpose_in_registers,
        tree,
        """
        B[0 : +2] = A[0 : gather int32(ramp(2) * 10)]
        B[2 : +2] = A[1 : gather int32(ramp(2) * 10)]
        """,
        """
        v = A[0 : +2]
        v.1 = A[10 : +2]
        v.2 = shuffle(v, v.1, [0, 2])
        v.3 = shuffle(v, v.1, [1, 3])
        B[0 : +2] = v.2
        B[2 : +2] = v.3
        """,
    )


def test_neighbouring_scatters_become_shuffles_and_stores():
    source, target, pair = (
        memory("A", dtype="float64"),
        memory("B", dtype="float64"),
        variable("x", 2),
    )
    rows = [store(target, [row, (pair, 10)], load(source, 2 * row, pair)) for row in (0, 1)]
    tree = vectorize(over(pair, block(rows), "vector"))
    assert_pass(
        transpose_in_registers,
        tree,
        """
        B[0 : scatter int32(ramp(2) * 10)] = A[0 : +2]
        B[1 : scatter int32(ramp(2) * 10)] = A[2 : +2]
        """,
        """
        v = A[0 : +2]
        v.1 = A[2 : +2]
        v.2 = shuffle(v, v.1, [0, 2])
        v.3 = shuffle(v, v.1, [1, 3])
        B[0 : +2] = shuffle(v.2, [0, 1])
        B[10 : +2] = shuffle(v.3, [0, 1])
        """,
    )


def test_gathers_from_a_memory_that_changes_stay():
    both, pair = memory("A", dtype="float64"), variable("x", 2)
    rows = [store(both, [2 * row, pair], load(both, row, (pair, 10))) for row in (0, 1)]
    tree = vectorize(over(pair, block(rows), "vector"))
    assert transpose_in_registers(tree) == tree
