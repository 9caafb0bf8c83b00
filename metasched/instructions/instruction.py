"""`Instruction`: all that the compiler knows of one, such as a dot product of bytes."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from operator import index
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

    most_lanes = 256
    converts_integers = False
    """Whether a float operand may be an integer that it holds exactly."""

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
        self.features = _checked_features(name, features)
        self.ranges = _checked_ranges(name, {} if ranges is None else ranges)
        try:
            self.meaning: Meaning = read_meaning(meaning, self.ranges, self.most_lanes)
        except ArgumentError as error:
            raise ArgumentError(f"the meaning of {name} {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        settings = {"features": self.features, "cost": self.cost, "ranges": self.ranges}
        return _restored, (self.name, self.workload, self.spelling, settings)

    def __repr__(self) -> str:
        return f"<Instruction {self.name}>"


def _checked_features(name: str, features: object) -> frozenset[str]:
    listed = [features] if isinstance(features, str) else features
    names: list[Any] = list(listed) if isinstance(listed, Iterable) else [listed]
    if not all(isinstance(each, str) for each in names):
        raise ArgumentError(
            f"the features of {name} must be names, as in ['avx2'], not {features!r:.80}"
        )
    return frozenset(names)


def _checked_ranges(name: str, ranges: Mapping[str, Range]) -> dict[str, Range]:
    with suppress(AttributeError, TypeError, ValueError):
        checked = {key: (index(low), index(high)) for key, (low, high) in ranges.items()}
        if all(low < high for low, high in checked.values()):
            return checked
    raise ArgumentError(
        f"the ranges of {name} must give inputs their least and greatest integer, "
        f"as in {{'b': (0, 15)}}, not {ranges!r:.80}"
    )


def _restored(name: str, meaning: Workload, spelling: str, settings: dict[str, Any]) -> Instruction:
    return Instruction(name, meaning, spelling, **settings)
