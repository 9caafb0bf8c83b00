import os
import re
import sys

import pytest

import metasched as ms
from support.workloads import dense_relu


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("cpu/x86-64-v3", r"vfmadd\w+ps.*%ymm"), ("cpu/neoverse-v2", r"fmla\s+v\d+\.4s")],
)
def test_it_holds_the_instructions_of_its_target(target, instruction):
    assert re.search(instruction, ms.compile(dense_relu(32, 32, 32), target).assembly)


@pytest.fixture
def gpu_kernel():
    pytest.importorskip("cuda.bindings")
    return ms.compile(dense_relu(32, 32, 32), "cuda/sm_80")


def test_a_gpus_is_sass(gpu_kernel):
    assert "FFMA" in gpu_kernel.assembly


def test_without_a_disassembler_that_works_it_is_ptx(gpu_kernel, monkeypatch, tmp_path):
    _ = gpu_kernel.assembly  # NVRTC must be loaded before its folder is hidden.
    (tmp_path / "nvdisasm").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "nvdisasm").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "path", [x for x in sys.path if not os.path.isdir(f"{x}/nvidia")])
    assert ".target sm_80" in gpu_kernel.assembly
    assert "fma.rn.f32" in gpu_kernel.assembly
