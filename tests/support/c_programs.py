"""Calls an export from a C program, which may run under QEMU."""

import shutil
import subprocess

import numpy as np
import pytest

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
ARM = ("aarch64-linux-gnu-gcc", "qemu-aarch64")
PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include "kernel.h"
/* Each array starts 8 bytes into a block, so it is aligned to no vector. */
static void *take(long bytes) { return (char *)malloc(bytes + 8) + 8; }
int main(void) {
    void *at[COUNT];
    long bytes[] = {SIZES};
    for (int n = 0; n < COUNT; n++) at[n] = take(bytes[n]);
    for (int n = 0; n < INPUTS; n++) if (bytes[n] && !fread(at[n], bytes[n], 1, stdin)) return 99;
    int status = FIRST;
    for (int n = 0; n < 2 && !status; n++) status = kernel(ARGUMENTS);
    if (status) fprintf(stderr, "%d %s", status, kernel_message(status));
    for (int n = INPUTS; n < COUNT; n++) fwrite(at[n], bytes[n], 1, stdout);
    return status != 0;
}
"""


def needs(*tools):
    return pytest.mark.skipif(not all(map(shutil.which, tools)), reason=f"needs {tools}")


def call_from_c(
    folder, inputs, outputs, dims=(), *, file="kernel.o", first="0", tools=("cc",), more=()
):
    """Fills the outputs, or gives what the program complained of."""
    arrays = [*inputs, *outputs]
    values = {
        "SIZES": ",".join(str(each.nbytes) for each in arrays),
        "COUNT": len(arrays),
        "INPUTS": len(inputs),
        "FIRST": first,
        "ARGUMENTS": ",".join([*(f"at[{n}]" for n in range(len(arrays))), *map(str, dims)]),
    }
    (folder / "main.c").write_text(PROGRAM)
    command = [tools[0], *STRICT, *(f"-D{name}={x}" for name, x in values.items()), "main.c"]
    subprocess.run([*command, f"./{file}", *more, "-pthread", "-lm"], cwd=folder, check=True)
    given = b"".join(each.tobytes() for each in inputs)
    done = subprocess.run([*tools[1:], "./a.out"], cwd=folder, input=given, capture_output=True)
    if done.returncode:
        return done.stderr.decode() or f"ended with {done.returncode}"
    offset = 0
    for each in outputs:
        each[...] = np.frombuffer(done.stdout, each.dtype, each.size, offset).reshape(each.shape)
        offset += each.nbytes
    return None


def call_on_arm(kernel, folder, inputs, outputs, cpu="max"):
    kernel.export(folder / "kernel.o", "kernel")
    return call_from_c(folder, inputs, outputs, tools=(*ARM, "-cpu", cpu), more=["-static"])
