"""Access tokens. They are random enough that a plain hash hides them."""

import hashlib
import secrets
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Select, bindparam, func, select, true

from metasched.database import schema
from metasched.database.connection.clock import NOW
from metasched.database.paging import Window, page_of
from metasched.database.records.rows import storable
from metasched.database.records.sql import SqlDatabase
from metasched.database.refusals import NotFoundError
from metasched.messages.base import Page
from metasched.messages.tokens import CreatedToken, NewToken, TokenInfo

_FIELDS = tuple(TokenInfo.model_fields)
_token = schema.tokens.c
VALID_TOKEN = select(schema.tokens).where(
    _token.digest == bindparam("digest"), _token.revoked_at.is_(None)
)


def beside_token(query: Select[Any]) -> Select[Any]:
    """In one round trip: each of the query's rows, or else one of nulls, with a valid token."""
    token, rows = VALID_TOKEN.subquery(), query.subquery()
    labelled = [column.label(f"token_{column.name}") for column in token.c]
    return select(*labelled, rows).outerjoin_from(token, rows, true())


def token_in(row: Mapping[str, Any]) -> TokenInfo:
    """Of a query that is `beside_token`."""
    return TokenInfo.model_validate({name: row[f"token_{name}"] for name in _FIELDS})


class Tokens:
    def __init__(self, store: SqlDatabase) -> None:
        self._store = store

    def create(self, wanted: NewToken) -> CreatedToken:
        secret = f"ms_{secrets.token_hex(24)}"
        name = storable(wanted.name or wanted.role)
        insert = schema.tokens.insert().values(
            digest=digest_of(secret), name=name, role=wanted.role.value, created_at=NOW
        )
        with self._store.transaction(write=True) as connection:
            row = connection.execute(insert.returning(schema.tokens)).mappings().one()
        return CreatedToken.model_validate({**row, "token": secret})

    def holder_of(self, secret: str) -> TokenInfo | None:
        with self._store.transaction() as connection:
            row = connection.execute(VALID_TOKEN, {"digest": digest_of(secret)}).mappings().first()
        return TokenInfo.model_validate(dict(row)) if row else None

    def page(self, window: Window) -> Page[TokenInfo]:
        with self._store.transaction() as connection:
            query = select(schema.tokens)
            return page_of(connection, query, _token.id, window, TokenInfo.model_validate)

    def revoke(self, id: int) -> TokenInfo:
        update = schema.tokens.update().where(_token.id == id).returning(schema.tokens)
        with self._store.transaction(write=True) as connection:
            revoked = update.values(revoked_at=func.coalesce(_token.revoked_at, NOW))
            if row := connection.execute(revoked).mappings().first():
                return TokenInfo.model_validate(dict(row))
        raise NotFoundError(f"there is no token {id}")

    def admit_a_person(self) -> bool:
        """Whether a valid token is for more than a worker."""
        query = select(_token.id).where(_token.revoked_at.is_(None), _token.role != "worker")
        with self._store.transaction() as connection:
            return connection.scalar(query.limit(1)) is not None


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
