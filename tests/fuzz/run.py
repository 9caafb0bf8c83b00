"""Build and run random schedules of random workloads against the reference."""

import argparse
import gc
import multiprocessing
import os
import sys
import traceback
from collections import Counter
from multiprocessing.connection import wait

from fuzz.faults import FAULTS, planted
from fuzz.trial import trials_of

# The emulator takes minutes over many barriers in a wide block. It reports a deadlock at once,
# so only an endless loop is left to be found by waiting.
SECONDS_OF_SILENCE = {"cpu": 120, "cuda": 600, "tensor-cores": 600}
WORKLOADS = {"cpu": 2000, "cuda": 400, "tensor-cores": 550}


def work(connection, seeds, count, fault, target, skip_slow):
    """Each trial is announced before it runs, so that a crash can be pinned on it."""
    gc.freeze()  # The collector need not search the imported libraries.
    gc.set_threshold(50_000)
    with planted(fault):
        for seed in seeds:
            try:
                connection.send(("workload", seed))
                for trial in trials_of(seed, count, target):
                    if skip_slow and trial.is_too_slow():
                        connection.send(("skipped", None))
                        continue
                    accepted = [
                        s for s in trial.trace.steps if not s.primitive.startswith("sample")
                    ]
                    connection.send(("trial", (len(accepted), trial.script())))
                    if problem := trial.problem():
                        if not fault:  # Shrinking is slow, and a planted fault's cause is known.
                            trial = trial.shrunk()
                            problem = trial.problem()
                        connection.send(("failure", f"{trial.script()}\n{problem}"))
                        break
            except Exception:
                connection.send(("failure", f"seed {seed}:\n{traceback.format_exc()}"))
    connection.send(("done", None))


def fuzz(seeds, count, fault=None, most_failures=1, target="cpu", skip_slow=False):
    """The tally, and a report for each failure."""
    context, workers, latest = multiprocessing.get_context("spawn"), {}, {}
    cores = len(os.sched_getaffinity(0))
    for core in range(cores):
        ours, theirs = context.Pipe()
        workers[ours] = context.Process(
            target=work, args=(theirs, seeds[core::cores], count, fault, target, skip_slow)
        )
        workers[ours].start()
        theirs.close()
    tally, failures, running = Counter(), [], list(workers)
    while running and len(failures) < most_failures:
        ready = wait(running, SECONDS_OF_SILENCE[target])
        if not ready:
            failures.append(f"{latest.get(running[0])}\nsilent for {SECONDS_OF_SILENCE[target]} s")
            break
        for connection in ready:
            try:
                kind, content = connection.recv()
            except EOFError:
                kind, content = "done", failures.append(f"{latest.get(connection)}\ncrashed")
            tally[kind] += 1
            if kind == "trial":
                tally["primitives"] += content[0]
                latest[connection] = content[1]
            elif kind == "workload":
                latest[connection] = f"seed {content}, before its first schedule"
            elif kind == "failure":
                failures.append(content)
            elif kind == "done":
                running.remove(connection)
    for process in workers.values():
        process.kill()
        process.join()
    return tally, failures


def main():
    os.environ["METASCHED_CACHE"] = "off"  # Random kernels would push out the user's own.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=WORKLOADS, default="cpu", help="a GPU is emulated")
    parser.add_argument("--workloads", type=int, help=f"by default, {WORKLOADS}")
    parser.add_argument("--schedules", type=int, default=10, help="for each workload")
    parser.add_argument("--seed", type=int, default=0, help="of the first workload")
    parser.add_argument("--failures", type=int, default=1, help="stop after this many")
    parser.add_argument("--plant", action="store_true", help="see that planted faults are found")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + (options.workloads or WORKLOADS[options.target]))
    if options.plant:
        missed = 0
        for fault in FAULTS[options.target]:
            tally, failures = fuzz(seeds, options.schedules, fault, target=options.target)
            verdict = failures[0].splitlines()[-1][:70] if failures else "NOT FOUND"
            print(f"{fault}: after {tally['trial']} schedules: {verdict}")
            missed += not failures
        return missed
    tally, failures = fuzz(
        seeds, options.schedules, None, options.failures, options.target, skip_slow=True
    )
    print(*(f"{failure}\n{'-' * 80}" for failure in failures), sep="\n")
    print(
        f"{tally['trial']} schedules of {tally['workload']} workloads, "
        f"{tally['primitives'] / max(tally['trial'], 1):.1f} accepted primitives each, "
        f"{len(failures)} failures, and {tally['skipped']} more skipped as too slow to emulate"
    )
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
