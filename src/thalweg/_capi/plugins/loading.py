"""Opens a library, and calls whichever of the four entry points it has."""

from __future__ import annotations

import os
import re
import threading
from typing import Any

from thalweg._capi import binding, building, handles
from thalweg._capi.binding import STRUCTS, implements
from thalweg._capi.foreign import Pointer, ffi, native, new_buffer
from thalweg._capi.op_defs import op_def
from thalweg._capi.plugins import graph_pass, kernels
from thalweg._capi.plugins.streams import Card, Platform
from thalweg._capi.plugins.structs import Struct, call
from thalweg._core.errors import FailedPreconditionError, NotFoundError
from thalweg._devices import machine
from thalweg._devices.interface import Plugin, Unavailable
from thalweg._formats import messages
from thalweg._runtime import profiler, whole_ops

ffi.cdef("""
    void SE_InitPlugin(SE_PlatformRegistrationParams*, TF_Status*);
    void TF_InitKernel(void);
    void TF_InitGraph(TP_OptimizerRegistrationParams*, TF_Status*);
    void TF_InitProfiler(TF_ProfilerRegistrationParams*, TF_Status*);
""")
_OF_CPP = re.compile(r"undefined symbol: (_Z\w*(?:tensorflow|tsl|xla|absl|google|stream_exec)\w*)")
_lock = threading.RLock()
_loaded: dict[str, Library] = {}
_shims: list[Any] = []
STRUCTS["TF_Buffer"] = (tuple, lambda buffer: buffer[0])


def _provide_symbols() -> None:
    """A plugin may link to nothing, so they must be global before it is opened."""
    if native() is None:
        main, *others = building.shim()
        binding.attach(main)
        _shims.extend(map(ffi.dlopen, others))
    native().thalweg_make_global()


def _opened(path: str) -> Any:
    try:
        return ffi.dlopen(path, ffi.RTLD_NOW | ffi.RTLD_NODELETE)
    except OSError as error:
        reason = str(error).partition("  Additionally")[0]
        if not (symbol := _OF_CPP.search(reason)):
            raise NotFoundError(None, None, reason) from None
        reason = (
            f"{path} imports TensorFlow's C++ symbols, such as {symbol[1]}, so it can load in "
            "TensorFlow itself and in no other host. The plugins zentf, "
            "intel-extension-for-tensorflow and tensorflow-metal are all of this kind."
        )
        raise FailedPreconditionError(None, None, reason) from None


class _Profiler:
    def __init__(self, initialise: Pointer) -> None:
        self._own, self._functions = Struct("TP_Profiler"), Struct("TP_ProfilerFns")
        parts = {"profiler": self._own, "profiler_fns": self._functions}
        call(initialise, "TF_InitProfiler", Struct("TF_ProfilerRegistrationParams", **parts))
        self._functions.require("start", "stop", "collect_data_xspace")

    def start(self) -> None:
        self._functions.call("start", self._own)

    def stop(self) -> bytes:
        self._functions.call("stop", self._own)
        size = ffi.new("size_t*")
        self._functions.call("collect_data_xspace", self._own, ffi.NULL, size)
        if not size[0]:
            return b""
        data = ffi.new("uint8_t[]", size[0])
        self._functions.call("collect_data_xspace", self._own, data, size)
        return ffi.buffer(data)[: size[0]]


class Library:
    def __init__(self, path: str) -> None:
        _provide_symbols()
        earlier_ops = len(kernels.custom)
        self._code = _opened(path)
        self.platform: Platform | None = None
        if initialise := getattr(self._code, "SE_InitPlugin", None):
            platform, functions = Struct("SP_Platform"), Struct("SP_PlatformFns")
            wish = Struct(
                "SE_PlatformRegistrationParams", platform=platform, platform_fns=functions
            )
            call(initialise, "SE_InitPlugin", wish)
            self.platform = Platform(platform, functions)
        if initialise := getattr(self._code, "TF_InitGraph", None):
            graph_pass.register(initialise)
        if initialise := getattr(self._code, "TF_InitKernel", None):
            initialise()
        if initialise := getattr(self._code, "TF_InitProfiler", None):
            profiler.companions.append(_Profiler(initialise))
        self.ops = kernels.custom[earlier_ops:]


def _library(path: str) -> Library:
    key = os.path.realpath(path) if os.path.exists(path) else path
    with _lock:
        if key not in _loaded:
            _loaded[key] = Library(key)
        return _loaded[key]


def plugin_in(path: str) -> type[Plugin]:
    """What an entry point would name, if the library were a plugin in Python."""
    platform: Any = _library(path).platform
    if platform is None:
        raise Unavailable("it has no SE_InitPlugin.")

    class InC(Plugin):
        version, type, subtype = 1, platform.type, platform.name

        def devices(self) -> list[Card]:
            return platform.devices()

    return InC


def load(path: str) -> Library:
    """For a library that the program itself names. Its devices join the others."""
    library = _library(path)
    if library.platform is not None:
        machine.add_library(path)
        whole_ops.activate()
    return library


@handles.opaque("TF_Library")
class _Handle:
    def __init__(self, path: str) -> None:
        ops = messages.OpList(op=[op_def(None, name) for name in load(path).ops])
        self.ops = ffi.gc(new_buffer(ops), native().TF_DeleteBuffer)


implements("TF_LoadLibrary", "TF_LoadPluggableDeviceLibrary")(_Handle)
implements("TF_GetOpList")(
    lambda library: ffi.new("TF_Buffer*", (library.ops.data, library.ops.length))
)
