"""The `onnx` package's own cases for each operator that we take, made when the tests run."""

import warnings
from collections import defaultdict
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case.node import collect_testcases

import metasched as ms
from metasched.integers import ceil_div
from metasched.ir.dtypes import DType
from metasched.model.from_onnx.attributes import HEEDED, WITHOUT_EFFECT
from metasched.model.from_onnx.operators import EXPANDED, SUPPORTED
from support import open_models
from support.models import interpreted
from support.single_nodes import UNUSUAL_NODES

# The inputs that decide a shape or an order.
FROZEN = {
    "ConstantOfShape": [0], "CumProd": [1], "CumSum": [1], "Dropout": [1, 2], "Expand": [1],
    "If": [0], "NonZero": [0], "OneHot": [1], "Pad": [1, 3], "Range": [0, 1, 2], "Reshape": [1],
    "Resize": [1, 2, 3], "Slice": [1, 2, 3, 4], "Split": [1], "Squeeze": [1],
    "Tile": [1], "TopK": [1], "Unsqueeze": [1], "Upsample": [1],
} | {name: [1] for name in SUPPORTED if name.startswith("Reduce")}  # fmt: skip
# docs/models.md lists these.
REFUSED = "training mode"
# Its average also counts what lies beyond the padding. ONNX Runtime's and PyTorch's do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
OUR_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(each.numpy) for each in DType}
# The standard itself says where these round, or their result is not of their inputs' type.
ROUND_BY_THE_STANDARD = {*EXPANDED, "BitCast", "Cast", "CastLike"}
ROUND_BY_THE_STANDARD |= {"DynamicQuantizeLinear", "QuantizeLinear"}
# test_attributes.py has tests for these alone.
TRIED_APART = {
    "Constant": {"sparse_value", "value_string", "value_strings"},
    **{f"{kind}Normalization": {"stash_type"} for kind in ("Group", "Layer", "RMS")},
}
# And test_recurrent.py for these.
CELL_OPTIONS = {"activation_alpha", "activation_beta", "activations", "clip"}
TRIED_APART |= {
    "GRU": {*CELL_OPTIONS, "linear_before_reset"},
    "LSTM": {*CELL_OPTIONS, "input_forget"},
    "RNN": CELL_OPTIONS,
}


def first(listed):
    return listed[:1]


def three(listed):
    return listed[:: ceil_div(len(listed), 3)]


FIRST_OR_ALL = [first, pytest.param(list, marks=pytest.mark.large, id="all")]


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases(None)
    by_operator = defaultdict(list)
    for case in found:
        graph = case.model.graph
        types = {each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)}
        if len(graph.node) == 1 and types <= OUR_TYPES and "_expanded" not in case.name:
            by_operator[graph.node[0].op_type].append(case)
    return by_operator


def as_array(data):
    return (
        onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.array(data)
    )


def prepared(case):
    """A model that we can take, and its inputs."""
    model, (inputs, _) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    graph, (node,) = model.graph, model.graph.node
    feeds = {each.name: as_array(data) for each, data in zip(graph.input, inputs, strict=True)}
    for position, name in enumerate(node.input):
        if name and position in FROZEN.get(node.op_type, ()):
            graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
    if model.opset_import[0].version < 9:  # The operator has not changed since.
        model.opset_import[0].version = 9
    return model, feeds


def check(case):
    (model, feeds), (_, expected) = prepared(case), case.data_sets[0]
    if case.name == DISPUTED:
        expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    try:
        outputs = ms.compile_model(ms.load_onnx(model), database=":memory:").run(feeds)
    except ms.ModelError as error:
        if REFUSED in str(error):
            return
        raise
    for ours, theirs in zip(outputs, map(as_array, expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if DType(ours.dtype.name).is_float:
            # The cases compute 16-bit results in 16 bits throughout, and we in 32.
            rtol = max(case.rtol, {"float16": 2**-9, "bfloat16": 2**-6}.get(ours.dtype.name, 0))
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol, case.atol)
        else:
            np.testing.assert_array_equal(ours, theirs)


def check_all(listed, check=check):
    failures = []
    for case in listed:
        try:
            check(case)
        except Exception as error:
            failures.append(f"{case.name}: {type(error).__name__}: {str(error)[:400]}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("pick", FIRST_OR_ALL)
@pytest.mark.parametrize("operator", sorted(SUPPORTED))
def test_the_cases_pass(operator, pick, cases):
    assert cases[operator]
    check_all(pick(cases[operator]))


def check_with_open_sizes(case, runner, other_sizes):
    """Every axis above 1 that the operator lets stay open, at the case's sizes and at others."""
    proto, feeds = prepared(case)
    opened, sizes = open_models.opened(proto, feeds, lambda _, size: size > 1)
    model, _ = open_models.as_open_as_possible(opened, sizes)
    run = runner(model)
    for each in [feeds, *open_models.other_feeds(model, feeds, other_sizes)]:
        open_models.assert_as_at_fixed_shapes(opened, run, each)


def without_training(listed):
    return [case for case in listed if "training" not in case.name]


@pytest.mark.parametrize("pick", FIRST_OR_ALL)
@pytest.mark.parametrize("operator", sorted(SUPPORTED))
def test_open_sizes_mean_what_fixed_ones_do(operator, pick, cases):
    def runner(model):
        return partial(open_models.evaluated, model)

    check = partial(check_with_open_sizes, runner=runner, other_sizes=2)
    check_all(pick(without_training(cases[operator])), check)


@pytest.mark.parametrize(
    "pick",
    [pytest.param(first, marks=pytest.mark.large), pytest.param(three, marks=pytest.mark.long)],
)
@pytest.mark.parametrize("operator", sorted(SUPPORTED))
def test_one_compiled_model_serves_other_sizes(operator, pick, cases):
    def runner(model):
        return ms.compile_model(model, database=":memory:").run

    check = partial(check_with_open_sizes, runner=runner, other_sizes=3)
    check_all(pick(without_training(cases[operator])), check)


def check_rounds_once(case):
    proto, feeds = prepared(case)
    rng, results = np.random.default_rng(0), []
    # The cases' own numbers are often small and whole, which would hide any rounding.
    halves = {
        name: (x * rng.uniform(1, 1.1, x.shape)).astype("float16")
        for name, x in feeds.items()
        if x.dtype == np.float32
    }
    for dtype in map(np.dtype, ["float16", "float32"]):
        for each in proto.graph.input:
            if each.name in halves:
                each.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
        given = feeds | {name: x.astype(dtype) for name, x in halves.items()}
        results.append(interpreted(ms.load_onnx(proto), given))
    for narrow, wide in zip(*results, strict=True):
        np.testing.assert_array_equal(narrow.ravel(), wide.astype(narrow.dtype).ravel())


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("pick", FIRST_OR_ALL)
def test_a_float16_result_is_the_float32_one_rounded(pick, cases):
    def applies(case):
        has_floats = any(as_array(x).dtype == np.float32 for x in case.data_sets[0][0])
        return has_floats and "training" not in case.name

    operators = sorted(SUPPORTED - ROUND_BY_THE_STANDARD)
    chosen = [case for name in operators for case in pick(list(filter(applies, cases[name])))]
    check_all(chosen, check_rounds_once)


@pytest.mark.parametrize("operator", sorted(SUPPORTED - EXPANDED))
def test_each_attribute_of_each_opset_is_heeded_and_tried_or_has_no_effect(operator, cases):
    opsets = range(9, onnx.defs.onnx_opset_version() + 1)
    schemas = [onnx.defs.get_schema(operator, n) for n in opsets if onnx.defs.has(operator, n)]
    defaults = {name: x.default_value for each in schemas for name, x in each.attributes.items()}
    heeded, idle = (set(table.get(operator, "").split()) for table in (HEEDED, WITHOUT_EFFECT))
    assert heeded ^ idle == defaults.keys()

    models = [case.model for case in cases[operator]]
    models += [each.proto for each in UNUSUAL_NODES if each.operator == operator]
    given = [each for model in models for each in model.graph.node[-1].attribute]
    value_of = onnx.helper.get_attribute_value
    tried = {each.name for each in given if value_of(each) != value_of(defaults[each.name])}
    assert heeded <= tried | TRIED_APART.get(operator, set())
