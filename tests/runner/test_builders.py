import math
import os
import time
from pathlib import Path

from metasched.runner.builders import Builders
from support.processes import children_of, wait_until


def states():
    stats = [Path(f"/proc/{child}/stat").read_text() for child in children_of(os.getpid())]
    return {stat.rpartition(")")[2].split()[0] for stat in stats}


def test_builders_stand_still_during_a_pause_and_go_on_after_it():
    builders = Builders(str.upper, 2, limit=30)
    try:
        builders.start(["a", "b", "c"])
        assert builders.take("c", math.inf) == "C"
        with builders.paused():
            wait_until(lambda: states() == {"T"})
            builders.start(["d"])
        assert builders.take("d", time.monotonic() + 30) == "D"
    finally:
        builders.close()
    assert children_of(os.getpid()) == []
