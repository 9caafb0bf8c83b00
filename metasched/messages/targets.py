"""Targets, and the cost models that a team has fitted to them."""

from typing import Annotated

from pydantic import AfterValidator, Field

from metasched.cost_model.forest_text import UnreadableModelError, from_text
from metasched.messages.base import Reply, Request, TargetKey


def _readable(text: str) -> str:
    try:
        from_text(text)
    except UnreadableModelError as error:
        raise ValueError(f"the model {error}") from None
    return text


_ASCII = r"^[ -~\n]*$"


class DescribedTarget(Request):
    """`description` is JSON, with the caches and features that the key leaves out."""

    key: TargetKey
    description: Annotated[str, Field(max_length=20_000, pattern=_ASCII)]


class TrainedTarget(DescribedTarget):
    """Without a `cost_model`, the stored one stays."""

    cost_model: Annotated[str, Field(pattern=_ASCII), AfterValidator(_readable)] | None = None


class TargetInfo(Reply):
    description: str
    cost_model: str | None
