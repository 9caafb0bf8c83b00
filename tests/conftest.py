import gc
import os
import shutil

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
# For the fixtures that outlive a test. Each test has a cache of its own.
os.environ["METASCHED_CACHE"] = "off"
# The tests keep every core busy already.
os.environ["METASCHED_COMPILE_PROCESSES"] = "1"


def pytest_collection_finish():
    """Otherwise a tenth of the time goes into searching the imported libraries for garbage."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def private_state(tmp_path_factory, monkeypatch):
    """Keep each test, and every process that it starts, away from the user's own files."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("METASCHED_DB", str(folder / "records.db"))
    monkeypatch.setenv("XDG_DATA_HOME", str(folder / "data"))
    monkeypatch.setenv("METASCHED_CACHE", str(folder / "cache"))
    monkeypatch.setenv("METASCHED_LOCK", str(folder / "timing.lock"))


def _missing(what):
    """CI installs everything, so there a skip would hide a fault."""
    (pytest.fail if os.environ.get("METASCHED_SKIP_NOTHING") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def new_postgres():
    from support.postgres import postgres_programs, running_postgres

    if not postgres_programs():
        _missing("Postgres (Debian's package postgresql)")
    with running_postgres() as new_database:
        yield new_database


@pytest.fixture(params=["sqlite", "postgres"])
def any_database(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "service.db")
    return request.getfixturevalue("new_postgres")()


@pytest.fixture
def chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser") or _missing("Chromium")


@pytest.fixture
def page(chromium):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page(viewport={"width": 1300, "height": 900})
        browser.close()
