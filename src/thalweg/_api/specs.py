"""Type specs, and the other types by which traces are told apart."""

from thalweg._api.exports import export_all
from thalweg._tracing import reports, specs, trace_type

export_all(
    {
        "TensorSpec": specs.TensorSpec,
        "TypeSpec": specs.TypeSpec,
        "type_spec_from_value": specs.type_spec_from_value,
        "types.experimental.FunctionType": reports.FunctionType,
        "types.experimental.SupportsTracingProtocol": trace_type.SupportsTracingProtocol,
        "types.experimental.TraceType": trace_type.TraceType,
    }
)
