"""Bringing one call's arrays into the form that kernels need, and their results back."""

from collections.abc import Sequence

import numpy as np

from metasched.ir.dtypes import DType
from metasched.runtime.arrays import Array, aligned_empty, as_dense, is_dense
from metasched.runtime.cuda.arrays import DeviceView
from metasched.runtime.cuda.device import Device, Temporaries, download, upload
from metasched.runtime.cuda.strided import copy_strided
from metasched.workload import Workload


class Transfers:
    def __init__(self, device: Device, memory: Temporaries, stream: int) -> None:
        self._device, self._memory, self._stream = device, memory, stream

    def arguments(
        self,
        workload: Workload,
        inputs: Sequence[Array | DeviceView],
        destinations: Sequence[Array | DeviceView],
    ) -> list[DeviceView]:
        """The inputs and then the outputs. An input that overlaps an updated one is copied."""
        updated = {
            slot: self.readable(destinations[number], workload.inputs[slot].dtype)
            for number, slot in workload.updated_slots.items()
        }
        views = [
            updated.get(slot) or self.readable(array, tensor.dtype, list(updated.values()))
            for slot, (array, tensor) in enumerate(zip(inputs, workload.inputs, strict=True))
        ]
        for number, tensor in enumerate(workload.outputs):
            if number in workload.updated_slots:
                views.append(updated[workload.updated_slots[number]])
            else:
                views.append(self.writable(destinations[number], tensor.dtype, views))
        return views

    def readable(
        self, array: Array | DeviceView, dtype: DType, written: Sequence[DeviceView] = ()
    ) -> DeviceView:
        if isinstance(array, np.ndarray):
            dense = as_dense(array)
            view = DeviceView.dense(self._memory.take(dense.nbytes), dense.shape, dtype, dense)
            upload(view.address, dense, self._stream)
        elif not (view := array).suits_kernels or any(map(array.may_overlap, written)):
            view = self._like(array, dtype)
            copy_strided(self._device, view, array, self._stream)
        return view

    def writable(
        self, array: Array | DeviceView, dtype: DType, others: Sequence[DeviceView]
    ) -> DeviceView:
        """The array itself if it can be, or else a place from which to `deliver` it."""
        if isinstance(array, np.ndarray) or any(map(array.may_overlap, others)):
            return self._like(array, dtype)
        return array if array.suits_kernels else self._like(array, dtype)

    def deliver(self, destination: Array | DeviceView, result: DeviceView) -> None:
        if isinstance(destination, DeviceView):
            if destination is not result:
                copy_strided(self._device, destination, result, self._stream)
        elif is_dense(destination):
            download(destination, result.address, self._stream)
        else:
            dense = aligned_empty(result.shape, result.dtype.numpy)
            download(dense, result.address, self._stream)
            destination[...] = dense

    def _like(self, array: Array | DeviceView, dtype: DType) -> DeviceView:
        return DeviceView.dense(self._memory.take(array.nbytes), array.shape, dtype)
