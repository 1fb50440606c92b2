"""The time of day."""

import time

from thalweg._core.convert import convert
from thalweg._core.dtypes import float64
from thalweg._core.registry import host
from thalweg._core.tensor import Tensor


@host("Timestamp", returns=float64, stateful="reads")
def timestamp() -> Tensor:
    return convert(time.time(), float64)


timestamp.shape(lambda: ())
