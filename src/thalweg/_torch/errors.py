"""The engine's errors, as the exceptions that a PyTorch program expects."""

from __future__ import annotations

from thalweg._core.errors import OpError


def as_pytorch_error(error: Exception) -> Exception:
    """Shapes were checked by PyTorch, so what fails later is nearly always an index."""
    if not isinstance(error, OpError):
        return error
    is_index = " is not in [" in error.message or "out of bounds" in error.message
    place = f"\nThe op was called at {error._source}" if error._source else ""
    return (IndexError if is_index else RuntimeError)(error.message + place)
