"""A pickle names the modules of its classes, so one from an older release names some that moved."""

import importlib
import sys
from types import ModuleType
from typing import Any

_NOW_IN = {
    "ir.workload": ("workload",),
    "schedule.record": ("record",),
    "schedule.trace": ("schedule.schedule", "schedule.traces.steps"),
}


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        # Tools ask every loaded module for names such as `__file__`, which must import nothing.
        homes = () if name.startswith("_") else _NOW_IN[self.__name__.removeprefix("metasched.")]
        for home in homes:
            if hasattr(module := importlib.import_module(f"metasched.{home}"), name):
                return getattr(module, name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


def register_moved_modules() -> None:
    for name in _NOW_IN:
        sys.modules[f"metasched.{name}"] = _MovedModule(f"metasched.{name}")
