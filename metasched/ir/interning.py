"""The table that makes equal nodes one object, for as long as anything else holds them."""

import weakref
from typing import Any


class _Entry(weakref.ref[Any]):
    __slots__ = ("key",)
    key: object


# `WeakValueDictionary` would do the same, in five Python calls for each node that lowering makes.
_entries: dict[object, _Entry] = {}


def find(key: object) -> Any:
    entry = _entries.get(key)
    return entry and entry()


def remember(key: object, node: object) -> None:
    """If two threads race, each may get a node of its own, which only costs some sharing."""
    entry = _Entry(node, _forget)
    entry.key = key
    _entries[key] = entry


def _forget(entry: _Entry, entries: dict[object, _Entry] = _entries) -> None:
    """It has the table as an argument, since it also runs while the interpreter shuts down."""
    if entries.get(entry.key) is entry:
        entries.pop(entry.key, None)
