"""The selective scan as a loop in PyTorch."""

from functools import partial
from typing import Any

import torch

from peers.formulation import Formulation

# With more steps at once there are fewer calls, and with fewer their operands stay in cache.
_STEPS_AT_ONCE = (1, 4, 16, 64)


def _loop(chunk: int, x: Any, delta: Any, a: Any, b: Any, c: Any, skip: Any) -> tuple[Any, Any]:
    state, outputs = x.new_zeros(len(x), *a.shape), []
    for first in range(0, x.shape[1], chunk):
        steps = slice(first, first + chunk)
        decays = (delta[:, steps, :, None] * a).exp_()
        states = (delta[:, steps] * x[:, steps])[..., None] * b[:, steps, None]
        for decay, taken in zip(decays.unbind(1), states.unbind(1), strict=True):
            state = taken.addcmul_(decay, state)
        outputs.append((states @ c[:, steps, :, None])[..., 0])
    return torch.cat(outputs, 1).addcmul_(skip, x), state


def selective_scans(*arrays: Any) -> dict[str, list[Formulation]]:
    tensors = list(map(torch.from_numpy, arrays))
    loop = torch.inference_mode()(_loop)
    return {"PyTorch": [Formulation(partial(loop, each, *tensors)) for each in _STEPS_AT_ONCE]}
