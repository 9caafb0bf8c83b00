"""Looking up best schedules, which is what programs ask most."""

from typing import Annotated

from fastapi import Query, Request
from starlette.concurrency import run_in_threadpool

from metasched.database.records.lookups import LEADERS_OF_ONE, settled_best
from metasched.messages.base import TargetSpec
from metasched.messages.lookups import LookedUp, LookUp
from metasched.messages.records import StoredRecord
from metasched.messages.tokens import Role

from ..access import router_for, rows_read_ahead, service_of
from .parameters import Key

# FastAPI takes a union with None apart again at each request.
_Target = Annotated[TargetSpec, Query(default_factory=str)]

reading = router_for(Role.READ, "workloads", of_key=LEADERS_OF_ONE)


@reading.get("/workloads/{key}/best")
async def get_best(request: Request, key: Key, target: _Target) -> StoredRecord:
    """404 until a record exists. 409 lists their keys, if several kinds of machine match."""
    best = settled_best(rows_read_ahead(request), target)
    return best or await run_in_threadpool(service_of(request).look_ups.best, key, target)


@reading.post("/lookups")
def look_up_best(request: Request, body: LookUp) -> LookedUp:
    """The best records of many workloads, with all else that a compile needs. It only reads."""
    return service_of(request).look_ups.look_up(body)
