"""Whether a kernel's outputs are ones that the workload allows."""

import warnings
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from metasched.errors import TuningWarning
from metasched.ir.language.laws import order_dependence
from metasched.ir.reference.evaluation import checked_arguments, run_stages
from metasched.ir.reference.operations import Array
from metasched.ir.reference.semantics import Interval
from metasched.ir.sizes import tensor_shape
from metasched.ir.tensor import Reduction, Tensor
from metasched.runner.allowed import Allowed
from metasched.runner.sampling import SampledOutput, Shape, require_safe_reads
from metasched.runner.tolerance.factors import roundings_of
from metasched.runner.tolerance.semantics import Tolerant
from metasched.runner.tolerance.ties import needed_for_ties
from metasched.runner.tolerance.winograd import EITHER_WAY, with_winograd_error
from metasched.workload import Workload

_SHARP_WIDTH = 1 / 32


class Expectation:
    """The least and greatest value that each output element may take, for these inputs.

    Making one runs the reference, and raises what it raises. Each check is then one pass. With
    `cells`, the reference computes the outputs only in parts of those shapes: see `sampling`. With
    `winograd`, it is for schedules that use that algorithm, and allows their greater error. That is
    less where the weights are among the inputs that were drawn with `random_signs`.
    With `rounded`, it allows for the factors that tensor cores may round.
    """

    def __init__(
        self,
        workload: Workload,
        arrays: Sequence[object],
        dims: Mapping[str, int] | None = None,
        cells: Sequence[Shape] | None = None,
        *,
        winograd: bool = False,
        random_signs: Collection[Tensor] = (),
        rounded: bool = False,
    ) -> None:
        inputs, sizes = checked_arguments(workload, arrays, dims)
        self._old_contents = {n: inputs[slot] for n, slot in workload.updated_slots.items()}
        if cells:
            require_safe_reads(workload, inputs, sizes)
        values: list[Array | Interval] = [*inputs]
        tf32 = workload.tf32
        if winograd:
            workload, values = with_winograd_error(workload, random_signs), [*inputs, EITHER_WAY]
        semantics = Tolerant(roundings_of(workload, tf32=tf32) if rounded else None)
        self._outputs = workload.outputs
        self._names = [workload.names[tensor] for tensor in workload.outputs]
        self._shapes = [tensor_shape(workload, tensor, sizes) for tensor in workload.outputs]
        self._judges: Sequence[Allowed | SampledOutput]
        if cells:
            pairs = zip(workload.outputs, cells, strict=True)
            self._judges = [
                SampledOutput(workload, values, sizes, *pair, semantics) for pair in pairs
            ]
        else:
            wanted = set(workload.outputs).union(*map(needed_for_ties, workload.outputs))
            scope = run_stages(workload, values, sizes, semantics, wanted)
            self._judges = [Allowed(tensor, scope) for tensor in workload.outputs]

    def mismatch(self, outputs: Array | Sequence[Array]) -> str | None:
        """What is wrong with the outputs, given as a kernel returns them; None if nothing is."""
        listed = outputs if isinstance(outputs, tuple | list) else [outputs]
        if len(listed) != len(self._outputs):
            return f"there are {len(listed)} outputs, not {len(self._outputs)}"
        for number, output in enumerate(map(np.asarray, listed)):
            if problem := self._wrong_type(number, output) or self._judges[number].problem(output):
                return f"output {self._names[number]!r} {problem}"
        return None

    def mismatch_elsewhere(self, outputs: Sequence[Array]) -> str | None:
        """In the cells that `mismatch` leaves to other candidates. It takes a whole reference."""
        for name, judge, output in zip(self._names, self._judges, outputs, strict=True):
            if isinstance(judge, SampledOutput) and (problem := judge.problem_anywhere(output)):
                return f"output {name!r} {problem}"
        return None

    def poison(self, outputs: Sequence[Array]) -> None:
        """Fill the outputs with wrong values, so that an element left unwritten shows.

        One that updates an input in place gets that input's contents.
        """
        for number, (judge, output) in enumerate(zip(self._judges, outputs, strict=True)):
            if number in self._old_contents:
                output[...] = self._old_contents[number]
            else:
                judge.poison(output)

    @property
    def sharpness(self) -> float:
        """The share of elements that a check pins to a number, in the output where it is least."""
        return min(judge.narrow_share(_SHARP_WIDTH) for judge in self._judges)

    @property
    def discernment(self) -> float:
        """Likewise, the share that could not be left at zero or doubled without a check failing."""
        return min(judge.narrow_share(1 / 2) for judge in self._judges)

    def _wrong_type(self, number: int, output: Array) -> str | None:
        dtype, shape = self._outputs[number].dtype.numpy, self._shapes[number]
        if (output.dtype, output.shape) == (dtype, shape):
            return None
        return f"is {output.dtype}{list(output.shape)}, not {dtype}{list(shape)}"


def ordered_reducer(workload: Workload) -> str | None:
    """Names a reducer that is not commutative and does not say so, if the workload has one."""
    for definition in workload.definitions:
        combiner = definition.value.combiner if isinstance(definition.value, Reduction) else None
        if combiner and combiner.commutative and (example := order_dependence(combiner)):
            stage = workload.names[definition]
            return f"the reducer of stage {stage!r} is not commutative: {example}"
    return None


def warn_of_ordered_reducer(workload: Workload, stacklevel: int) -> None:
    """A check on one set of data can miss that such a reducer was reordered."""
    if problem := ordered_reducer(workload):
        warnings.warn(
            f"{problem}. Schedules may combine terms in any order. Tuning drops those that go "
            "wrong on its data, but the winner may still go wrong on yours. Pass commutative=False "
            "to ms.reducer, or carry each term's position along",
            TuningWarning,
            stacklevel + 1,
        )
