"""Workloads that do little but run instructions, and the numbers that strain them."""

import numpy as np

import metasched as ms
from metasched.instructions import table

_CASES, _STEPS = 64, 2


def repeating(*names):
    """A schedule with an output for each instruction, which runs it on many separate operands."""
    instructions = list(map(table.named, names))
    inputs, outputs = zip(*map(_repeated, instructions), strict=True)
    schedule = ms.Schedule(ms.Workload([x for each in inputs for x in each], list(outputs)))
    for stage, instruction in zip(schedule.get_stages(), instructions, strict=True):
        _, *totals, steps, terms = schedule.get_loops(stage)
        schedule.reorder(steps, *totals, terms)
        schedule.tensorize(totals[0], instruction.name)
    return schedule


def _repeated(instruction):
    meaning = instruction.meaning
    *totals, terms = meaning.extents
    inputs = [
        ms.placeholder((_CASES, _STEPS, *(x.size for x in operand.layout)), operand.dtype)
        for operand in meaning.operands
    ]
    step, term = ms.reduce_axis(_STEPS), ms.reduce_axis(terms)

    def total(case, *lane):
        def factor(tensor, operand):
            at = [(*lane, term)[x.axis] // x.block % x.size for x in operand.layout]
            value = tensor[(case, step, *at)]
            limits = instruction.ranges.get(operand.name)
            return (ms.clip(value, *limits) if limits else value).astype(meaning.total.dtype)

        a, b = map(factor, inputs, meaning.operands)
        return ms.sum(a * b, [step, term])

    return inputs, ms.compute((_CASES, *totals), total)


def extreme_numbers(workload, seed=0):
    """Half of each array is at its type's ends, in runs. The floats are normal numbers."""
    rng, arrays = np.random.default_rng(seed), []
    for tensor in workload.inputs:
        if tensor.dtype.is_float:
            ends, anything = [-(2.0**50), 2.0**-50], rng.standard_normal(tensor.shape)
        else:
            ends = tensor.dtype.limits
            anything = rng.integers(*ends, tensor.shape, endpoint=True)
        in_runs = rng.choice(ends, (*tensor.shape[:-1], 1))
        is_extreme = rng.random(in_runs.shape) < 0.5
        arrays.append(np.where(is_extreme, in_runs, anything).astype(tensor.dtype.numpy))
    return arrays


def outputs_of(workload):
    return [np.empty(tensor.shape, tensor.dtype.numpy) for tensor in workload.outputs]
