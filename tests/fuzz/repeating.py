"""A workload of another generator as a recurrence's step, so that its rules meet one."""

import random

import metasched as ms
from fuzz.chains import random_chain
from fuzz.codes import random_codes
from fuzz.narrow_weights import random_narrow_product
from fuzz.products import random_product
from fuzz.rankings import random_ranking
from fuzz.scatters import random_scatter
from fuzz.workloads import PRELUDE, random_workload
from metasched.ir.language.rereading import reread
from metasched.ir.language.stages import define_stage
from metasched.ir.nodes import Load

_GENERATORS = [
    *[random_chain, random_chain, random_product, random_codes, random_narrow_product],
    *[random_ranking, random_scatter],
    lambda rng: random_workload(rng, convolution=True),
    lambda rng: random_workload(rng, pipeline=True),
]


def random_repetition(rng):
    return (
        f"{PRELUDE}{rng.choice(_GENERATORS)(rng).removeprefix(PRELUDE)}"
        "from fuzz.repeating import repeated\n"
        f"workload = repeated(workload, {rng.randrange(1 << 30)})\n"
    )


def repeated(workload, seed):
    """One input is the state. The first output decides which of its elements move on by one."""
    rng = random.Random(seed)
    initial = rng.choice([x for x in workload.inputs if not x.constant] or workload.inputs)

    def step(t, state):
        tensors = {initial: state}
        for stage in workload.definitions:
            value = reread(stage.value, lambda x: Load(tensors.get(x.source, x.source), x.args))
            outputs = define_stage(stage.name, stage.axes, value)
            tensors.update(zip(stage.outputs, outputs, strict=True))
        result = tensors[workload.outputs[0]]

        def element(*i):
            at = [*i, *[0] * result.ndim][: result.ndim]
            moves = (result[tuple(at)].astype("float32") * 1.37 + 0.11) % 2 < 1
            for position, size in zip(at, result.shape, strict=True):
                moves = ms.where(position < size, moves, t % 2 == 0)
            neighbour = (*i[:-1], *((x + 1) % state.shape[-1] for x in i[-1:]))
            return ms.where(moves, state[neighbour], state[i]).astype(state.dtype)

        return ms.compute(state.shape, element), result

    outputs = ms.recurrence(rng.choice([2, 3]), step, initial)
    return ms.Workload(workload.inputs, outputs, winograd=workload.winograd)
