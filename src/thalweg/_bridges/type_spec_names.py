"""The names under which Keras's H5 files store type specs."""

from __future__ import annotations

from thalweg._api.exports import EXPORTS, export
from thalweg._tracing.specs import TypeSpec

_REGISTRY = "python.framework.type_spec_registry"


def _classes() -> dict[str, type]:
    found = ((path, value) for path, value in EXPORTS.items() if isinstance(value, type))
    return {f"tf.{path}": kind for path, kind in found if issubclass(kind, TypeSpec)}


@export(f"{_REGISTRY}.get_name")
def get_name(cls: type) -> str:
    names = [name for name, kind in _classes().items() if kind is cls]
    if not names:
        raise ValueError(f"The TypeSpec {cls.__name__} has not been registered.")
    return min(names, key=len)


@export(f"{_REGISTRY}.lookup")
def lookup(name: str) -> type:
    if name not in _classes():
        raise ValueError(f"No TypeSpec has been registered with the name {name!r}.")
    return _classes()[name]
