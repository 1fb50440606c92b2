"""PyTorch on Thalweg's devices: a back end for `torch.compile`, a lazy device, and export.

All three apply the one table of rules in `lowering`.
"""

from thalweg._torch import releases

releases.require_supported()
