from contextlib import ExitStack

import pytest

from support.service import Service


@pytest.fixture
def serve(tmp_path):
    """Starts a server with these options, by default on SQLite."""
    with ExitStack() as stack:

        def start(*options, database=tmp_path / "service.db", afresh=False):
            return stack.enter_context(Service(database, tmp_path, *options)).start(afresh=afresh)

        yield start
