"""The one place where a target's kind selects code."""

import importlib
from functools import cache

from metasched.backends.backend import Backend
from metasched.target.target import Target

# For each `Target.kind`, the module that defines its `BACKEND`. It is loaded when first needed.
BACKEND_MODULES = {
    "cpu": "metasched.backends.cpu",
    "cuda": "metasched.backends.cuda",
}


def backend_for(target: Target) -> Backend:
    return _backend_in(BACKEND_MODULES[target.kind])


@cache
def _backend_in(module: str) -> Backend:
    backend: Backend = importlib.import_module(module).BACKEND
    return backend
