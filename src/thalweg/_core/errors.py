"""TensorFlow's exception classes, and the helpers that raise them."""

from __future__ import annotations

from typing import Any

from thalweg._core.source import Source


class OpError(Exception):
    """An op failed while it ran."""

    error_code = 2

    def __init__(self, node_def: Any, op: Any, message: str, *args: Any) -> None:
        super().__init__(node_def, op, message, *args)
        if type(self) is OpError and args:
            self.error_code = args[0]
        self.node_def = node_def
        self.op = op
        self._reason = message
        self._op_name: str | None = None
        self._source: Source | None = None

    @property
    def message(self) -> str:
        text = f"{self._op_name}: {self._reason}" if self._op_name else self._reason
        return f"{text}\n  {self._source}" if self._source else text

    def __str__(self) -> str:
        return self.message


class CancelledError(OpError):
    error_code = 1


class UnknownError(OpError):
    error_code = 2


class InvalidArgumentError(OpError):
    error_code = 3
    # What the same mistake raises when tracing finds it.
    _while_tracing: type[Exception] = ValueError


class DeadlineExceededError(OpError):
    error_code = 4


class NotFoundError(OpError):
    error_code = 5


class AlreadyExistsError(OpError):
    error_code = 6


class PermissionDeniedError(OpError):
    error_code = 7


class ResourceExhaustedError(OpError):
    error_code = 8


class FailedPreconditionError(OpError):
    error_code = 9


class AbortedError(OpError):
    error_code = 10


class OutOfRangeError(OpError):
    error_code = 11


class UnimplementedError(OpError):
    error_code = 12


class InternalError(OpError):
    error_code = 13


class UnavailableError(OpError):
    error_code = 14


class DataLossError(OpError):
    error_code = 15


class UnauthenticatedError(OpError):
    error_code = 16


class OperatorNotAllowedInGraphError(TypeError):
    """Python asked for the value of a tensor that is only being traced."""


class NotBuiltError(NotImplementedError, AttributeError):
    """A part of TensorFlow that Thalweg lacks. As an AttributeError, it lets `hasattr` say no."""

    def __init__(self, what: str, advice: str = "docs/compatibility.md lists what exists.") -> None:
        super().__init__(f"{what} is not built in Thalweg yet. {advice}")


class NotDense(TypeError, ValueError):
    """A ragged or sparse tensor was given where only a dense one will do."""


class NotStatic(Exception):
    """A rule needs a rank or a value that is not known before the graph runs."""

    def __init__(self, tensor: Any = None) -> None:
        super().__init__()
        self.tensor = tensor


def invalid(reason: str) -> InvalidArgumentError:
    return InvalidArgumentError(None, None, reason)


def exhausted(error: MemoryError, op_name: str, source: Source | None) -> ResourceExhaustedError:
    located = ResourceExhaustedError(None, None, f"out of memory. {error}")
    locate(located, op_name, source)
    return located


def damaged(place: str, reason: str) -> DataLossError:
    """`place` names the file, and where in it the fault is."""
    return DataLossError(None, None, f"{place} is damaged or cut short: {reason}")


def wrong_type(reason: str) -> InvalidArgumentError:
    error = invalid(f"{reason}. Use tf.cast.")
    error._while_tracing = TypeError
    return error


def locate(error: OpError, op_name: str, source: Source | None) -> None:
    """Names the op and the line. A composite's name replaces that of the part that failed."""
    error._op_name = op_name
    error._source = source


def refuse(function: str, **arguments: Any) -> None:
    """Raises an error for any of these arguments that was given, as none would take effect."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise NotBuiltError(f"The argument `{name}` of {function}")
