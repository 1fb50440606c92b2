"""PyTorch on Thalweg's devices. Importing this adds the lazy device, `"thalweg"`, to PyTorch.

`torch.compile(model, backend="thalweg")` needs no import.
"""

from thalweg._torch.device.recording import sync
from thalweg._torch.device.registration import register as _register
from thalweg._torch.dropout import draw_dropout_on_device
from thalweg._torch.graphs.export import export
from thalweg._torch.report import Report, report

__all__ = ["Report", "draw_dropout_on_device", "export", "report", "sync"]

_register()
