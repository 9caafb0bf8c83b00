"""The passes over loops, memories and threads, each by the tree's text before and after it."""

from functools import partial

from metasched.codegen.cuda.barriers import place_barriers
from metasched.codegen.cuda.divergence import converge
from metasched.codegen.passes.bounds import tighten_bounds
from metasched.codegen.passes.conditions import share_conditions
from metasched.codegen.passes.hoisting import hoist_indices
from metasched.codegen.passes.parallel import share_out_loops
from metasched.codegen.passes.prefetches import place_prefetches
from metasched.codegen.passes.storage import ScratchLayout, place_memories
from metasched.codegen.passes.tiles import version_register_tiles, version_unrolled_tiles
from metasched.codegen.passes.unrolling import unroll_loops
from metasched.codegen.statements import Barrier, Space, allocate, block, branch
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Const
from support.trees import assert_pass, below, load, memory, over, store, total, variable

A, B = memory("A"), memory("B")
IDS = memory("ids", dtype="int64")
ZERO = Const(0, DType.FLOAT32)
i, j, n = variable("i", 4), variable("j", 100), variable("n", 1000)
lane = variable("lane", 8)


def copy(*terms):
    return store(B, terms, load(A, *terms))


def guarded_copy(limit, *terms):
    return branch(below(total(*terms), limit), copy(*terms))


def test_a_tail_of_one_size_gets_a_copy_with_a_fixed_guard():
    tree = over(i, over(lane, guarded_copy(27, (i, 8), lane), "vector"))
    assert_pass(
        version_register_tiles,
        tree,
        """
        for i in range(0, 4):
          vector for lane in range(0, 8):
            if i * 8 + lane < 27:
              B[i * 8 + lane] = A[i * 8 + lane]
        """,
        """
        for i in range(0, 4):
          if i * 8 < 20:
            vector for lane in range(0, 8):
              B[i * 8 + lane] = A[i * 8 + lane]
          else:
            vector for lane in range(0, 8):
              if lane < 3:
                B[i * 8 + lane] = A[i * 8 + lane]
        """,
    )


def test_tails_of_many_sizes_share_the_general_copy():
    tree = over(i, over(lane, guarded_copy(n, (i, 8), lane), "vector"))
    assert_pass(
        version_register_tiles,
        tree,
        """
        for i in range(0, 4):
          vector for lane in range(0, 8):
            if i * 8 + lane < n:
              B[i * 8 + lane] = A[i * 8 + lane]
        """,
        """
        for i in range(0, 4):
          if i * 8 < n - 7:
            vector for lane in range(0, 8):
              B[i * 8 + lane] = A[i * 8 + lane]
          else:
            vector for lane in range(0, 8):
              if i * 8 + lane < n:
                B[i * 8 + lane] = A[i * 8 + lane]
        """,
    )


def test_an_unrolled_tile_gets_a_copy_without_guards():
    tree = over(i, guarded_copy(n, (j, 4), i), "unrolled")
    assert_pass(
        version_unrolled_tiles,
        tree,
        """
        unrolled for i in range(0, 4):
          if j * 4 + i < n:
            B[j * 4 + i] = A[j * 4 + i]
        """,
        """
        if j * 4 < n - 3:
          unrolled for i in range(0, 4):
            B[j * 4 + i] = A[j * 4 + i]
        else:
          unrolled for i in range(0, 4):
            if j * 4 + i < n:
              B[j * 4 + i] = A[j * 4 + i]
        """,
    )


def test_a_tile_with_a_barrier_gets_no_copy():
    tree = over(i, block([guarded_copy(n, (j, 4), i), Barrier()]), "unrolled")
    assert version_unrolled_tiles(tree) == tree


def test_a_test_that_fills_a_loop_becomes_its_bounds():
    tree = over(j, branch(below(j, n), copy(j), store(B, [j], ZERO)))
    assert_pass(
        tighten_bounds,
        tree,
        """
        for j in range(0, 100):
          if j < n:
            B[j] = A[j]
          else:
            B[j] = 0.0
        """,
        """
        for j in range(0, minimum(100, n)):
          B[j] = A[j]
        for j in range(n, 100):
          B[j] = 0.0
        """,
    )


def test_unrolling_folds_offsets_and_guards():
    tree = over(i, guarded_copy(5, (i, 2)), "unrolled")
    assert_pass(
        unroll_loops,
        tree,
        """
        unrolled for i in range(0, 4):
          if i * 2 < 5:
            B[i * 2] = A[i * 2]
        """,
        """
        B[0] = A[0]
        B[2] = A[2]
        B[4] = A[4]
        """,
    )


def test_a_cache_line_is_asked_for_once():
    stores = [store(B, [j, x], ZERO, prefetched=(load(A, j, x),)) for x in (0, 8, 16)]
    tree = over(j, block(stores))
    assert_pass(
        place_prefetches,
        tree,
        """
        for j in range(0, 100):
          B[j] = 0.0  # prefetch A[j]
          B[j + 8] = 0.0  # prefetch A[j + 8]
          B[j + 16] = 0.0  # prefetch A[j + 16]
        """,
        """
        for j in range(0, 100):
          prefetch A[j]
          B[j] = 0.0
          B[j + 8] = 0.0
          prefetch A[j + 16]
          B[j + 16] = 0.0
        """,
    )


def test_only_the_outermost_parallel_loop_goes_to_the_pool():
    tree = over(i, over(j, copy((i, 100), j), "parallel"), "parallel")
    assert_pass(
        partial(share_out_loops, threads=2),
        tree,
        """
        parallel for i in range(0, 4):
          parallel for j in range(0, 100):
            B[i * 100 + j] = A[i * 100 + j]
        """,
        """
        parallel first, stop of range(0, 4) on worker:
          for i in range(first, stop):
            for j in range(0, 100):
              B[i * 100 + j] = A[i * 100 + j]
        """,
    )


def test_one_thread_needs_no_pool():
    tree = over(j, copy(j), "parallel")
    assert_pass(
        partial(share_out_loops, threads=1),
        tree,
        """
        parallel for j in range(0, 100):
          B[j] = A[j]
        """,
        """
        for j in range(0, 100):
          B[j] = A[j]
        """,
    )


def test_small_memories_go_on_the_stack_and_each_thread_has_its_own_scratch():
    small, large = memory("small", 8, space=Space.LOCAL), memory("large", 500, space=Space.LOCAL)
    body = allocate([small, large], store(large, [0], load(small, 0)))
    tree = share_out_loops(over(j, body, "parallel"), threads=2)
    assert_pass(
        partial(place_memories, scratch=ScratchLayout()),
        tree,
        """
        parallel first, stop of range(0, 100) on worker:
          for j in range(first, stop):
            allocate small: float32[8]
            allocate large: float32[500]
            large[0] = small[0]
        """,
        """
        parallel first, stop of range(0, 100) on worker:
          allocate small: float32[8]
          large = &scratch[worker * 2048]
          for j in range(first, stop):
            large[0] = small[0]
        """,
    )


def test_each_part_of_an_index_moves_to_its_own_loop():
    tree = over(i, over(j, block([copy((i, 200), (j, 2)), copy((i, 200), (j, 2), 1)])))
    assert_pass(
        hoist_indices,
        tree,
        """
        for i in range(0, 4):
          for j in range(0, 100):
            B[i * 200 + j * 2] = A[i * 200 + j * 2]
            B[i * 200 + j * 2 + 1] = A[i * 200 + j * 2 + 1]
        """,
        """
        for i in range(0, 4):
          t = i * 200
          for j in range(0, 100):
            A.1 = &A[t + j * 2]
            B.1 = &B[t + j * 2]
            B.1[0] = A.1[0]
            B.1[1] = A.1[1]
        """,
    )


def test_an_index_leaves_a_branch_but_a_load_does_not():
    from_data = store(B, [(i, 3)], load(A, load(IDS, i), (i, 5)))
    tree = over(i, over(j, branch(below(j, n), from_data)))
    assert_pass(
        hoist_indices,
        tree,
        """
        for i in range(0, 4):
          for j in range(0, 100):
            if j < n:
              B[i * 3] = A[i * 5 + ids[i]]
        """,
        """
        for i in range(0, 4):
          ids.1 = &ids[i]
          t = i * 5
          B.1 = &B[i * 3]
          for j in range(0, 100):
            if (n - j + -1) >= 0:
              B.1[0] = A[t + ids.1[0]]
        """,
    )


def test_nothing_is_hoisted_out_of_a_threads_work():
    tree = share_out_loops(over(i, over(j, copy((i, 100), j), "parallel")), threads=2)
    assert_pass(
        hoist_indices,
        tree,
        """
        for i in range(0, 4):
          parallel first, stop of range(0, 100) on worker:
            for j in range(first, stop):
              B[i * 100 + j] = A[i * 100 + j]
        """,
        """
        for i in range(0, 4):
          parallel first, stop of range(0, 100) on worker:
            t = i * 100
            for j in range(first, stop):
              A.1 = &A[t + j]
              B.1 = &B[t + j]
              B.1[0] = A.1[0]
        """,
    )


def test_a_barrier_parts_a_write_from_a_read():
    tile = memory("tile", 4, space=Space.SHARED)
    tree = over(
        j, block([store(tile, [i], load(A, j, i)), store(B, [j, i], load(tile, 3, (i, -1)))])
    )
    assert_pass(
        partial(place_barriers, threads=4, exempt=set()),
        tree,
        """
        for j in range(0, 100):
          tile[i] = A[i + j]
          B[i + j] = tile[-i + 3]
        """,
        """
        for j in range(0, 100):
          tile[i] = A[i + j]
          barrier
          B[i + j] = tile[-i + 3]
          barrier
        """,
    )


def test_a_threads_test_moves_off_a_barrier():
    tree = branch(below(i, 3), block([copy(i), Barrier(), copy(i, 4)]))
    assert_pass(
        partial(converge, threads={i}),
        tree,
        """
        if i < 3:
          B[i] = A[i]
          barrier
          B[i + 4] = A[i + 4]
        """,
        """
        if i < 3:
          B[i] = A[i]
        barrier
        if i < 3:
          B[i + 4] = A[i + 4]
        """,
    )


def test_the_elements_of_an_aligned_vector_share_a_test():
    tree = block([guarded_copy((n, 2), (j, 2), x) for x in (0, 1)])
    assert_pass(
        share_conditions,
        tree,
        """
        if j * 2 < n * 2:
          B[j * 2] = A[j * 2]
        if j * 2 < n * 2 - 1:
          B[j * 2 + 1] = A[j * 2 + 1]
        """,
        """
        if j < n:
          B[j * 2] = A[j * 2]
          B[j * 2 + 1] = A[j * 2 + 1]
        """,
    )
