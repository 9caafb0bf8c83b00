import copy
import mmap
import pickle
import subprocess
import sys

import numpy as np
import pytest

import metasched as ms
from metasched.model.model import layers_of
from support.models import assert_agrees, inputs_for, perceptron

PROTO = perceptron((300, 300, 8))  # One of its weights is large enough to wait on disk.
duplicates = pytest.mark.parametrize(
    "duplicate", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy], ids=["pickle", "copy"]
)


@pytest.fixture(scope="module")
def model():
    return ms.load_onnx(PROTO, {"batch": 3})


@pytest.fixture(scope="module")
def compiled(model):
    return ms.compile_model(model, ms.Target(threads=1), database=":memory:")


def sources(compiled):
    return {workload.key: kernel.source for workload, kernel in compiled.kernels.items()}


@duplicates
def test_a_models_copy_has_its_large_weights_on_disk_too(duplicate, model):
    twin = duplicate(model)
    assert [x.key for x in twin.workloads] == [x.key for x in model.workloads]
    assert any(isinstance(each.base, mmap.mmap) for each in layers_of(twin)[0].weights)
    assert_agrees(PROTO, ms.compile_model(twin))


@duplicates
def test_a_compiled_models_copy_keeps_its_schedules_and_target(duplicate, model):
    target = ms.Target(threads=1)
    kernels = {x: ms.build(ms.design_space(x, target).sample(1), target) for x in model.workloads}
    compiled = ms.CompiledModel(model, target, kernels)
    twin = duplicate(duplicate(compiled))
    assert repr(twin) == repr(compiled)
    assert sources(twin) == sources(compiled)
    assert_agrees(PROTO, twin)


def test_a_model_for_other_hardware_pickles(model):
    foreign = ms.compile_model(model, "cuda/sm_80")
    twin = pickle.loads(pickle.dumps(foreign))
    assert twin.target == foreign.target
    assert sources(twin) == sources(foreign)


@pytest.mark.large
def test_a_compiled_model_runs_in_a_new_process_without_onnx(compiled):
    program = (
        "import pickle, sys; sys.modules['onnx'] = None;"
        "compiled, feeds = pickle.load(sys.stdin.buffer);"
        "pickle.dump(compiled.run(feeds), sys.stdout.buffer)"
    )
    feeds = inputs_for(compiled)
    sent = pickle.dumps((compiled, feeds))
    done = subprocess.run([sys.executable, "-c", program], input=sent, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    np.testing.assert_array_equal(pickle.loads(done.stdout), compiled.run(feeds))
