"""Models and packed weights in the cache on disk: the same as fresh ones, whatever befalls it."""

import dataclasses
import errno
import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import metasched as ms
from metasched import array_cache, fingerprints
from metasched.array_cache import recalled_arrays, remember_arrays
from metasched.ir.open_sizes import OpenSize, encoded_size
from metasched.model import remembered
from metasched.model.as_data import NotDataError, as_data, from_data
from metasched.model.from_onnx import importer
from metasched.model.model import layers_of
from metasched.runtime.arrays import address_of
from metasched.runtime.engine import packing
from networks import Builder

WIDTH = 512
X = np.linspace(-1, 1, 4 * WIDTH, dtype="float32").reshape(4, WIDTH)


def weights(seed):
    return np.random.default_rng(seed).standard_normal((WIDTH, WIDTH), np.float32) / 20


def saved(folder, *seeds, rows=4, **options):
    """A chain of products, each with the weights of a seed."""
    net = Builder()
    x = net.input("x", (rows, WIDTH))
    for seed in seeds:
        x = net.MatMul(x, weights(seed))
    onnx.save(net.model("chain", x), path := folder / "chain.onnx", **options)
    return path


def assert_computes(compiled, *seeds):
    expected = np.linalg.multi_dot([X, *map(weights, seeds)])
    np.testing.assert_allclose(compiled.run({"x": X})[0], expected, atol=1e-4)


def compiled_from(path, **options):
    return ms.compile_model(ms.load_onnx(path), **options)


def large_entries():
    return sorted(Path(os.environ["METASCHED_CACHE"]).glob("compiled/arrays/*"))


def forbid_import_and_packing(monkeypatch):
    monkeypatch.setattr(importer, "import_model", None)
    monkeypatch.setattr(packing, "_pack", None)


def contents(value):
    """All that can be found in it, by whatever attributes it has, as values that compare."""
    match value:
        case ms.Workload():
            return value.to_json(), value.key, value.dims
        case OpenSize():
            return "size", encoded_size(value)
        case np.ndarray():
            return value.shape, value.dtype, value.tobytes()
        case dict():
            return type(value), [(contents(key), contents(x)) for key, x in value.items()]
        case list() | tuple():
            return type(value), list(map(contents, value))
        case set() | frozenset():
            return type(value), sorted(map(repr, map(contents, value)))
        case None | str() | bytes() | int() | float() | Path():
            return type(value), value
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    named = {name: getattr(value, name) for name in [*slots, *getattr(value, "__dict__", ())]}
    return type(value), contents(named)


def assert_is_remembered_whole(proto, folder, monkeypatch, **options):
    onnx.save(proto, path := folder / "model.onnx")
    with monkeypatch.context() as patch:
        patch.setenv("METASCHED_CACHE", "off")
        fresh = ms.load_onnx(path, **options)
    ms.load_onnx(path, **options)
    monkeypatch.setattr(importer, "import_model", None)
    assert contents(ms.load_onnx(path, **options)) == contents(fresh)


def test_a_model_with_open_sizes_equals_a_fresh_one(tmp_path, monkeypatch):
    net = Builder()
    x, y = net.input("x", ("batch", "n", 8)), net.input("y", ("batch", "m", 8))
    rows = net.Reshape(net.linear(net.Concat(x, y, axis=1), 8, 8), [-1, 8])
    proto = net.model("open", rows, net.Gather(x, 2, axis=1))
    assert_is_remembered_whole(proto, tmp_path, monkeypatch, typical={"n": 7})


def test_a_model_with_a_source_and_a_winograd_layer_equals_a_fresh_one(tmp_path, monkeypatch):
    net = Builder()
    x = net.conv(net.input("x", (1, 64, 28, 28)), 64, 64, 3)
    narrow = net.Cast(weights(0)[:28].astype("float16"), to=onnx.TensorProto.FLOAT)
    assert_is_remembered_whole(net.model("former", net.MatMul(x, narrow)), tmp_path, monkeypatch)


def test_what_is_not_data_is_refused_and_such_a_model_still_loads(tmp_path, monkeypatch):
    @dataclasses.dataclass
    class Foreign:
        number: int = 1

    model = ms.load_onnx(onnx.load(path := saved(tmp_path, 0)))
    for odd in (len, Foreign(), object()):
        model.odd = odd
        with pytest.raises(NotDataError):
            as_data(model)
    monkeypatch.setattr(importer, "import_model", lambda *_, **__: model)
    assert ms.load_onnx(path) is model
    with pytest.raises(NotDataError):
        from_data('[["record", "subprocess", "CompletedProcess", {}]]', [])


def test_the_second_time_nothing_is_imported_or_packed(tmp_path, monkeypatch):
    compiled_from(path := saved(tmp_path, 0, 1))
    forbid_import_and_packing(monkeypatch)
    assert_computes(compiled := compiled_from(path), 0, 1)
    assert_computes(pickle.loads(pickle.dumps(compiled)), 0, 1)


@pytest.mark.parametrize("is_at_rest", [False, True])
@pytest.mark.parametrize("changed", ["chain.onnx", "data"])
def test_a_changed_file_is_read_again(changed, is_at_rest, tmp_path, monkeypatch):
    """Its size and its time stay the same. The earlier model goes on with its own weights."""
    options = {"save_as_external_data": changed == "data", "location": "data"}
    path, file = saved(tmp_path, 0, **options), tmp_path / changed
    monkeypatch.setattr(fingerprints, "_FINE_TICK", 0 if is_at_rest else 1 << 62)
    before, status = ms.load_onnx(path), file.stat()
    file.write_bytes(file.read_bytes().replace(weights(0).tobytes(), weights(1).tobytes()))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    for model, seed in ((ms.load_onnx(path), 1), (before, 0)):
        np.testing.assert_array_equal(layers_of(model)[0].weights[0], weights(seed))


def test_a_file_that_changes_during_its_import_is_not_remembered(tmp_path):
    first, second = (ms.load_onnx(onnx.load(saved(tmp_path, seed))) for seed in (0, 1))
    path = saved(tmp_path, 0)
    remembered.remembered_model(path, (), lambda: saved(tmp_path, 1) and second)
    assert not large_entries()
    assert contents(remembered.remembered_model(saved(tmp_path, 0), (), lambda: first)) == contents(
        first
    )


def test_other_arguments_give_another_model_with_the_same_file_of_weights(tmp_path):
    path = saved(tmp_path, 0, rows="n")
    shapes = [ms.load_onnx(path, {"n": n}).inputs["x"].shape for n in (1, 2, np.int64(1))]
    assert shapes == [(1, WIDTH), (2, WIDTH), (1, WIDTH)]
    assert sum(each.stat().st_size > WIDTH**2 for each in large_entries()) == 1
    with pytest.raises(ms.Error):
        ms.load_onnx(path, {"n": 1.0})


def negated(content):
    return (np.frombuffer(content, np.uint8) ^ np.uint8(128)).tobytes()


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: b"",
        lambda x: x[: len(x) // 2],
        lambda x: x[:100] + negated(x[100:101]) + x[101:],
        lambda x: x[:-50] + bytes(18) + x[-32:],
    ],
)
def test_damaged_entries_are_made_again(damage, tmp_path, monkeypatch):
    compiled_from(path := saved(tmp_path, 0))
    entries = large_entries()
    assert len(entries) == 3
    for entry in entries:
        damaged = damage(entry.read_bytes())
        entry.unlink()
        entry.write_bytes(damaged)
        assert_computes(compiled_from(path), 0)
    forbid_import_and_packing(monkeypatch)
    assert_computes(compiled_from(path), 0)


def test_a_model_outlives_its_entries(tmp_path):
    compiled = ms.compile_model(model := ms.load_onnx(path := saved(tmp_path, 0)))
    for each in [path, *large_entries()]:
        each.unlink()
    assert_computes(compiled, 0)
    assert_computes(ms.compile_model(model), 0)


@pytest.mark.parametrize("cause", [errno.ENOSPC, errno.EROFS])
def test_a_write_that_fails_midway_leaves_nothing(cause, tmp_path, monkeypatch):
    def fail(file, pieces, _):
        file.write(b"".join([next(pieces), next(pieces)]))
        raise OSError(cause, os.strerror(cause))

    monkeypatch.setattr(array_cache, "_write", fail)
    assert_computes(compiled_from(saved(tmp_path, 0, 1)), 0, 1)
    assert not large_entries()


def test_large_entries_keep_their_own_bound(monkeypatch):
    monkeypatch.setenv("METASCHED_CACHE_GB", "0.00001")
    for number in range(6):
        for age, each in enumerate(sorted(large_entries(), key=os.path.getmtime)):
            os.utime(each, (age, age))  # The clock of a file system may be coarse.
        recalled_arrays(["0"])
        assert remember_arrays([str(number)], [[np.full(3000, number, np.uint8)]], 3000)
    assert [n for n in range(6) if recalled_arrays([str(n)])] == [0, 4, 5]
    assert remember_arrays(["over half"], [[np.zeros(5001, np.uint8)]], 5001) is None
    monkeypatch.setenv("METASCHED_CACHE_GB", "lots")
    with pytest.raises(ms.ArgumentError, match="METASCHED_CACHE_GB"):
        remember_arrays(["key"], [], 0)


def test_every_block_of_a_long_entry_is_checked():
    array = np.random.default_rng(0).integers(0, 256, 9 << 20, np.uint8)
    remember_arrays(["key"], [[array[:5], array[5:]], [], [array[:3]]], array.size, read_whole=True)
    assert [x.tobytes() for x in recalled_arrays(["key"])] == [
        array.tobytes(),
        b"",
        array[:3].tobytes(),
    ]
    with large_entries()[0].open("r+b") as file:
        for place in range(0, array.size, 1 << 20):
            os.pwrite(file.fileno(), negated(array[place].tobytes()), place)
            assert recalled_arrays(["key"]) is None
            os.pwrite(file.fileno(), array[place].tobytes(), place)


@pytest.mark.parametrize("cache", ["on", "off"])
def test_equal_weights_are_packed_once(cache, tmp_path, monkeypatch):
    """Also by two kernels, if they pack them alike."""
    if cache == "off":
        monkeypatch.setenv("METASCHED_CACHE", "off")
    net = Builder()
    x = net.MatMul(net.MatMul(net.input("x", X.shape), weights(0)), weights(1))
    x = net.Relu(net.MatMul(net.MatMul(x, weights(0)), weights(1)))
    compiled = ms.compile_model(ms.load_onnx(net.model("tied", x)))
    arrays = [x for each in compiled._engine.arguments for x in each if isinstance(x, np.ndarray)]
    assert (len(compiled.kernels), len(arrays), len(set(map(address_of, arrays)))) == (2, 4, 2)
    expected = np.linalg.multi_dot([X, *map(weights, (0, 1, 0, 1))]).clip(0)
    np.testing.assert_allclose(compiled.run({"x": X})[0], expected, atol=1e-4)
