"""Child processes that pass from one runner to the next."""

import math
import os
import signal
from contextlib import closing

import metasched as ms
from metasched.runner.cpu import CpuRunner
from metasched.runner.spares import keeping_processes
from support.processes import children_of, is_alive, wait_until


def measure(**sizes):
    """Gives the processes that are left when the runner has been closed."""
    workload = ms.Workload.from_op("matmul", **sizes)
    with closing(CpuRunner(workload, ms.Target())) as runner:
        assert runner.measure(ms.Schedule(workload).trace, 1e-3, None, math.inf).latency
    return set(children_of(os.getpid()))


def test_the_next_workload_takes_over_the_processes_that_are_alive():
    others = set(children_of(os.getpid()))
    with keeping_processes():
        kept = measure(m=4, n=4, k=4) - others
        assert kept and measure(m=5, n=6, k=7) - others == kept
        os.kill(lost := min(kept), signal.SIGKILL)
        wait_until(lambda: not is_alive(lost))
        later = measure(m=3, n=3, k=3) - others
        assert len(later) == len(kept) and later & kept == kept - {lost}
    assert not any(map(is_alive, later))
