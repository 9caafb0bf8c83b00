"""These tests need a driver. `make gpu-check` gives them a GPU, and `make test` a stand-in."""

import os

import pytest

import metasched as ms


@pytest.fixture(autouse=True)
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
