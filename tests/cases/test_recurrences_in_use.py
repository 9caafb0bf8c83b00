"""A recurrence goes wherever another workload does."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import metasched as ms
from support.c_programs import call_from_c
from support.recurrences import reversed_network_of_any_length, selective_scan
from support.service import Service


def assert_close(given, example, arrays):
    for own, expected in zip(given, example.loop(*arrays), strict=True):
        np.testing.assert_allclose(own, expected, rtol=2e-4, atol=2e-5)


@pytest.mark.large
def test_an_export_runs_in_a_c_program(tmp_path):
    example = reversed_network_of_any_length()
    x, w, h = arrays = example.arrays()
    ms.compile(example.workload).bind(w=w).export(tmp_path / "kernel.o", "kernel")
    outputs = [np.empty_like(h), np.empty_like(x)]
    assert not call_from_c(tmp_path, [x, h], outputs, dims=x.shape[:2])
    assert_close(outputs, example, arrays)


def test_a_kernel_pickles():
    example = reversed_network_of_any_length()
    kernel = pickle.loads(pickle.dumps(ms.compile(example.workload)))
    assert kernel.workload.key == example.workload.key
    assert_close(kernel(*example.arrays()), example, example.arrays())


def test_a_profile_counts_no_traffic_for_the_state_between_steps():
    example = selective_scan(steps=10, channels=13, width=4)
    schedule = ms.Schedule(example.workload)
    schedule.reverse_compute_at("y", schedule.get_loops("ssm")[0])
    *_, row = ms.build(schedule).profile(*example.arrays(), runs=1)
    read = sum(each.nbytes for each in example.arrays()) + 4 * 13 * 4
    assert (row.name, round(row.bytes_per_second * row.seconds)) == ("ssm", read + 4 * 10 * 13)


@pytest.mark.large
def test_a_worker_tunes_it_and_the_report_shows_it(tmp_path):
    example, database = reversed_network_of_any_length(), tmp_path / "service.db"
    with Service(database, tmp_path) as service:
        client = service.start().client()
        job = client.submit(example.workload, target="cpu", trials=3)
        service.worker()
        job.wait(timeout=60)
        kernel = client.compile(example.workload)
    assert kernel.tuned
    assert_close(kernel(*example.arrays()), example, example.arrays())
    (tmp_path / "workload.json").write_text(example.workload.to_json())
    words = ["-m", "metasched", "report", "workload.json", "--database", database]
    subprocess.run([sys.executable, *words], cwd=tmp_path, check=True)
    assert "rnn_previous" in (tmp_path / "report.html").read_text()
