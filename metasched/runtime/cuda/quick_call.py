"""Calling with PyTorch's tensors, in the forms that an earlier call has checked."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from metasched.errors import BoundsError
from metasched.runtime.arguments import lose_gradients
from metasched.runtime.arrays import note_written
from metasched.runtime.cuda.device import is_capturing
from metasched.runtime.cuda.executable import CudaExecutable
from metasched.runtime.kernel import Sizes
from metasched.target.gpus import VECTOR_BYTES

_MOST_FORMS = 1024


class QuickCall:
    """`resident` are the addresses of bound inputs, by slot, and `prepared` of packed constants.

    Without `prepared`, each call packs them. `updated` is that of `Results`.
    """

    def __init__(
        self,
        executable: CudaExecutable,
        resident: Mapping[int, int],
        prepared: list[int] | None,
        updated: Mapping[int, int],
    ) -> None:
        self._executable, self._resident, self._prepared = executable, resident, prepared
        self._updated = updated
        self._known: dict[Hashable, tuple[Sizes, list[Any]]] = {}

    def learn(self, inputs: Sequence[Any], out: Sequence[Any], sizes: Sizes) -> None:
        """After a call with these arguments has succeeded."""
        ordinal, torch = self._executable.device.ordinal, sys.modules.get("torch")
        if torch and inputs and (forms := _forms_of([*inputs, *out], ordinal)):
            if len(self._known) >= _MOST_FORMS:
                self._known.clear()
            dtypes = [getattr(torch, dtype.name) for _, dtype in sizes.outputs]
            self._known[len(inputs), forms] = sizes, dtypes

    def attempt(self, inputs: Sequence[Any], out: Sequence[Any]) -> Sequence[Any] | None:
        """The results, or None if the call needs the general path."""
        executable = self._executable
        forms = self._known and _forms_of([*inputs, *out], executable.device.ordinal)
        if not forms or not (known := self._known.get((len(inputs), forms))):
            return None
        if lose_gradients(inputs):
            return None
        updated = {number: inputs[position] for number, position in self._updated.items()}
        if written := out or list(updated.values()):
            if out and any(out[number] is not array for number, array in updated.items()):
                return None
            read = [
                x for position, x in enumerate(inputs) if position not in self._updated.values()
            ]
            if any(each.requires_grad for each in out) or _any_overlaps(written, read):
                return None
            for each in written:
                note_written(each, "out")
        (_, outputs, plan), dtypes = known
        torch, place = sys.modules["torch"], inputs[0].device
        results = out or [
            updated[n] if n in updated else torch.empty(shape, dtype=dtypes[n], device=place)
            for n, (shape, _) in enumerate(outputs)
        ]
        buffers = [each.data_ptr() for each in (*inputs, *results)]
        for slot, address in self._resident.items():
            buffers.insert(slot, address)
        # PyTorch gives this memory out again only to later work of the same stream.
        sizes = executable.program.prepared_bytes if self._prepared is None else ()
        sizes += (plan.scratch_bytes,) * bool(plan.scratch_offsets)
        held = [torch.empty(size, dtype=torch.uint8, device=place) for size in sizes]
        buffers += [*(self._prepared or ()), *(each.data_ptr() for each in held)]
        scratch = buffers.pop() if plan.scratch_offsets else 0
        stream = torch.cuda.current_stream(place.index).cuda_stream
        with executable.device.context:
            if executable.program.failures and is_capturing(stream):
                return None  # The general path says why this cannot be captured.
            if self._prepared is None:
                executable.prepare(buffers, stream)
            executable.run(buffers, scratch, plan, stream)
            try:
                executable.raise_failure(scratch, plan, stream)
            except BoundsError:
                return None  # Nothing was written, and the general path says where the fault is.
        return results


def _forms_of(tensors: Sequence[Any], ordinal: int) -> Hashable:
    """None unless all are plain tensors that the kernels can use in place."""
    torch, forms = sys.modules["torch"], []
    for each in tensors:
        if type(each) not in (torch.Tensor, torch.nn.Parameter) or each.layout != torch.strided:
            return None
        if not each.is_cuda or each.get_device() != ordinal or each.is_nested or each.is_neg():
            return None
        if not each.is_contiguous() or each.data_ptr() % VECTOR_BYTES:
            return None
        forms.append((each.shape, each.dtype))
    return tuple(forms)


def _any_overlaps(out: Sequence[Any], inputs: Sequence[Any]) -> bool:
    spans = [(start := each.data_ptr(), start + each.nbytes) for each in (*out, *inputs)]
    return any(
        start < other_stop and other_start < stop
        for number, (start, stop) in enumerate(spans[: len(out)])
        for other_start, other_stop in spans[number + 1 :]
    )
