import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_state(tmp_path_factory, monkeypatch):
    """Keep each test, and every process that it starts, away from the user's own files."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("METASCHED_DB", str(folder / "records.db"))
    monkeypatch.setenv("XDG_DATA_HOME", str(folder / "data"))
    monkeypatch.setenv("METASCHED_LOCK", str(folder / "timing.lock"))
