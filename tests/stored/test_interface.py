"""What docs/api.md makes public, and the flags and routes. To renew the list, run this file."""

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
from metasched.database.queue.rows import Policy
from metasched.model.compiled import LayerTime
from metasched.model.progress import ModelProgress, WorkloadProgress
from metasched.model.state import ModelState
from metasched.record import Failure
from metasched.rules.space import DesignSpace
from metasched.runtime.cuda.arrays import DeviceArray
from metasched.runtime.engine.layer import TensorType
from metasched.runtime.profiling.profile import Profile, StageTime
from metasched.search.progress import Progress

PINNED = Path(__file__).with_name("interface.txt")
DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "api.md").read_text()
SCHEDULING = [name for name in dir(ms.Schedule) if not name.startswith("_")]
# What functions give, though `ms` has no name for it.
UNNAMED = {
    "A kernel's result on a GPU": DeviceArray,
    "A record's error": Failure,
    "The progress of tune": Progress,
    "A design space": DesignSpace,
    "The type of a model's input or output": TensorType,
    "A kernel's profile": Profile,
    "A row of a kernel's profile": StageTime,
    "What a model's start gives": ModelState,
    "A layer of a profile": LayerTime,
    "The result and the progress of tune_model": ModelProgress,
    "A row of its workloads": WorkloadProgress,
}


def signature_of(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    text = str(signature.replace(parameters=bare, return_annotation=signature.empty))
    return re.sub(r"<factory>|<[^<>]* at 0x\w+>", "...", text)


def documented():
    """From the table of attributes: each row's title, and the attributes that it names."""
    table = PAGE.partition("## Attributes")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (.+?) \| (.+) \|$", table, re.MULTILINE)[1:]
    return {title.replace("`", ""): re.findall(r"`(\w+)`", listed) for title, listed in rows}


def has(kind, member):
    """On the class, as a field, or as set by a constructor."""
    return hasattr(kind, member) or any(
        member in inspect.get_annotations(base)
        or (inspect.isfunction(base.__init__) and member in base.__init__.__code__.co_names)
        for base in kind.__mro__
    )


def members_of(name, kind, members):
    for member in members:
        assert has(kind, member), f"{name} lacks {member}"
        value = getattr(kind, member, None)
        is_method = inspect.isfunction(value) or inspect.ismethod(value)
        yield f"{name}.{member}{signature_of(value) if is_method else ''}"


def attributes():
    rows = documented()
    rows["Kernel"].append("__call__")
    rows["Job"] += ms.Job.model_fields
    rows["Schedule()"] = list({*rows["Schedule()"], *SCHEDULING})
    of_rules = rows.pop("A rule in ms.rules")
    for title, members in rows.items():
        if kind := UNNAMED.get(title):
            yield from members_of(f"result {kind.__name__}", kind, members)
        else:
            name = title.removesuffix("()")
            constructor = ["__init__"] * (name != title)
            yield from members_of(f"ms.{name}", getattr(ms, name), constructor + members)
    for name in ms.rules.__all__:
        if inspect.isclass(kind := getattr(ms.rules, name)):
            constructor = ["__init__"] * (kind.__init__ is not object.__init__ and name != "Rule")
            members = constructor + [each for each in of_rules if hasattr(kind, each)]
            yield from members_of(f"ms.rules.{name}", kind, members)


def python_names(module, prefix):
    for name in module.__all__:
        value, dotted = getattr(module, name), f"{prefix}.{name}"
        if inspect.ismodule(value):
            yield from python_names(value, dotted)
        else:
            yield dotted if inspect.isclass(value) else dotted + signature_of(value)


def commands(command, words):
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{words} {name}")
    for parameter in command.params:
        if not getattr(parameter, "hidden", False):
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
    flags = commands(typer.main.get_command(app), "metasched")
    return [*python_names(ms, "ms"), *attributes(), *flags, *routes()]


def test_it_is_as_pinned():
    assert sorted(interface()) == PINNED.read_text().splitlines()


def test_the_manual_names_all_of_it():
    assert [name for name in ms.__all__ if not re.search(rf"`(ms\.)?{name}[`.]", PAGE)] == []
    pages = PAGE + (DOCS / "schedules.md").read_text()
    assert [name for name in SCHEDULING if f"`{name}" not in pages] == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(interface())))
