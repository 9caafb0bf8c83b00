"""One way in which a peer computes a workload."""

from collections.abc import Callable
from typing import Any, NamedTuple

Call = Callable[[], Any]


class Formulation(NamedTuple):
    """Only `call` is timed. `in_our_layout` turns its result into what our kernel gives.

    `rounding` is how far that may be from ours, as a share of the largest element.
    """

    call: Call
    in_our_layout: Callable[[Any], Any] = lambda result: result
    rounding: float = 1e-5


Formulations = Callable[..., list[Formulation]]
"""Given the workload's inputs. Whatever it converts beforehand is not timed."""


def plain(*functions: Callable[..., Any]) -> Formulations:
    def bind(function: Callable[..., Any], inputs: tuple[Any, ...]) -> Formulation:
        return Formulation(lambda: function(*inputs))

    return lambda *inputs: [bind(function, inputs) for function in functions]
