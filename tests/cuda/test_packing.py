"""What `make gpu-pack` takes to an offline GPU machine."""

import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import pack_for_gpu as pack


def names_in(requirements):
    parsed = map(Requirement, requirements)
    needed = [each for each in parsed if not each.marker or each.marker.evaluate({"extra": ""})]
    return {canonicalize_name(each.name) for each in needed}


def test_every_dependency_is_carried_or_known_to_be_there():
    project = tomllib.loads((pack.ROOT / "pyproject.toml").read_text())["project"]
    there = names_in(pack.CARRIED + pack.ON_THE_MACHINE)
    assert names_in(project["dependencies"]) - there == names_in(pack.FOR_THE_SERVER_ALONE)
    for name in pack.CARRIED:
        assert names_in(metadata.requires(name) or []) <= there, name


def test_what_does_not_fit_is_refused_and_the_earlier_wheels_stay(tmp_path, monkeypatch, capsys):
    def packed(mebibytes, *options):
        def download(folder, _):
            with open(f"{folder}/{mebibytes}.whl", "wb") as wheel:
                wheel.truncate(mebibytes << 20)

        monkeypatch.setattr(pack, "download", download)
        monkeypatch.setattr("sys.argv", ["pack", *options])
        pack.main()

    monkeypatch.setattr(pack, "WHEELS", tmp_path / "wheels")
    monkeypatch.setattr(pack, "files_of_tree", lambda: [pack.ROOT / "README.md"])
    packed(2)
    packed(1)
    assert "1.0 of 64 MiB" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"only 64 MiB can be carried.*64\.whl \(64\.0 MiB\)"):
        packed(64)
    with pytest.raises(SystemExit, match="only 3 MiB"):
        packed(3, "--limit=3")
    assert [each.name for each in pack.WHEELS.iterdir()] == ["1.whl"]
