"""The public names, signatures, flags and routes. To renew the pinned list, run this file."""

import inspect
import re
import tempfile
from pathlib import Path

import typer
from metasched.server.app import create_app
from metasched.server.service import Service, Settings

import metasched as ms
from metasched.cli.main import app
from metasched.database.connect import connect_lasting
from metasched.database.jobs import Policy

PINNED = Path(__file__).with_name("interface.txt")
ROOT = Path(__file__).parents[2]


def signature_of(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    text = str(signature.replace(parameters=bare, return_annotation=signature.empty))
    return re.sub(r"<factory>|<[^<>]* at 0x\w+>", "...", text)


def members_of(name, kind):
    """Those that we define, not those of a base class from elsewhere."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("metasched")]
    listed = {x for base in ours for x in (*vars(base), *vars(base).get("__annotations__", ()))}
    for member in sorted(listed):
        value = getattr(kind, member, None)
        is_method = inspect.isfunction(value) or inspect.ismethod(value)
        if member in ("__init__", "__call__") or not member.startswith(("_", "model_")):
            yield f"{name}.{member}{signature_of(value) if is_method else ''}"


def python_names(module, prefix):
    for name in module.__all__:
        value, dotted = getattr(module, name), f"{prefix}.{name}"
        if inspect.ismodule(value):
            yield from python_names(value, dotted)
        elif inspect.isclass(value):
            yield dotted
            yield from members_of(dotted, value)
        else:
            yield dotted + signature_of(value)


def commands(command, words):
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{words} {name}")
    for parameter in command.params:
        yield from (f"{words} {spelling}" for spelling in parameter.opts)


def routes():
    with tempfile.TemporaryDirectory() as folder, connect_lasting(f"{folder}/a.db") as store:
        schema = create_app(Service(store, Settings(Policy(20, 5, 1000), 1, 1))).openapi()
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            yield (route := f"{method.upper()} {path}")
            yield from (f"{route} {x['in']} {x['name']}" for x in operation.get("parameters", ()))
    for name, message in schema["components"]["schemas"].items():
        yield from (f"message {name}.{field}" for field in message.get("properties", ()))


def interface():
    return [*python_names(ms, "ms"), *commands(typer.main.get_command(app), "metasched"), *routes()]


def test_it_is_as_pinned():
    assert sorted(interface()) == PINNED.read_text().splitlines()


def test_the_manual_names_all_of_it():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in ms.__all__ if not re.search(rf"`(ms\.)?{name}[`.]", page)] == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(interface())))
