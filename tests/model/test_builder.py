"""A graph that is built with no file format gives what `ms.ops` gives for tensors."""

import numpy as np
import pytest

import metasched as ms
from metasched.ir.dtypes import DType
from metasched.model.builder import images, normalization
from metasched.model.builder.operations import model_input
from metasched.model.cutting import model_of_graph
from metasched.ops.formulas.transposed import transposed_axes
from metasched.ops.formulas.windows import Window

IMAGE, KERNEL = (2, 4, 7, 6), (3, 2)
OPTIONS = {"stride": 2, "padding": 1, "layout": "channels_first"}
WINDOW = Window("window", IMAGE[2:], KERNEL, stride=2, padding=1, dilation=1)
TRANSPOSED = transposed_axes("window", IMAGE[2:], KERNEL, 2, 1, output_padding=0, dilation=1)
OPERATORS = {
    "convolution": (
        [IMAGE, (6, 2, *KERNEL), (6,)],
        lambda x, w, b: images.convolution(x, w, b, WINDOW, groups=2),
        lambda x, w, b: ms.ops.conv2d(x, w, b, groups=2, **OPTIONS),
    ),
    "transposed": (
        [IMAGE, (4, 3, *KERNEL)],
        lambda x, w: images.transposed_convolution(x, w, None, TRANSPOSED, groups=2),
        lambda x, w: ms.ops.conv_transpose2d(x, w, groups=2, **OPTIONS),
    ),
    "average": (
        [IMAGE],
        lambda x: images.average_pool(x, WINDOW, counts_padding=False),
        lambda x: ms.ops.avg_pool2d(x, KERNEL, count_include_pad=False, **OPTIONS),
    ),
    "log_softmax": (
        [IMAGE],
        lambda x: normalization.log_softmax(x, [1, 3]),
        lambda x: ms.ops.log_softmax(x, (1, 3)),
    ),
    "bare_layer_norm": (
        [IMAGE],
        lambda x: normalization.layer_norm(x, None, None, [3], 0.1).result,
        lambda x: ms.ops.layer_norm(x, eps=0.1),
    ),
    "bare_rms_norm": (
        [IMAGE],
        lambda x: normalization.rms_norm(x, None, [2], 0.1),
        lambda x: ms.ops.rms_norm(x, axis=2, eps=0.1),
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_a_graph_and_tensors_agree(name):
    shapes, on_views, on_tensors = OPERATORS[name]
    rng = np.random.default_rng(0)
    arrays = {f"x{n}": rng.standard_normal(shape, "float32") for n, shape in enumerate(shapes)}
    views = {label: model_input(array.shape, DType.FLOAT32) for label, array in arrays.items()}
    model = model_of_graph(name, views, [("y", on_views(*views.values()))])
    (result,) = ms.compile_model(model, database=":memory:").run(arrays)

    tensors = [ms.placeholder(shape) for shape in shapes]
    expected = ms.Workload(tensors, on_tensors(*tensors)).reference(*arrays.values())
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5, strict=True)
