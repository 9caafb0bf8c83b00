"""Instructions in plain LLVM IR, so that any machine can run the lane orders of others."""

import contextlib

import metasched as ms
from metasched.instructions import table
from metasched.instructions.products import dot_products

_WIDENING = {"uint8": ("i8", "zext"), "int8": ("i8", "sext"), "int16": ("i16", "sext")}


def spelled(first, second, counts, orders):
    """For each term, `orders` has the lanes of `a` and those of `b` that the totals multiply."""
    totals, lines, last = f"<{len(orders[0][0])} x i32>", [], "%total"
    for term, picks in enumerate(orders):
        for name, dtype, count, lanes in zip("ab", (first, second), counts, picks, strict=True):
            element, widen = _WIDENING[dtype]
            whole, mask = f"<{count} x {element}>", ", ".join(f"i32 {lane}" for lane in lanes)
            lines += [
                f"%{name}{term} = shufflevector {whole} %{name}, {whole} poison, {totals} <{mask}>",
                f"%w{name}{term} = {widen} <{len(lanes)} x {element}> %{name}{term} to {totals}",
            ]
        lines += [f"%p{term} = mul {totals} %wa{term}, %wb{term}"]
        lines += [f"%s{term} = add {totals} {last}, %p{term}"]
        last = f"%s{term}"
    return "\n".join([*lines, f"ret {totals} {last}"])


def four_bytes(lanes=16, first="uint8", second="int8"):
    """Like `vpdpbusd` and `sdot`."""
    orders = [[range(term, 4 * lanes, 4)] * 2 for term in range(4)]
    spelling = spelled(first, second, [4 * lanes] * 2, orders)
    return ms.Instruction("four_bytes", dot_products(lanes, 4, first, second), spelling)


def small_matrices(rows=2, columns=8, terms=4, first="uint8", second="int8"):
    """Like `smmla`, but with `b` stored by rows."""
    a = ms.placeholder((rows, terms), first, name="a")
    b = ms.placeholder((terms, columns), second, name="b")
    k = ms.reduce_axis(terms)
    total = ms.compute(
        (rows, columns), lambda i, j: ms.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), k)
    )
    points = [(i, j) for i in range(rows) for j in range(columns)]
    orders = [
        ([i * terms + term for i, _ in points], [term * columns + j for _, j in points])
        for term in range(terms)
    ]
    spelling = spelled(first, second, [rows * terms, terms * columns], orders)
    return ms.Instruction("small_matrices", ms.Workload([a, b], [total]), spelling)


@contextlib.contextmanager
def using(instruction):
    """Added and tested as a user's is, but only for the block."""
    before = dict(table._added)
    try:
        ms.add_instruction(instruction)
        yield instruction
    finally:
        table._added.clear()
        table._added.update(before)
