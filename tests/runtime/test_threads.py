"""Compiling and running beside other threads, and beside OpenMP."""

import ctypes.util
import os
import subprocess
import sys

import pytest

OPENMP = ctypes.util.find_library("gomp")
CORES = os.sched_getaffinity(0)


def output_of(program, **variables):
    command = [sys.executable, "-W", "ignore", "-c", f"if True:{program}"]
    return subprocess.check_output(command, env=os.environ | variables, text=True, timeout=300)


@pytest.mark.parametrize("prelude", ["works(1)", "pass"], ids=["lowering", "importing"])
def test_a_child_compiles_though_another_thread_was_compiling_at_the_fork(prelude):
    program = f"""
        import os, signal, threading, numpy as np, metasched as ms
        def works(rows):
            kernel = ms.compile(ms.Workload.from_op("sum", rows=rows, cols=9))
            return (kernel(np.ones((rows, 9), "float32")) == 9).all()
        {prelude}
        generating, forked = threading.Event(), threading.Event()
        def pause_in_codegen(frame, event, argument):
            if "/codegen/" in frame.f_code.co_filename and not generating.is_set():
                generating.set()
                forked.wait()
        threading.settrace(pause_in_codegen)
        (thread := threading.Thread(target=works, args=[2])).start()
        generating.wait()
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(0 if works(3) else 1)
        forked.set()
        thread.join()
        print(os.waitpid(child, 0)[1])
    """
    assert output_of(program) == "0\n"


@pytest.mark.skipif(not OPENMP or len(CORES) < 2, reason="this needs libgomp and two cores")
def test_all_cores_are_used_though_openmp_has_pinned_the_thread():
    program = f"""
        import ctypes, os, numpy as np, metasched as ms
        from metasched.runner.process import MeasuringProcess
        def threads():
            return set(map(int, os.listdir("/proc/self/task")))
        unpinned = ms.Target().threads
        ctypes.CDLL({OPENMP!r})
        assert len(os.sched_getaffinity(0)) == 1
        assert ms.Target().threads == unpinned
        workload = ms.Workload.from_op("matmul", m=200, n=200, k=200)
        ones = np.ones((200, 200), "float32")
        kernel, before = ms.compile(workload, ms.Target(threads=2)), threads()
        kernel(ones, ones)
        (worker,), process = threads() - before, MeasuringProcess()
        print(*(len(os.sched_getaffinity(each)) for each in (0, worker, process._process.pid)))
        process.close()
    """
    assert output_of(program, OMP_PROC_BIND="true") == f"1 {len(CORES)} {len(CORES)}\n"
