"""The words by which a workload is shown and found: its names and its sizes."""

import re
from typing import Any

from sqlalchemy import ColumnElement, and_, exists, or_, true

from metasched.database import schema
from metasched.database.records.rows import Row, storable
from metasched.figures import listed_types
from metasched.workload import Workload

_MOST_TENSORS = 64
_MOST_WORDS = 16
# Sizes as people write them: 512, 24x32, 24×32, [24, 32], or as a parameter, m=24.
_BRACKETS = re.compile(r"[\[(]([^\[\]()]*)[\])]")
_SIZES = re.compile(r"(?:\w+=)?([0-9]+(?:[x×,][0-9]+)*),?")
_workload, _name = schema.workloads.c, schema.names.c


def description_of(workload: Workload) -> Row:
    """In `sizes`, an x stands on both sides of each size, so that 24 does not match 240."""
    tensors = (workload.inputs + workload.outputs)[:_MOST_TENSORS]
    shapes = [f"{tensor.dtype} x{'x'.join(map(str, tensor.shape))}x" for tensor in tensors]
    return {
        "inputs": storable(listed_types(workload.inputs)),
        "sizes": storable(" ".join(shapes).lower()),
    }


def is_found_by(text: str, *other_names: ColumnElement[Any]) -> ColumnElement[bool]:
    """For a query of workloads. Each word must be in a name, start the key, or be sizes."""
    text = storable(text.strip())
    spaced = _BRACKETS.sub(lambda found: f" {found[1].replace(' ', '')} ", text)
    words = and_(true(), *(_has_word(word, other_names) for word in spaced.split()[:_MOST_WORDS]))
    return words | _is_named(text, other_names)


def _has_word(word: str, other_names: tuple[ColumnElement[Any], ...]) -> ColumnElement[bool]:
    lowered = word.lower()
    if sizes := _SIZES.fullmatch(lowered):
        described = _workload.sizes.contains(f"x{re.sub('[×,]', 'x', sizes[1])}x")
    else:  # A type, or the name of a dim.
        described = or_(
            _workload.sizes.contains(f"{lowered} ", autoescape=True),
            _workload.sizes.contains(f"x{lowered}x", autoescape=True),
        )
    starts_key = _workload.key.startswith(lowered, autoescape=True)
    return described | starts_key | _is_named(word, other_names)


def _is_named(text: str, other_names: tuple[ColumnElement[Any], ...]) -> ColumnElement[bool]:
    later = exists().where(
        _name.workload_id == _workload.id, _name.name.icontains(text, autoescape=True)
    )
    names = (_workload.name, *other_names)
    return or_(later, *(name.icontains(text, autoescape=True) for name in names))
