"""Calls between tasks, over gRPC. A request and its reply are bytes."""

from __future__ import annotations

import errno
import hmac
import os
import socket
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

from thalweg._cluster import access
from thalweg._cluster.spec import is_loopback, split_address
from thalweg._core import errors

Method = Callable[[bytes], bytes]
_SERVICE = "thalweg.Task1"
# Threads start only as they are needed. Each task of a large job may be waiting in one.
_MOST_THREADS = 4096
_MOST_BYTES = 2**31 - 1
_ERRORS = {kind.error_code: kind for kind in errors.OpError.__subclasses__()}
_COMMON = {"grpc.max_receive_message_length": -1, "grpc.enable_http_proxy": 0}


class Unreachable(errors.UnavailableError):
    """The task that was called is itself at fault."""


@cache
def _grpc() -> Any:
    # Its own log repeats, less clearly, what is raised here.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    return access.library("grpc")


def _within_limit(message: bytes) -> bytes:
    if len(message) > _MOST_BYTES:
        reason = (
            f"{len(message)} bytes were to go to another task at once, and the limit is 2 GiB. "
            "Divide large variables with a `variable_partitioner`."
        )
        raise errors.ResourceExhaustedError(None, None, reason)
    return message


def _answer(method: Method, token: bytes, request: bytes, context: Any) -> bytes:
    """The first byte of a reply is 0, or the code of the error that the rest describes."""
    if not hmac.compare_digest(dict(context.invocation_metadata()).get("token-bin", b""), token):
        context.abort(_grpc().StatusCode.UNAUTHENTICATED, "wrong token")
    try:
        return _within_limit(b"\0" + method(request))
    except errors.OpError as error:
        code, text = error.error_code, error.message
    except Exception as error:
        code, text = errors.UnknownError.error_code, f"{type(error).__name__}: {error}"
    return bytes([code]) + text.encode(errors="replace")


def _why_not(host: str, port: int) -> str:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            return str(error)
    return "the port is taken. End the process that holds it, or choose another port"


class Listener:
    """Serves methods. Unless its address is a loopback one, it listens on every interface."""

    def __init__(self, name: str, address: str, methods: Mapping[str, Method]) -> None:
        grpc, token = _grpc(), access.token().encode()
        handlers = {
            key: grpc.unary_unary_rpc_method_handler(partial(_answer, method, token))
            for key, method in methods.items()
        }
        options = _COMMON | {
            "grpc.so_reuseport": 0,
            "grpc.http2.min_ping_interval_without_data_ms": 100,
            "grpc.http2.max_ping_strikes": 0,
        }
        self._server = grpc.server(
            ThreadPoolExecutor(_MOST_THREADS, "thalweg-task"),
            [grpc.method_handlers_generic_handler(_SERVICE, handlers)],
            options=list(options.items()),
        )
        host, port = split_address(_numeric(address))
        host = host if is_loopback(address) else "::"
        try:
            self.port: int = self._server.add_insecure_port(_joined(host, port))
        except RuntimeError:
            reason = f"{name} cannot listen at {address}: {_why_not(host, port)}."
            raise errors.UnknownError(None, None, reason) from None
        self._server.start()

    def stop(self) -> None:
        self._server.stop(grace=2).wait()


def _joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _numeric(address: str) -> str:
    """With both of localhost's addresses, a port that is taken on one would go unnoticed."""
    host, port = split_address(address)
    return _joined("127.0.0.1" if host == "localhost" else host, port)


class Peer:
    """Another task. It is waited for until it first answers, and from then on must be there."""

    def __init__(self, name: str, address: str) -> None:
        self.name, self.address = name, address
        self.has_answered = False
        half_silence = int(access.silence_limit() * 500)
        options = _COMMON | {
            "grpc.keepalive_time_ms": half_silence,
            "grpc.keepalive_timeout_ms": half_silence,
            "grpc.http2.ping_timeout_ms": half_silence,
            "grpc.http2.max_pings_without_data": 0,
            "grpc.initial_reconnect_backoff_ms": 100,
            "grpc.max_reconnect_backoff_ms": 500,
            "grpc.use_local_subchannel_pool": 1,
        }
        self._channel = _grpc().insecure_channel(_numeric(address), list(options.items()))
        self._metadata = (("token-bin", access.token().encode()),)
        self._methods: dict[str, Any] = {}

    def __str__(self) -> str:
        return f"{self.name} at {self.address}"

    def _prepared(
        self, method: str, request: bytes, seconds: float | None, waits: bool
    ) -> tuple[Any, dict[str, Any]]:
        if method not in self._methods:
            self._methods[method] = self._channel.unary_unary(f"/{_SERVICE}/{method}")
        return self._methods[method], {
            "request": _within_limit(request),
            "timeout": access.time_limit(seconds),
            "metadata": self._metadata,
            "wait_for_ready": waits and not self.has_answered,
        }

    def call(self, method: str, request: bytes, seconds: float | None = None) -> memoryview:
        stub, arguments = self._prepared(method, request, seconds, waits=True)
        return self._reply(partial(stub, **arguments), arguments["timeout"])

    def send(
        self, method: str, request: bytes, seconds: float | None = None, *, waits: bool = True
    ) -> Callable[[], memoryview]:
        """Like `call`, but gives a function that waits for the reply."""
        stub, arguments = self._prepared(method, request, seconds, waits)
        return partial(self._reply, stub.future(**arguments).result, arguments["timeout"])

    def _reply(self, wait: Callable[[], bytes], seconds: float) -> memoryview:
        try:
            reply = wait()
        except _grpc().RpcError as error:
            raise self._failure(error.code().name, seconds) from None
        self.has_answered = True
        if reply[0]:
            raise _ERRORS[reply[0]](None, None, f"{reply[1:].decode()}\n  (reported by {self})")
        return memoryview(reply)[1:]

    def _failure(self, status: str, seconds: float) -> errors.OpError:
        if status == "UNAUTHENTICATED":
            reason = f"{self} has another token. {access.TOKEN_ADVICE}"
            return errors.UnauthenticatedError(None, None, reason)
        if status == "UNIMPLEMENTED":
            reason = f"{self} does not serve this call. It must run this version of Thalweg, and "
            return errors.UnimplementedError(None, None, f"{reason}a tf.distribute.Server for ops.")
        if status != "DEADLINE_EXCEEDED":
            return Unreachable(None, None, f"{self} has died, or cannot be reached.")
        state = "is stuck" if self.has_answered else "has not started, or cannot be reached"
        reason = f"{self} {state}: no answer in {seconds:.3g} s. THALWEG_TIMEOUT sets the limit."
        return Unreachable(None, None, reason)
