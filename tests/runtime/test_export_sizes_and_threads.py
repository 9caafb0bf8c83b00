"""What a call of an export decides: its dims, and its number of threads."""

import json
import pickle
import subprocess

import numpy as np
import pytest

import metasched as ms
from metasched.codegen.pipeline import generate
from metasched.codegen.program import THREADS
from metasched.errors import OutOfMemoryError
from support.c_programs import ARM, STRICT, call_from_c, needs
from support.networks import TABLE, Running, assert_scores, scorer, scorer_inputs

pytestmark = needs("cc")

SIZES = r"""
#include <stdio.h>
#include "net.h"
int main(void) {
    int64_t shape[3] = {0}, ids[1] = {0};
    float keys[8] = {0}, y[1];
    int status = net_output_shape(0, shape, 2, 3, 4);
    printf("%d %d %d %d\n", status, (int)shape[0], (int)shape[1], (int)shape[2]);
    printf("%d %d\n", net_output_shape(1, shape, 2, 3, 4), net_output_shape(-1, shape, 2, 3, 4));
    printf("%d %d\n", net_output_shape(0, shape, 2, 41, 4), !net_size_fault(2, 40, 4));
    printf("%d\n", net(ids, keys, y, 1, 1, 0));
    if (net_load("net.weights")) return 1;
    int64_t bad[][3] = {{1, 41, 0}, {-1, 1, 0}, {1, 1, INT64_MAX}, {1ll << 31, 32, 1ll << 31}};
    for (int n = 0; n < 4; n++) {
        void *arrays[] = {ids, keys, y};
        status = net_with_arrays(arrays, bad[n], 0);
        printf("%d %s\n", status, net_size_fault(bad[n][0], bad[n][1], bad[n][2]));
    }
    return net(ids, keys, y, 1, 1, 0);
}
"""
COUNTS = r"""
#include <stdio.h>
#include <string.h>
#include "blur.h"
static float x[96][3000], y[96][2999];
static int running(void) {
    char line[256];
    int count = 0;
    FILE *file = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, file)) sscanf(line, "Threads: %d", &count);
    fclose(file);
    return count;
}
int main(void) {
    int counts[] = {1, 0, 7, 3, 24};
    for (int i = 0; i < 96; i++) for (int j = 0; j < 3000; j++) x[i][j] = i * j;
    for (int n = 0; n < 5; n++) {
        int wrong = blur_set_threads(counts[n]);
        for (int turn = 0; turn < 10; turn++) {
            memset(y, 0, sizeof y);
            wrong += blur(x[0], y[0]) != 0;
            for (int i = 0; i < 96; i++)
                for (int j = 0; j < 2999; j++) wrong += y[i][j] != 2 * i * (2 * j + 1);
        }
        printf("%d %d\n", running(), wrong);
    }
    void *arrays[] = {x, y};
    printf("%d %d\n", blur_set_threads(-1), blur_set_threads(1025));
    printf("%d %d\n", blur_with_arrays(arrays, NULL, -1), blur_with_arrays(arrays, NULL, 1025));
    return 0;
}
"""
FIRST_FORMAT = """
const char metasched_description[] = DESCRIPTION;
int old_load(const char *path) { return !path; }
int old(const float *x, float *y) { y[0] = x[0] + x[1]; return 0; }
"""


def output_of(folder, source, library):
    (folder / "main.c").write_text(source)
    command = ["cc", *STRICT, "main.c", f"./{library}", "-pthread", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    return subprocess.check_output("./a.out", cwd=folder, text=True).splitlines()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("net")
    Running(scorer()).export(folder / "net.so")
    return folder


def blur():
    """Each thread keeps a row of its own in the scratch."""
    x = ms.placeholder((96, 3000), name="x")
    twice = ms.compute(x.shape, lambda i, j: x[i, j] * 2, "twice")
    y = ms.compute((96, 2999), lambda i, j: twice[i, j] + twice[i, j + 1], "y")
    sch = ms.Schedule(ms.Workload([x], y, "blur"))
    rows, _ = sch.get_loops("y")
    sch.compute_at("twice", rows)
    sch.parallel(rows)
    return ms.build(sch, "cpu/threads=2")


@pytest.mark.large
def test_a_loaded_model_takes_any_sizes(exported):
    loaded = pickle.loads(pickle.dumps(ms.load(exported / "net.so", threads=3)))
    assert (loaded.dims, str(loaded.outputs[0][1].shape[1])) == (("batch", "new", "past"), "new")
    for sizes in [(2, 6, 9), (1, 1, 0), (5, 40, 77), (5, 40, 78), (0, 4, 1), (3, 0, 2)]:
        inputs = scorer_inputs(*sizes)
        assert_scores(loaded.run(inputs), inputs)
    with pytest.raises(ms.ArgumentError, match=r"40 rows, where new = 41 \(from axis 1 of 'ids'"):
        loaded.run(scorer_inputs(1, 41, 0))
    with pytest.raises(ms.BoundsError, match="in layer 'lookup'"):
        loaded.run(scorer_inputs(1, 1, 0) | {"ids": np.array([[len(TABLE)]])})
    huge = {"ids": np.zeros((1 << 12, 40), "int64"), "keys": np.zeros((1 << 20, 8), "float32")}
    with pytest.raises(OutOfMemoryError):
        loaded.run(huge)


def test_c_gets_shapes_and_the_reasons_for_bad_sizes(exported):
    assert output_of(exported, SIZES, "net.so") == [
        "0 2 3 7",
        "-3 -3",
        "-3 1",
        "-4",
        "-3 node 'positions' has only 40 rows",
        "-3 dim 'batch' would be negative or too large",
        "-3 dim 'past' would be negative or too large",
        "-3 the buffers would be too large",
    ]


@pytest.mark.parametrize(
    "arm", [False, pytest.param(True, marks=[needs(*ARM), pytest.mark.large])], ids=["here", "arm"]
)
def test_c_runs_a_model_at_the_dims_that_it_passes(arm, tmp_path):
    Running(scorer("cpu/neoverse-v2" if arm else "cpu")).export(tmp_path / "kernel.o", "kernel")
    inputs, outputs = scorer_inputs(3, 5, 17), [np.empty((3, 5, 22), "float32")]
    options = {"tools": ARM, "more": ["-static"]} if arm else {}
    first = 'kernel_load("kernel.weights")'
    assert not call_from_c(
        tmp_path, [*inputs.values()], outputs, (3, 5, 17), first=first, **options
    )
    assert_scores(outputs, inputs)


def test_threads_are_set_below_and_above_the_targets(tmp_path):
    (kernel := blur()).export(tmp_path / "blur.o")
    program = generate(kernel.schedule, kernel.target, open_threads=True)
    assert program.scratch_at({THREADS.name: 7}) == 7 * 12032
    lines = output_of(tmp_path, COUNTS, "blur.o")
    assert lines == ["1 0", "2 0", "7 0", "7 0", "24 0", "-3 -3", "-3 -3"]


def test_each_load_has_its_own_threads(tmp_path):
    blur().export(path := tmp_path / "blur.so")
    x = np.random.default_rng(0).normal(size=(96, 3000)).astype("float32")
    for threads in (1, 5, None):
        result = ms.load(path, threads=threads)(x)
        np.testing.assert_array_equal(result, 2 * x[:, :-1] + 2 * x[:, 1:])
    for threads in (0, 1025, 2.0, True):
        with pytest.raises(ms.ArgumentError, match="threads must be from 1 to 1024"):
            ms.load(path, threads=threads)


def test_an_export_of_the_first_format_loads(tmp_path):
    ends = {"inputs": [["x", [[2], "float32"]]], "outputs": [["y", [[1], "float32"]]]}
    description = json.dumps(json.dumps({"format": 1, "function": "old", **ends}))
    (tmp_path / "old.c").write_text(FIRST_FORMAT.replace("DESCRIPTION", description))
    subprocess.run(["cc", "-shared", "-fPIC", "old.c", "-o", "old.so"], cwd=tmp_path, check=True)
    assert ms.load(tmp_path / "old.so").run({"x": np.array([1, 2], "float32")}) == [3]
    with pytest.raises(ms.ExportError, match="export it again"):
        ms.load(tmp_path / "old.so", threads=2)
