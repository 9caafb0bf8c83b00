"""Pages of rows, newest first. A cursor is an id, so rows added meanwhile shift nothing."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import ColumnElement, Connection, RowMapping, Select

from metasched.messages.base import Page

_Item = TypeVar("_Item")


class Window(NamedTuple):
    cursor: int | None
    limit: int


def page_of(
    connection: Connection,
    query: Select[Any],
    id: ColumnElement[Any],
    window: Window,
    convert: Callable[[RowMapping], _Item],
) -> Page[_Item]:
    query = query if window.cursor is None else query.where(id < window.cursor)
    rows = connection.execute(query.order_by(id.desc()).limit(window.limit + 1)).mappings().all()
    following = rows[window.limit - 1]["id"] if rows[window.limit :] else None
    return Page(items=[convert(row) for row in rows[: window.limit]], next=following)
