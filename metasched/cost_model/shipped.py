"""The model that comes with the package. `make train` fits it to the repository's data set."""

from functools import cache
from pathlib import Path

from metasched.cost_model.forest import Forest

PATH = Path(__file__).with_name("shipped.npz")


@cache
def shipped_model() -> Forest:
    """It reads the values of `relative.py`, and gives the logarithm of a correction."""
    return Forest.load(PATH)
