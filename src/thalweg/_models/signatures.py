"""Turns what users give as `signatures` into functions from named tensors to named tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from thalweg._core import nest
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor
from thalweg._models.objects import Signatures
from thalweg._state.trackable import children_of
from thalweg._tracing.function import ConcreteFunction, function
from thalweg._tracing.specs import CompositeTensor, TensorSpec, TypeSpec

DEFAULT_KEY = "serving_default"


def _only_trace(candidate: Any) -> ConcreteFunction | None:
    if isinstance(candidate, ConcreteFunction):
        return candidate
    is_declared = getattr(candidate, "input_signature", None) is not None
    return candidate.get_concrete_function() if is_declared else None


def _default(root: Any) -> Any:
    """The root's own signatures, or its one function that has an `input_signature`."""
    children = children_of(root, "savedmodel", cache={})
    if isinstance(children.get("signatures"), Signatures):
        return children["signatures"]
    if (own := getattr(root, "_default_save_signature", None)) is not None:
        return own
    functions = (child for child in children.values() if getattr(child, "_is_function", False))
    traces = list(filter(None, map(_only_trace, functions)))
    is_usable = len(traces) == 1 and _named_outputs(traces[0].structured_outputs) is not None
    return traces[0] if is_usable else {}


def _named_outputs(outputs: Any) -> dict[str, Any] | None:
    if hasattr(outputs, "_asdict"):
        outputs = outputs._asdict()
    if not isinstance(outputs, Mapping):
        listed = outputs if isinstance(outputs, list | tuple) else [outputs]
        outputs = {f"output_{at}": output for at, output in enumerate(listed)}
    kinds = Tensor | CompositeTensor | TypeSpec
    is_flat = all(isinstance(k, str) and isinstance(v, kinds) for k, v in outputs.items())
    return dict(outputs) if is_flat else None


def keywords_of(trace: ConcreteFunction) -> list[str]:
    """A name for each tensor that a trace takes: its spec's, or else its parameter's."""
    if declared := getattr(trace, "_keywords", None):
        return declared
    specs = [x for x in nest.flatten(trace.structured_input_signature) if isinstance(x, TypeSpec)]
    given = [getattr(spec, "name", None) for spec in specs for _ in spec._component_specs()]
    pairs = zip(given, trace.graph.parameters, strict=True)
    return [name or parameter.op.name for name, parameter in pairs]  # type: ignore[attr-defined]


def _wrapped(key: str, trace: ConcreteFunction) -> ConcreteFunction:
    keywords = keywords_of(trace)
    if len(set(keywords)) != len(keywords):
        raise ValueError(f"The signature {key!r} has inputs of the same name: {keywords}.")

    def signature_wrapper(**kwargs: Tensor) -> dict[str, Any]:
        results = trace._run([kwargs[keyword] for keyword in keywords])
        if (outputs := _named_outputs(results)) is None:
            raise ValueError(
                f"The signature {key!r} must return a tensor, a list of them or a dict of them, "
                f"but returns {results!r}."
            )
        return outputs

    pairs = zip(keywords, trace.graph.parameters, strict=True)
    specs = {name: TensorSpec(TensorShape(x.shape), x.dtype, name) for name, x in pairs}
    return function(signature_wrapper, autograph=False).get_concrete_function(**specs)


def canonical_signatures(root: Any, signatures: Any) -> Signatures:
    if signatures is None:
        signatures = _default(root)
    given = signatures if isinstance(signatures, Mapping) else {DEFAULT_KEY: signatures}
    wrappers: dict[ConcreteFunction, ConcreteFunction] = {}
    functions = {}
    for key, candidate in given.items():
        if (trace := _only_trace(candidate)) is None:
            raise ValueError(
                f"The signature {key!r} must be a concrete function, or a tf.function that has an "
                f"`input_signature`, but is {candidate!r}."
            )
        functions[key] = wrappers[trace] = wrappers.get(trace) or _wrapped(key, trace)
    return Signatures(functions)
