"""A strict stand-in for NVIDIA's driver, which the real bindings call through stand_in.c.

Kernels run on the emulator, from the source that `METASCHED_DUMP` keeps beside each cubin. Work
waits on its stream until something waits for it. The clock only counts launches: it times nothing.
`STAND_IN` may say "no device" or "old".

Captures follow the driver's manual: a call that is forbidden during one fails, and ruins it.
"""

import ctypes
import hashlib
import itertools
import os
import re
import subprocess
import threading
import traceback
from collections import defaultdict
from ctypes import c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from metasched.runtime.arrays import address_of, aligned_empty
from metasched.search.candidate import without_collection
from metasched.testing import EmulationError
from metasched.testing.emulator import EmulatedModule, Region

INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, NO_CONTEXT = 1, 2, 100, 201
BAD_HANDLE, NOT_FOUND, ILLEGAL_ADDRESS, CAPTURING, UNKNOWN = 400, 500, 700, 900, 999
NOT_READY, CAPTURE_RUINED, CAPTURE_ISOLATED, CAPTURED_EVENT = 600, 901, 905, 907
GLOBAL, THREAD_LOCAL, RELAXED = range(3)
MEMORY_BYTES = 4 << 30
# By the numbers of CUdevice_attribute.
ATTRIBUTES = {13: 1_000_000, 16: 8, 36: 1_000_000, 37: 256, 38: 4 << 20, 39: 2048}
ATTRIBUTES |= {75: 9, 76: 0, 97: 227 << 10, 106: 32}

allocations = {}
launches = []
"""The name and the stream of each kernel that was launched."""
copied_bytes = defaultdict(int)

_entries, _handles, _numbers = {}, {}, itertools.count(1 << 12, 8)
_queues, _captures, _timed_streams = defaultdict(list), {}, set()
_lock, _local = threading.RLock(), threading.local()
_state = {"ruined": 0, "clock": 0.0}


class Refusal(Exception):
    pass


@dataclass
class Capture:
    mode: int
    thread: int = field(default_factory=threading.get_ident)
    work: list = field(default_factory=list)
    ruined: bool = False


def environment(folder):
    """The variables under which a new process finds this driver."""
    source, library = Path(__file__).with_suffix(".c"), folder / "libcuda.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library], check=True)
    paths = [str(source.parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        "LD_LIBRARY_PATH": str(folder),
        "PYTHONPATH": os.pathsep.join(paths),
        "METASCHED_DUMP": str(folder / "dump"),
        "STAND_IN": "working",
    }


def entry_point(name):
    return ctypes.cast(_entries[name], c_void_p).value if name in _entries else 0


def entry(*types, result=None, context=True, unsafe=False):
    """A `result` is written through the first argument. Captures may forbid an `unsafe` call."""

    def register(function):
        def wrapper(*arguments):
            try:
                # A finalizer that freed memory amid a stream's work would run the rest first.
                with _lock, without_collection():
                    require(not context or getattr(_local, "depth", 0), NO_CONTEXT)
                    require(not (context and _state["ruined"]), _state["ruined"])
                    forbid(captures_that_bind_this_thread() if unsafe else [])
                    value = function(*arguments[bool(result) :])
            except Refusal as refusal:
                return refusal.args[0]
            except Exception:
                traceback.print_exc()
                return UNKNOWN
            if result:
                arguments[0][0] = value
            return 0

        taken = [ctypes.POINTER(result)] if result else []
        _entries[function.__name__] = ctypes.CFUNCTYPE(c_int, *taken, *types)(wrapper)
        return function

    return register


def require(condition, code=INVALID_VALUE):
    if not condition:
        raise Refusal(code)


def forbid(captures, code=CAPTURING):
    for capture in captures:
        capture.ruined = True
    require(not captures, code)


def captures_that_bind_this_thread():
    mode, me = getattr(_local, "mode", GLOBAL), threading.get_ident()
    own = [x for x in _captures.values() if x.thread == me and x.mode != RELAXED]
    others = [x for x in _captures.values() if x.thread != me and x.mode == GLOBAL]
    return {GLOBAL: own + others, THREAD_LOCAL: own, RELAXED: []}[mode]


def new_handle(value):
    _handles[handle := next(_numbers)] = value
    return handle


def held(handle):
    require(handle in _handles, BAD_HANDLE)
    return _handles[handle]


def stream_of(handle):
    require(handle <= 1 or handle in _handles, BAD_HANDLE)
    return max(handle, 1)


def queue(stream, work):
    if capture := _captures.get(stream):
        require(not capture.ruined, CAPTURE_RUINED)
        capture.work.append(work)
    else:
        _queues[stream_of(stream)].append(work)


def drain(stream, until=lambda: False):
    waiting = _queues[stream]
    try:
        while waiting and not until():
            waiting.pop(0)()
    except (EmulationError, Refusal):
        _state["ruined"] = ILLEGAL_ADDRESS
        raise Refusal(ILLEGAL_ADDRESS) from None


def drain_all():
    for stream in list(_queues):
        drain(stream)


def memory_at(address, size):
    for start, array in allocations.items():
        if start <= address and address + size <= start + array.size:
            return array[address - start :][:size]
    raise Refusal(INVALID_VALUE)


@entry(c_uint, context=False)
def cuInit(flags):
    require(os.environ["STAND_IN"] != "no device", NO_DEVICE)


@entry(result=c_int, context=False)
def cuDriverGetVersion():
    return 12040 if os.environ["STAND_IN"] == "old" else 13000


@entry(result=c_int, context=False)
def cuDeviceGetCount():
    return 1


@entry(c_int, result=c_int, context=False)
def cuDeviceGet(ordinal):
    require(ordinal == 0)
    return 0


@entry(c_void_p, c_int, c_int, context=False)
def cuDeviceGetName(text, size, device):
    ctypes.memmove(text, b"Stand-in, not a GPU\0", 20)


@entry(c_void_p, c_int, c_int, context=False)
def cuDeviceGetPCIBusId(text, size, device):
    ctypes.memmove(text, b"0000:00:00.0\0", 13)


@entry(c_int, c_int, result=c_int, context=False)
def cuDeviceGetAttribute(attribute, device):
    return ATTRIBUTES[attribute]


@entry(c_int, result=c_size_t, context=False)
def cuDevicePrimaryCtxRetain(device):
    return new_handle("context")


@entry(c_size_t, context=False)
def cuCtxPushCurrent(context):
    require(held(context) == "context")
    _local.depth = getattr(_local, "depth", 0) + 1


@entry(result=c_size_t, context=False)
def cuCtxPopCurrent():
    require(getattr(_local, "depth", 0), NO_CONTEXT)
    _local.depth -= 1
    return 0


@entry()
def cuCtxSynchronize():
    forbid(list(_captures.values()))
    drain_all()


@entry(c_size_t, result=c_size_t, unsafe=True)
def cuMemAlloc(size):
    require(size)
    require(size + sum(each.size for each in allocations.values()) <= MEMORY_BYTES, OUT_OF_MEMORY)
    array = aligned_empty((size + 4096,), np.dtype("uint8"))[:size]
    array.fill(255)
    allocations[address_of(array)] = array
    return address_of(array)


@entry(c_size_t, unsafe=True)
def cuMemFree(address):
    """The programming guide says that it waits for every stream that is running."""
    drain_all()
    free(address)


def free(address):
    require(allocations.pop(address, None) is not None)


@entry(c_int, c_size_t, result=c_int)
def cuPointerGetAttribute(attribute, address):
    require(attribute == 9)  # The device's ordinal.
    memory_at(address, 1)
    return 0


@entry(c_void_p, result=c_size_t, unsafe=True)
def cuMemPoolCreate(properties):
    # Pinned memory, with no handles to share, on device 0.
    require(list((c_int * 4).from_address(properties)) == [1, 0, 1, 0])
    return new_handle("pool")


@entry(c_size_t, c_int, c_void_p)
def cuMemPoolSetAttribute(pool, attribute, value):
    require(held(pool) == "pool")


@entry(c_size_t, c_size_t, c_size_t, result=c_size_t)
def cuMemAllocFromPoolAsync(size, pool, stream):
    require(held(pool) == "pool" and stream_of(stream))
    return cuMemAlloc(size)


@entry(c_size_t, c_size_t)
def cuMemFreeAsync(address, stream):
    queue(stream, lambda: free(address))


@entry(c_size_t, c_void_p, c_size_t, c_size_t)
def cuMemcpyHtoDAsync(address, source, size, stream):
    staged = np.frombuffer(ctypes.string_at(source, size), "uint8")
    memory_at(address, size)
    copied_bytes["in"] += size
    queue(stream, lambda: np.copyto(memory_at(address, size), staged))


@entry(c_void_p, c_size_t, c_size_t, c_size_t)
def cuMemcpyDtoHAsync(destination, address, size, stream):
    memory_at(address, size)
    copied_bytes["out"] += size
    queue(stream, lambda: ctypes.memmove(destination, address_of(memory_at(address, size)), size))


@entry(c_size_t, c_size_t, c_size_t, c_size_t)
def cuMemcpyDtoDAsync(address, source, size, stream):
    queue(stream, lambda: np.copyto(memory_at(address, size), memory_at(source, size)))


@entry(c_size_t, ctypes.c_ubyte, c_size_t, c_size_t)
def cuMemsetD8Async(address, byte, size, stream):
    queue(stream, lambda: memory_at(address, size).fill(byte))


@entry(c_void_p, result=c_size_t, unsafe=True)
def cuModuleLoadData(image):
    """A cubin is an ELF file, whose tables of headers come last."""
    header = np.frombuffer(ctypes.string_at(image, 64), "uint8")
    starts, counts = header[32:48].view("uint64"), header[54:62].view("uint16").reshape(2, 2)
    size = max(
        int(start) + int(each) * int(n) for start, (each, n) in zip(starts, counts, strict=True)
    )
    stem = hashlib.sha256(ctypes.string_at(image, size)).hexdigest()[:16]
    source = Path(os.environ["METASCHED_DUMP"], f"{stem}.cu").read_text()
    return new_handle((source, EmulatedModule(source)))


@entry(c_size_t, unsafe=True)
def cuModuleUnload(module):
    held(module)
    del _handles[module]


@entry(c_size_t, c_char_p, result=c_size_t)
def cuModuleGetFunction(module, name):
    pattern = rf"void (?:__launch_bounds__\((\d+)[^)]*\) )?{name.decode()}\(([^)]*)\)"
    require(found := re.search(pattern, held(module)[0]), NOT_FOUND)
    pointers = ["*" in each for each in found[2].split(",") if each.strip()]
    kernel = {"name": name.decode(), "module": module, "pointers": pointers, "shared": 48 << 10}
    return new_handle(kernel | {"threads": int(found[1] or 1024)})


@entry(c_size_t, c_int, c_int)
def cuFuncSetAttribute(function, attribute, value):
    require(attribute == 8 and value <= ATTRIBUTES[97])
    held(function)["shared"] = value


@entry(c_size_t, *[c_uint] * 7, c_size_t, ctypes.POINTER(ctypes.POINTER(ctypes.c_int64)), c_void_p)
def cuLaunchKernel(function, *rest):
    kernel, grid, block, (shared, stream, table, _) = held(function), rest[:3], rest[3:6], rest[6:]
    require(all(grid + block) and grid[0] < 2**31 and max(grid[1:]) < 2**16 and block[2] <= 64)
    require(np.prod(block) <= kernel["threads"] and shared <= kernel["shared"])
    values = [ctypes.c_int64(table[n][0]) for n in range(len(kernel["pointers"]))]
    launches.append((kernel["name"], stream))

    def run():
        used = [v.value for v, pointer in zip(values, kernel["pointers"], strict=True) if pointer]
        regions = [
            Region(start, array.size, 1, True)
            for start, array in allocations.items()
            if any(start <= address <= start + array.size for address in used)
        ]
        own = (c_void_p * len(values))(*map(ctypes.addressof, values))
        module = held(kernel["module"])[1]
        module.launch(kernel["name"], grid, block, shared, ctypes.addressof(own), regions)

    def tick():
        _state["clock"] += 0.1

    if stream not in _timed_streams & _captures.keys():  # A graph that is for timing only ticks.
        queue(stream, run)
    queue(stream, tick)


@entry(c_uint, result=c_size_t)
def cuStreamCreate(flags):
    return new_handle("stream")


@entry(c_size_t)
def cuStreamDestroy(stream):
    """What it holds still runs."""
    held(stream)
    del _handles[stream]


@entry(c_size_t, c_size_t, c_uint)
def cuStreamWaitEvent(stream, event, flags):
    state = held(event)
    if stream in _captures and not state["capture"]:
        forbid([_captures[stream]], CAPTURE_ISOLATED)
    queue(stream, lambda: reach(state))


def reach(state):
    drain(max(state["stream"], 1), until=lambda: state["time"] is not None)


@entry(c_size_t, unsafe=True)
def cuStreamSynchronize(stream):
    forbid([_captures[stream]] if stream in _captures else [])
    drain(stream_of(stream))


@entry(c_uint, result=c_size_t)
def cuEventCreate(flags):
    return new_handle({"times": not flags & 2})


@entry(c_size_t)
def cuEventDestroy(event):
    held(event)
    del _handles[event]


@entry(c_size_t, c_size_t)
def cuEventRecord(event, stream):
    state = held(event)
    if state["times"]:
        _timed_streams.add(stream)
    state.update(stream=stream, time=None, capture=_captures.get(stream))
    queue(stream, lambda: state.update(time=_state["clock"]))


@entry(c_size_t, c_size_t, c_uint)
def cuEventRecordWithFlags(event, stream, flags):
    """An external event is allowed only in a capture, and takes its time when the graph runs."""
    state = held(event)
    require(flags == 1 and stream in _captures and state["times"])
    state.update(time=None, capture=None)
    queue(stream, lambda: state.update(time=_state["clock"]))


def uncaptured(event):
    state = held(event)
    forbid([state["capture"]] if state["capture"] else [], CAPTURED_EVENT)
    return state


@entry(c_size_t, unsafe=True)
def cuEventSynchronize(event):
    reach(uncaptured(event))


@entry(c_size_t, unsafe=True)
def cuEventQuery(event):
    require(uncaptured(event)["time"] is not None, NOT_READY)


@entry(c_size_t, c_size_t, result=c_float)
def cuEventElapsedTime(start, end):
    return held(end)["time"] - held(start)["time"]


@entry(c_size_t, c_int)
def cuStreamBeginCapture(stream, mode):
    require(stream_of(stream) > 1, CAPTURING)
    _captures[stream] = Capture(mode)


@entry(c_size_t, ctypes.POINTER(c_size_t))
def cuStreamEndCapture(stream, graph):
    capture = _captures.pop(stream)
    require(not capture.ruined, CAPTURE_RUINED)
    graph[0] = new_handle(capture.work)


@entry(c_size_t, ctypes.POINTER(c_int))
def cuStreamIsCapturing(stream, status):
    capture = _captures.get(stream_of(stream))
    status[0] = 1 + capture.ruined if capture else 0


@entry(ctypes.POINTER(c_int), context=False)
def cuThreadExchangeStreamCaptureMode(mode):
    mode[0], _local.mode = getattr(_local, "mode", GLOBAL), mode[0]


@entry(c_size_t, ctypes.c_uint64, result=c_size_t)
def cuGraphInstantiateWithFlags(graph, flags):
    return new_handle(held(graph))


@entry(c_size_t, c_size_t)
def cuGraphLaunch(graph, stream):
    for work in held(graph):
        queue(stream, work)


@entry(c_size_t)
def cuGraphDestroy(graph):
    held(graph)
    del _handles[graph]


@entry(c_size_t)
def cuGraphExecDestroy(graph):
    cuGraphDestroy(graph)
