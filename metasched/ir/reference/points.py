"""Expressions at every point of a box at once.

Both sides of a `where` are computed. A read outside its tensor leaves a mark that travels with the
value, and is an error only if it reaches a result.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from metasched.ir.nodes import Call, Const, Intrinsic, Linear, Load, Node, Var, postorder, variant
from metasched.ir.operations import Op
from metasched.ir.reference.operations import Array
from metasched.ir.reference.reading import read
from metasched.ir.reference.semantics import Interval, Semantics
from metasched.ir.tensor import Tensor


class Marked(NamedTuple):
    """`faults` is nonzero where the value rests on a bad read: its number, counted from 1."""

    value: Interval
    faults: Array | None = None


@dataclass(slots=True)
class Scope:
    """What a stage's expressions can see. `bad_reads` numbers the reads that left a mark.

    Of a tensor that has an origin, only a box is held. It starts there, and holds all that is read.
    """

    semantics: Semantics
    dims: Mapping[str, int]
    tensors: Mapping[Tensor, Interval]
    origins: Mapping[Tensor, tuple[int, ...]] = field(default_factory=dict)
    bad_reads: dict[Load, int] = field(default_factory=dict)

    def evaluate(self, roots: Sequence[Node], axes: Mapping[Var, Array], ndim: int) -> list[Marked]:
        """Each root, as arrays of `ndim` axes that have size 1 where the root does not vary."""
        nodes = postorder(roots)
        readers = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        done: dict[Node, Marked] = {}
        for node in nodes:
            operands = [done[arg] for arg in node.args]
            match node := variant(node):
                case Const(value):
                    done[node] = Marked((np.full((1,) * ndim, value, node.dtype.numpy),))
                case Var() if node in axes:
                    done[node] = Marked((axes[node],))
                case Var(name):
                    done[node] = Marked((np.full((1,) * ndim, self.dims[name], np.int64),))
                case Load():
                    done[node] = self._load(node, operands, ndim)
                case Call():
                    done[node] = self._call(node, operands)
                case Linear() | Intrinsic():
                    raise AssertionError("a workload keeps its expressions as they were written")
            for arg in node.args:
                readers[arg] -= 1
                if not readers[arg]:
                    del done[arg]
        return [done[root] for root in roots]

    def _load(self, load: Load, indices: list[Marked], ndim: int) -> Marked:
        source = self.tensors[load.source]
        places = [index.value for index in indices]
        if any(origin := self.origins.get(load.source, ())):
            places = [
                tuple(x - first for x in ends) for ends, first in zip(places, origin, strict=True)
            ]
        value, outside = read(self.semantics, source, places, ndim)
        faults = [index.faults for index in indices]
        if outside is not None:
            number = self.bad_reads.setdefault(load, len(self.bad_reads) + 1)
            faults.append(outside * np.min_scalar_type(number).type(number))
        return Marked(value, _merged(faults))

    def _call(self, call: Call, operands: list[Marked]) -> Marked:
        faults = [operand.faults for operand in operands]
        if call.op is Op.SELECT:
            condition = operands[0].value
            faults[1:] = only_where(faults[1], condition[0]), only_where(faults[2], ~condition[-1])
        value = self.semantics.call(call, [operand.value for operand in operands])
        return Marked(value, _merged(faults))


def only_where(faults: Array | None, reached: Array) -> Array | None:
    if faults is None:
        return None
    remaining = np.asarray(faults * reached)
    return remaining if remaining.any() else None


def _merged(faults: list[Array | None]) -> Array | None:
    """The first mark at each point: a bad index explains the bad read that follows from it."""
    merged = None
    for marks in faults:
        if marks is not None:
            merged = marks if merged is None else np.where(merged, merged, marks)
    return merged
