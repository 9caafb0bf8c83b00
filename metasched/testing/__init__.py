"""Tools for testing schedules and rules."""

from metasched.errors import EmulationError
from metasched.testing.kernel import count_traffic, emulate

__all__ = ["EmulationError", "count_traffic", "emulate"]
