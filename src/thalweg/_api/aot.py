"""`thalweg.aot`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from thalweg._api.exports import export
from thalweg._core import dtypes, nest
from thalweg._core.context import eagerly
from thalweg._core.tensor import EagerTensor, Spec
from thalweg._tracing.function import ConcreteFunction, function
from thalweg._tracing.specs import TensorSpec, TypeSpec


def _example(value: Any) -> Any:
    """Zeros that take no memory, in place of a spec."""
    if not isinstance(value, TypeSpec):
        return value
    if not isinstance(value, TensorSpec) or not value.shape.is_fully_defined():
        raise ValueError(
            f"A library's shapes are fixed, but {value} leaves some open. Put a TensorSpec with "
            "every size, or an example, in `input_signature`."
        )
    zero = np.array(b"" if value.dtype is dtypes.string else 0, value.dtype._numpy)
    return EagerTensor(np.broadcast_to(zero, tuple(value.shape)), value.dtype)


def _arguments(traced: Any, input_signature: Any) -> tuple[Any, Any]:
    if input_signature is None and isinstance(traced, ConcreteFunction):
        return traced.structured_input_signature
    if input_signature is None:
        return getattr(traced, "input_signature", None) or (), {}
    if isinstance(input_signature, Mapping):
        return (), dict(input_signature)
    if not isinstance(input_signature, list | tuple):
        raise TypeError(f"`input_signature` must be a list or a dict, but is {input_signature!r}.")
    return tuple(input_signature), {}


@export("aot")
def aot(
    fn: Any,
    input_signature: Any = None,
    *,
    name: str,
    out: Any,
    target: str = "host",
    cpu: str | None = None,
) -> Any:
    """Compiles a function ahead of time, into `out`/`name`.h and `out`/lib`name`.a.

    Args:
        fn: A Python function, a `tf.function`, a Keras model or a loaded signature.
        input_signature: Its arguments, as a list or by name. Each tensor is a `TensorSpec` with
            every size, or an example. By default, the function's own signature.
        target: "host", a triple such as "aarch64-linux-gnu", or an ABI such as "arm64-v8a".
        cpu: For x86-64 Linux, the instructions to use: "avx512", "avx2" or "sse".

    Returns:
        The files' paths, the inputs and outputs, and the sizes that the header gives.
    """
    from thalweg._aot.library import Call, build
    from thalweg._aot.targets import target_named
    from thalweg._models.signatures import keywords_of

    processor = target_named(target, cpu)
    traced = fn if hasattr(fn, "_prepared") else function(fn)
    given = _arguments(traced, input_signature)
    examples = nest.map_structure(_example, given)
    pairs = zip(nest.flatten(examples), nest.flatten(given), strict=True)
    chosen_names = {id(example): spec.name for example, spec in pairs if example is not spec}
    with eagerly():
        trace, tensors = traced._prepared(*examples)
        defaults = zip(tensors, keywords_of(trace), strict=True)
        names = [chosen_names.get(id(tensor)) or keyword for tensor, keyword in defaults]
        inputs = [x if x.dtype is dtypes.resource else Spec(x.dtype, x._dims) for x in tensors]
        return build(Call(trace, names, inputs), processor, name, out)
