"""What becomes of a job when an attempt ends. The caller holds the lock on its row."""

from sqlalchemy import Connection, RowMapping

from metasched.database.queue.models import ModelJob
from metasched.database.queue.rows import Policy, finish_job, update_job
from metasched.database.records.rows import storable
from metasched.messages.jobs import Ending, Kind, Outcome, SliceFindings, State, why_no_result


def end_attempt(connection: Connection, job: RowMapping, ending: Ending, policy: Policy) -> None:
    reason = ending.reason and storable(ending.reason)
    if ending.outcome is Outcome.RETURNED:
        return lose_attempt(connection, job, None, policy)
    if ending.outcome is Outcome.CRASHED:
        loss = f"worker {job['worker']} met an error: {reason}"
        return lose_attempt(connection, job, loss, policy)
    failure = (reason or "the worker gave no reason") if ending.outcome is Outcome.FAILED else None
    if failure:
        finish_job(connection, job["id"], State.FAILED, failure)
    elif job["kind"] == Kind.SEARCH:
        _conclude(connection, job, ending.latency or job["latency"], reason)
    else:
        finish_job(connection, job["id"], State.SUCCEEDED, reason, latency=ending.latency)
    if job["model_id"]:
        model = ModelJob.locked(connection, job["model_id"])
        model.absorb(job, ending.findings or SliceFindings(), failure)
    return None


def lose_attempt(connection: Connection, job: RowMapping, loss: str | None, policy: Policy) -> None:
    """`loss` says what went wrong, if the attempt counts against the limit."""
    id, lost = job["id"], job["lost_attempts"] + (loss is not None)
    budgets = (job["trials"], job["trials_done"]), (job["seconds"], job["seconds_used"])
    if job["model_id"]:
        finish_job(connection, id, State.FAILED if loss else State.CANCELLED, loss)
        ModelJob.locked(connection, job["model_id"]).give_back(job, loss, policy.max_attempts)
    elif any(budget and used >= budget for budget, used in budgets):
        _conclude(connection, job, job["latency"], loss)
    elif lost >= policy.max_attempts:
        finish_job(connection, id, State.FAILED, f"{lost} attempts were lost; in the last, {loss}")
    else:
        waiting = {"state": State.QUEUED.value, "worker": None, "worker_key": None}
        update_job(connection, id, **waiting, reason=loss, lost_attempts=lost)


def _conclude(
    connection: Connection, job: RowMapping, latency: float | None, note: str | None
) -> None:
    """The only way for a search to succeed. `note` is how the last attempt ended."""
    lack = why_no_result(job["trials_done"], latency, job["seconds"], job["seconds_used"])
    if lack is None:
        finish_job(connection, job["id"], State.SUCCEEDED, note, latency=latency)
    else:
        finish_job(connection, job["id"], State.FAILED, f"{note}; {lack}" if note else lack)
