"""Tune a dense layer, export it with its weights, and call it from C. It needs `cc`."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import metasched as ms

PROGRAM = r"""
#include <stdio.h>
#include "layer.h"

int main(void) {
    static float x[8 * 64], y[8 * 32];
    for (int i = 0; i < 8 * 64; i++) x[i] = 1;
    int status = layer(x, y);
    printf("%s: %g\n", layer_message(status), y[0]);
    return status != 0 || y[0] != 128;
}
"""

workload = ms.Workload.from_op("dense", batch=8, in_features=64, out_features=32)

if __name__ == "__main__":
    kernel = ms.tune(workload, trials=8).kernel.bind(W=np.full((32, 64), 2, "float32"))
    with tempfile.TemporaryDirectory() as folder:
        kernel.export(Path(folder, "layer.o"), name="layer")
        Path(folder, "main.c").write_text(PROGRAM)
        subprocess.run(["cc", "main.c", "layer.o", "-pthread", "-lm"], cwd=folder, check=True)
        subprocess.run([Path(folder, "a.out")], check=True)
