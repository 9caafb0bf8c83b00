"""The cores that this process may use, even after OpenMP has pinned the calling thread.

Under `OMP_PROC_BIND`, loading PyTorch or XGBoost confines the thread to OpenMP's first place. Every
thread and process that it starts inherits that mask.
"""

import ctypes
import os
import re
from collections.abc import Iterator
from pathlib import Path

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
# GNU's, Intel's and LLVM's. A wheel's own copy has a hash in its name.
_RUNTIME = re.compile(r" (/.*/lib[gi]?omp5?(?:-\w+)?\.so[.\d]*)$", re.MULTILINE)


def openmp_may_pin() -> bool:
    return hasattr(os, "sched_getaffinity") and any(map(os.environ.get, _BINDING_VARIABLES))


def allowed_cores() -> set[int]:
    """The thread's affinity mask or, if that is one of OpenMP's places, all of its places."""
    if not hasattr(os, "sched_getaffinity"):
        return set(range(os.cpu_count() or 1))
    places = list(_openmp_places()) if openmp_may_pin() else []
    mask = os.sched_getaffinity(0)
    return mask.union(*places) if mask in places else mask


def _openmp_places() -> Iterator[set[int]]:
    """The sets of cores among which each loaded runtime spreads its threads."""
    try:
        paths = set(_RUNTIME.findall(Path("/proc/self/maps").read_text(errors="replace")))
    except OSError:
        return
    for path in paths:
        try:
            runtime = ctypes.CDLL(path, os.RTLD_NOLOAD)
            count = runtime.omp_get_num_places()
        except (OSError, AttributeError):  # Its file is gone, or it is older than OpenMP 4.5.
            continue
        for place in range(count):
            cores = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
            runtime.omp_get_place_proc_ids(place, cores)
            yield set(cores)
