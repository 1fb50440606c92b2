"""Type specs."""

from thalweg._api.exports import export_all
from thalweg._tracing import specs

export_all(
    {
        "TensorSpec": specs.TensorSpec,
        "TypeSpec": specs.TypeSpec,
        "type_spec_from_value": specs.type_spec_from_value,
    }
)
