"""About how many cycles each method takes to rank one row, apart from computing its terms.

The rules and the estimate both go by this. It assumes terms in random order: the i-th then beats
the worst of k kept ones with a chance of k / i.
"""

import math
from typing import NamedTuple

from metasched.ir.nodes import Const
from metasched.schedule.forms.ranking import RADIX_PART, Method, radix_capacity

# Finding a term that passes the threshold takes a few branches that nothing predicts.
_PASSING_TERM, _PASSING_SCALAR = 60, 25
_FILTERED_VECTOR = 1.3
_MOVED_VECTOR, _MOVED_ACROSS_ROWS = 6, 2.5
_COUNTED_VECTOR, _PLACED_TERM = 1.2, 4
_RADIX_PASS, _RADIX_ENTRY = 400, 7
# Shared passes must each count their digits anew.
_COUNTING_AGAIN = 1.2
_ROW = 20


class RowShape(NamedTuple):
    """`itemsize` is that of a value. A vector has `lanes`, of one row or `across` as many."""

    length: int
    kept: int
    itemsize: int
    lanes: int
    across: bool = False


def filtering_cycles(row: RowShape) -> float:
    """Of comparing all terms with a threshold."""
    return row.length / row.lanes * _FILTERED_VECTOR


def shared_sort(row: RowShape, threads: int) -> tuple[float, int]:
    """If threads share the radix passes: the busiest one's cycles, and how often they start."""
    parts = math.ceil(row.length / RADIX_PART)
    share = math.ceil(parts / threads) / max(parts, 1)
    return row_cycles(Method.RADIX, row) * _COUNTING_AGAIN * share, 2 * row.itemsize + 4


def row_cycles(method: Method, row: RowShape) -> float:
    """With vectors across rows, it is the time of all their lanes."""
    length, kept, lanes = row.length, min(row.kept, row.length), row.lanes
    if kept <= 0:
        return 0
    if row.across:
        return _ROW + length * kept * _MOVED_ACROSS_ROWS
    passing = _PASSING_TERM if lanes > 1 else _PASSING_SCALAR
    filtering = filtering_cycles(row)
    match method:
        case Method.COUNTING:
            vectors = math.ceil(length / lanes)
            return _ROW + vectors * vectors * lanes * _COUNTED_VECTOR + length * _PLACED_TERM
        case Method.INSERTION:
            insertion = (math.ceil(kept / lanes) + 1) * _MOVED_VECTOR
            early = min(length, max(kept, 4 * lanes))
            later = kept * math.log(length / early)
            return _ROW + filtering + early * insertion + later * (insertion + passing)
        case Method.RADIX:
            held = min(radix_capacity(Const(kept), Const(length)).hi, length)
            refills = math.log(length / held) / math.log(held / kept) if held < length else 0
            sort = row.itemsize * (_RADIX_PASS + held * _RADIX_ENTRY)
            return _ROW + filtering + (1 + refills) * sort + refills * (held - kept) * passing
