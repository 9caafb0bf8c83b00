"""`torch.compile` with our back end behaves as eager mode does."""

import logging
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

import metasched as ms
from metasched.model.model import parts_of
from metasched.remote import on_demand
from metasched.storage.open import open_database
from support.in_pytorch import assert_as_eager, compiled, spying
from support.service import Service

nn, F = torch.nn, torch.nn.functional


@pytest.mark.large
def test_importing_the_package_loads_no_pytorch():
    code = "import sys, metasched; metasched.torch_fallbacks(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_results_have_the_strides_of_eager_mode():
    image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    arguments = image, torch.randn(6, 7).T, torch.randn(7, 12)[:, ::2], torch.randn(6).expand(7, 6)
    assert_as_eager(lambda x, a, b, c: (x * 2 + 1, a.exp(), b + c, (a * b).T), *arguments)


def test_flags_add_up_to_flags():
    assert_as_eager(lambda a, b: (a + b, torch.add(a, b, alpha=False)), *torch.randn(2, 20) > 0)


def test_evenly_spaced_integers_are_those_of_eager_mode():
    def function(x):
        return x * torch.linspace(4.3, -3, 50, dtype=torch.int64) + torch.linspace(0, 1, 50)

    assert_as_eager(function, torch.randn(50), fallback=True)


@pytest.mark.large
@pytest.mark.parametrize("kind", ["plain", "causal", "masked", "grouped"])
def test_attention_and_its_gradients(kind):
    mask = torch.rand(5, 7) > 0.4
    mask[2] = False
    settings = {
        "plain": {"scale": 0.2},
        "causal": {"is_causal": True},
        "masked": {"attn_mask": mask},
        "grouped": {"enable_gqa": True},
    }[kind]

    def attend(queries, keys, values):
        return F.scaled_dot_product_attention(queries, keys, values, **settings)

    heads, weights = 2 if kind == "grouped" else 4, torch.randn(2, 4, 5, 8)
    given = [torch.randn(2, *x, 8, requires_grad=True) for x in ((4, 5), (heads, 7), (heads, 7))]
    results = [function(*given) for function in (compiled(attend), attend)]
    found, expected = ((y, torch.autograd.grad(y, given, weights)) for y in results)
    torch.testing.assert_close(found, expected)


def test_views_share_memory_as_in_eager_mode():
    def function(x):
        y = x.sin() * 2
        return x[1], y, y.T

    row, y, turned = compiled(function)(x := torch.randn(3, 4))
    assert (row.data_ptr(), turned.data_ptr()) == (x[1].data_ptr(), y.data_ptr())
    torch.testing.assert_close(y, x.sin() * 2)


def test_mutated_inputs_are_updated():
    def step(weight, gradient, momentum, square):
        momentum.mul_(0.9).add_(gradient)
        before = weight.sum()
        weight.sub_(momentum, alpha=0.1)
        square[1:].mul_(2)
        square.copy_(square.T + 1)
        return before

    assert_as_eager(step, *(torch.randn(5, 5) for _ in range(4)))


def test_inputs_that_overlap_see_each_others_changes():
    def function(a, b):
        a.mul_(2).add_(1)
        return b + a

    own = (theirs := torch.randn(9)).clone()
    found = compiled(function, fallback=True)(own[:6], own[3:])
    torch.testing.assert_close((found, own), (function(theirs[:6], theirs[3:]), theirs))


def test_an_update_in_place_counts_as_a_change():
    x = torch.ones(4)
    compiled(lambda x: x.mul_(2).add_(1))(x)
    assert x._version > 0 and x.tolist() == [3] * 4


def test_random_operators_draw_the_numbers_of_eager_mode():
    def noisy(x):
        y = F.dropout(x.exp() + 1, 0.3) * 2 + torch.rand_like(x)
        return (y * y + torch.randn(5)).tanh(), F.dropout(x.T, 0.3) * F.dropout(x.T, 0.3)

    assert_as_eager(noisy, torch.randn(4, 5), fallback=True)


def test_autocast_gives_the_types_of_eager_mode():
    layers = nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 8), nn.LayerNorm(8))
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        assert_as_eager(layers, torch.randn(5, 16), tolerance=0.05)


@pytest.mark.large
def test_symbolic_sizes_take_one_compile():
    def function(x, w):
        return (x @ w).softmax(0)[1:].reshape(-1) / x.shape[0]

    fast, w = compiled(function, dynamic=True), torch.randn(7, 9)
    with spying("_variant") as built:
        for x in (torch.randn(rows, 7) for rows in (5, 33, 100)):
            torch.testing.assert_close(fast(x, w), function(x, w))
    assert len(built) == 1


def test_what_we_lack_runs_in_pytorch_and_is_listed(caplog):
    def function(x):
        return torch.fft.fft(x.sin() * 2).abs().softmax(0)

    with caplog.at_level(logging.INFO, "metasched"):
        assert_as_eager(function, torch.randn(8), fallback=True)
    fallback = next(each for each in ms.torch_fallbacks() if "fft" in each.operator)
    assert fallback.reason == "there is no kernel for it" and __file__ in fallback.place
    assert str(fallback) in caplog.text
    with pytest.raises(Exception, match="fallback is off"):
        compiled(function)(torch.randn(8))


def test_sizes_that_depend_on_the_data():
    assert_as_eager(lambda x: (x[x * x > 0.5] * 2).softmax(0), torch.randn(20), fallback=True)


def test_an_index_out_of_bounds_raises_what_eager_mode_does():
    fast = compiled(lambda ids, table: F.embedding(ids, table) * 2)
    with pytest.raises(IndexError):
        fast(torch.tensor([1, 4]), torch.randn(4, 3))


@torch.no_grad()
def test_weights_are_packed_once_and_again_after_a_change():
    layer, other, x = nn.Linear(16, 24), nn.Linear(16, 24), torch.randn(5, 16)
    fast = compiled(layer)
    with spying("_variant") as built:
        for change in (lambda: None, lambda: layer.load_state_dict(other.state_dict())):
            change()
            for _ in range(10):
                torch.testing.assert_close(fast(x), layer(x))
        assert len(built) == 2
        layer.weight = nn.Parameter(torch.randn(24, 16))
        torch.testing.assert_close(fast(x), layer(x))
        torch.testing.assert_close(compiled(other)(x), other(x))


@torch.no_grad()
def test_a_weight_that_keeps_changing_is_no_longer_packed():
    fast, x = compiled(layer := nn.Linear(16, 24)), torch.randn(5, 16)
    with spying("_variant") as built:
        for _ in range(10):
            layer.weight.add_(1)
            torch.testing.assert_close(fast(x), layer(x))
    assert len(built) == 3


@torch.no_grad()
def test_changes_that_pytorch_does_not_count():
    layers = nn.Sequential(nn.Conv1d(3, 4, 1), nn.BatchNorm1d(4)).eval()
    fast, x = compiled(layers), torch.randn(2, 3, 5)
    fast(x)
    for change in (lambda: layers.train()(x + 5), lambda: layers[0].weight.data.mul_(2)):
        change()
        layers.eval()
        torch.testing.assert_close(fast(x), layers(x))


def test_a_module_that_was_made_in_inference_mode():
    with torch.inference_mode():
        fast, x = compiled(layer := nn.Linear(16, 24)), torch.randn(5, 16)
        for _ in range(2):
            torch.testing.assert_close(fast(x), layer(x))
            layer.weight.add_(1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"second": 1}, "seconds"),
        ({"trials": -1}, "trials"),
        ({"fallback": "no"}, "True or False"),
        ({"on_demand": True}, "service's URL"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(Exception, match=f"ArgumentError: .*{cause}"):
        compiled(lambda x: x + 1, **options)(torch.ones(2))


@pytest.mark.large
def test_a_budget_tunes_and_a_later_compile_finds_the_records(tmp_path):
    path, a, b = tmp_path / "tuned.db", torch.randn(24, 32), torch.randn(32, 40)
    assert_as_eager(lambda a, b: (a @ b).relu(), a, b, trials=3, database=path)
    with open_database(path, write=False) as store:
        assert [each.trials for each in store.workloads()] == [3]
    with spying("_variant") as built:
        assert_as_eager(lambda x, y: (x @ y).relu(), a, b, database=path)
    assert [kernel.tuned for kernel in built[0].compiled.kernels.values()] == [True]


@pytest.mark.large
def test_on_demand_queues_the_graph_as_one_job(tmp_path, monkeypatch):
    monkeypatch.setattr(on_demand, "_WAIT_SECONDS", 30)  # The other tests keep the machine busy.
    monkeypatch.setattr(on_demand, "_contacts", {})
    with Service(tmp_path / "service.db", tmp_path).start() as service:
        monkeypatch.setenv("METASCHED_TOKEN", service.token("submit"))
        a, b = torch.randn(24, 32), torch.randn(32, 40)
        assert_as_eager(lambda a, b: (a @ b).relu(), a, b, database=service.url, on_demand=True)
        assert [job.kind for job in service.client().jobs()] == ["model"]


def layers_of(function, *arguments):
    with spying("_variant") as variants:
        assert_as_eager(function, *arguments)
    return [layer for each in variants for layer in parts_of(each.made.model).layers]


def test_an_optimizers_step_is_one_kernel():
    def step(weight, gradient, speed):
        weight.sub_(speed.mul_(0.9).add_(gradient), alpha=0.1)

    (layer,) = layers_of(step, *(torch.randn(30, 50) for _ in range(3)))
    assert len(layer.workload.in_place) == 2


def test_half_a_rotated_vector_is_not_stored():
    def rotated(x, angles):
        low, high = x.chunk(2, -1)
        return x * angles.cos() + torch.cat([-high, low], -1)

    assert len(layers_of(rotated, torch.randn(3, 9, 16), torch.randn(3, 9, 16))) == 1


def test_results_that_need_no_gradient_get_none():
    def function(x):
        with torch.no_grad():
            return torch.linalg.matrix_exp(x) + 1

    result = compiled(function, fallback=True)(torch.randn(3, 3, requires_grad=True))
    assert not result.requires_grad
    assert torch.is_grad_enabled()


def test_a_fused_optimizers_step_is_seen():
    layer, x = nn.Linear(32, 4), torch.ones(2, 32)
    fast, optimizer = compiled(layer), torch.optim.SGD(layer.parameters(), 0.1, fused=True)
    for _ in range(3):
        with torch.no_grad():
            torch.testing.assert_close(fast(x), layer(x))
        layer(x)[:, 1:].sum().backward()  # The first bytes of the weights stay as they are.
        layer.bias.grad = None
        optimizer.step()


@pytest.mark.parametrize("shift", [-5, 5, -2])
def test_a_roll_may_go_round_a_symbolic_size(shift):
    fast = compiled(lambda x: x.roll(shift, 0) + 1, dynamic=True, fallback=True)
    for x in (torch.arange(3.0), torch.arange(8.0)):
        torch.testing.assert_close(fast(x), x.roll(shift, 0) + 1)


def test_inputs_that_overlap_only_in_a_later_call():
    fast = compiled(lambda a, b: a.sub_(b * 0.5))
    fast(torch.ones(20, 20), torch.ones(20, 20).T)
    x = torch.arange(400.0).view(20, 20)
    expected = x - x.T * 0.5
    torch.testing.assert_close(fast(x, x.T), expected)


def test_a_subclass_of_tensors():
    class Tagged(torch.Tensor):
        pass

    x = torch.ones(4).as_subclass(Tagged)
    torch.testing.assert_close(compiled(lambda x: (x * 2).sin())(x), (x * 2).sin())


def test_dropout_of_a_broadcast():
    assert_as_eager(lambda x: F.dropout(x.expand(4, 6), 0.5) + 1, torch.ones(6), fallback=True)


def test_results_of_several_shapes_from_one_input():
    def function(a, b):
        doubled = (b * a[0]).double()
        return doubled, (b - doubled.abs()).float().T.contiguous()

    assert_as_eager(function, torch.randn(5, 6), torch.randn(6, 6))


@pytest.mark.parametrize("operator", [torch.index_add, torch.index_copy])
def test_a_negative_index_is_an_error_where_it_is_in_eager_mode(operator):
    fast = compiled(lambda x, at: operator(x, 0, at, torch.ones(1)) + 1)
    assert fast(torch.zeros(3), torch.tensor([2])).tolist() == [1, 1, 2]
    with pytest.raises(IndexError):
        fast(torch.zeros(3), torch.tensor([-1]))
