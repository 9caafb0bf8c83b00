"""The meanings that the built-in instructions share."""

from functools import cache

from metasched.ir.expr import Expr
from metasched.ir.language import reductions
from metasched.ir.language.compute import compute
from metasched.ir.placeholders import placeholder
from metasched.workload import Workload

BYTE_TYPES = {"u8s8": ("uint8", "int8"), "s8s8": ("int8", "int8"), "u8u8": ("uint8", "uint8")}


@cache
def dot_products(lanes: int, terms: int, first: str, second: str, total: str = "int32") -> Workload:
    """Each lane adds up the products of its own few elements of `a` and `b`."""
    a, b = (
        placeholder((lanes, terms), first, name="a"),
        placeholder((lanes, terms), second, name="b"),
    )
    k = reductions.reduce_axis(terms)

    def element(i: Expr) -> Expr:
        return reductions.sum(a[i, k].astype(total) * b[i, k].astype(total), k)

    return Workload([a, b], [compute((lanes,), element, "total")])


@cache
def matrix_product(
    rows: int, columns: int, terms: int, first: str, second: str, total: str = "int32"
) -> Workload:
    """Each row of `a` meets each row of `b`."""
    a = placeholder((rows, terms), first, name="a")
    b = placeholder((columns, terms), second, name="b")
    k = reductions.reduce_axis(terms)

    def element(i: Expr, j: Expr) -> Expr:
        return reductions.sum(a[i, k].astype(total) * b[j, k].astype(total), k)

    return Workload([a, b], [compute((rows, columns), element, "total")])


@cache
def matrix_times_vector(lanes: int, terms: int, first: str, second: str) -> Workload:
    """`a` is several of a machine's vectors, each with four terms for every lane. All share `b`."""
    a = placeholder((terms // 4, lanes, 4), first, name="a")
    b = placeholder((terms,), second, name="b")
    k = reductions.reduce_axis(terms)

    def element(i: Expr) -> Expr:
        return reductions.sum(a[k // 4, i, k % 4].astype("int32") * b[k].astype("int32"), k)

    return Workload([a, b], [compute((lanes,), element, "total")])
