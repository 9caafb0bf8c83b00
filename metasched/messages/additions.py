"""What a job may hold that workers of the first release cannot read.

A worker names those that it reads after a `+` in its version, as in `0.1.0+winograd`. Every server
takes and stores a version, so the two sides may be of any releases.
"""

from metasched.version import VERSION

# How each shows in the JSON. A tensor's name may match too, which only rules out older workers.
# A version has at most 100 characters, so what came together shares a name.
_MARKS = {
    "winograd": ['"winograd":true'],
    "bitcast": ['["bitcast",'],
    **{name: [f'"{name}"'] for name in ("uint16", "uint32", "uint64")},
    "scans": [
        '"commutative":false',
        '"in_place":[',
        '"scan":{',
        '"recurrence":{',
        '"rank_axis":',
        '"scatter":{',
        '"float_atomics":true',
        '["atan",',
    ],
    "tf32": ['"tf32":true'],
}

KINDS = "kinds"
"""A worker that names this takes slices of a model, and checks, besides searches."""

WORKER_VERSION = f"{VERSION}+{'.'.join([*_MARKS, KINDS])}"


def known_additions(worker_version: str) -> set[str]:
    return set(worker_version.partition("+")[2].split("."))


def additions_in(document: str) -> set[str]:
    return {name for name, marks in _MARKS.items() if any(mark in document for mark in marks)}


def unreadable_marks(worker_version: str) -> list[str]:
    """A worker must not be given a workload whose JSON holds one of these."""
    known = known_additions(worker_version)
    return [mark for name, marks in _MARKS.items() if name not in known for mark in marks]
