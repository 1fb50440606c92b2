"""NVRTC and hipRTC, which differ only in their names."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from pathlib import Path

from thalweg._core.errors import InternalError
from thalweg._devices import disk_cache
from thalweg._devices.gpu.foreign import Failure, Functions, Library, text_from


def compiler_functions(prefix: str, product: str) -> Functions:
    return {
        "version": (f"{prefix}Version", "pp"),
        "create": (f"{prefix}CreateProgram", "pppipp"),
        "compile": (f"{prefix}CompileProgram", "pip"),
        "log_size": (f"{prefix}GetProgramLogSize", "pp"),
        "log": (f"{prefix}GetProgramLog", "pp"),
        "code_size": (f"{prefix}Get{product}Size", "pp"),
        "code": (f"{prefix}Get{product}", "pp"),
        "destroy": (f"{prefix}DestroyProgram", "p"),
    }


class Toolchain:
    def __init__(self, path: str, prefix: str, product: str) -> None:
        explain = text_from(f"{prefix}GetErrorString")
        self._library = Library(path, compiler_functions(prefix, product), explain)
        minor = ctypes.c_int()
        major = self._library.get("version", ctypes.byref(minor), kind=ctypes.c_int)
        # Every hipRTC says that it is version 9.0, but its file's name tells the truth.
        self._version = f"{Path(path).resolve().name} {major}.{minor.value}"

    def build(self, source: str, options: Sequence[str]) -> bytes:
        recipe = repr((self._version, options, source))
        return disk_cache.kernel_code(recipe, lambda: self._compile(source, options))

    def _compile(self, source: str, options: Sequence[str]) -> bytes:
        library = self._library
        program = ctypes.c_void_p(
            library.get("create", source.encode(), b"kernel.cu", 0, None, None)
        )
        try:
            flags = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
            library.compile(program, len(options), flags)
            return self._bytes(program, "code")
        except Failure as failure:
            log = self._bytes(program, "log").decode(errors="replace").rstrip("\0")
            raise InternalError(None, None, f"{failure}\n{log}") from None
        finally:
            library.destroy(ctypes.byref(program))

    def _bytes(self, program: ctypes.c_void_p, name: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(self._library, f"{name}_size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        getattr(self._library, name)(program, buffer)
        return buffer.raw[: size.value]
