"""State and flags in an export, from C programs and through `load`."""

import subprocess

import numpy as np
import pytest

import metasched as ms
from support import decoders
from support.c_programs import ARM, STRICT, needs
from support.decoders import WORDS, Judge, assert_same, compiled_with, floats

pytestmark = needs("cc")

START = r"""
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include "net.h"
static int steps(net_state *state);
int main(void) {
    if (net_load("net.weights")) return 1;
    net_state *state = net_start();
    int status = steps(state);
    net_free(state);
    net_free(NULL);
    return status;
}
"""
DECODER = r"""
static int steps(net_state *state) {
    int64_t ids[2 * 40];
    static float logits[2 * 40 * 50];
    int counts[] = {3, 1, 1, 40, 1};
    for (int step = 0; step < 5; step++) {
        for (int n = 0; n < 2 * counts[step]; n++) ids[n] = (step + 7 * n) % 50;
        if (net_run(state, ids, logits, 2, counts[step], -1)) return 2;
        for (int n = 0; n < 2 * counts[step] * 50; n++) printf("%.9g ", logits[n]);
        printf("\n");
        ids[0] = 50;
        if (net_run(state, ids, logits, 2, 40, -1) <= 0) return 3;
        if (net_run(state, ids, logits, 1, 1, -1) != METASCHED_BAD_SIZE) return 4;
    }
    return 0;
}
"""
LOG_STEP = r"""
static float ones[1 << 22], sum[3];
static void fill(void) { for (int n = 0; n < 1 << 22; n++) ones[n] = 1; }
static void step(net_state *state, int64_t kept, int64_t rows) {
    sum[2] = -1;
    int status = net_run(state, ones, sum, kept, rows);
    printf("%d %.0f\n", status, sum[2]);
}
"""
SIZES = r"""
static int steps(net_state *state) {
    fill();
    step(state, 5, 1);
    step(state, -1, 0);
    step(state, 0, 2);
    step(state, -1, 1000);
    step(state, 2, 1);
    step(state, -1, -1);
    step(state, -1, INT64_MAX);
    step(state, 1002, 0);
    net_reset(state);
    step(state, -1, 1);
    return 0;
}
"""
LITTLE_MEMORY = r"""
static int steps(net_state *state) {
    fill();
    step(state, -1, 1000);
    struct rlimit limit, usual;
    getrlimit(RLIMIT_AS, &usual);
    limit = usual;
    limit.rlim_cur = 1 << 20;
    setrlimit(RLIMIT_AS, &limit);
    step(state, -1, 1 << 20);
    setrlimit(RLIMIT_AS, &usual);
    step(state, -1, 1);
    return 0;
}
"""
THREADS = r"""
static void *count(void *given) {
    float value = *(int *)given, row[3] = {value, value, value}, sum[3];
    net_state *state = net_start();
    int wrong = 0;
    for (int n = 1; n <= 2000; n++)
        wrong += net_run(state, row, sum, -1, 1) || sum[1] != 2 * n * value;
    net_free(state);
    *(int *)given = wrong;
    return NULL;
}
static int steps(net_state *state) {
    pthread_t threads[4];
    int own[] = {1, 2, 3, 4};
    for (int n = 0; n < 4; n++) pthread_create(&threads[n], NULL, count, &own[n]);
    for (int n = 0; n < 4; n++) pthread_join(threads[n], NULL), printf("%d\n", own[n]);
    return !state;
}
"""
COUNTER = r"""
static int steps(net_state *state) {
    int64_t indices[] = {2, 3, 0, 0, 1};
    for (int n = 0; n < 5; n++) {
        int64_t y = -1;
        if (n == 4) net_reset(state);
        int status = net_run(state, &indices[n], &y);
        printf("%d\n", status ? -1 : (int)y);
    }
    return 0;
}
"""
WINDOW = r"""
static int steps(net_state *state) {
    float x[2 * 3] = {0}, sum[2 * 3];
    int64_t shape[3];
    if (net_run(state, x, sum, -1, -1, 1) != METASCHED_BAD_SIZE) return 2;
    for (int step = 1; step <= 7; step++) {
        for (int n = 0; n < 6; n++) x[n] = step;
        if (net_run(state, x, sum, step == 1 ? 2 : -1, -1, 1)) return 3;
        printf("%.0f\n", sum[5]);
    }
    return net_output_shape(0, shape, 2, 4, 1) || shape[0] != 2 || shape[1] != 1;
}
"""
FLAGGED = r"""
static int steps(net_state *state) {
    float x[3] = {1, 1, 1}, sum[3];
    bool flags[] = {false, true, true, false, true};
    for (int n = 0; n < 5; n++) {
        if (net_run(state, x, &flags[n], sum, -1, 1, !flags[n]) != METASCHED_BAD_SIZE) return 2;
        if (net_run(state, x, &flags[n], sum, -1, 1, flags[n])) return 3;
        printf("%.0f\n", sum[0]);
    }
    return 0;
}
"""


def exported(proto, folder, state=True):
    compiled_with(proto, state).export(folder / "net.so", "net")
    return folder


def output_of(folder, source, library="net.so", tools=("cc",), more=()):
    (folder / "main.c").write_text(START + source)
    command = [tools[0], *STRICT, *more, "main.c", f"./{library}", "-pthread", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    return subprocess.check_output([*tools[1:], "./a.out"], cwd=folder, text=True).splitlines()


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return exported(decoders.log(), tmp_path_factory.mktemp("log"))


@pytest.mark.large
def test_a_decoder_agrees_in_c_and_when_it_is_loaded(tmp_path):
    proto = decoders.decoder()
    lines, judge = output_of(exported(proto, tmp_path), DECODER), Judge.of_decoder(proto, 2)
    for step, (count, line) in enumerate(zip((3, 1, 1, 40, 1), lines, strict=True)):
        ids = (step + 7 * np.arange(2 * count).reshape(2, count)) % WORDS
        logits = np.array(line.split(), "float32").reshape(2, count, WORDS)
        assert_same([logits], judge.run({"input_ids": ids}))
    decoders.check_steps(proto, ms.load(tmp_path / "net.so"))


def test_a_loaded_model_runs_with_a_state_and_without(log):
    loaded, past, x = ms.load(log / "net.so"), floats(5, 3), floats(2, 3)
    rows = np.concatenate([past, 2 * x])
    assert_same(loaded.run({"past": past, "x": x}), [rows.sum(0), rows])
    state = loaded.start()
    for count in (1, 2, 3):
        assert_same(state.run({"x": x}), [2 * count * x.sum(0)])


def test_sizes_that_do_not_fit_leave_the_state(log):
    bad = "-3 -1"
    expected = [bad, "0 0", "0 4", "0 2004", bad, bad, bad, "0 2004", "0 2"]
    assert output_of(log, LOG_STEP + SIZES) == expected


def test_a_state_that_outgrows_memory_stays_as_it_was(log):
    assert output_of(log, LOG_STEP + LITTLE_MEMORY) == ["0 2000", "-2 -1", "0 2002"]


def test_each_thread_has_a_state_of_its_own(log):
    assert output_of(log, THREADS) == ["0"] * 4


@pytest.mark.parametrize(
    "arm", [False, pytest.param(True, marks=[needs(*ARM), pytest.mark.large])], ids=["here", "arm"]
)
def test_a_state_of_a_fixed_shape_starts_as_zeros(arm, tmp_path):
    model = ms.load_onnx(decoders.counter(), state={"count": "more"})
    ms.compile_model(model, "cpu/neoverse-v2" if arm else "cpu").export(tmp_path / "net.o", "net")
    options = {"tools": ARM, "more": ["-static"]} if arm else {}
    assert output_of(tmp_path, COUNTER, "net.o", **options) == ["30", "-1", "20", "30", "20"]


@pytest.mark.large
def test_a_window_slides_and_keeps_its_first_batch_size(tmp_path):
    lines = output_of(exported(decoders.window(), tmp_path), WINDOW)
    assert lines == ["1", "3", "6", "10", "15", "20", "25"]


def test_a_flag_says_whether_a_step_appends_or_begins_again(tmp_path):
    lines = output_of(exported(decoders.flagged_log(), tmp_path), FLAGGED)
    assert lines == ["1", "2", "3", "1", "2"]
