"""Reading a few indexed rows from a server's event loop, with nothing between it and the driver.

A thread and SQLAlchemy's work for each call would take several times as long as such a query.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

from sqlalchemy import BindParameter, Engine, Select, literal_column
from sqlalchemy.sql import visitors

Row = dict[str, Any]
Result = tuple[Sequence[Sequence[Any]], Sequence[Any]]
"""The rows, and the driver's code for each column's type."""

_MOST_CONNECTIONS = 8
_PATIENCE_SECONDS = 1


class _Reader(Protocol):
    async def read(self, text: str, arguments: Sequence[str]) -> Result: ...

    def close(self) -> None: ...


class Glances:
    """SQLite's readers wait for nobody. Postgres is asked through connections that never block."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._queries: dict[Select[Any], _Query] = {}
        self._idle: list[_Reader] = []
        self._in_use = 0

    async def rows(self, query: Select[Any], **arguments: str) -> list[Row] | None:
        """None if this did not work at once. The ordinary way will then wait, or say why not.

        The arguments must be short ASCII text, and always in one order.
        """
        dialect = self._engine.dialect
        if dialect.driver not in ("pysqlite", "psycopg") or self._in_use >= _MOST_CONNECTIONS:
            return None
        if query not in self._queries:
            self._queries[query] = _Query(query, list(arguments), self._engine)
        self._in_use += 1
        try:
            with suppress(dialect.loaded_dbapi.Error, TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    return await self._read(self._queries[query], list(arguments.values()))
            return None
        finally:
            self._in_use -= 1

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def _read(self, query: "_Query", arguments: Sequence[str]) -> list[Row]:
        reader = self._idle.pop() if self._idle else await self._new_reader()
        try:
            result = await reader.read(query.text, arguments)
        except BaseException:
            reader.close()
            raise
        self._idle.append(reader)
        return query.converted(result)

    async def _new_reader(self) -> _Reader:
        if self._engine.dialect.name == "sqlite":
            return _SqliteReader(self._engine)
        from metasched.database.connection.postgres_reader import PostgresReader

        _, options = self._engine.dialect.create_connect_args(self._engine.url)
        return await PostgresReader.connect(options)


class _SqliteReader:
    def __init__(self, engine: Engine) -> None:
        self._connection = engine.raw_connection()
        self._cursor = self._connection.cursor()

    async def read(self, text: str, arguments: Sequence[str]) -> Result:
        self._cursor.execute(text, arguments)
        return self._cursor.fetchall(), [None] * len(self._cursor.description)

    def close(self) -> None:
        self._connection.close()


class _Query:
    def __init__(self, query: Select[Any], arguments: Sequence[str], engine: Engine) -> None:
        self._dialect, self._columns = engine.dialect, query.selected_columns
        sign = "?" if engine.dialect.name == "sqlite" else "$"
        marks = {name: f"{sign}{place}" for place, name in enumerate(arguments, 1)}

        def replace(element: Any, **_: Any) -> Any:
            is_argument = isinstance(element, BindParameter) and element.key in marks
            return literal_column(marks[element.key]) if is_argument else None

        marked: Any = visitors.replacement_traverse(query, {}, replace)
        self.text = str(marked.compile(engine, compile_kwargs={"literal_binds": True}))
        self._names = self._columns.keys()
        self._readers: list[tuple[str, Callable[[Any], Any]]] | None = None

    def converted(self, result: Result) -> list[Row]:
        """As the columns' types would have them."""
        rows, codes = result
        if self._readers is None:
            readers = [
                column.type.dialect_impl(self._dialect).result_processor(self._dialect, code)
                for column, code in zip(self._columns, codes, strict=True)
            ]
            self._readers = [
                (x, read) for x, read in zip(self._names, readers, strict=True) if read
            ]
        named = [dict(zip(self._names, row, strict=True)) for row in rows]
        for row in named:
            for name, read in self._readers:
                row[name] = read(row[name])
        return named
