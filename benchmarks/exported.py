"""An exported kernel, called through its C function, against the same kernel in Python."""

import argparse
import ctypes
import tempfile
from functools import partial
from pathlib import Path

import metasched as ms
from suite import WORKLOADS, arguments, bound
from timing import race


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["matmul-1024", "conv3x3", "attention", "SFM", "ragged-sum"]
    parser.add_argument("names", nargs="*", default=names, metavar="WORKLOAD")
    for name in parser.parse_args().names:
        workload = WORKLOADS[name]()
        kernel, inputs = bound(ms.compile(workload), arguments(workload))
        output = kernel(*inputs)
        with tempfile.TemporaryDirectory() as folder:
            kernel.export(path := Path(folder, "kernel.so"), "kernel")
            function = ctypes.CDLL(str(path)).kernel
        pointers = [ctypes.c_void_p(each.ctypes.data) for each in (*inputs, output)]
        exported = partial(function, *pointers, *map(ctypes.c_int64, workload.typical.values()))
        assert exported() == 0
        ours, theirs = race([partial(kernel, *inputs, out=output), exported], bursts=11)
        print(f"{name}: the export runs at {ours / theirs:.3f} of its speed in Python")


if __name__ == "__main__":
    main()
