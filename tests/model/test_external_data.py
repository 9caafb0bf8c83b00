"""Weights in a file of their own."""

import os

import ml_dtypes
import numpy as np
import onnx
import pytest

import metasched as ms
from networks import Builder
from support.models import assert_agrees, perceptron

SHAPES = {"x": (3, 24)}


@pytest.fixture
def path(tmp_path):
    """A model, with the file `weights` beside it."""
    (path := tmp_path / "saved" / "model.onnx").parent.mkdir()
    onnx.save(perceptron(), path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def assert_loads(path):
    assert_agrees(perceptron(), ms.compile_model(ms.load_onnx(path, SHAPES)))


def refusal(source):
    with pytest.raises(ms.ModelError) as caught:
        ms.load_onnx(source, SHAPES)
    return str(caught.value)


def restate(path, key, value):
    proto = onnx.load(path, load_external_data=False)
    for tensor in proto.graph.initializer:
        (entry,) = (each for each in tensor.external_data if each.key == key)
        entry.value = value
    path.write_bytes(proto.SerializeToString())


def test_they_are_found_by_the_models_path(path):
    assert_loads(path)
    assert "model's path" in refusal(onnx.load(path, load_external_data=False))


def test_a_hugging_face_cache_loads(path, tmp_path):
    (snapshot := tmp_path / "snapshots" / "abc").mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    for blob, name in enumerate(["model.onnx", "weights"]):
        path.with_name(name).rename(tmp_path / "blobs" / str(blob))
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    assert_loads(snapshot / "model.onnx")


def test_a_hard_link_loads(path, tmp_path):
    (tmp_path / "twin").hardlink_to(path.with_name("weights"))
    assert_loads(path)


def test_a_link_to_the_model_alone_loads(path, tmp_path):
    (tmp_path / "latest.onnx").symlink_to(path)
    assert_loads(tmp_path / "latest.onnx")


def test_a_linked_subfolder_loads(path, tmp_path):
    (tmp_path / "disk").mkdir()
    path.with_name("weights").rename(tmp_path / "disk" / "weights")
    path.with_name("data").symlink_to(tmp_path / "disk")
    restate(path, "location", "./data/weights")
    assert_loads(path)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", ml_dtypes.bfloat16])
def test_each_type_is_read_from_a_constant_node_too(dtype, tmp_path):
    net, values = Builder(), np.arange(6).reshape(2, 3).astype(dtype)
    proto = net.model("constant", net.Constant(value=onnx.numpy_helper.from_array(values)))
    options = {"size_threshold": 0, "convert_attribute": True, "location": "weights"}
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, **options)
    assert (tmp_path / "weights").read_bytes() == values.tobytes()
    (result,) = ms.compile_model(ms.load_onnx(tmp_path / "model.onnx")).run({})
    np.testing.assert_array_equal(result, values, strict=True)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("location", "../saved/weights", "leaves the model's folder"),
        ("location", "inner/../../saved/weights", "leaves the model's folder"),
        ("location", "{folder}/weights", "is absolute"),
        ("location", "", "is no file's name"),
        ("location", "weights\0", "is no file's name"),
        ("offset", "-4", "offset is '-4', which is no number of bytes"),
        ("length", "many", "length is 'many', which is no number of bytes"),
        ("length", "12", "12 bytes, which do not make [24, 40]"),
    ],
)
def test_a_bad_entry_is_named(key, value, cause, path):
    restate(path, key, value.format(folder=path.parent))
    message = refusal(path)
    assert cause in message
    assert "missing or truncated" not in message


@pytest.mark.parametrize(
    ("replace", "cause"),
    [
        (lambda file: None, "missing or truncated: {file} does not exist"),
        (lambda file: file.write_bytes(b"short"), "but {file} has only 5"),
        (lambda file: file.symlink_to("gone"), "{file} is a broken link to gone"),
        (lambda file: file.symlink_to(file), "{file}: Too many levels of symbolic links"),
        (lambda file: file.write_text("version https://git-lfs.github.com/spec/v1\n"), "lfs pull"),
        (os.mkdir, "{file}, which is not a regular file"),
        (os.mkfifo, "{file}, which is not a regular file"),
    ],
    ids=["absent", "short", "broken link", "loop", "pointer", "folder", "pipe"],
)
def test_a_bad_file_is_named(replace, cause, path):
    (file := path.with_name("weights")).unlink()
    replace(file)
    assert cause.format(file=file) in refusal(path)
