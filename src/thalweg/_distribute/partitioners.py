"""Into how many shards a variable on parameter servers is divided."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from thalweg._core.dtypes import as_dtype, string
from thalweg._core.shapes import TensorShape


class Partitioner:
    def __call__(self, shape: Any, dtype: Any, axis: int = 0) -> list[int]:
        """The number of parts along each axis."""
        sizes: list[Any] = TensorShape(shape).as_list()
        element = getattr(self, "bytes_per_string", 0) if as_dtype(dtype) is string else None
        total = math.prod(sizes) * (element or as_dtype(dtype).size)
        counts = [1] * len(sizes)
        counts[axis] = max(1, min(sizes[axis], self._count(sizes[axis], total)))
        return counts

    def _count(self, rows: int, total_bytes: int) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define `__call__`.")

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and value < 1:
                raise ValueError(f"`{name}` must be positive, but is {value}.")


@dataclass
class FixedShardsPartitioner(Partitioner):
    num_shards: int

    def _count(self, rows: int, total_bytes: int) -> int:
        return self.num_shards


@dataclass
class MinSizePartitioner(Partitioner):
    min_shard_bytes: int = 256 << 10
    max_shards: int = 1
    bytes_per_string: int = 16

    def _count(self, rows: int, total_bytes: int) -> int:
        return min(self.max_shards, math.ceil(total_bytes / self.min_shard_bytes))


@dataclass
class MaxSizePartitioner(Partitioner):
    max_shard_bytes: int
    max_shards: int | None = None
    bytes_per_string: int = 16

    def _count(self, rows: int, total_bytes: int) -> int:
        rows_per_shard = max(1, self.max_shard_bytes * rows // max(total_bytes, 1))
        return min(self.max_shards or rows, math.ceil(rows / rows_per_shard))
