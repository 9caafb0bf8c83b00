"""Each built-in instruction does what its meaning says."""

import re

import numpy as np
import pytest

import metasched as ms
from metasched.instructions import table
from metasched.target.processors import DESCRIBED
from support.c_programs import ARM, call_on_arm, needs
from support.guarded import Judge, first_problem
from support.repeated import extreme_numbers, outputs_of, repeating

NEWEST_ARM = ms.Target("cpu/neoverse-v2", threads=1)


def names_on(target):
    return [name for name, x in table.built_in().items() if x.features <= target.features]


def test_on_this_machine_or_through_what_stands_in():
    schedule = repeating(*table.built_in())
    judge = Judge(schedule.workload, extreme_numbers(schedule.workload))
    assert first_problem(schedule, [judge]) is None


@needs(*ARM)
def test_on_arm_under_emulation(tmp_path):
    schedule = repeating(*names_on(NEWEST_ARM))
    inputs, outputs = extreme_numbers(schedule.workload), outputs_of(schedule.workload)
    assert call_on_arm(ms.build(schedule, NEWEST_ARM), tmp_path, inputs, outputs) is None
    assert Judge(schedule.workload, inputs).expectation.mismatch(outputs) is None


@needs(*ARM)
def test_bfloat16_instructions_take_subnormals_for_zero(tmp_path):
    schedule = repeating("bfdot", "bfmmla")
    workload, outputs = schedule.workload, outputs_of(schedule.workload)
    pairs = zip(workload.inputs, [2.0**-130, 2.0**100] * 2, strict=True)
    inputs = [np.full(tensor.shape, value, tensor.dtype.numpy) for tensor, value in pairs]
    assert call_on_arm(ms.build(schedule, NEWEST_ARM), tmp_path, inputs, outputs) is None
    assert all(each.all() for each in workload.reference(*inputs))
    assert not any(each.any() for each in outputs)


@pytest.mark.parametrize("name", table.built_in())
def test_the_assembly_holds_the_instruction_on_a_described_target(name):
    target = next(f"cpu/{x}" for x in DESCRIBED if name in names_on(ms.Target(f"cpu/{x}")))
    assembly = ms.build(repeating(name), target).assembly
    mnemonic = name.partition(".")[0].removeprefix("v")
    assert re.search(rf"\sv?{mnemonic}\t", assembly)
