"""What all messages share."""

from typing import Annotated, Generic, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from metasched.backends.table import BACKEND_MODULES
from metasched.errors import ArgumentError

_Item = TypeVar("_Item")
_Request = TypeVar("_Request", bound="Request")

MAX_ID = (1 << 63) - 1
MAX_PAGE = 1000
_PROBLEMS_SHOWN = 3
_KIND = f"({'|'.join(BACKEND_MODULES)})"
_TARGET_SPEC = f"^{_KIND}(/[!-.0-~]+)*$"


def _folded(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Name = Annotated[str, Field(min_length=1, max_length=100)]
WorkloadKey = Annotated[str, Field(pattern="^[0-9a-f]{64}$"), BeforeValidator(_folded)]
TargetKey = Annotated[str, Field(pattern=f"^{_KIND}(/[!-.0-~]+)+$", max_length=200)]
TargetSpec = Annotated[
    str,
    Field(
        pattern=_TARGET_SPEC,
        max_length=200,
        description="`cpu` or `cuda` for any hardware of that kind, or a `Target.key`.",
    ),
    BeforeValidator(_folded),
]


class Request(BaseModel):
    """A mistyped field is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Reply(BaseModel):
    """A newer server may add fields, which are ignored."""


class Page(Reply, Generic[_Item]):
    """Pass `next` as `cursor` for the following page. It is null on the last."""

    items: list[_Item]
    next: int | None = None


class Problem(Reply):
    """An error, as in RFC 9457."""

    title: str
    status: int
    detail: str


def checked(request: type[_Request], **fields: object) -> _Request:
    """For a caller's own arguments."""
    try:
        return request.model_validate({name: _plain(value) for name, value in fields.items()})
    except ValidationError as error:
        raise ArgumentError(explain(error)) from None


def specs_matching(target_key: str) -> list[str]:
    """The key itself, its kind, and for a CPU its model at any thread count."""
    return [target_key, target_key.partition("/")[0], target_key.partition("/threads=")[0]]


def explain(errors: list[ErrorDetails] | ValidationError) -> str:
    """Each fault's place and cause. The input is left out: it may be huge, or a secret."""
    listed = errors.errors(include_input=False) if isinstance(errors, ValidationError) else errors
    shown = [
        f"{'.'.join(str(part)[:40] for part in each['loc'][:7]) or 'input'}: {_cause(each)}"
        for each in listed[:_PROBLEMS_SHOWN]
    ]
    return "; ".join(shown) + ("; and more" if listed[_PROBLEMS_SHOWN:] else "")


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


def _cause(error: ErrorDetails) -> str:
    if error.get("ctx", {}).get("pattern") == _TARGET_SPEC:
        kinds = ", ".join(BACKEND_MODULES)
        return f"it must be {kinds}, or a key that a worker offers, such as cuda/sm_90"
    return error["msg"][:300]
