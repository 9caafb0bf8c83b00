"""The model that comes with the package. `make train` fits it to the repository's data set."""

from functools import cache
from pathlib import Path

from metasched.cost_model.forest import Forest
from metasched.cost_model.forest_text import from_text

PATH = Path(__file__).with_name("shipped.forest")

# Part of what it has learned is particular to the processors that it was trained on.
_TRUST_ELSEWHERE = 0.5


@cache
def shipped_model(cpu_name: str) -> Forest:
    """It reads the values of `relative.py`."""
    return trusted_on(from_text(PATH.read_text(encoding="utf-8")).forest, cpu_name)


def trusted_on(forest: Forest, cpu_name: str) -> Forest:
    return forest if cpu_name in forest.processors else forest.scaled(_TRUST_ELSEWHERE)
