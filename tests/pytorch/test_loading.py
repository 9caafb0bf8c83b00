"""`load_torch`, and `.pt2` files."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import metasched as ms
from support.service import metasched

nn = torch.nn


def network():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(36, 5)
    return nn.Sequential(*layers).eval()


def assert_runs_as(model, module, x):
    (name,) = model.inputs
    (found,) = ms.compile_model(model).run({name: x.numpy()})
    np.testing.assert_allclose(found, module(x).detach(), atol=1e-5)


def test_a_module_becomes_a_model_with_an_open_batch():
    module, batch = network(), {0: torch.export.Dim("batch")}
    model = ms.load_torch(module, (torch.randn(2, 3, 5, 5),), dynamic_shapes=(batch,))
    assert isinstance(model, ms.Model)
    for rows in (1, 7):
        assert_runs_as(model, module, torch.randn(rows, 3, 5, 5))


@pytest.mark.large
def test_a_saved_program_works_on_the_command_line(tmp_path):
    module, x, path = network(), torch.randn(2, 3, 5, 5), tmp_path / "Net.PT2"
    with path.open("wb") as file:
        torch.export.save(torch.export.export(module, (x,)), file)
    assert_runs_as(ms.load_torch(path), module, x)
    metasched("export", path, "--output", tmp_path / "net.o", token="")
    assert list(tmp_path.rglob("*.h"))


def test_all_that_is_in_the_way_is_named_at_once():
    class Odd(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x).lgamma()

    with pytest.raises(ms.ModelError, match=r"(?s)running_mean.*call eval.*lgamma.*no kernel"):
        ms.load_torch(Odd(3), (torch.randn(4, 3),))


def test_bad_sources_name_their_cause(tmp_path):
    (tmp_path / "empty.pt2").touch()
    with pytest.raises(ms.ModelError, match="PyTorch cannot read"):
        ms.load_torch(tmp_path / "empty.pt2")
    with pytest.raises(ms.ModelError, match="no such file"):
        ms.load_torch(tmp_path / "absent.pt2")
    with pytest.raises(ms.ArgumentError, match="needs example_inputs"):
        ms.load_torch(network())


class Branching(nn.Module):
    def forward(self, x, others):
        is_usual = x.shape[0] % 2 == 0 and x.shape[0] > others["Y"].shape[0]
        return x * (2 if is_usual else 3) + others["Y"].sum()


def test_a_call_must_meet_what_the_export_assumed():
    any_rows = {0: torch.export.Dim.AUTO}
    examples, sizes = (torch.ones(8), {"Y": torch.ones(3)}), (any_rows, {"Y": any_rows})
    compiled = ms.compile_model(ms.load_torch(Branching(), examples, dynamic_shapes=sizes))

    def run(*lengths):
        return compiled.run(
            dict(zip(compiled.inputs, (np.ones(n, "f") for n in lengths), strict=True))
        )

    assert run(6, 2)[0].tolist() == [4] * 6
    for lengths in ((5, 2), (4, 6)):
        with pytest.raises(ms.ArgumentError, match="for which it was exported"):
            run(*lengths)


@pytest.mark.large
def test_an_image_of_any_size_passes_its_guards():
    module = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.MaxPool2d(2), nn.Flatten(2))
    sizes = dict.fromkeys((2, 3), torch.export.Dim.AUTO)
    model = ms.load_torch(module, (torch.ones(1, 3, 32, 32),), dynamic_shapes=(sizes,))
    assert_runs_as(model, module, torch.randn(1, 3, 21, 14))


def test_a_recurrent_layer():
    module, x = nn.LSTM(4, 5).eval(), torch.randn(3, 2, 4)
    found, *_ = ms.compile_model(ms.load_torch(module, (x,))).run({"input": x.numpy()})
    np.testing.assert_allclose(found, module(x)[0].detach(), atol=1e-5)
