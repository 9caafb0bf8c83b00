"""The steps of a trace: what each primitive takes, and their JSON."""

import json
from collections.abc import Iterable
from enum import Enum, auto
from typing import Any, NamedTuple

from metasched.errors import ScheduleError, unknown_choice

FORMAT = 1
MAX_STEPS = 100_000
MAX_JSON_BYTES = 8 << 20
_DEEPEST_ARGUMENT = 3


class Step(NamedTuple):
    """A primitive and its arguments, in order. Stages are numbers, loops `(stage, number)`."""

    primitive: str
    args: tuple[Any, ...]


class ArgumentKind(Enum):
    STAGE = auto()
    LOOP = auto()
    STAGE_OR_LOOP = auto()
    LOOPS = auto()  # Stored as one list, and passed one by one.
    LOCATION = auto()  # A loop, or None for the root.
    LOCATIONS = auto()
    PLAIN = auto()  # Passed as it is stored.
    DECISION = auto()  # Plain too, but without it the primitive would sample.


STAGE, LOOP, STAGE_OR_LOOP, LOOPS, LOCATION, LOCATIONS, PLAIN, DECISION = ArgumentKind

_SIGNATURES = {
    "split": (LOOP, PLAIN),
    "fuse": (LOOPS,),
    "reorder": (LOOPS,),
    "parallel": (LOOP,),
    "vectorize": (LOOP,),
    "unroll": (LOOP,),
    "tensorize": (LOOP, PLAIN),
    "bind": (LOOP, PLAIN),
    "annotate": (STAGE_OR_LOOP, PLAIN, PLAIN),
    "compute_at": (STAGE, LOCATION),
    "reverse_compute_at": (STAGE, LOOP),
    "compute_with": (STAGE, STAGE),
    "compute_inline": (STAGE,),
    "reverse_compute_inline": (STAGE,),
    "cache_read": (STAGE, PLAIN, PLAIN),
    "precompute": (STAGE, PLAIN),
    "flip_sign": (STAGE, PLAIN),
    "pack_bits": (STAGE, PLAIN, PLAIN, PLAIN, PLAIN),
    "cache_write": (STAGE, PLAIN, PLAIN),
    "recompute": (STAGE, PLAIN),
    "set_scope": (STAGE, PLAIN, PLAIN),
    "set_dtype": (STAGE, PLAIN),
    "set_layout": (STAGE, PLAIN),
    "storage_align": (STAGE, PLAIN, PLAIN, PLAIN, PLAIN),
    "double_buffer": (STAGE,),
    "pipeline": (STAGE, PLAIN),
    "swizzle": (STAGE,),
    "slide": (STAGE,),
    "prefetch": (STAGE, PLAIN, PLAIN, PLAIN),
    "prefetch_inputs": (STAGE, PLAIN, PLAIN),
    "bypass_cache": (STAGE,),
    "rfactor": (LOOP, PLAIN),
    "rank_by": (STAGE, PLAIN),
    "rank_parts": (STAGE, PLAIN),
    "merge_parts": (STAGE,),
    "winograd": (STAGE, PLAIN),
    "stream": (STAGE, PLAIN),
    "scan": (STAGE,),
    "split_scan": (STAGE, PLAIN),
    "scatter": (STAGE,),
    "atomic": (STAGE, PLAIN),
    "skip_masked": (STAGE, PLAIN),
    "sample_categorical": (PLAIN, PLAIN, DECISION, PLAIN),
    "sample_perfect_tile": (LOOP, PLAIN, PLAIN, DECISION, PLAIN),
    "sample_tile": (LOOP, PLAIN, PLAIN, DECISION, PLAIN),
    "sample_compute_location": (STAGE, DECISION, PLAIN, LOCATIONS, PLAIN),
}


def checked_signature(primitive: str, arguments: int) -> tuple[ArgumentKind, ...]:
    if primitive not in _SIGNATURES:
        raise ScheduleError(unknown_choice("primitive", primitive, _SIGNATURES))
    if arguments != len(signature := _SIGNATURES[primitive]):
        raise ScheduleError(f"{primitive} takes {len(signature)} arguments")
    return signature


def steps_json(steps: Iterable[Step]) -> str:
    listed = [[step.primitive, *step.args] for step in steps]
    return json.dumps({"format": FORMAT, "steps": listed}, separators=(",", ":"))


def read_steps(text: str | bytes) -> tuple[Step, ...]:
    if len(text) > MAX_JSON_BYTES:
        raise ScheduleError(f"a trace may take at most {MAX_JSON_BYTES} bytes")
    try:
        document = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        raise ScheduleError(f"the trace is not valid JSON: {error}") from None
    match document:
        case {"format": int(version)} if version > FORMAT:
            raise ScheduleError(f"the trace has format {version}, from a newer metasched")
        case {"format": 1, "steps": list(steps)} if len(steps) <= MAX_STEPS:
            return tuple(_read_step(number, step) for number, step in enumerate(steps, 1))
    raise ScheduleError(f'a trace is an object with "format": 1 and at most {MAX_STEPS} "steps"')


def _read_step(number: int, step: object) -> Step:
    if not (type(step) is list and step and type(step[0]) is str):
        raise ScheduleError(
            f"step {number} of the trace must be a list that starts with a primitive"
        )
    try:
        hash(arguments := _frozen(step[1:], 0))  # An object among them has no hash.
    except TypeError:
        raise ScheduleError(f"step {number} of the trace has a malformed argument") from None
    return Step(step[0], arguments)


def _frozen(values: list[Any], depth: int) -> tuple[Any, ...]:
    """It changes the list, which is quicker than to make another."""
    if values and depth > _DEEPEST_ARGUMENT:
        raise TypeError
    for place, value in enumerate(values):
        if type(value) is list:
            values[place] = _frozen(value, depth + 1)
    return tuple(values)
