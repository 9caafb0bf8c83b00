"""Measure the costs behind the CPU's estimate on this machine, and print them beside those in use.

It needs a quiet machine. It changes nothing: the table is in metasched/cost_model/cpu_costs.py.
"""

import argparse
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

import metasched as ms
from calibration.experiments import experiments_for, fit_all
from calibration.fitting import Finding, estimates
from calibration.measuring import measure
from calibration.probes import Probe
from metasched.cost_model.cpu_costs import CpuCosts, cpu_costs

_TIMED_DIRECTLY = ("hertz", "call_seconds")


def _rounded(value: float) -> str:
    return f"{value:.0f}" if 1000 <= value < 1e6 else f"{value:.3g}"


def print_costs(target: ms.Target, measured: CpuCosts, findings: dict[str, Finding]) -> None:
    print(f"{'cost':28}{'in use':>10}{'measured':>10}  values that fit as well")
    for name in (field.name for field in fields(CpuCosts)):
        in_use, value = getattr(cpu_costs(target), name), _rounded(getattr(measured, name))
        if name in _TIMED_DIRECTLY:
            remark = "timed directly"
        elif name not in findings:
            value, remark = "-", "not measured: it takes two threads"
        else:
            remark = f"{_rounded(findings[name].low)} to {_rounded(findings[name].high)}"
            if findings[name].says_little(in_use):
                value, remark = "-", f"not determined: {remark}"
            elif findings[name].is_last_tried:
                remark += ", and nothing higher was tried"
        print(f"{name:28}{_rounded(in_use):>10}{value:>10}  {remark}")


def print_errors(what: str, ratios: Any) -> None:
    median, most = np.exp(np.quantile(np.abs(np.log(ratios)), [0.5, 0.9]))
    print(f"{what}: half of the probes are within {median:.2f}x, and 90% within {most:.2f}x.")


def print_probes(probes: Sequence[Probe], seconds: Any, in_use: Any, measured: Any) -> None:
    print(f"{'probe, in microseconds':40}{'timed':>10}{'in use':>10}{'measured':>10}")
    for probe, *times in zip(probes, seconds, in_use, measured, strict=True):
        print(f"{probe.name:40}", *(f"{each * 1e6:10.1f}" for each in times), sep="")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu", help="a processor whose code runs here")
    parser.add_argument("--seconds", type=float, default=40, help="to spend on timing")
    parser.add_argument("--probes", action="store_true", help="list each time and its estimates")
    options = parser.parse_args()
    try:
        target = ms.Target(options.target)
        if target.kind != "cpu":
            parser.error("there are no probes for a GPU; use a target such as 'cpu'")
        target.require_runs_here()
    except ms.TargetError as error:
        parser.error(str(error))

    experiments, in_use = experiments_for(target), cpu_costs(target)
    probes = [probe for experiment in experiments for probe in experiment.probes]
    print(f"Timing {len(probes)} probes on {target.key}.\n", flush=True)
    hertz, call_seconds, seconds = measure(probes, target, options.seconds)
    guess = replace(in_use, hertz=hertz, call_seconds=call_seconds)
    measured, findings = fit_all(experiments, seconds, guess)
    before, after = estimates(probes, in_use), estimates(probes, measured)
    if options.probes:
        print_probes(probes, seconds, before, after)
    print_costs(target, measured, findings)
    print()
    print_errors("With the costs in use", before / seconds)
    print_errors("With the measured costs", after / seconds)
    print("The costs of GPUs, in metasched/cost_model/gpu_costs.py, are not measured.")


if __name__ == "__main__":
    main()
