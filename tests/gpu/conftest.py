"""These tests need a driver. `make gpu-check` gives them a GPU, and `make test` a stand-in."""

import os

import numpy as np
import pytest

import metasched as ms
from support.checking import small_integers
from support.workloads import dense_relu


@pytest.fixture(autouse=True, scope="module")
def gpu():
    try:
        return ms.Target("cuda")
    except ms.TargetError as error:
        pytest.skip(str(error))


@pytest.fixture
def stand_in():
    """For what only a driver of our own can see."""
    if "STAND_IN" not in os.environ:
        pytest.skip("this looks inside the stand-in driver")
    from support import stand_in

    return stand_in


@pytest.fixture
def hardware():
    if "STAND_IN" in os.environ:
        pytest.skip("this needs a real GPU")


@pytest.fixture
def layer():
    workload = dense_relu(12, 36, 20)
    a, w = small_integers(workload)
    return ms.compile(workload, "cuda"), a, w, np.maximum(a @ w, 0)
