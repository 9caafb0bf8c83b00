import pytest

import metasched as ms


@pytest.fixture(autouse=True)
def afresh():
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
    ms.torch_fallbacks(clear=True)
