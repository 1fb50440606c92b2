"""Ops that read, write and find whole files."""

from __future__ import annotations

import os

import numpy as np

from thalweg._core.dtypes import string
from thalweg._core.registry import host
from thalweg._core.sizes import UNKNOWN, Dims
from thalweg._core.tensor import EagerTensor, Tensor, unwrap, wrap
from thalweg._formats.files import accessing, matching_paths, replacing
from thalweg._ops.arguments import ranked_dims


@host("ReadFile", types={string}, stateful="reads")
def read_file(filename: Tensor) -> Tensor:
    ranked_dims(filename, "filename", 0)
    with accessing(unwrap(filename)) as name, open(name, "rb") as file:
        return wrap(file.read(), string)


read_file.shape(lambda filename: ranked_dims(filename, "filename", 0))


@host("WriteFile", types={string}, returns=(), stateful="writes")
def write_file(filename: Tensor, contents: Tensor) -> None:
    _write_file_shape(filename, contents)
    with accessing(unwrap(filename)) as name:
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with replacing(name) as file:
        file.write(unwrap(contents))


@write_file.shape
def _write_file_shape(filename: Tensor, contents: Tensor) -> Dims:
    return ranked_dims(filename, "filename", 0) + ranked_dims(contents, "contents", 0)


@host("MatchingFiles", types={string}, stateful="reads")
def matching_files(pattern: EagerTensor) -> Tensor:
    paths = [os.fsencode(path) for each in pattern._value.flat for path in matching_paths(each)]
    return EagerTensor(np.array(sorted(paths), object), string)


matching_files.shape(lambda pattern: (UNKNOWN,))
