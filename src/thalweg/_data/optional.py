"""`tf.experimental.Optional`."""

from __future__ import annotations

from typing import Any

from thalweg._core import nest
from thalweg._core.convert import convert
from thalweg._core.dtypes import bool_, variant
from thalweg._core.errors import invalid
from thalweg._core.registry import host
from thalweg._core.tensor import Spec, Tensor, unwrap, wrap
from thalweg._data.handle import Handle, HandleSpec
from thalweg._data.structure import flat_specs, specs_of, structured
from thalweg._tracing.specs import as_value, components


@host("OptionalNone", returns=variant)
def optional_none() -> Tensor:
    return wrap(None)


@host("OptionalFromValue", many="components", own={"components": None}, returns=variant)
def optional_from_value(components: list[Tensor]) -> Tensor:
    return wrap(components)


@host("OptionalHasValue", types={variant}, returns=bool_)
def optional_has_value(optional: Tensor) -> Tensor:
    return convert(unwrap(optional) is not None)


@host("OptionalGetValue", types={variant}, count=lambda attrs: len(attrs["specs"]))
def optional_get_value(optional: Tensor, *, specs: tuple[Spec, ...]) -> Any:
    if unwrap(optional) is None:
        raise invalid("the optional has no value. Ask `has_value()` first.")
    return unwrap(optional)


for _op in (optional_none, optional_from_value, optional_has_value):
    _op.shape(lambda *inputs: ())
optional_get_value.shape(lambda optional, specs: specs)


class Optional(Handle):
    """A value that may be absent."""

    @staticmethod
    def empty(element_spec: Any) -> Optional:
        return Optional(optional_none(), element_spec)

    @staticmethod
    def from_value(value: Any) -> Optional:
        element = nest.map_structure(as_value, value)
        return Optional(optional_from_value(components(element)), specs_of(element))

    def has_value(self, name: str | None = None) -> Tensor:
        return optional_has_value(self._handle)

    def get_value(self, name: str | None = None) -> Any:
        tensors = optional_get_value(self._handle, specs=flat_specs(self._element_spec))
        return structured(self._element_spec, tensors)

    @property
    def _type_spec(self) -> OptionalSpec:
        return OptionalSpec(self._element_spec)


class OptionalSpec(HandleSpec):
    """The type of an optional."""

    value_type = Optional
