import os
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from metasched.files import replacing
from metasched.storage.open import open_database


def test_no_file_changes_unless_all_drafts_are_complete(tmp_path):
    (old := tmp_path / "old").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(old, tmp_path / "new") as drafts:
        for draft in drafts:
            draft.write_text("new")
        raise KeyboardInterrupt
    with pytest.raises(FileNotFoundError), replacing(old, tmp_path / "new") as [first, _]:
        first.write_text("new")
    assert (old.read_text(), os.listdir(tmp_path)) == ("old", ["old"])


@pytest.mark.parametrize(
    ("name", "cause"),
    [("folder", "is a folder"), ("absent/file", "no folder"), ("loop", "symbolic links")],
)
def test_a_path_that_cannot_be_written_is_explained(name, cause, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match=cause), replacing(tmp_path / name):
        pass


def test_a_dangling_link_gets_its_file(tmp_path):
    (link := tmp_path / "link").symlink_to("real")
    with replacing(link) as [draft]:
        draft.write_text("new")
    assert (link.is_symlink(), (tmp_path / "real").read_text()) == (True, "new")


def test_a_backup_is_as_private_as_its_database(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "old.db")) as connection:
        connection.executescript((Path(__file__).parent / "stored/database_0001.sql").read_text())
    path.chmod(0o600)
    with open_database(path, write=True):
        assert stat.S_IMODE((tmp_path / "old.db.0001.backup").stat().st_mode) == 0o600
