"""Taking apart JSON from outside, with errors that give the place and the cause."""

from __future__ import annotations

import json
import reprlib
from dataclasses import dataclass
from enum import StrEnum
from types import TracebackType
from typing import Any, NoReturn, TypeVar

from metasched.errors import WorkloadError, unknown_choice
from metasched.ir import limits
from metasched.ir.dtypes import DType, unknown_dtype

_T = TypeVar("_T")
_Choice = TypeVar("_Choice", bound=StrEnum)

# Parsing megabytes of empty lists takes seconds and a gigabyte, so they are counted first.
_MAX_CONTAINERS = limits.MAX_NODES + 32 * limits.MAX_STAGES
_TYPE_NAMES = {
    bool: "true or false",
    int: "an integer",
    str: "text",
    list: "a list",
    dict: "an object",
}


class WorkloadJsonError(WorkloadError):
    """An error that names its place already, which enclosing places leave alone."""


def parse_json(text: str | bytes) -> JsonValue:
    if not isinstance(text, str | bytes):
        raise WorkloadError(f"workload JSON must be text or bytes, not {type(text).__name__}")
    if len(text) > limits.MAX_JSON_BYTES:
        raise WorkloadError(f"workload JSON may take at most {limits.MAX_JSON_BYTES} bytes")
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    if data.count(b"[") + data.count(b"{") > _MAX_CONTAINERS:
        raise WorkloadError(
            f"a workload may have at most {limits.MAX_NODES} operations "
            f"and {limits.MAX_STAGES} stages"
        )
    try:
        return JsonValue(json.loads(data, parse_constant=_refuse_constant), "")
    except RecursionError:
        raise WorkloadError("the workload JSON is nested too deeply") from None
    except ValueError as error:
        raise WorkloadError(f"the workload is not valid JSON: {error}") from None


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f'{word} is not a JSON number; write "nan", "inf" or "-inf"')


@dataclass(frozen=True, slots=True)
class JsonValue:
    """A part of a document. A `WorkloadError` raised inside `with value:` gets its place."""

    raw: Any
    place: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if isinstance(error, WorkloadError) and not isinstance(error, WorkloadJsonError):
            self.refuse(str(error))

    def refuse(self, cause: str) -> NoReturn:
        where = f" at {self.place}" if self.place else ""
        raise WorkloadJsonError(f"invalid workload JSON{where}: {cause}") from None

    def expected(self, what: str) -> NoReturn:
        self.refuse(f"expected {what}, got {reprlib.repr(self.raw)}")

    def of_type(self, kind: type[_T]) -> _T:
        if type(self.raw) is not kind:
            self.expected(_TYPE_NAMES[kind])
        return self.raw

    def choice(self, choices: type[_Choice], what: str) -> _Choice:
        word = self.of_type(str)
        if word not in choices.__members__.values():
            self.refuse(unknown_choice(what, word, map(str, choices)))
        return choices(word)

    def dtype(self) -> DType:
        word = self.of_type(str)
        if word not in list(DType):
            self.refuse(unknown_dtype(word))
        return DType(word)

    def items(self, limit: int, what: str) -> list[JsonValue]:
        if len(self.of_type(list)) > limit:
            self.refuse(f"there are {len(self.raw)} {what}; the limit is {limit}")
        return [JsonValue(item, f"{self.place}[{n}]") for n, item in enumerate(self.raw)]

    def fields(self, *required: str, **defaults: object) -> dict[str, JsonValue]:
        known = (*required, *defaults)
        for name in self.of_type(dict):
            if name not in known:
                self.refuse(unknown_choice("field", name, known))
        for name in required:
            if name not in self.raw:
                self.refuse(f"the field {name!r} is missing")
        prefix = f"{self.place}." if self.place else ""
        return {name: JsonValue(raw, prefix + name) for name, raw in (defaults | self.raw).items()}

    def pick(self, earlier: list[_T], what: str) -> _T:
        """The item that this number refers to."""
        if not 0 <= self.of_type(int) < len(earlier):
            self.expected(f"the number of one of the {len(earlier)} {what} defined so far")
        return earlier[int(self.raw)]
