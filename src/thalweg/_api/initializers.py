"""The initializers that need no Keras."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from thalweg._api import creation, random
from thalweg._api.exports import export
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._state import seeds


@dataclass(eq=False)
class Initializer:
    """Makes a variable's first value. Its fields are its config."""

    def __call__(self, shape: Any, dtype: Any = dtypes.float32, **kwargs: Any) -> Tensor:
        """`partition_shape` and `partition_offset` ask for one shard of the whole."""
        part, offset = kwargs.pop("partition_shape", None), kwargs.pop("partition_offset", None)
        if kwargs:
            raise TypeError(f"An initializer takes no argument `{next(iter(kwargs))}`.")
        if part is None:
            return self._make(shape, as_dtype(dtype))
        return self._make_shard(shape, as_dtype(dtype), part, offset)

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        raise NotImplementedError

    def _make_shard(self, shape: Any, dtype: DType, part: Any, offset: Any) -> Tensor:
        return self._make(part, dtype)

    def _require(self, dtype: DType, allowed: frozenset[DType]) -> None:
        if dtype not in allowed:
            raise ValueError(f"{type(self).__name__} cannot make values of dtype {dtype.name}.")

    def get_config(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{key: value for key, value in config.items() if key != "dtype"})


@export("zeros_initializer")
class Zeros(Initializer):
    def _make(self, shape: Any, dtype: DType) -> Tensor:
        self._require(dtype, dtypes.NUMBERS | dtypes.BOOLEAN)
        return creation.zeros(shape, dtype)


@export("ones_initializer")
class Ones(Initializer):
    def _make(self, shape: Any, dtype: DType) -> Tensor:
        self._require(dtype, dtypes.NUMBERS | dtypes.BOOLEAN)
        return creation.ones(shape, dtype)


@export("constant_initializer")
@dataclass(eq=False)
class Constant(Initializer):
    value: Any = 0
    support_partition: bool = False

    def __post_init__(self) -> None:
        if not (np.isscalar(self.value) or isinstance(self.value, list | tuple | np.ndarray)):
            kind = type(self.value).__name__
            raise TypeError(f"`value` must be a scalar, a list or an array, but is a {kind}.")

    def __call__(self, shape: Any, dtype: Any = None, **kwargs: Any) -> Tensor:
        return super().__call__(shape, dtype or convert(self.value).dtype, **kwargs)

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return creation.constant(self.value, dtype, shape)

    def _make_shard(self, shape: Any, dtype: DType, part: Any, offset: Any) -> Tensor:
        if not self.support_partition:
            raise ValueError("`partition_shape` needs an initializer with support_partition=True.")
        starts = [0] * len(part) if offset is None else offset
        window = (slice(start, start + size) for start, size in zip(starts, part, strict=True))
        return self._make(shape, dtype)[tuple(window)]

    def get_config(self) -> dict[str, Any]:
        return {"value": self.value}


def _stream(shape: Any, seed: int | None) -> random.Stream:
    """With a seed, every call gives the same numbers."""
    return seeds.draw(shape, None) if seed is None else random.seeded([seed, 0])


@export("random_uniform_initializer")
@dataclass(eq=False)
class RandomUniform(Initializer):
    minval: Any = -0.05
    maxval: Any = 0.05
    seed: int | None = None

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        self._require(dtype, dtypes.REALS)
        stream = _stream(shape, self.seed)
        return random.draw_uniform(shape, stream, self.minval, self.maxval, dtype)


@export("random_normal_initializer")
@dataclass(eq=False)
class RandomNormal(Initializer):
    mean: Any = 0.0
    stddev: Any = 0.05
    seed: int | None = None

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        self._require(dtype, dtypes.FLOATS)
        stream, op = _stream(shape, self.seed), raw.StatelessRandomNormalV2
        return random.draw_normal(op, shape, stream, self.mean, self.stddev, dtype)
