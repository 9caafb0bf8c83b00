"""Measuring candidates on this machine's CPU, in a process that may be lost."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from metasched.codegen import pipeline
from metasched.errors import BoundsError, TuningError
from metasched.ir.workload import Workload
from metasched.runner.bench import Generate, Timing, WrongAnswerError
from metasched.runner.data import example_arrays
from metasched.runner.host_lock import HostLock
from metasched.runner.process import MeasuringProcess, ProcessDiedError
from metasched.schedule.record import Failure, FailureKind, Record
from metasched.schedule.trace import Trace
from metasched.target.target import Target
from metasched.version import VERSION

_BUILD_SECONDS = 20
_BUILD_SECONDS_PER_STAGE = 0.1
_SHORTEST_RUN_LIMIT = 1
_UNPROVEN_RUN_LIMIT = 10
_RUNS_TO_TIME = 8


class _CandidateFailedError(Exception):
    def __init__(self, kind: FailureKind, reason: str) -> None:
        self.failure = Failure(kind, reason)


class _OutOfTimeError(Exception):
    pass


class CpuRunner:
    """`generate` makes a schedule's code. It must pickle."""

    def __init__(
        self,
        workload: Workload,
        target: Target,
        *,
        inputs: Sequence[Any] | None = None,
        seed: int = 0,
        generate: Generate = pipeline.generate,
    ) -> None:
        target.require_runs_here()
        arrays, dims = example_arrays(workload, inputs)
        self._target, self._lock = target, HostLock()
        self._set_up = (workload, target, generate, arrays, dims, seed)
        self._build_limit = _BUILD_SECONDS + _BUILD_SECONDS_PER_STAGE * len(workload.definitions)
        self._process: MeasuringProcess | None = None
        self._ready = False
        self._set_up_seconds = 0.0
        self._start()

    def wait_ready(self, deadline: float) -> bool:
        if not self._ready:
            try:
                (self._process or self._start()).receive(deadline)
            except TimeoutError:
                return False
            except (ProcessDiedError, MemoryError) as error:
                raise TuningError(f"the reference outputs could not be computed: {error}") from None
            self._ready, self._set_up_seconds = True, time.monotonic() - self._started
        return True

    def measure(
        self, trace: Trace, expected: float, best: float | None, deadline: float
    ) -> Record | None:
        if not self.wait_ready(deadline):
            return None
        limit = _run_limit(best) if best else max(_UNPROVEN_RUN_LIMIT, 1000 * expected)
        with self._lock.turn(deadline) as alone:
            try:
                first = self._checked_run(0, trace, limit, deadline)
                timing = self._ask(
                    "timing it", _RUNS_TO_TIME * limit, deadline, "time", 0, first, best
                )
            except _CandidateFailedError as error:
                return self._record(trace, error.failure, alone)
            except _OutOfTimeError:
                return None
        return self._record(trace, timing, alone)

    def retime(
        self, traces: Sequence[Trace], best: float, seconds: float, deadline: float
    ) -> list[Record]:
        records, loaded = [], {}
        with self._lock.turn(deadline) as alone, suppress(_OutOfTimeError):
            for slot, trace in enumerate(traces):
                if not self.wait_ready(deadline):
                    break
                try:
                    self._checked_run(slot, trace, _run_limit(best), deadline)
                    loaded[slot] = trace
                except _CandidateFailedError as error:
                    records.append(self._record(trace, error.failure, alone))
                    loaded = loaded if self._ready else {}
            if loaded:
                seconds = min(seconds, (deadline - time.monotonic()) * 0.8 - 2 * len(loaded) * best)
                limit = seconds + 2 * len(loaded) * _run_limit(best)
                with suppress(_CandidateFailedError):  # Which of them failed is not known.
                    timings = self._ask(
                        "timing", limit, deadline, "take_turns", list(loaded), seconds
                    )
                    records += map(self._record, loaded.values(), timings, [alone] * len(loaded))
        return records

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._process, self._ready = None, False

    def _start(self) -> MeasuringProcess:
        self._started, self._process = time.monotonic(), MeasuringProcess()
        self._process.send("set_up", *self._set_up)
        return self._process

    def _checked_run(self, slot: int, trace: Trace, limit: float, deadline: float) -> float:
        # Loading packs the constants, and checking takes a part of what the reference took.
        self._ask("building it", self._build_limit + limit, deadline, "load", slot, trace.to_json())
        limit += self._set_up_seconds / 10
        first: float = self._ask("one run", limit, deadline, "first_run", slot)
        self._ask("checking it", self._build_limit + self._set_up_seconds, deadline, "check")
        return first

    def _ask(self, what: str, limit: float, deadline: float, method: str, *arguments: Any) -> Any:
        assert self._process
        cutoff = time.monotonic() + limit
        self._process.send(method, *arguments)
        try:
            return self._process.receive(min(cutoff, deadline))
        except TimeoutError:
            self.close()
            if deadline < cutoff:
                raise _OutOfTimeError from None
            raise _CandidateFailedError(
                FailureKind.TIMEOUT, f"{what} took over {limit:.1f} s"
            ) from None
        except ProcessDiedError as error:
            self.close()
            raise _CandidateFailedError(FailureKind.CRASH, str(error)) from None
        except MemoryError as error:
            self.close()
            raise _CandidateFailedError(
                FailureKind.MEMORY, str(error) or "it ran out of memory"
            ) from None
        except (WrongAnswerError, BoundsError) as error:
            raise _CandidateFailedError(FailureKind.WRONG, str(error)) from None
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"[:2000]
            raise _CandidateFailedError(FailureKind.BUILD, reason) from None

    def _record(self, trace: Trace, outcome: Timing | Failure, alone: bool) -> Record:
        key = self._target.key
        if isinstance(outcome, Failure):
            return Record(trace, None, outcome, key, VERSION, noisy=not alone)
        return Record(trace, outcome.latency, None, key, VERSION, outcome.spread, not alone)


def _run_limit(best: float) -> float:
    return max(_SHORTEST_RUN_LIMIT, 10 * best)
