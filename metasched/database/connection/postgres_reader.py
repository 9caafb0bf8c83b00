"""Prepared queries on a connection that never blocks. A cursor's work would double their time."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, Self

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult


class PostgresReader:
    def __init__(self, connection: psycopg.AsyncConnection[Any]) -> None:
        self._connection, self._wire = connection, connection.pgconn
        self._prepared: dict[str, tuple[bytes, Any]] = {}

    @classmethod
    async def connect(cls, options: Mapping[str, Any]) -> Self:
        return cls(await psycopg.AsyncConnection.connect(**options, autocommit=True))

    async def read(
        self, text: str, arguments: Sequence[str]
    ) -> tuple[Sequence[Sequence[Any]], list[int]]:
        """The rows, and each column's type."""
        if text not in self._prepared:
            name = f"glance{len(self._prepared)}".encode()
            self._wire.send_prepare(name, text.encode())
            await self._result()
            self._prepared[text] = name, Transformer(self._connection)
        name, loader = self._prepared[text]
        self._wire.send_query_prepared(name, [each.encode() for each in arguments])
        result = await self._result()
        loader.set_pgresult(result)
        types = [result.ftype(column) for column in range(result.nfields)]
        return loader.load_rows(0, result.ntuples, tuple), types

    def close(self) -> None:
        self._wire.finish()

    async def _result(self) -> PGresult:
        """What was sent is small enough to have left at once."""
        results = []
        while True:
            while self._wire.is_busy():
                await self._readable()
                self._wire.consume_input()
            if not (result := self._wire.get_result()):
                break
            results.append(result)
        if [each.status for each in results] not in (
            [ExecStatus.TUPLES_OK],
            [ExecStatus.COMMAND_OK],
        ):
            raise psycopg.OperationalError("the query failed")
        return results[0]

    async def _readable(self) -> None:
        loop, socket, ready = asyncio.get_running_loop(), self._wire.socket, asyncio.Event()
        loop.add_reader(socket, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(socket)
