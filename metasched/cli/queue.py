"""`metasched submit`, `jobs` and `cancel`."""

from __future__ import annotations

import itertools
import json
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import metasched
from metasched.cli.display import print_table, showing_progress
from metasched.cli.models import ModelFlags, model_in
from metasched.cli.options import (
    AsJson,
    Feedback,
    Parameters,
    Seconds,
    Seed,
    Shapes,
    Source,
    Trials,
    Typical,
    Url,
    Winograd,
    chosen_url,
)
from metasched.cli.quantities import count, quantity
from metasched.cli.workloads import load_workload
from metasched.errors import ServiceError
from metasched.figures import duration, gained, plain
from metasched.search.progress import Progress

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from metasched.client import Job
    from metasched.model.model import Model
    from metasched.workload import Workload

_UNREADABLE = 422

_Limits = tuple[int | None, float | None]


def submit(
    source: Source,
    parameters: Parameters = None,
    url: Url = None,
    target: Annotated[str, Option(help="cpu, cuda, or a key that a worker offers.")] = "cpu",
    trials: Trials = None,
    seconds: Seconds = None,
    seed: Seed = None,
    priority: Annotated[int, Option(help="Higher goes first.")] = 0,
    wait: Annotated[bool, Option("--wait", help="Follow it. Ctrl-C leaves it running.")] = False,
    shapes: Shapes = None,
    typical: Typical = None,
    state: Feedback = None,
    as_json: AsJson = False,
    winograd: Winograd = True,
    one_job: Annotated[
        bool, Option("--one-job", help="Queue a whole model as one job, with one budget.")
    ] = False,
) -> None:
    """Queue a search on a service, and print the job's id.

    Without --one-job, a model makes a job for each workload.
    """
    budgets: Mapping[Workload, _Limits] | Mapping[Model, _Limits]
    model = model_in(source, parameters, ModelFlags(shapes, typical, state, winograd))
    if model and one_job:
        budgets = {model: (trials, seconds)}
    elif model:
        from metasched.model.model import searched_workloads
        from metasched.model.shares import split_budget

        budgets = split_budget(searched_workloads(model), trials, seconds)
    else:
        budgets = {load_workload(source, parameters or ()): (trials, seconds)}
    queued: list[Job] = []
    with metasched.Client(chosen_url(url)) as client:

        def send(workload: Workload | Model, trials: int | None, seconds: float | None) -> None:
            job = client.submit(
                workload, target, trials=trials, seconds=seconds, seed=seed, priority=priority
            )
            queued.append(job)
            if not as_json:
                print(job.id, flush=True)

        for workload, budget in budgets.items():
            if model and isinstance(workload, metasched.Workload) and workload.winograd:
                _send_with_consent(send, workload, *budget)
            else:
                send(workload, *budget)
        if waiting := next((job for job in queued if job.reason), None):
            print(f"job {waiting.id} waits: {plain(waiting.reason or '')}", file=sys.stderr)
        for job in queued if wait else ():
            _follow(job)
    if as_json:
        data = [job.model_dump(mode="json") for job in queued]
        print(json.dumps(data if model and not one_job else data[0]))


def _send_with_consent(
    send: Callable[[Workload, int | None, float | None], None],
    layer: Workload,
    trials: int | None,
    seconds: float | None,
) -> None:
    """As in `tune_model`, one trial goes to the model's own workload, which has no consent."""
    send(layer.without_winograd, 1, seconds)
    if trials == 1:
        return
    left = trials and trials - 1
    try:
        send(layer, left, seconds)
    except ServiceError as error:
        if error.status != _UNREADABLE:
            raise
        send(layer.without_winograd, left, seconds)
        print(f"the service is too old to tune {plain(layer.name)} with Winograd", file=sys.stderr)


def _follow(job: Job) -> None:
    with showing_progress(job.trials, job.seconds) as show:
        job.wait(progress=lambda job: show(_progress_of(job)))
    outcome = "its layers sum to" if job.workloads else "best"
    line = f"{outcome} {_latency_of(job)} on {job.target_key}{gained(job.gain)}"
    print(line, file=sys.stderr)
    if job.workloads and job.reason:
        print(plain(job.reason), file=sys.stderr)


def _progress_of(job: Job) -> Progress:
    return Progress(job.trials_done, 0, job.latency, job.seconds_used, 0, job.target)


def jobs(
    id: Annotated[int | None, Argument(help="Show only this job.")] = None,
    url: Url = None,
    state: Annotated[str | None, Option(help="Only queued, running, and so on.")] = None,
    limit: Annotated[int, quantity(count, "The newest so many.", least=1, most=1 << 30)] = 50,
    as_json: AsJson = False,
    search: Annotated[str | None, Option(help="By name, size, key or submitter.")] = None,
    kind: Annotated[str | None, Option(help="search, model, or the service's own: check.")] = None,
) -> None:
    """List a service's jobs, newest first."""
    with metasched.Client(chosen_url(url)) as client:
        state, kind = (each and each.strip().lower() for each in (state, kind))
        found = client.jobs(state, search=search, kind=kind) if id is None else [client.job(id)]
        listed = list(itertools.islice(found, limit))
    if as_json:
        print(json.dumps([job.model_dump(mode="json") for job in listed]))
    elif listed:
        titles = ("ID", "STATE", "WORKLOAD", "TRIALS", "BEST", "TARGET", "NOTE")
        print_table([titles, *map(_cells, listed)])
    else:
        print("There are no such jobs." if state or search or kind else "There are no jobs yet.")


def _cells(job: Job) -> tuple[object, ...]:
    trials = f"{job.trials_done}/{job.trials}" if job.trials else job.trials_done
    note = " ".join((job.reason or job.worker or "").split())
    target = job.target_key or job.target
    return job.id, job.state, job.workload_name, trials, _latency_of(job), target, note


def _latency_of(job: Job) -> str:
    """A model's includes estimates until all its workloads are measured."""
    is_estimate = (job.workloads_tuned or 0) < (job.workloads or 0)
    return "~" * is_estimate + duration(job.latency)


def cancel(id: Annotated[int, Argument(help="From `metasched jobs`.")], url: Url = None) -> None:
    """Cancel a job. What it has measured stays stored."""
    with metasched.Client(chosen_url(url)) as client:
        print(f"job {client.cancel(id).id} is cancelled")
