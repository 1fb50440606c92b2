"""Everything that a device plugin needs. docs/devices.md builds one step by step."""

from thalweg._core.dtypes import DType
from thalweg._core.inference import apply_elementwise
from thalweg._core.kernel import (
    Apply,
    Constant,
    Expr,
    Index,
    Kernel,
    Load,
    Reduce,
    SortKernel,
    Store,
    SweepKernel,
    VendorKernel,
    Within,
    identity,
)
from thalweg._core.symbolic import Polynomial, Quotient, Symbol, evaluate, terms
from thalweg._core.tiles import Tiles
from thalweg._devices.interface import (
    VERSION,
    Arguments,
    Compiled,
    Device,
    Event,
    Plugin,
    Span,
    Stream,
    Unavailable,
)

__all__ = [
    "VERSION",
    "Apply",
    "Arguments",
    "Compiled",
    "Constant",
    "DType",
    "Device",
    "Event",
    "Expr",
    "Index",
    "Kernel",
    "Load",
    "Plugin",
    "Polynomial",
    "Quotient",
    "Reduce",
    "SortKernel",
    "Span",
    "Store",
    "Stream",
    "SweepKernel",
    "Symbol",
    "Tiles",
    "Unavailable",
    "VendorKernel",
    "Within",
    "apply_elementwise",
    "evaluate",
    "identity",
    "terms",
]
