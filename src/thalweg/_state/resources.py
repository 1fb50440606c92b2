"""What a saved function may use besides variables: files, and resources such as tables."""

from __future__ import annotations

import os
from functools import cached_property
from typing import Any

from thalweg._core import dtypes
from thalweg._core.context import eagerly
from thalweg._core.convert import convert
from thalweg._core.tensor import Tensor, TensorLike, unwrap, wrap
from thalweg._state.trackable import Trackable


class Asset(Trackable):
    """A file that is copied into a SavedModel. As a tensor, it is the file's current path."""

    def __init__(self, path: Any) -> None:
        with eagerly():
            name = unwrap(convert(path)) if isinstance(path, TensorLike) else os.fsencode(path)
        self.asset_path = wrap(name, dtypes.string)
        self.asset_path._asset = self

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> Tensor:
        return self.asset_path


class TrackableResource(Trackable):
    """A subclass says how to make its resource, and how to fill it."""

    def __init__(self, device: str = "") -> None:
        """`device` is a hint. Resources live on the host."""

    def _create_resource(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define `_create_resource`.")

    def _initialize(self) -> Any:
        return None

    def _destroy_resource(self) -> Any:
        return None

    @cached_property
    def resource_handle(self) -> Tensor:
        with eagerly():
            return self._create_resource()
