"""Which file a database's name means. Importing this loads no SQL library."""

import os
from pathlib import Path


def default_location() -> str | Path:
    if chosen := os.environ.get("METASCHED_DB", "").strip():
        return chosen
    import platformdirs

    return platformdirs.user_data_path("metasched") / "records.db"


def file_at(text: str) -> Path | None:
    """None for this process's memory."""
    # SQLite keeps its log beside the real file, not beside a link to it.
    return None if text == ":memory:" else Path(os.path.realpath(os.path.expanduser(text)))
