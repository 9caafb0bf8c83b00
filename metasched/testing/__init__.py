"""Tools for testing schedules and rules."""

from metasched.errors import EmulationError
from metasched.testing.kernel import emulate

__all__ = ["EmulationError", "emulate"]
