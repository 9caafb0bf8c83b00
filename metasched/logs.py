"""The server's and the worker's logs: one JSON object a line, on standard error."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from metasched.errors import Error

_LOGGER = logging.getLogger("metasched")


def log(event: str, level: int = logging.INFO, /, **fields: object) -> None:
    _LOGGER.log(level, event, extra={"fields": fields})


def log_error(event: str, error: Exception) -> None:
    """An error that is meant for users explains itself. Any other needs its traceback."""
    unforeseen = None if isinstance(error, Error) else error
    _LOGGER.error(event, exc_info=unforeseen, extra={"fields": {"cause": str(error)}})


@contextmanager
def surviving(event: str) -> Iterator[None]:
    """Log an error as `event`, and go on. For one turn of a loop that nobody would start again."""
    try:
        yield
    except Exception as error:
        log_error(event, error)


def start_logging(*, verbose: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    _LOGGER.setLevel(logging.DEBUG if verbose else logging.INFO)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage().strip(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)
