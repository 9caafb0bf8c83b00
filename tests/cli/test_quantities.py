import math

import pytest
import typer

from metasched.cli.main import app


def parsed(command, flag, text):
    """What the command's function would be given."""
    found = typer.main.get_command(app)
    for word in command.split():
        found = found.commands[word]
    operands = ["relu"] if command in ("tune", "submit") else []
    values = found.make_context(command, [*operands, f"{flag}={text}"]).params
    return values[flag.removeprefix("--").replace("-", "_")]


DURATIONS = {"30": 30, "1e2": 100, "1.000": 1, "1_0": 10, "30s": 30, "2m": 120, " 2 Min ": 120}
DURATIONS |= {"1500ms": 1.5, ".5h": 1800, "1m 30s": 90, "1e1s": 10, "0:01:30": 90}
COUNTS = {"7": 7, "+7": 7, "7.0": 7, "1e3": 1000, "1_000": 1000, "1,000": 1000, "0.7K": 700}


@pytest.mark.parametrize(
    ("command", "flag", "meanings"),
    [
        ("tune", "--seconds", DURATIONS | {"1h30m": 5400, "1d": 86400}),
        ("submit", "--seconds", DURATIONS),
        ("serve", "--lease-seconds", DURATIONS),
        ("tune", "--trials", COUNTS | {"0": 0, "1.1k": 1100, "2M": 2_000_000}),
        ("submit", "--trials", COUNTS),
        ("jobs", "--limit", COUNTS),
        ("db prune", "--keep", COUNTS),
        ("serve", "--max-attempts", COUNTS),
        ("serve", "--max-queued", COUNTS),
        ("serve", "--max-body-mb", {"0.5": 0.5, "512KB": 0.5, "8 MiB": 8, "1g": 1024}),
        ("serve", "--rate-limit", {"2.5": 2.5, "2k": 2000, "600/min": 10, "inf": math.inf}),
    ],
)
def test_numbers_as_people_type_them(command, flag, meanings):
    values = {text: parsed(command, flag, text) for text in meanings}
    assert values == meanings
    assert all(isinstance(each, int) for each in values.values()) or "1,000" not in meanings


@pytest.mark.parametrize(
    ("command", "flag", "texts", "message"),
    [
        (
            "tune",
            "--trials",
            ["1.5", "nan", "inf", "1e-3", "5m", "1,5", "", "1e9999"],
            "whole number",
        ),
        ("tune", "--trials", ["2.000"], "ambiguous; write 2 or 2000"),
        (
            "tune",
            "--seconds",
            ["nan", "1h30", "1,500", "1s2m", "1m1m", "2 months"],
            "not a duration",
        ),
        ("tune", "--seconds", ["1:30"], "ambiguous; write 1m30s or 1h30m"),
        ("serve", "--lease-seconds", ["2h"], "at most 3600"),
        ("serve", "--max-body-mb", ["nan", "8 bits"], "not a size"),
        ("serve", "--rate-limit", ["nan", "5/"], "not a rate"),
        ("db prune", "--keep", ["0", "-1e1"], "at least 1"),
    ],
)
def test_a_senseless_or_ambiguous_number_is_explained(command, flag, texts, message):
    for text in texts:
        with pytest.raises(typer.BadParameter, match=message) as refusal:
            parsed(command, flag, text)
        assert flag in refusal.value.format_message()
