"""Whole models as jobs. No message has room for a weight."""

from typing import Annotated, Self

from pydantic import Field, StrictInt, model_validator

from metasched.messages.base import Reply, Request
from metasched.messages.records import Latency, WorkloadBody

MAX_WORKLOADS = 1000
MAX_LAYERS = 20_000

_Number = Annotated[StrictInt, Field(ge=0, le=1 << 30)]


class ModelWorkload(Request):
    """`layers` counts those that it serves. `estimate` stands in for its time until a trial."""

    workload: WorkloadBody
    layers: Annotated[StrictInt, Field(ge=1, le=MAX_LAYERS, examples=[1])]
    estimate: Annotated[Latency, Field(examples=[1e-4])]


class LayerBody(Request):
    """`workload` is a place in the model's list. Numbers name buffers, and null is a weight."""

    workload: _Number
    inputs: Annotated[list[_Number | None], Field(max_length=10_000)]
    outputs: Annotated[list[_Number], Field(max_length=10_000)]


class Outline(Request):
    """`layers` are in the order in which they run. Without them, no round is held in the model."""

    name: Annotated[str, Field(min_length=1, max_length=200, examples=["encoder"])]
    workloads: Annotated[list[ModelWorkload], Field(min_length=1, max_length=MAX_WORKLOADS)]
    layers: Annotated[list[LayerBody], Field(max_length=MAX_LAYERS, default_factory=list)]

    @model_validator(mode="after")
    def _layers_have_workloads(self) -> Self:
        if any(layer.workload >= len(self.workloads) for layer in self.layers):
            raise ValueError(f"a layer's workload must be below {len(self.workloads)}")
        return self


class LayerInfo(Reply):
    """One of a model's workloads. `share` is of the model's time, and `latency` one layer's."""

    workload_key: str
    name: str
    inputs: str
    layers: int
    share: float
    trials: int
    latency: float | None
