import os
import pickle
import re
import subprocess
import sys

import pytest
from llvmlite import binding

import metasched as ms
from metasched.target.host import processor_from, usable_cores
from metasched.target.processors import DESCRIBED
from metasched.target.target import known_targets


def test_keys_tell_targets_apart_and_name_them_again():
    settings = {
        "cpu": [{"threads": 1}, {"threads": 8}],
        "cuda": [{}, {"max_threads_per_block": 256}, {"warp_size": None}],
    }
    known = known_targets().items()
    targets = [ms.Target(spec, **each) for spec, target in known for each in settings[target.kind]]
    assert len({target.key for target in targets}) == len(targets)
    assert all(ms.Target(each.key) == each == pickle.loads(pickle.dumps(each)) for each in targets)
    assert ms.Target(" CPU/X86-64-v3", threads=4).key == "cpu/x86-64-v3/threads=4"
    assert ms.Target("cuda/sm_90", max_threads_per_block=1024, warp_size=32).key == "cuda/sm_90"
    limited = ms.Target("cuda/sm_75", max_threads_per_block=256)
    assert limited.key == "cuda/sm_75/max_threads_per_block=256"


@pytest.mark.parametrize(
    ("spec", "threads", "message"),
    [
        ("cpu/neoverse2", None, "did you mean 'cpu/neoverse-"),
        ("cpu", 0, "threads"),
        ("cuda/sm90", None, "did you mean 'cuda/sm_90'"),
        ("cuda/sm_90", 4, "takes max_threads_per_block and warp_size, not threads"),
        ("cuda/sm_90/warp_size=64", None, "warp_size must be 32"),
        ("cuda/sm_90/max_threads_per_block=2048", None, "from 1 to 1024"),
        ("cpu/warp_size=32", None, "takes threads, not warp_size"),
    ],
)
def test_a_bad_target_is_explained(spec, threads, message):
    with pytest.raises(ms.TargetError, match=message):
        ms.Target(spec, threads=threads)


def advice(spec):
    with pytest.raises(ms.TargetError) as refusal:
        ms.Target(spec)
    return str(refusal.value).partition("; ")[2]


def suggested(spec):
    match = re.match("did you mean '(.*?)'", advice(spec))
    return match and match[1]


@pytest.mark.parametrize(
    ("spec", "meant"),
    [
        ("emeraldrapids", "cpu/sapphirerapids"),
        ("cpu/Saphire Rapids", "cpu/sapphirerapids"),
        ("llvm -mcpu=skylake-avx512 -num-cores 4", "cpu/x86-64-v4"),
        ("zen3", "cpu/x86-64-v3"),
        ("cpu/zen4", "cpu/znver4"),
        ("graviton3", "cpu/neoverse-v1"),
        ("-march=native", "cpu"),
        ("gpu", "cuda"),
        ("nvidia/nvidia-a100", "cuda/sm_80"),
        ("cuda -arch=sm_90a", "cuda/sm_90"),
        ("cuda/nvidia-a-model-that-is-absent-sm_86", "cuda/sm_86"),
        *((spec, None) for spec in ("cuda/sm_70", "cuda/sm_121", "cpu/x86-64-v1", "tpu", "rocm")),
        *((spec, None) for spec in ("cuda/znver4", "cpu/sm_90", "cpu/h100", "cuda/host")),
    ],
)
def test_a_suggestion_suits_the_hardware_or_there_is_none(spec, meant):
    assert suggested(spec) == meant


@pytest.mark.parametrize(
    "threads", ["-1", "", "two", "1.5", "²", "9" * 5000, "2/threads=3"], ids=len
)
def test_a_malformed_setting_is_explained(threads):
    assert "'cpu/threads=4'" in advice(f"cpu/x86-64-v3/threads={threads}")


def llvm_processors(triple):
    """LLVM prints them, once in a process."""
    program = (
        "from llvmlite import binding; binding.initialize_all_targets(); "
        f"binding.Target.from_triple({triple!r}).create_target_machine(cpu='help')"
    )
    listing = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    return set(re.findall(r"^  (\S+) +- Select", listing, re.MULTILINE)) - {"generic"}


def llvm_has(triple, processor, features):
    """LLVM inlines a function only into one that has all its features."""
    added = ",".join(f"+{each}" for each in features)
    module = binding.parse_assembly(f"""target triple = "{triple}"
        declare void @work()
        define void @callee() "target-cpu"="{processor}" "target-features"="{added}" {{
          call void @work()
          ret void
        }}
        define void @caller() "target-cpu"="{processor}" {{
          call void @callee()
          ret void
        }}""")
    machine = binding.Target.from_triple(triple).create_target_machine()
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(2))
    builder.getModulePassManager().run(module, builder)
    return "@callee" not in str(module.get_function("caller"))


# With a 64-bit triple, LLVM would abort at the first 32-bit processor.
@pytest.mark.parametrize(("architecture", "triple"), [("x86_64", "i686"), ("aarch64", "aarch64")])
def test_each_of_llvms_processors_is_offered_the_best_target_that_it_runs(architecture, triple):
    binding.initialize_all_targets()
    family = [each for each in DESCRIBED.values() if each.architecture == architecture]
    family.sort(key=lambda each: -len(each.features))
    names = llvm_processors(triple)
    assert len(names) > 90
    for name in names:
        best = next((x.features for x in family if llvm_has(triple, name, x.features)), None)
        offered = suggested(name)
        assert (offered and ms.Target(offered).features) == best, name


def test_an_arm_machines_products_are_found_and_leave_its_key_alone():
    cpuinfo = "Features\t: fp asimd asimddp {}\nCPU implementer\t: 0x41\nCPU part\t: 0xd40\n"
    old, new = (
        processor_from(cpuinfo.format(more), "neoverse-v1", {"neon": True})
        for more in ("svei8mm svebf16", "i8mm bf16")
    )
    assert (old.features, new.features) == ({"neon", "dotprod"}, {*old.features, "i8mm", "bf16"})
    assert old.name == new.name == "arm-implementer41-partd40-neon"


def test_a_cgroup_quota_limits_the_threads(tmp_path):
    assert usable_cores(tmp_path) == len(os.sched_getaffinity(0))
    for path, text in (
        ("proc/self/cgroup", "0::/a/b\n"),
        ("sys/fs/cgroup/a/cpu.max", "50000 100000\n"),
    ):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text)
    assert usable_cores(tmp_path) == 1
