"""Gradients, and the buffers that training updates."""

import copy

import pytest

torch = pytest.importorskip("torch")

import metasched as ms
from support.in_pytorch import compiled, spying

nn, F = torch.nn, torch.nn.functional


def transformer(dropout=0.0):
    block = nn.TransformerEncoderLayer(16, 2, 32, dropout, "gelu", batch_first=True)
    return nn.Sequential(nn.Embedding(11, 16), block, nn.Flatten(), nn.Linear(6 * 16, 5))


def convolutional():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(8, 12, 3, stride=2, padding=1, groups=2),
        nn.GroupNorm(3, 12),
        nn.AvgPool2d(2, 1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(12, 5),
    )


def perceptron():
    return nn.Sequential(nn.Linear(7, 12), nn.SiLU(), nn.Linear(12, 5))


def assert_trains_as_eager(module, batches, **options):
    own, theirs = copy.deepcopy(module), module
    fast = compiled(lambda x, labels: F.cross_entropy(own(x), labels), **options)
    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (own, theirs)]
    for x in batches:
        labels = torch.randint(5, (len(x),))
        with spying("_launch") as launches:
            torch.manual_seed(1)
            (loss := fast(x, labels)).backward()
        assert len(launches) >= 2 and all(launches)
        torch.manual_seed(1)
        (expected := F.cross_entropy(theirs(x), labels)).backward()
        gradients = [[each.grad for each in net.parameters()] for net in (own, theirs)]
        torch.testing.assert_close(
            (loss, gradients[0], own.state_dict()),
            (expected, gradients[1], theirs.state_dict()),
            rtol=1e-4,
            atol=1e-5,
        )
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


@pytest.mark.large
def test_a_perceptron_at_any_batch_size():
    batches = [torch.randn(rows, 7) for rows in (4, 9, 33)]
    with spying("_variant") as built:
        assert_trains_as_eager(perceptron(), batches, dynamic=True)
    assert len(built) == 2


@pytest.mark.large
def test_a_transformer():
    assert_trains_as_eager(transformer(), torch.randint(11, (2, 3, 6)))


@pytest.mark.large
def test_a_transformer_with_dropout_draws_the_masks_of_eager_mode():
    assert_trains_as_eager(transformer(0.2), torch.randint(11, (2, 3, 6)), fallback=True)
    assert {each.graph for each in ms.torch_fallbacks()} == {"forward"}


@pytest.mark.large
def test_a_convolutional_network():
    assert_trains_as_eager(convolutional(), torch.randn(2, 4, 3, 11, 10))
