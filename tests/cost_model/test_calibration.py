"""The program that measures the estimate's costs finds them, given times that follow from them."""

import subprocess
import sys
from dataclasses import fields, replace

import pytest

import calibrate
import metasched as ms
from calibration.experiments import experiments_for, fit_all
from calibration.fitting import Experiment, estimates, fit
from calibration.probes import core_probes
from metasched.cost_model.cpu_costs import CpuCosts, cpu_costs
from metasched.target.processors import DESCRIBED

NAMES = [field.name for field in fields(CpuCosts)]
TARGET = ms.Target("cpu/x86-64-v3", threads=2)
IN_USE = cpu_costs(TARGET)


@pytest.mark.large
def test_the_probes_determine_every_cost():
    experiments = experiments_for(TARGET)
    weights = [name for experiment in experiments for name in experiment.weights]
    true = replace(
        IN_USE,
        **{name: getattr(IN_USE, name) * (0.8, 1.3)[n % 2] for n, name in enumerate(weights)},
        way_bytes=2048,
        prefetched_streams=16,
        usable_cache_share=0.7,
        memory_start_ratio=5,
        tail_exponent=0.4,
    )
    seconds = [time for experiment in experiments for time in estimates(experiment.probes, true)]
    found, findings = fit_all(experiments, seconds, IN_USE)
    assert findings.keys() == set(NAMES) - {"hertz", "call_seconds"}
    for name in NAMES:
        assert getattr(found, name) == pytest.approx(getattr(true, name), rel=0.02), name


def test_a_cost_on_which_no_probe_depends_is_not_claimed():
    probes = list(core_probes(TARGET))
    experiment = Experiment(probes, ["load_cycles", "launch_cycles"])
    findings = fit(experiment, estimates(probes, IN_USE), IN_USE)
    assert findings["launch_cycles"].says_little(IN_USE.launch_cycles)
    assert not findings["load_cycles"].says_little(IN_USE.load_cycles)


@pytest.mark.parametrize("name", DESCRIBED)
def test_each_described_processor_has_a_row(name):
    assert isinstance(cpu_costs(ms.Target(f"cpu/{name}")), CpuCosts)


@pytest.mark.large
def test_the_program_prints_each_cost_and_says_what_it_left_out():
    command = [sys.executable, calibrate.__file__, "--seconds", "0", "--target", "cpu/threads=1"]
    lines = subprocess.check_output(command, text=True).splitlines()
    rows = {line.split()[0]: line for line in lines if line}
    assert rows.keys() >= set(NAMES)
    assert "not measured" in rows["launch_cycles"]
