"""A model as one job. Each worker that asks is given a slice of it, which is a job's row too.

A slice is leased and fenced like any job, but never queued again: what it leaves of its part goes
back to the model. The model's row is locked while its plan changes, always after the slice's row.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self

from pydantic import BaseModel, TypeAdapter
from sqlalchemy import Connection, RowMapping, select

from metasched.database import schema
from metasched.database.queue.rows import IS_RUNNING, finish_job, insert_job, update_job
from metasched.database.records.leaders import first_whole
from metasched.database.records.ranking import Ranking
from metasched.database.records.timings import trial_count
from metasched.database.records.writing import add_workload
from metasched.database.refusals import MismatchError
from metasched.figures import counted
from metasched.messages.additions import KINDS, additions_in
from metasched.messages.jobs import (
    Improvement,
    Kind,
    SliceFindings,
    SliceInfo,
    State,
    why_no_result,
)
from metasched.messages.models import LayerInfo, Outline
from metasched.planning.amounts import Amount
from metasched.planning.plan import Findings, Phase, Plan, Slice, Task
from metasched.planning.standings import Known, Standing
from metasched.record import ALONE, IN_MODEL, Conditions
from metasched.schedule.analysis.work import flop_count
from metasched.workload import Workload

_SLICE = TypeAdapter(Slice)
_job, _model, _workload = schema.jobs.c, schema.models.c, schema.workloads.c


class _Member(BaseModel):
    """One of a model's workloads. `direct_id` is its form without Winograd, if it allows that."""

    id: int
    direct_id: int | None
    untuned: dict[str, Any] | None = None
    lost_slices: int = 0


class _ModelState(BaseModel):
    """`failure` says why the latest workload that was passed over could not be tuned."""

    plan: Plan
    members: list[_Member]
    curve: list[Improvement] = []
    failure: str | None = None


def check_layers(outline: Outline, workloads: Sequence[Workload]) -> None:
    if len({each.without_winograd.key for each in workloads}) < len(workloads):
        raise MismatchError("a model lists each of its workloads once, with the number of layers")
    for number, layer in enumerate(outline.layers):
        workload = workloads[layer.workload]
        counts = len(workload.inputs), len(workload.outputs)
        if (len(layer.inputs), len(layer.outputs)) != counts:
            raise MismatchError(
                f"layer {number} must have {counts[0]} inputs and {counts[1]} outputs"
            )


def add_members(connection: Connection, workloads: Sequence[Workload]) -> dict[str, int]:
    """Gives their ids by key. They are added in one order, so that two models cannot deadlock."""
    forms = {x.key: x for each in workloads for x in (each, each.without_winograd)}
    return {key: add_workload(connection, forms[key]) for key in sorted(forms)}


def insert_model(
    connection: Connection,
    outline: Outline,
    workloads: Sequence[Workload],
    ids: dict[str, int],
    **values: Any,
) -> int:
    standings = [
        Standing(listed.layers, flop_count(workload), listed.estimate, bool(workload.dims))
        for listed, workload in zip(outline.workloads, workloads, strict=True)
    ]
    members = [
        _Member(id=ids[x.key], direct_id=ids[x.without_winograd.key] if x.winograd else None)
        for x in workloads
    ]
    plan = Plan(standings, values.get("trials"), values.get("seconds"), bool(outline.layers))
    costliest = max(range(len(members)), key=lambda place: standings[place].seconds)
    needs = sorted({KINDS}.union(*(additions_in(each.to_json()) for each in workloads)))
    id = insert_job(
        connection,
        **values,
        kind=Kind.MODEL.value,
        workload_id=members[costliest].id,
        latency=plan.total_seconds,
        details={"workloads": len(members), "workloads_tuned": 0, "needs": needs},
    )
    state = _ModelState(plan=plan, members=members).model_dump_json()
    layers = [each.model_dump() for each in outline.layers]
    connection.execute(schema.models.insert().values(job_id=id, state=state, layers=layers))
    return id


class ModelJob:
    """To change it, the caller must hold the lock on its row."""

    def __init__(self, connection: Connection, job: RowMapping) -> None:
        self._connection, self._job = connection, job
        self._target_key: str = job["target_key"]
        self._details = dict(job["details"])
        stored = connection.scalars(select(_model.state).where(_model.job_id == job["id"])).one()
        self._state = _ModelState.model_validate_json(stored)
        self._plan = self._state.plan

    @classmethod
    def locked(cls, connection: Connection, id: int) -> Self:
        query = select(schema.jobs).where(_job.id == id).with_for_update()
        return cls(connection, connection.execute(query).mappings().one())

    @property
    def curve(self) -> list[Improvement]:
        return self._state.curve

    def layers(self) -> list[LayerInfo]:
        """The largest share first."""
        rows, total = (
            self._workload_rows(_workload.name, _workload.inputs),
            self._plan.total_seconds,
        )
        listed = [
            LayerInfo(
                workload_key=rows[member.id].key,
                name=rows[member.id].name,
                inputs=rows[member.id].inputs or "",
                layers=standing.layers,
                share=standing.seconds / total,
                trials=standing.trials,
                latency=standing.best,
            )
            for member, standing in zip(self._state.members, self._plan.standings, strict=True)
        ]
        return sorted(listed, key=lambda each: -each.share)

    def id_of_member(self, workload_key: str) -> int:
        for row in self._workload_rows().values():
            if row.key == workload_key:
                return int(row.id)
        raise MismatchError(f"the model of job {self._job['id']} has no workload {workload_key}")

    def cut_slice(self, target_key: str, **holder: Any) -> int | None:
        """A new slice for this worker, if there is one. The first decides the model's hardware."""
        if not self._target_key:
            self._begin(target_key)
        _, reserved = self._spent()
        due = self._plan.next_slice(reserved)
        if due is None:
            self._save()
            return None
        job, member = self._job, self._state.members[due.place]
        id = insert_job(
            self._connection,
            **holder,
            **{name: job[name] for name in ("target", "priority", "submitter")},
            kind=Kind.SLICE.value,
            state=State.RUNNING.value,
            attempt=1,
            model_id=job["id"],
            workload_id=member.direct_id if due.task is Task.DIRECT else member.id,
            target_key=self._target_key,
            trials=due.trials,
            seconds=due.seconds,
            seed=None if job["seed"] is None else job["seed"] ^ job["attempt"],
            details=asdict(due),
        )
        self._save(state=State.RUNNING.value, reason=None, attempt=job["attempt"] + 1)
        return id

    def instructions(self, slice_row: RowMapping) -> SliceInfo:
        due, members = _SLICE.validate_python(slice_row["details"]), self._state.members
        if due.task is not Task.FINALS:
            untuned = members[due.place].untuned if due.task is not Task.DIRECT else None
            known = {slice_row["workload_key"]: untuned} if untuned else {}
            return SliceInfo(task=due.task, untuned=known)
        rows = self._workload_rows(_workload.document)
        workloads = [
            {
                "workload": json.loads(rows[x.id].document),
                "layers": y.layers,
                "estimate": y.estimate,
            }
            for x, y in zip(members, self._plan.standings, strict=True)
        ]
        query = select(_model.layers).where(_model.job_id == self._job["id"])
        layers = self._connection.scalars(query).one()
        outline = {"name": self._job["name"][:200], "workloads": workloads, "layers": layers}
        known = {rows[each.id].key: each.untuned for each in members if each.untuned}
        model = Outline.model_validate(outline)
        return SliceInfo(task=due.task, untuned=known, aim=due.aim, model=model)

    def absorb(self, ended: RowMapping, told: SliceFindings, failure: str | None) -> None:
        """A slice that ran to its end. With a `failure`, its workload is passed over."""
        due = _SLICE.validate_python(ended["details"])
        if told.untuned and due.task is Task.SEARCH:
            self._state.members[due.place].untuned = told.untuned.model_dump()
        self._state.failure = failure or self._state.failure
        is_exhausted = told.is_exhausted or failure is not None
        best = self._best(self._state.members[due.place])
        self._plan.absorb(due, Findings(ended["trials_done"], best, told.first, is_exhausted))
        if due.task is Task.FINALS:
            self._details["gain"] = told.gain
        if self._plan.had_finals:
            for member, standing in zip(self._state.members, self._plan.standings, strict=True):
                standing.best = self._best(member, IN_MODEL)
        self._go_on()

    def give_back(self, ended: RowMapping, loss: str | None, max_attempts: int) -> None:
        """A slice that was handed back, or lost for this cause."""
        due = _SLICE.validate_python(ended["details"])
        member = self._state.members[due.place]
        member.lost_slices += loss is not None
        if loss and member.lost_slices >= max_attempts:
            failure = f"{member.lost_slices} slices were lost; in the last, {loss}"
            return self.absorb(ended, SliceFindings(), failure)
        self._plan.give_back(due, Findings(ended["trials_done"], self._best(member)))
        is_idle = not any(each.is_busy for each in self._plan.standings)
        return self._go_on(**{"state": State.QUEUED.value, "reason": loss} if is_idle else {})

    def note_totals(self) -> None:
        used, _ = self._spent()
        totals = {"trials_done": int(used.trials), "seconds_used": used.seconds}
        update_job(self._connection, self._job["id"], **totals)

    def _begin(self, target_key: str) -> None:
        self._target_key = target_key
        for member, standing in zip(self._state.members, self._plan.standings, strict=True):
            direct = self._known(member.direct_id) if member.direct_id else None
            standing.start_from(self._known(member.id), direct)

    def _go_on(self, **changes: Any) -> None:
        """The job ends as soon as nothing is left, and not only when a worker next asks."""
        used, reserved = self._spent()
        point = Improvement(trial=int(used.trials), latency=self._plan.total_seconds)
        self._state.curve.append(point)
        if due := self._plan.next_slice(reserved):
            self._plan.give_back(due, Findings(0, None))
        self.note_totals()
        self._save(**changes)

    def _save(self, **changes: Any) -> None:
        id, tuned = self._job["id"], sum(each.best is not None for each in self._plan.standings)
        own_row = schema.models.update().where(_model.job_id == id)
        self._connection.execute(own_row.values(state=self._state.model_dump_json()))
        shown: dict[str, Any] = {
            "target_key": self._target_key,
            "latency": self._plan.total_seconds,
            "details": self._details | {"workloads_tuned": tuned},
        }
        if State(self._job["state"]).is_final:  # It was cancelled while this slice ended.
            update_job(self._connection, id, **shown)
        elif self._plan.phase is Phase.DONE:
            finish_job(self._connection, id, *self._outcome(tuned), **shown)
        else:
            update_job(self._connection, id, **shown, **changes)

    def _outcome(self, tuned: int) -> tuple[State, str | None]:
        (trials, seconds), _ = self._spent()
        count, failure = len(self._state.members), self._state.failure
        if trials == 0 and tuned == count and not failure:
            return State.SUCCEEDED, "it made no trial, but all its workloads are tuned already"
        if not (trials and tuned):
            return State.FAILED, failure or why_no_result(
                int(trials), None, self._job["seconds"], seconds
            )
        if tuned == count:
            return State.SUCCEEDED, None
        lack = f"{count - tuned} of its {counted(count, 'workload')} untuned"
        return State.SUCCEEDED, f"it leaves {lack}; {failure or 'submit it again to go on'}"

    def _spent(self) -> tuple[Amount, Amount]:
        """What the slices have used, and the same with all that those under way may still use."""
        columns = _job.trials_done, _job.seconds_used, _job.trials, _job.seconds
        query = select(*columns, IS_RUNNING.label("runs")).where(_job.model_id == self._job["id"])
        slices = self._connection.execute(query).all()
        used = Amount(sum(x.trials_done for x in slices), sum(x.seconds_used for x in slices))
        running = [each for each in slices if each.runs]
        more_trials = sum(max((x.trials or 0) - x.trials_done, 0) for x in running)
        more_seconds = sum(max((x.seconds or 0) - x.seconds_used, 0) for x in running)
        return used, Amount(used.trials + more_trials, used.seconds + more_seconds)

    def _best(self, member: _Member, conditions: Conditions = ALONE) -> float | None:
        own = self._latency(member.id, conditions)
        return own or (self._latency(member.direct_id, conditions) if member.direct_id else None)

    def _known(self, workload_id: int) -> Known:
        trials = trial_count(self._connection, workload_id, self._target_key)
        return Known(trials, self._latency(workload_id, ALONE))

    def _latency(self, workload_id: int, conditions: Conditions) -> float | None:
        ranking = Ranking(self._connection, schema.REVISION, workload_id, self._target_key)
        best = first_whole(ranking.best_first(conditions))
        return best["latency"] if best else None

    def _workload_rows(self, *columns: Any) -> dict[int, Any]:
        ids = [member.id for member in self._state.members]
        query = select(_workload.id, _workload.key, *columns).where(_workload.id.in_(ids))
        return {row.id: row for row in self._connection.execute(query)}
