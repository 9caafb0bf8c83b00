"""Tokens, and the database as a whole."""

from fastapi import Request
from fastapi.responses import StreamingResponse

from metasched.database.paging import Window
from metasched.database.records.archive import exported
from metasched.database.records.pruning import prune
from metasched.messages.base import Page
from metasched.messages.records import Pruned, Pruning, Retimed, Retiming
from metasched.messages.tokens import CreatedToken, NewToken, Role, TokenInfo

from ..access import caller_of, router_for, service_of
from .parameters import Cursor, Id, Limit

reading = router_for(Role.READ, "administration")
administering = router_for(Role.ADMIN, "administration")


class JsonLines(StreamingResponse):
    media_type = "application/jsonl"


@reading.get("/me")
def describe_caller(request: Request) -> TokenInfo:
    return caller_of(request)


@reading.get("/export", response_class=JsonLines)
def export_database(request: Request) -> JsonLines:
    """Every workload and record, as `metasched db import` reads them."""
    return JsonLines(exported(service_of(request).store))


@administering.post("/prune")
def prune_database(request: Request, body: Pruning) -> Pruned:
    """Remove the records of all but the best schedules."""
    return Pruned(removed=prune(service_of(request).store, body.keep))


@administering.post("/retime")
def retime_winners(request: Request, body: Retiming) -> Retimed:
    """Have the workers check and time every stored winner again, or those of one target."""
    return Retimed(asked=service_of(request).jobs.retime(body.target))


@administering.get("/tokens")
def list_tokens(request: Request, cursor: Cursor = None, limit: Limit = 50) -> Page[TokenInfo]:
    return service_of(request).tokens.page(Window(cursor, limit))


@administering.post("/tokens", status_code=201)
def create_token(request: Request, body: NewToken) -> CreatedToken:
    return service_of(request).tokens.create(body)


@administering.post("/tokens/{id}/revoke")
def revoke_token(request: Request, id: Id) -> TokenInfo:
    return service_of(request).tokens.revoke(id)
