"""`Kernel`: a schedule that can be called with arrays. Each kind of hardware has a subclass."""

from __future__ import annotations

import copy
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from metasched.errors import ArgumentError, out_of_memory
from metasched.figures import preformatted
from metasched.ir.sizes import checked_dims, solve_dims, tensor_shape
from metasched.lazy import cached_property
from metasched.runtime.arguments import in_order, require_known, warn_of_lost_gradient, wrong_shape
from metasched.runtime.arrays import Array, aligned_copy, as_array, is_torch
from metasched.runtime.results import Results
from metasched.runtime.torch_operator import register
from metasched.schedule.schedule import Schedule
from metasched.schedule.variants import Variant, Variants
from metasched.target.target import Target
from metasched.workload import Workload, typical_dims

if TYPE_CHECKING:
    from metasched.codegen.listing import Listing
    from metasched.runtime.profiling.profile import Profile
    from metasched.runtime.profiling.timers import Timers

_MOST_REMEMBERED_SHAPES = 1024
# The first call fills the caches, and the second prepares the quick path for those after it.
_WARM_UP_CALLS = 2

Shape = tuple[int, ...]
Chooser = Callable[[], Schedule | Variants]


class Sizes(NamedTuple):
    """What follows from the shapes of a call's inputs. `plan` is the subclass's own."""

    dims: dict[str, int]
    outputs: list[tuple[Shape, np.dtype[Any]]]
    plan: Any


class Kernel(ABC):
    """`tuned` says whether measurements chose the schedule. Several threads may call at once."""

    def __init__(self, workload: Workload, target: Target, choose: Chooser, tuned: bool) -> None:
        """The schedules are chosen and compiled on first use."""
        self.workload = workload
        self.target = target
        self.tuned = tuned
        self._choose = choose
        self._names = [self.workload.names[tensor] for tensor in self.workload.inputs]
        self._bound: dict[int, Array] = {}
        self._results = Results(workload)
        self._sizes: dict[object, Sizes] = {}

    @classmethod
    def of(cls, schedule: Schedule | Variants, target: Target, tuned: bool = False) -> Self:
        """Compiled at once."""
        variants = Variants.of(schedule)
        kernel = cls(variants.workload, target, lambda: variants, tuned)
        kernel._compile()
        return kernel

    @property
    def schedule(self) -> Schedule:
        """The main one, which runs wherever no variant does."""
        return self._variants.main.copy()

    @property
    def variants(self) -> list[Variant]:
        """The schedules for other sizes, with their ranges. A call runs the last that fits."""
        return self._variants.others

    def schedule_at(self, /, **dims: int) -> Schedule:
        """The one that a call with these dims runs. The others have their typical sizes."""
        point = typical_dims(self.workload) | checked_dims(self.workload.dims, dims)
        return self._variants.at(point).copy()

    @property
    @abstractmethod
    def source(self) -> str:
        """LLVM IR, or CUDA C++."""

    @property
    def lowered(self) -> str:
        """The statements that `source` spells out, after the last pass."""
        listing = self._listing()
        return listing.text_after(listing.steps[-1]) if listing.steps else ""

    @property
    def passes(self) -> dict[str, str]:
        """The statements after each step of lowering, by the steps' names and in their order."""
        listing = self._listing()
        return {step: listing.text_after(step) for step in listing.steps}

    @property
    @abstractmethod
    def assembly(self) -> str:
        """The machine code as text. For a GPU it is SASS, or without `nvdisasm` PTX."""

    @abstractmethod
    def __call__(self, *arrays: Any, out: Any = None, dims: Mapping[str, int] | None = None) -> Any:
        """One array, or a tuple for several outputs. `out` takes the same form.

        For an output that updates an input in place, the result is that argument itself.
        Every kind of kernel also takes its inputs by name, as `bind` does.
        """

    def bind(self, /, **constants: Any) -> Self:
        """A kernel of the remaining inputs. The arrays are copied, and packed once."""
        self._require_free(constants)
        bound, tensors = dict(self._bound), self.workload.inputs
        try:
            for name, value in constants.items():
                slot = self._names.index(name)
                if slot in self.workload.updated_slots.values():
                    raise ArgumentError(
                        f"input {name!r} is updated in place, so it cannot be bound; pass it to "
                        "each call"
                    )
                bound[slot] = self._checked_copy(value, slot)
            self._compile()
            kernel = copy.copy(self)
            kernel._bound = dict(sorted(bound.items()))
            kernel._results = Results(self.workload, bound)
            complete = all(slot in bound for slot, tensor in enumerate(tensors) if tensor.constant)
            kernel._take_bound(complete=complete)
        except MemoryError as error:
            raise out_of_memory(error, "binding inputs of", self.workload.name) from None
        return kernel

    def profile(self, /, *arrays: Any, runs: int = 10, **keywords: Any) -> Profile:
        """Each root stage's time, rates and share of the roofline, in `runs` calls.

        It takes what a call takes. The timers are in a copy, so ordinary calls do not pay for them.
        It updates copies of the inputs that a call would update in place.
        """
        from metasched.runtime.profiling.profile import Profile, lower_quartile, stage_times

        if isinstance(runs, bool) or not isinstance(runs, Integral) or runs < 1:
            raise ArgumentError(f"runs must be a whole number, 1 or more, not {runs!r}")
        timed, timers = self._with_timers()
        timed._sizes = {}
        by_stage, whole_calls = [], []
        for _ in range(_WARM_UP_CALLS + runs):
            inputs, options = self._on_copies(arrays, keywords)
            timed(*inputs, **options)
            by_stage.append(timers.take())
            inputs, options = self._on_copies(arrays, keywords)
            started = time.perf_counter()
            self(*inputs, **options)
            timers.wait()
            whole_calls.append(time.perf_counter() - started)
        [sizes] = timed._sizes.values()
        try:
            schedule = self._variants.at(sizes.dims)
            rows = stage_times(schedule, sizes.dims, by_stage[_WARM_UP_CALLS:], timers)
        except MemoryError as error:
            raise out_of_memory(error, "profiling", self.workload.name) from None
        title = f"{self.workload.name} on {self.target}"
        return Profile(title, rows, lower_quartile(whole_calls[_WARM_UP_CALLS:]))

    @abstractmethod
    def export(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        """Write a `.so` or `.o`, or for a GPU a `.cu`, with a C header beside it.

        The function is `int name(inputs..., outputs..., dims...)`, by default named as the
        workload. Bound arrays are embedded.
        """

    def as_torch_op(self, name: str) -> Any:
        """Register it as `"namespace::name"`, which `torch.compile` takes. It has no gradient."""
        return register(self, name, {slot: array.shape for slot, array in self._bound.items()})

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """The schedules travel, not the code, so a kernel for this machine runs on the next."""
        bound = {self._names[slot]: array for slot, array in self._bound.items()}
        return _restore, (type(self), self._variants, self.target.portable_spec, self.tuned, bound)

    def __repr__(self) -> str:
        state = "tuned" if self.tuned else "untuned"
        inputs = ", ".join(self._free_names())
        return f"<Kernel {self.workload.name}({inputs}), {state}, for {self.target}>"

    def _repr_html_(self) -> str:
        return preformatted(repr(self)[1:-1], self._variants)

    @cached_property
    def _variants(self) -> Variants:
        return Variants.of(self._choose())

    def _listing(self) -> Listing:
        from metasched.codegen.listing import Listing

        listing = Listing(*self._variants.schedules)
        self._lower(listing)
        return listing

    @abstractmethod
    def _lower(self, listing: Listing) -> None:
        """Generate the code once more, noting each step."""

    @abstractmethod
    def _compile(self) -> None:
        """As far as this machine can."""

    @abstractmethod
    def _with_timers(self) -> tuple[Self, Timers]:
        """A copy that shares the bound arrays, and whose calls time their root stages."""

    @abstractmethod
    def _take_bound(self, *, complete: bool) -> None:
        """After `bind`. If the constant inputs are `complete`, they can be packed."""

    @abstractmethod
    def _plan(self, dims: dict[str, int]) -> Any:
        """What calls with these dims share. It raises if they cannot fit."""

    def _on_host(self, value: Any, slot: int) -> Array:
        warn_of_lost_gradient(self._names[slot], value)
        return as_array(value, self.workload.inputs[slot].dtype, self._names[slot])

    def _checked_copy(self, value: Any, slot: int) -> Array:
        array, wanted = self._on_host(value, slot), self.workload.inputs[slot].shape
        if len(wanted) != array.ndim or any(
            isinstance(a, int) and a != b for a, b in zip(wanted, array.shape, strict=True)
        ):
            raise wrong_shape(self._names[slot], array.shape, wanted)
        return aligned_copy(array)

    def _require_free(self, names: Mapping[str, Any]) -> None:
        require_known(names, self._names)
        for slot in self._bound:
            if self._names[slot] in names:
                raise ArgumentError(f"input {self._names[slot]!r} is bound already")

    def _by_position(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        """The inputs of a call that has given some of them by name."""
        self._require_free(named)
        return in_order(self.workload.name, self._free_names(), arrays, named)

    def _free_names(self) -> list[str]:
        return [name for slot, name in enumerate(self._names) if slot not in self._bound]

    def _with_bound(self, arrays: Sequence[Any], bound: Mapping[int, Any]) -> list[Any]:
        if len(arrays) + len(bound) != len(self._names):
            names = self._free_names()
            raise ArgumentError(
                f"{self.workload.name!r} takes {len(names)} inputs ({', '.join(names)}), "
                f"not {len(arrays)}"
            )
        inputs = list(arrays)
        for slot, array in bound.items():
            inputs.insert(slot, array)
        return inputs

    def _sizes_for(self, inputs: Sequence[Any], dims: Mapping[str, int] | None) -> Sizes:
        shapes = tuple([array.shape for array in inputs])
        key = shapes if dims is None else (shapes, repr(dims))
        if sizes := self._sizes.get(key):
            return sizes
        workload = self.workload
        values = solve_dims(workload, shapes, dims)
        for definition in workload.definitions if values else ():
            tensor_shape(workload, definition.outputs[0], values)
        outputs = [(tensor_shape(workload, t, values), t.dtype.numpy) for t in workload.outputs]
        sizes = Sizes(values, outputs, self._plan(values))
        if len(self._sizes) >= _MOST_REMEMBERED_SHAPES:
            self._sizes.clear()
        self._sizes[key] = sizes
        return sizes

    def _on_copies(
        self, arrays: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """A call's arguments, with a copy of each array that it would update."""
        if not self.workload.in_place:
            return arrays, keywords
        options = {key: x for key, x in keywords.items() if key in ("out", "dims", "stream")}
        named = {key: value for key, value in keywords.items() if key not in options}
        inputs = list(self._by_position(arrays, named))
        results = self._results.chosen(inputs, options.get("out"), lambda number: None)
        for number, position in self._results.updated.items():
            array, slot = inputs[position], self.workload.updated_slots[number]
            twin = array.detach().clone() if is_torch(array) else self._checked_copy(array, slot)
            inputs[position] = results[number] = twin
        if options.get("out") is not None:
            options["out"] = tuple(results)
        return inputs, options


def variants_of(kernel: Kernel) -> Variants:
    """All its schedules, from which any target's program can be generated."""
    return kernel._variants


def _restore(
    kind: type[Kernel],
    schedule: Schedule | Variants,
    target: str,
    tuned: bool,
    bound: dict[str, Array],
) -> Kernel:
    return kind.of(schedule, Target(target), tuned).bind(**bound)
