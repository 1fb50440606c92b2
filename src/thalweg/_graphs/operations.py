"""Applies an op by TensorFlow's name and signature.

Most ops are in the registry as they are. The others have a translation into those.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from thalweg._core.errors import NotBuiltError
from thalweg._core.loading import import_package
from thalweg._core.registry import OPS, Op
from thalweg._formats.op_signatures import Signature, signature_of

_Translation = TypeVar("_Translation", bound=Callable[..., Any])
_TRANSLATIONS: dict[str, Callable[..., Any]] = {}
# Attributes that change no result, or only say where an error is found.
HINTS = frozenset(
    """
    _class allowed_devices clear_after_read config config_proto debug_name executor_type grad_a
    grad_b grad_x grad_y identical_element_shapes incompatible_shape_error initial_num_buckets
    internal_type max_load_factor output_shapes parallel_iterations tensor_array_name
    use_cudnn_on_gpu use_locking validate_indices validate_shape
    """.split()
)
# Here these hold Python objects, where TensorFlow's hold stored functions or tokens.
_NEVER_STORED = re.compile("Dataset|Iterator|PyFunc")


def translates(*names: str) -> Callable[[_Translation], _Translation]:
    """Registers a function of an op's inputs and attributes, which gives its results.

    It may also name `run` and `step`, for the evaluation and the node that it is part of.
    """

    def register(translation: _Translation) -> _Translation:
        _TRANSLATIONS.update(dict.fromkeys(names, translation))
        return translation

    return register


def is_storable(name: str) -> bool:
    return signature_of(name) is not None and not _NEVER_STORED.search(name)


def implementation(name: str) -> Callable[..., Any] | None:
    """The translation or the op that has this name in a file, if there is one."""
    import_package("thalweg._graphs.translations")
    if name in _TRANSLATIONS:
        return _TRANSLATIONS[name]
    if not is_storable(name):
        return None
    if name not in OPS:
        import_package("thalweg._ops")
    return OPS.get(name)


@cache
def keywords_of(target: Callable[..., Any]) -> dict[str, str]:
    """The annotation of each keyword-only parameter, and under "**" that of any others."""
    parameters = inspect.signature(target.function if isinstance(target, Op) else target).parameters
    kinds: dict[Any, str | None] = {
        inspect.Parameter.KEYWORD_ONLY: None,
        inspect.Parameter.VAR_KEYWORD: "**",
    }
    named = (p for p in parameters.values() if p.kind in kinds)
    return {kinds[p.kind] or p.name: str(p.annotation) for p in named}


def _as_text(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_as_text, value))
    return value.decode() if isinstance(value, bytes) else value


def _options(
    signature: Signature, keywords: Mapping[str, str], attrs: Mapping[str, Any]
) -> dict[str, Any]:
    options = {}
    for name, value in attrs.items():
        is_idle = name in signature.implied or name in HINTS
        if name in keywords or ("**" in keywords and not is_idle):
            options[name] = value if "bytes" in keywords.get(name, "") else _as_text(value)
        elif not is_idle and (name not in signature.defaults or value != signature.defaults[name]):
            raise NotBuiltError(f"The attribute {name}={value!r} of {signature.name}")
    return options


def apply_as(
    target: Callable[..., Any],
    signature: Signature,
    inputs: Sequence[Any],
    attrs: Mapping[str, Any],
    **surroundings: Any,
) -> list[Any]:
    """Calls an implementation with the attributes that it takes. No other may make a difference."""
    keywords = keywords_of(target)
    options = _options(signature, keywords, attrs)
    if not isinstance(target, Op):
        options |= {name: value for name, value in surroundings.items() if name in keywords}
    results = target(*inputs, **options)
    if isinstance(results, list | tuple):
        return list(results)
    return [] if results is None else [results]
