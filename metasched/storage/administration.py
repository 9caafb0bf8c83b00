"""Looking after a database, alike whether it is opened directly or through its service."""

import itertools
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from pydantic import ValidationError

from metasched.database.connect import connect, connect_lasting
from metasched.database.connection.location import Location, locate
from metasched.database.paging import Window
from metasched.database.records.archive import Run, checked_archive, exported, import_into
from metasched.database.records.pruning import prune
from metasched.database.records.sql import SqlDatabase
from metasched.database.tokens import Tokens
from metasched.errors import DatabaseError, ServiceError, TuningWarning
from metasched.figures import counted
from metasched.messages.archive import End
from metasched.messages.base import MAX_ID, checked
from metasched.messages.records import Batch, Pruned, Pruning, RecordBody, Retimed, Retiming
from metasched.messages.tokens import CreatedToken, NewToken, TokenInfo
from metasched.remote.database import RemoteDatabase
from metasched.remote.session import Session
from metasched.storage.open import service_url
from metasched.workload import Workload

_RECORDS_PER_REQUEST = 100


def administered(database: str | None) -> "Direct | ThroughService":
    url = service_url(database)
    return ThroughService(url) if url else Direct(database)


class Direct:
    def __init__(self, database: str | None) -> None:
        self._database = database

    def export(self) -> Iterator[str]:
        with self._reader() as store:
            yield from _noting_losses(exported(store))

    def import_from(self, file: TextIO) -> int:
        with self._writer() as store, checked_archive(file) as entries:
            return import_into(store, entries)

    def require_existing(self) -> None:
        self._reader().close()

    def prune(self, keep: int) -> int:
        self.require_existing()
        with connect_lasting(self._database) as store:
            return prune(store, keep)

    def upgrade(self) -> str:
        with self._reader() as old, connect_lasting(self._database, upgrade=True) as new:
            if old.revision == new.revision:
                return f"{new.location} is at revision {new.revision}, the newest"
            return f"upgraded {new.location} from revision {old.revision} to {new.revision}"

    def create_token(self, wanted: NewToken) -> CreatedToken:
        with self._writer() as store:
            return Tokens(store).create(wanted)

    def tokens(self) -> list[TokenInfo]:
        with self._reader() as store:
            return (
                []
                if store.revision == "0001"
                else Tokens(store).page(Window(None, MAX_ID - 1)).items
            )

    def revoke_token(self, id: int) -> TokenInfo:
        self.require_existing()
        with connect_lasting(self._database) as store:
            return Tokens(store).revoke(id)

    def _reader(self) -> SqlDatabase:
        """A mistyped path must not pass for an empty database."""
        location = locate(self._database)
        if location.address is None:
            raise DatabaseError("this needs a database that lasts, not one in memory")
        if _is_absent(location):
            raise DatabaseError(f"there is no database {location}")
        return connect(location, write=False)

    def _writer(self) -> SqlDatabase:
        """Setting up a service starts with a new database, but so does a mistyped path."""
        was_absent = _is_absent(locate(self._database))
        store = connect_lasting(self._database)
        if was_absent:
            message = f"there was no database {store.location}, so a new one was made"
            warnings.warn(message, TuningWarning, stacklevel=3)
        return store


class ThroughService:
    def __init__(self, url: str) -> None:
        self._session = Session(url, timeout=600)

    def export(self) -> Iterator[str]:
        return _noting_losses(f"{line}\n" for line in self._session.lines("/v1/export"))

    def import_from(self, file: TextIO) -> int:
        """The whole file is checked first. If the service then goes away, run it again."""
        store, added = RemoteDatabase(self._session), 0
        with checked_archive(file) as entries:
            for entry in entries:
                if isinstance(entry, Workload):
                    store.add_workload(entry)
                else:
                    added += sum(store.add_batch(entry.workload_key, x) for x in _batches(entry))
        return added

    def prune(self, keep: int) -> int:
        return self._session.post(Pruned, "/v1/prune", Pruning(keep=keep)).removed

    def retime(self, target: str | None) -> int:
        return self._session.post(Retimed, "/v1/retime", checked(Retiming, target=target)).asked

    def upgrade(self) -> str:
        raise ServiceError("an upgrade needs the database itself, not a service in front of it")

    def create_token(self, wanted: NewToken) -> CreatedToken:
        return self._session.post(CreatedToken, "/v1/tokens", wanted)

    def tokens(self) -> list[TokenInfo]:
        return list(self._session.items(TokenInfo, "/v1/tokens"))

    def revoke_token(self, id: int) -> TokenInfo:
        return self._session.post(TokenInfo, f"/v1/tokens/{id}/revoke")


def _noting_losses(export: Iterable[str]) -> Iterator[str]:
    last = ""
    for last in export:
        yield last
    try:
        left_out = End.model_validate_json(last).left_out
    except ValidationError:
        raise DatabaseError("the export broke off before its end; run it again") from None
    if left_out:
        message = f"the export leaves out {counted(left_out, 'damaged record')}"
        warnings.warn(message, TuningWarning, stacklevel=2)


def _is_absent(location: Location) -> bool:
    """If the file system will not tell, opening the file says why."""
    with suppress(OSError):
        return isinstance(location.address, Path) and not location.address.exists()
    return False


def _batches(run: Run) -> Iterator[Batch]:
    records: Iterator[RecordBody] = iter(run.records)
    while some := list(itertools.islice(records, _RECORDS_PER_REQUEST)):
        yield Batch(records=some, round=run.round or False)
