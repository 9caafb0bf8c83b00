"""A GPU's memory, for what a model keeps between runs."""

from metasched.runtime.arrays import Array
from metasched.runtime.cuda.device import (
    DEFAULT_STREAM,
    Allocation,
    Device,
    download,
    move,
    upload,
    wait,
)


class DeviceMemory:
    """Each call waits for its work, since a model runs on a stream of its own."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def allocate(self, size: int) -> tuple[int, object]:
        with self._device.current():
            allocation = Allocation(self._device, size)
        return allocation.address, allocation

    def require_room(self, size: int) -> None:
        """A GPU grants only what it has."""

    def copy(self, to: int, source: int, size: int) -> None:
        with self._device.current():
            move(to, source, size, DEFAULT_STREAM)
            wait(DEFAULT_STREAM)

    def write(self, to: int, array: Array) -> None:
        with self._device.current():
            upload(to, array, DEFAULT_STREAM)
            wait(DEFAULT_STREAM)

    def read(self, array: Array, source: int) -> None:
        with self._device.current():
            download(array, source, DEFAULT_STREAM)

    def wait_for(self, stream: int) -> None:
        with self._device.current():
            wait(stream)
