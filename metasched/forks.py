"""Leaving the child of a `fork` nothing to wait for. It has none of its parent's other threads."""

import importlib
import os
import sys
import threading
from contextlib import AbstractContextManager
from typing import Any


def lock_held_across_forks() -> AbstractContextManager[bool]:
    """`fork` waits for it, so that the child finds it free and what it guards whole."""
    lock = threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock


LLVM_LOCK = lock_held_across_forks()
"""Every use of LLVM holds it, since LLVM and llvmlite have locks of their own."""


def abandon_other_threads_imports() -> None:
    """For the child: forget the modules that were half imported, so that it imports them anew.

    Most of the package loads during the first compile, and Python leaves a module locked for ever
    if its thread is gone. It has no public way to list those locks.
    """
    locks: dict[str, Any] = getattr(getattr(importlib, "_bootstrap", None), "_module_locks", {})
    for name, reference in list(locks.items()):
        if getattr(reference(), "owner", None) == threading.get_ident():
            continue
        locks.pop(name, None)
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if getattr(spec, "_initializing", False):
            # A package gets its submodules as attributes only when they are first imported.
            for each in [x for x in sys.modules if x == name or x.startswith(f"{name}.")]:
                del sys.modules[each]
