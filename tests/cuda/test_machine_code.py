"""What NVRTC makes of the generated source. This needs no GPU."""

import re
import subprocess
import sysconfig
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import metasched as ms
from metasched.codegen.cuda import nvrtc
from metasched.codegen.cuda.nvrtc import compile_cubin
from metasched.codegen.cuda.pipeline import generate
from metasched.workload import typical_dims
from suite import SUITE
from support import planted

pytest.importorskip("cuda.bindings")


def check_samples(name, spec, count):
    workload, target = SUITE[name](), ms.Target(spec)
    space, dims = ms.design_space(workload, target), typical_dims(workload)
    programs = [generate(space.sample(seed), target) for seed in range(count)]
    with ThreadPoolExecutor(2) as pool:
        cubins = pool.map(lambda each: compile_cubin(each.source, target.gpu.sm), programs)
    for program, cubin in zip(programs, cubins, strict=True):
        for kernel in program.prepare + program.run:
            (x, y, z), threads = (
                kernel.blocks(dims),
                kernel.block[0] * kernel.block[1] * kernel.block[2],
            )
            assert 0 < x < 2**31 and max(y, z) < 2**16 and threads <= 1024
            assert kernel.shared_bytes <= {80: 163, 90: 227}[target.gpu.sm] * 1024
            assert cubin.usage[kernel.name].registers * threads <= 65536


@pytest.mark.large
@pytest.mark.parametrize("name", SUITE)
def test_a_sample_compiles_within_the_limits(name):
    check_samples(name, "cuda/sm_80", 1)


@pytest.mark.large
@pytest.mark.parametrize("name", SUITE)
def test_a_few_samples_compile_within_the_limits(name):
    check_samples(name, "cuda/sm_90", 4)


@pytest.mark.long
@pytest.mark.parametrize("target", ["cuda/sm_80", "cuda/sm_90"])
@pytest.mark.parametrize("name", SUITE)
def test_fifty_samples_compile_within_the_limits(name, target):
    check_samples(name, target, 50)


def instructions(code, folder):
    """Labels, opcodes and the targets of branches, in order."""
    (folder / "code.cubin").write_bytes(code)
    tool = next(Path(sysconfig.get_path("purelib"), "nvidia").glob("*/bin/nvdisasm"))
    listing = subprocess.check_output([tool, "-c", folder / "code.cubin"], text=True)
    pattern = r"^(\.L_x_\d+):|^\s+/\*\w+\*/\s+(?:@\S+ )?([A-Z][\w.]*)(?:.*`\((\.L_x_\d+)\))?"
    # The assembler pads asynchronous copies with loads that never run.
    listing = re.sub(r".*@!PT .*", "", listing)
    return re.findall(pattern, listing, re.MULTILINE)


def main_loop(kernel, folder):
    """How often it holds each opcode. The kernel must not spill."""
    cubin = compile_cubin(kernel.source, kernel.target.gpu.sm)
    (usage,) = cubin.usage.values()
    assert (usage.spilled_bytes, usage.stack_bytes) == (0, 0)
    listed = instructions(cubin.code, folder)
    labels = {label: n for n, (label, _, _) in enumerate(listed) if label}
    loops = [listed[labels[to] : n + 1] for n, (_, _, to) in enumerate(listed) if to]
    return Counter(opcode for _, opcode, _ in max(loops, key=len) if opcode)


@pytest.mark.large
@pytest.mark.parametrize("sm", [80, 90])
def test_the_default_large_matmul_is_mostly_fmas_with_wide_loads(sm, tmp_path):
    workload = ms.Workload.from_op("matmul", m=4096, n=4096, k=4096)
    counts = main_loop(ms.compile(workload, f"cuda/sm_{sm}"), tmp_path)
    assert counts["FFMA"] >= 0.8 * counts.total()
    loads = [opcode for opcode in counts if opcode.startswith(("LDG", "LDS"))]
    assert {opcode[:3] for opcode in loads} == {"LDG", "LDS"}
    assert all(".128" in opcode for opcode in loads)


@pytest.mark.large
@pytest.mark.parametrize("sm", [80, 90])
@pytest.mark.parametrize(
    ("name", "sizes", "least_share"),
    [
        ("matmul", {"m": 4096, "n": 4096, "k": 4096}, 0.45),
        ("attention", {"heads": 16, "tokens": 4096, "head_dim": 64, "causal": True}, 0.1),
    ],
)
def test_tensor_cores_are_fed_by_matrices_and_asynchronous_copies(
    name, sizes, least_share, sm, tmp_path
):
    kernel = ms.compile(ms.Workload.from_op(name, dtype="float16", **sizes), f"cuda/sm_{sm}")
    counts = main_loop(kernel, tmp_path)
    assert counts["HMMA.16816.F32"] >= least_share * counts.total()
    accesses = {x.split(".")[0] for x in counts if x.startswith(("LDG", "LDS", "ST"))}
    assert accesses == {"LDSM", "LDGSTS", "LDGDEPBAR"}
    (traffic,) = ms.testing.count_traffic(kernel.schedule, kernel.target)
    assert traffic.shared_requests > 100 and traffic.bank_conflicts == 0


@pytest.mark.large
@pytest.mark.parametrize("length", [8192, ms.dim("k", 1024)], ids=["fixed", "a dim"])
def test_the_levels_of_a_long_sum_leave_the_registers_to_its_totals(length):
    a, b = ms.placeholder((2048, length)), ms.placeholder((length, 2048))
    k = ms.reduce_axis(length)
    product = ms.compute((2048, 2048), lambda i, j: ms.sum(a[i, k] * b[k, j], k))
    kernel = ms.compile(ms.Workload([a, b], [product]), "cuda/sm_90")
    assert compile_cubin(kernel.source, 90).usage["kernel0"].spilled_bytes == 0


def test_the_faults_that_tests_plant_survive_compiling():
    target, codes = ms.Target("cuda/sm_90"), set()
    marks = ["sound", "crash", "timeout", "wrong"]
    for mark in marks:
        rules = [planted.Mark([mark]), *ms.rules.default_rules(target)]
        schedule = ms.design_space(SUITE["GMM"](), target, rules).derive({})
        codes.add(compile_cubin(planted.generate_cuda(schedule, target).source, 90).code)
    assert len(codes) == len(marks)


@pytest.mark.large
def test_fetching_a_padded_tile_does_not_wait_for_its_loads(tmp_path):
    source = ms.compile(SUITE["C2D"](), "cuda/sm_90").source
    opcodes = Counter(x for _, x, _ in instructions(compile_cubin(source, 90).code, tmp_path))
    assert opcodes["FFMA"] and not opcodes["FSEL"]


def test_a_cubin_is_compiled_once_for_each_architecture(monkeypatch):
    source = 'extern "C" __global__ void kernel0(float* x) { *x = 1; }'
    first = [nvrtc.remembered_cubin(source, sm) for sm in (80, 90)]
    assert first == [compile_cubin(source, sm).code for sm in (80, 90)]
    monkeypatch.setattr(nvrtc, "_compiled", None)
    assert [nvrtc.remembered_cubin(source, sm) for sm in (80, 90)] == first
