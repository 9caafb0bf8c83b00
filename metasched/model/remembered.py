"""Imported models in the cache on disk. A process that finds one there never loads `onnx`.

A model has two entries. One holds its large weights, and is shared by all that have the same ones,
such as one file at other shapes. The other holds the rest.
"""

import ctypes
import gc
import importlib.util
import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from metasched.array_cache import recalled_arrays, remember_arrays
from metasched.cache import recalled, remember, usable_folder
from metasched.fingerprints import digest_of_file
from metasched.ir.dtypes import DType, as_dtype
from metasched.model.as_data import NotDataError, as_data, from_data
from metasched.model.from_onnx.locations import fault_of, located
from metasched.model.model import Model
from metasched.runtime.arrays import Array
from metasched.runtime.engine.weights import (
    as_bytes,
    digest_of,
    is_large,
    pieces_of,
    with_digest,
)

_LARGEST_FILE_BYTES = 2 << 30


def remembered_model(source: object, arguments: object, make: Callable[[], Model]) -> Model:
    """`arguments` are all else that `make` depends on. Only a model in a file is kept."""
    key = _key_of(source, arguments)
    if key and (model := _recalled(key)):
        return model
    model = make()
    if key and key == _key_of(source, arguments):  # Else a file has changed meanwhile.
        with suppress(NotDataError):
            model = _remember(key, model) or model
    if isinstance(source, str | os.PathLike):
        _return_free_memory()
    return model


def _key_of(source: object, arguments: object) -> list[str] | None:
    if not (isinstance(source, str | os.PathLike) and usable_folder()):
        return None
    path = Path(source)
    try:
        written = repr(_plain(arguments))
        if path.stat().st_size > _LARGEST_FILE_BYTES or not (own := digest_of_file(path)):
            return None
    except (NotDataError, OSError):  # The importer says what is wrong.
        return None
    names = [each for each in _data_files(path, own) if not fault_of(each)]
    others = [digest_of_file(located(each, path)) for each in names]
    return ["model", str(path), own, repr(others), written, _onnx_release(), np.__version__]


def _plain(value: object) -> object:
    """The same in built-in types, whose text tells apart all that the importer does."""
    if value is None or type(value) in (bool, str):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Mapping):
        return {_plain(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    raise NotDataError


def _data_files(path: Path, digest: str) -> list[str]:
    """The locations that a model's file names."""
    if known := recalled(["data files", digest]):
        return list(json.loads(known))
    from metasched.model.from_onnx.sources import data_locations

    names = data_locations(path)
    if digest == digest_of_file(path):
        remember(["data files", digest], json.dumps(names).encode())
    return names


def _onnx_release() -> str:
    """Importing it, or asking `importlib.metadata`, would take longer than the whole start."""
    spec = importlib.util.find_spec("onnx")
    package = Path((spec and spec.origin) or "").parent
    names = []
    with suppress(OSError):
        names = [x for x in os.listdir(package.parent) if x.startswith(("onnx-", "onnx_"))]
    return repr((sorted(names), digest_of_file(package / "__init__.py")))


def _remember(key: Sequence[str], model: Model) -> Model | None:
    """Gives it as later processes will get it, so that its weights lie in one file only."""
    text, arrays = as_data(model)
    digests = list(map(digest_of, arrays))
    by_digest = dict(sorted(dict(zip(digests, arrays, strict=True)).items()))
    large = {digest: each for digest, each in by_digest.items() if is_large(each)}
    small = {digest: each for digest, each in by_digest.items() if digest not in large}
    if (shared := _large_weights(list(large), list(large.values()))) is None:
        return None
    forms = [
        (x.shape, as_dtype(x.dtype), digest) for x, digest in zip(arrays, digests, strict=True)
    ]
    texts = [json.dumps([forms, list(large), list(small)]), text]
    parts = [*(np.frombuffer(x.encode(), np.uint8) for x in texts), *map(as_bytes, small.values())]
    own = remember_arrays(key, ([each] for each in parts), sum(each.size for each in parts))
    return _model_from(own, shared) if own else None


def _recalled(key: Sequence[str]) -> Model | None:
    if not (own := recalled_arrays(key)):
        return None
    _, large, _ = json.loads(own[0].tobytes())
    shared = _large_weights(large)
    return None if shared is None else _model_from(own, shared)


def _large_weights(digests: list[str], arrays: Sequence[Array] = ()) -> list[Array] | None:
    """From the cache. The `arrays` are put there if need be."""
    if not digests:
        return []
    key, size = ["weights", "".join(digests)], sum(each.nbytes for each in arrays)
    found = recalled_arrays(key)
    return found if found or not arrays else remember_arrays(key, map(pieces_of, arrays), size)


def _model_from(own: Sequence[Array], shared: Sequence[Array]) -> Model:
    table, text, *small_contents = own
    forms, large, small = json.loads(table.tobytes())
    contents = dict(zip([*large, *small], [*shared, *small_contents], strict=True))
    arrays = [
        with_digest(np.ndarray(shape, DType(dtype).numpy, contents[digest]), digest)
        for shape, dtype, digest in forms
    ]
    return from_data(text.tobytes(), arrays)


def _return_free_memory() -> None:
    """The C library would keep what folded weights took, beneath all that compiling adds."""
    gc.collect(1)
    trim: Any = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim:
        trim(ctypes.c_size_t(0))
