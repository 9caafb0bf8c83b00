"""The table that makes equal nodes one object, for as long as anything else holds them."""

import weakref
from collections.abc import Hashable
from typing import Any


class _Entry(weakref.ref[Any]):
    __slots__ = ("key",)
    key: Hashable


# `WeakValueDictionary` would do the same, in five Python calls for each node that lowering makes.
_entries: dict[Hashable, _Entry] = {}


def find(key: Hashable) -> Any:
    entry = _entries.get(key)
    return entry and entry()


def remember(key: Hashable, node: object) -> None:
    """If two threads race, each may get a node of its own, which only costs some sharing."""
    entry = _Entry(node, _forget)
    entry.key = key
    _entries[key] = entry


def _forget(entry: _Entry, entries: dict[Hashable, _Entry] = _entries) -> None:
    """It has the table as an argument, since it also runs while the interpreter shuts down."""
    if entries.get(entry.key) is entry:
        entries.pop(entry.key, None)
