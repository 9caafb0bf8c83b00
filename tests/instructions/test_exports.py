"""Which instructions an export uses, and what it does on a processor without them."""

import platform
from dataclasses import replace

import numpy as np
import pytest

import metasched as ms
from metasched.target import host
from support.c_programs import ARM, call_from_c, call_on_arm, needs
from support.repeated import extreme_numbers, outputs_of, repeating

ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
REFUSAL = "-1 this processor lacks some of the instructions that the code needs: "


@needs(*ARM)
@pytest.mark.parametrize(
    ("name", "cpu", "lacking"),
    [
        ("sdot", "cortex-a57", "dotprod"),
        ("smmla", "neoverse-n1", "i8mm"),
        ("bfdot", "neoverse-n1", "bf16"),
        ("sdot", "neoverse-n1", None),
    ],
)
def test_on_arm_it_needs_only_what_its_schedule_uses(name, cpu, lacking, tmp_path):
    kernel = ms.build(repeating(name), "cpu/neoverse-v2")
    arrays = extreme_numbers(kernel.workload), outputs_of(kernel.workload)
    assert call_on_arm(kernel, tmp_path, *arrays, cpu) == (lacking and REFUSAL + lacking)


@ON_X86
@needs("qemu-x86_64")
@pytest.mark.parametrize(("name", "works"), [("vpdpbusd.256", False), ("vpmaddwd.256", True)])
def test_on_x86_it_needs_only_what_its_schedule_uses(name, works, tmp_path):
    kernel = ms.build(repeating(name), "cpu/alderlake")
    kernel.export(tmp_path / "kernel.o", "kernel")
    arrays = extreme_numbers(kernel.workload), outputs_of(kernel.workload)
    complaint = call_from_c(tmp_path, *arrays, tools=("cc", "qemu-x86_64", "-cpu", "Haswell"))
    assert complaint is None if works else REFUSAL in complaint and complaint.endswith("avxvnni")


@ON_X86
@needs("qemu-x86_64")
def test_one_for_this_machine_does_without_its_newer_instructions(tmp_path, monkeypatch):
    newer = replace(host.host_processor(), features=ms.Target("cpu/alderlake").features)
    monkeypatch.setattr(host, "host_processor", lambda: replace(newer, missing=frozenset()))
    kernel = ms.build(repeating("vpdpbusd.256"), "cpu")
    assert "vpdpbusd" in kernel.assembly
    kernel.export(tmp_path / "kernel.o", "kernel")
    inputs, outputs = extreme_numbers(kernel.workload), outputs_of(kernel.workload)
    assert not call_from_c(
        tmp_path, inputs, outputs, tools=("cc", "qemu-x86_64", "-cpu", "Haswell")
    )
    np.testing.assert_array_equal(outputs[0], kernel.workload.reference(*inputs))
