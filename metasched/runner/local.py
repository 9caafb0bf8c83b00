"""Measuring candidates on this machine, in a process that may be lost."""

import time
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from hashlib import sha256
from typing import Any

from metasched.errors import DeviceError, TuningError, TuningWarning
from metasched.record import Failure, Record
from metasched.runner.bench import Bench, Timing
from metasched.runner.builders import Builders
from metasched.runner.data import example_arrays
from metasched.runner.failures import CandidateFailedError, OutOfTimeError, reply_within
from metasched.runner.host_lock import HostLock
from metasched.runner.process import MeasuringProcess, ProcessDiedError
from metasched.runner.sampling import cell_shapes
from metasched.runner.spares import current_spares
from metasched.schedule.schedule import Trace
from metasched.target.target import Target
from metasched.version import VERSION
from metasched.workload import Workload

_BUILD_SECONDS = 20
_BUILD_SECONDS_PER_STAGE = 0.1
_SHORTEST_RUN_LIMIT = 1
_UNPROVEN_RUN_LIMIT = 10
_RUNS_TO_TIME = 8
# A check may have to compute all of a sampled reference, which is no fault of the candidate's.
_CHECK_SECONDS = 3600
_MOST_BUILDERS = 8


class LocalRunner(ABC):
    """`make_bench` is called in the measuring process, and `build` in the builders'. Both pickle.

    `build(workload, target, dims, trace)` gives what the bench's `load` takes, with its
    `identity`: bytes that are equal only for candidates that run alike.

    A sampled reference leaves most of an output to a comparison with another candidate's. So no
    latency is given before such a witness has run, or else the whole reference has been computed.
    """

    width = 1

    def __init__(
        self,
        workload: Workload,
        target: Target,
        inputs: Sequence[Any] | None,
        seed: int,
        make_bench: Callable[..., Bench],
        lock: HostLock,
        build: Callable[..., Any],
        builders: int,
    ) -> None:
        arrays, self._dims = example_arrays(workload, inputs)
        self._workload, self._target, self._lock = workload, target, lock
        self._is_sampled = bool(cell_shapes(workload, self._dims))
        self._set_up = (make_bench, workload, target, arrays, self._dims, seed)
        self._build_limit = _BUILD_SECONDS + _BUILD_SECONDS_PER_STAGE * len(workload.definitions)
        self._process: MeasuringProcess | None = None
        self._spares = current_spares()
        self._ready = False
        self._set_up_seconds = 0.0
        self._timings: dict[bytes, Timing] = {}
        # The codes that have confirmed each other in this process, and whether each uses Winograd.
        self._passed: dict[bytes, bool] = {}
        self._checked_everywhere: set[bytes] = set()
        # The traces that have come or will come, and have not failed as witnesses.
        self._witnesses: list[str] = []
        self._expected: deque[tuple[Trace, float]] = deque()
        self._trials, self._seconds = 0, 0.0
        self._start()
        job = partial(build, workload, target, self._dims)
        self._builders = Builders(job, min(builders, _MOST_BUILDERS), self._build_limit)

    @property
    def lookahead(self) -> int:
        return self._builders.count + 1

    @property
    def trial_seconds(self) -> float:
        return self._seconds / max(self._trials, 1)

    def thinking(self) -> AbstractContextManager[object]:
        """Nothing is timed except while the search waits for it."""
        return nullcontext()

    def wait_ready(self, deadline: float) -> bool:
        if not self._ready:
            try:
                is_weak = (self._process or self._start()).receive(deadline)
            except TimeoutError:
                return False
            except DeviceError as error:
                raise TuningError(f"the GPU could not take the tuning data: {error}") from None
            except (ProcessDiedError, MemoryError) as error:
                raise TuningError(f"the reference outputs could not be computed: {error}") from None
            self._ready, self._set_up_seconds = True, time.monotonic() - self._started
            if is_weak:
                warnings.warn(
                    f"rounding errors grow so fast in the recurrence of {self._workload.name!r} "
                    "that most of an output cannot be checked on the tuning data. Pass inputs= "
                    "on which it is stable",
                    TuningWarning,
                    stacklevel=2,
                )
        return True

    def expect(self, estimates: Mapping[Trace, float]) -> None:
        self._expected += estimates.items()
        self.build_ahead([trace.to_json() for trace in estimates])

    def build_ahead(self, traces: Sequence[str]) -> None:
        self._builders.start(traces)
        if self._is_sampled:
            self._witnesses += [each for each in traces if each not in self._witnesses]

    def next_record(self, best: float | None, deadline: float) -> Record | None:
        started = time.monotonic()
        if record := self.measure(*self._expected.popleft(), best, deadline):
            self._trials += 1
            self._seconds += time.monotonic() - started
        return record

    def measure(
        self, trace: Trace, expected: float, best: float | None, deadline: float
    ) -> Record | None:
        if not self.wait_ready(deadline):
            return None
        limit = _run_limit(best) if best else max(_UNPROVEN_RUN_LIMIT, 1000 * expected)
        alone = True
        try:
            built = self._builders.take(trace.to_json(), deadline)
            # Schedules that differ may still give one machine code, which needs no second run.
            if not (timing := self._timings.get(code := _code_of(built))):
                self._run_a_witness(code, limit, deadline)
                with self._exclusive_use(deadline) as alone:
                    first = self._checked_run(0, trace, built, limit, deadline)
                    if len(self._passed) == 1:
                        self._check_elsewhere(code, deadline)
                    limit *= _RUNS_TO_TIME
                    timing = self._ask("timing it", limit, deadline, "time", 0, first, best)
                self._timings |= {code: timing} if alone else {}
        except CandidateFailedError as error:
            return self._record(trace, error.failure, alone)
        except OutOfTimeError:
            return None
        return self._record(trace, timing, alone)

    def retime(
        self, traces: Sequence[Trace], best: float, seconds: float, deadline: float
    ) -> list[Record]:
        records, loaded, alone = [], {}, True
        self._expected.clear()
        self._builders.drop_waiting()
        self.build_ahead([trace.to_json() for trace in traces])
        with suppress(OutOfTimeError):
            for slot, trace in enumerate(traces):
                if not self.wait_ready(deadline):
                    break
                try:
                    built = self._builders.take(trace.to_json(), deadline)
                    with self._exclusive_use(deadline) as alone:
                        self._checked_run(slot, trace, built, _run_limit(best), deadline)
                    # One that rounds more confirms another only within the looser bound.
                    if sum(trace.rounds_more or not x for x in self._passed.values()) == 1:
                        self._check_elsewhere(_code_of(built), deadline)
                    loaded[slot] = trace
                except CandidateFailedError as error:
                    records.append(self._record(trace, error.failure, alone))
                    loaded = loaded if self._ready else {}
            if loaded:
                seconds = min(seconds, (deadline - time.monotonic()) * 0.8 - 2 * len(loaded) * best)
                limit = seconds + 2 * len(loaded) * _run_limit(best)
                # Which of them failed is not known.
                with suppress(CandidateFailedError), self._exclusive_use(deadline) as alone:
                    timings = self._ask(
                        "timing", limit, deadline, "take_turns", list(loaded), seconds
                    )
                    records += map(self._record, loaded.values(), timings, [alone] * len(loaded))
        return records

    def rest(self) -> None:
        """Leave the host to others, until the next candidate."""
        self._lock.release()

    def close(self) -> None:
        self._builders.close()
        if self._process and self._ready:
            self._spares.give_back("measuring", self._process)
            self._process = None
        self._end_process()
        self.rest()

    @abstractmethod
    def _exclusive_use(self, deadline: float) -> AbstractContextManager[bool]:
        """A time in which the hardware is free for a kernel. Yields whether that is certain."""

    def _end_process(self) -> None:
        if self._process:
            self._process.close()
        self._process, self._ready = None, False
        self._passed.clear()

    def _start(self) -> MeasuringProcess:
        self._started, self._process = time.monotonic(), self._spares.take("measuring")
        self._process.send("set_up", *self._set_up)
        return self._process

    def _checked_run(
        self, slot: int, trace: Trace, built: Any, limit: float, deadline: float
    ) -> float:
        # Loading packs the constants.
        self._ask("building it", self._build_limit + limit, deadline, "load", slot, built)
        limit += self._set_up_seconds / 10
        first: float = self._ask("one run", limit, deadline, "first_run", slot)
        self._ask("checking it", _CHECK_SECONDS, deadline, "check", trace.rounds_more)
        self._passed[_code_of(built)] = trace.rounds_more
        return first

    def _run_a_witness(self, code: bytes, limit: float, deadline: float) -> None:
        """Have some other code pass, unless one has. A failure is recorded only in its own turn."""
        for text in list(self._witnesses):
            if self._passed.keys() - {code}:
                return
            try:
                built = self._builders.take(text, deadline)
                if _code_of(built) != code:
                    trace = Trace.from_json(text, self._workload)
                    with self._exclusive_use(deadline):
                        self._checked_run(0, trace, built, limit, deadline)
            except CandidateFailedError:
                self._witnesses.remove(text)
                if not self.wait_ready(deadline):
                    raise OutOfTimeError from None

    def _check_elsewhere(self, code: bytes, deadline: float) -> None:
        """Hold the code that has just passed to the whole reference."""
        if self._is_sampled and code not in self._checked_everywhere:
            rounds_more = self._passed[code]
            self._ask("checking it", _CHECK_SECONDS, deadline, "check_elsewhere", rounds_more)
            self._checked_everywhere.add(code)

    def _ask(self, what: str, limit: float, deadline: float, method: str, *arguments: Any) -> Any:
        assert self._process
        self._process.send(method, *arguments)
        return reply_within(self._process, what, limit, deadline, self._end_process)

    def _record(self, trace: Trace, outcome: Timing | Failure, alone: bool) -> Record:
        key = self._target.key
        if isinstance(outcome, Failure):
            return Record(trace, None, outcome, key, VERSION, noisy=not alone)
        return Record(trace, outcome.latency, None, key, VERSION, outcome.spread, not alone)


def _code_of(built: Any) -> bytes:
    return sha256(built.identity).digest()


def _run_limit(best: float) -> float:
    return max(_SHORTEST_RUN_LIMIT, 10 * best)
