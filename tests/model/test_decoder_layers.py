"""The layers of a decoder with open sizes: joined products, rotated heads and repeated keys."""

import numpy as np
import pytest

import metasched as ms
from metasched.model.model import layers_of
from metasched.runtime.arrays import address_of
from networks import Builder
from support import decoders
from support.decoders import GROUPS, HEADS, WIDTH
from support.models import in_onnx_runtime
from support.open_models import evaluated

DEPTH, LAST = 64, 2**62


def rotated(net, x, heads):
    """As Llama's rotary embedding is exported, with angles that stand in for the positions'."""
    angles = net.Unsqueeze(net.Slice(x, [0], [WIDTH], [2]), [1])
    x = net.Transpose(net.Reshape(x, [0, 0, heads, WIDTH]), perm=[0, 2, 1, 3])
    first, second = net.Slice(x, [0], [WIDTH // 2], [3]), net.Slice(x, [WIDTH // 2], [LAST], [3])
    turned = net.Concat(net.Neg(second), first, axis=3)
    x = net.Add(net.Mul(x, net.Cos(angles)), net.Mul(turned, net.Sin(angles)))
    return net.Reshape(net.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, heads * WIDTH])


def with_rotation(net, q, k, v, past):
    return decoders.spelled_out(net, rotated(net, q, HEADS), rotated(net, k, GROUPS), v, past)


def layers_with(model, operator):
    return [x for x in layers_of(model) if any(name.startswith(operator) for name in x.nodes)]


def checked(proto):
    model = ms.load_onnx(proto)
    for batch, tokens in [(1, 1), (2, 3), (3, 4)]:
        feeds = {"x": np.random.default_rng(0).standard_normal((batch, tokens, DEPTH), np.float32)}
        decoders.assert_same(evaluated(model, feeds), in_onnx_runtime(proto, feeds))
    return model


@pytest.mark.large
def test_a_decoder_stores_neither_repeated_keys_nor_the_halves_of_a_rotation():
    proto = decoders.decoder(with_rotation, layers=1)
    model = ms.load_onnx(proto, state=True)
    (attention,) = layers_with(model, "Softmax")
    caches = [each for each in attention.workload.inputs if "past" in str(each.shape)]
    assert [each.shape[2:] for each in caches] == [(GROUPS, WIDTH)] * 2
    for layer in layers_with(model, "Neg"):
        assert any(name.startswith("Add") for name in layer.nodes)
    assert len(layers_with(model, "Neg")) == 2
    decoders.check_steps(proto, ms.compile_model(model))


def plain(net, x, columns):
    return net.MatMul(x, net.random(DEPTH, columns))


def transposed(net, x, columns):
    return net.MatMul(x, net.Transpose(net.random(columns, DEPTH)))


def in_four_bits(net, x, columns, zero_points=False, block_size=32):
    rng, groups = np.random.default_rng(columns), DEPTH // block_size
    codes = rng.integers(0, 256, (columns, groups, block_size // 2), np.uint8)
    zeros = [rng.integers(0, 256, (columns, groups // 2), np.uint8)] * zero_points
    settings = {"K": DEPTH, "N": columns, "block_size": block_size, "domain": "com.microsoft"}
    return net.MatMulNBits(x, codes, net.random(columns, groups), *zeros, **settings)


def with_zero_points(net, x, columns):
    return in_four_bits(net, x, columns, zero_points=True)


def in_smaller_groups(net, x, columns):
    return in_four_bits(net, x, columns, block_size=16)


def two_products(first=plain, second=plain, view=lambda net, y: y):
    """Of the same rows. Each result is doubled in length, which no product's layer can do."""
    net = Builder()
    x = net.input("x", ("batch", "tokens", DEPTH))
    results = view(net, first(net, x, 12)), view(net, second(net, x, 24))
    return net.model("siblings", *(net.Concat(y, y, axis=0) for y in results))


def products_in(model):
    return len(layers_with(model, "MatMul"))


@pytest.mark.parametrize("product", [plain, transposed, in_four_bits, with_zero_points])
def test_products_of_the_same_rows_are_one_layer_that_names_them_all(product):
    (layer,) = layers_with(checked(two_products(product, product)), "MatMul")
    assert len(layer.nodes) == 2


@pytest.mark.parametrize("other", [plain, with_zero_points, in_smaller_groups])
def test_products_with_weights_of_another_form_stay_apart(other):
    assert products_in(checked(two_products(in_four_bits, other))) == 2


VIEWS = {
    "heads": (1, lambda net, y: net.Transpose(net.Reshape(y, [0, 0, -1, 4]), perm=[2, 0, 1, 3])),
    "some columns": (1, lambda net, y: net.Slice(y, [3], [11], [2], [2])),
    "backwards": (1, lambda net, y: net.Slice(y, [-1], [-LAST], [2], [-1])),
    "the last token": (1, lambda net, y: net.Slice(y, [-1, 2], [LAST, 7], [1, 2])),
    "the tokens backwards": (1, lambda net, y: net.Slice(y, [-1], [-LAST], [1], [-1])),
    "flat": (2, lambda net, y: net.Reshape(y, [-1])),
    "shorter rows": (2, lambda net, y: net.Reshape(y, [-1, 4])),
}


@pytest.mark.parametrize("name", VIEWS)
def test_products_are_joined_only_if_their_readers_keep_to_the_rows(name):
    products, view = VIEWS[name]
    assert products_in(checked(two_products(view=view))) == products


def test_a_product_that_is_an_output_keeps_its_layer():
    net = Builder()
    x = net.input("x", ("batch", "tokens", DEPTH))
    y, z = plain(net, x, 12), plain(net, x, 24)
    assert products_in(checked(net.model("shown", y, net.Concat(z, z, axis=0)))) == 2


def test_weights_that_serve_other_products_too_are_not_copied():
    net = Builder()
    x = net.input("x", ("batch", "tokens", DEPTH))
    weights = net.random(DEPTH, 12), net.random(DEPTH, 24)
    results = [net.MatMul(rows, each) for rows in (x, net.Abs(x)) for each in weights]
    model = checked(net.model("shared", *(net.Concat(y, y, axis=0) for y in results)))
    assert len({address_of(each) for layer in layers_of(model) for each in layer.weights}) == 2
    assert products_in(model) == 4


def test_at_fixed_sizes_the_layers_keep_their_keys():
    """Users' databases are found by them."""
    sizes = {"batch": 2, "tokens": 3, "past": 5}
    model = ms.load_onnx(decoders.decoder(with_rotation, layers=1), sizes)
    assert " ".join(each.key[:6] for each in model.workloads) == (
        "2d8af1 dd11d5 a5753b 0f8945 ba56f4 01b696 28a75c 6441dd 73f047 4fdf3c 08ed0e 9a9ac5"
    )
