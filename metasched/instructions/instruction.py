"""`Instruction`: all that the compiler knows of one, such as a dot product of bytes."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from metasched.errors import ArgumentError
from metasched.instructions.meaning import Meaning, read_meaning
from metasched.ir.operations import Range
from metasched.workload import Workload

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.]{0,63}")


class Instruction:
    """It adds a small sum to a vector of totals.

    `meaning` is that sum, as a workload. Each of its inputs is a vector too, whose lanes are the
    input's elements in row-major order. `ranges` narrows the values of some inputs, by their names.

    `spelling` is the body of a function in LLVM IR. Its parameters are `%total` and the inputs, and
    it returns the new totals. It runs on processors that have all `features`, by LLVM's names, and
    takes as long as `cost` plain vector instructions.
    """

    def __init__(
        self,
        name: str,
        meaning: Workload,
        spelling: str,
        *,
        features: Iterable[str] = (),
        cost: float = 1,
        ranges: Mapping[str, Range] | None = None,
    ) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ArgumentError(
                "an instruction's name is a letter and up to 63 letters, digits, dots and "
                f"underscores, not {name!r:.80}"
            )
        if not isinstance(spelling, str):
            raise ArgumentError(f"the spelling of {name} must be text, not {spelling!r:.80}")
        if not isinstance(cost, int | float) or not 0 < cost < math.inf:
            raise ArgumentError(f"the cost of {name} must be a positive number, not {cost!r:.80}")
        self.name, self.workload, self.spelling, self.cost = name, meaning, spelling, float(cost)
        self.features = frozenset([features] if isinstance(features, str) else features)
        self.ranges = dict(ranges or {})
        try:
            self.meaning: Meaning = read_meaning(meaning, self.ranges)
        except ArgumentError as error:
            raise ArgumentError(f"the meaning of {name} {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        settings = {"features": self.features, "cost": self.cost, "ranges": self.ranges}
        return _restored, (self.name, self.workload, self.spelling, settings)

    def __repr__(self) -> str:
        return f"<Instruction {self.name}>"


def _restored(name: str, meaning: Workload, spelling: str, settings: dict[str, Any]) -> Instruction:
    return Instruction(name, meaning, spelling, **settings)
