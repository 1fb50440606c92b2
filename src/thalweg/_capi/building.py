"""Builds libtensorflow and its headers, and the shim that gives plugins the same symbols."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

from thalweg._capi import declarations
from thalweg._capi.declarations import NATIVE, PRIVATE_HEADER, Function, Header
from thalweg._core.errors import FailedPreconditionError
from thalweg._core.version import TENSORFLOW_VERSION
from thalweg._devices import disk_cache
from thalweg._formats.files import accessing, replacing

_MAJOR = TENSORFLOW_VERSION.partition(".")[0]
# A program or a plugin may have been linked against any of these.
_NAMES = ("libtensorflow.so", "libtensorflow_framework.so", "libtensorflow_cc.so")
_SYMBOL_VERSION = "tensorflow { global: TF_*; TFE_*; thalweg_*; local: *; };"
_START_PROGRAM = """
import sys

def as_guest(library):
    from thalweg._capi import binding
    binding.attach(library)

def alone(library):
    sys.path[:] = {path!a}
    import signal
    as_guest(library)
"""
_PACKAGE_CONFIG = f"""\
prefix=${{pcfiledir}}/../..
libdir=${{prefix}}/lib
includedir=${{prefix}}/include

Name: TensorFlow
Description: TensorFlow's C API, run by Thalweg
Version: {TENSORFLOW_VERSION}
Libs: -L${{libdir}} -Wl,-rpath,${{libdir}} -ltensorflow
Cflags: -I${{includedir}}
"""


def _lacking(reason: str) -> FailedPreconditionError:
    return FailedPreconditionError(None, None, reason)


def _header_text(header: Header) -> str:
    # Bindings test these names to learn what there is.
    guard = "TENSORFLOW_C_" + re.sub(r"\W", "_", header.path.upper()) + "_"
    paths = (os.path.normpath(f"tensorflow/c/{name}") for name in header.includes)
    return "\n".join(
        [
            f"// TensorFlow {TENSORFLOW_VERSION}'s C API, as Thalweg provides it.",
            f"#ifndef {guard}\n#define {guard}",
            *(f"#include <{name}.h>" for name in ("stdbool", "stddef", "stdint")),
            *(f'#include "{path}"' for path in paths),
            '#ifdef __cplusplus\nextern "C" {\n#endif',
            *(f"TF_CAPI_EXPORT {x}" if declarations.function_in(x) else x for x in header.lines),
            "#ifdef __cplusplus\n}\n#endif\n#endif\n",
        ]
    )


def _headers() -> dict[str, str]:
    texts = {f"tensorflow/c/{each.path}": _header_text(each) for each in declarations.headers()}
    return texts | {"tensorflow/core/platform/ctstring.h": (NATIVE / "ctstring.h").read_text()}


def _entry_point(function: Function) -> str:
    names = [parameter.name for parameter in function.parameters]
    is_report = "status" in names and not function.name.endswith("_Failure")
    entering = f'enter(&slot, "{function.name}", {"status" if is_report else "NULL"})'
    call = f"((__typeof__(&{function.name}))slot)({', '.join(names)})"
    if function.result == "void":
        body = f"if ({entering}) {call}; leave();"
    else:
        zero = f"({function.result}){{0}}"
        body = f"{function.result} made = {entering} ? {call} : {zero}; leave(); return made;"
    return f"{function.declaration} {{ static void* slot; {body} }}\n"


def _literal(text: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'


def _sources(python_library: str) -> dict[str, str]:
    # The first entry is the folder of whatever started this Python.
    searched = [*sys.path[not sys.flags.safe_path :], str(NATIVE.parents[2])]
    settings = {
        "TENSORFLOW_VERSION": _literal(TENSORFLOW_VERSION),
        "PYTHON_LIBRARY": _literal(python_library),
        "PYTHON_LANDMARK": _literal(os.path.join(sysconfig.get_path("stdlib"), "os.py")),
        "PYTHON_PROGRAM": 'L"' + "".join(f"\\x{ord(x):x}" for x in sys.executable) + '"',
        "START_PROGRAM": _literal(
            _START_PROGRAM.format(
                path=list(map(os.path.abspath, searched)) if python_library else []
            )
        ),
    }
    in_c = declarations.written_in_c()
    return {
        **_headers(),
        **{path.name: path.read_text() for path in sorted(NATIVE.glob("*.c"))},
        "settings.h": "".join(f"#define {name} {value}\n" for name, value in settings.items()),
        "entry_points.h": "".join(f'#include "{path}"\n' for path in _headers())
        + "".join(_entry_point(x) for x in declarations.functions().values() if x.name not in in_c),
        "symbols.map": _SYMBOL_VERSION,
    }


def _write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        with accessing(folder / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(str(folder / name)) as file:
            file.write(text.encode())


def _compiled(sources: dict[str, str], soname: str) -> bytes:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if shutil.which(compiler[0]) is None:
        raise _lacking(
            f"TensorFlow's C API needs a C compiler, and there is no {compiler[0]!r}. Install gcc "
            "or clang, or name one in CC."
        )
    command = [
        *compiler,
        *"-shared -fPIC -O1 -D_GNU_SOURCE -I. -o library -pthread".split(),
        f"-Wl,-soname,{soname},--version-script,symbols.map,-Bsymbolic,-z,nodelete",
        *(name for name in sources if name.endswith(".c")),
        "-ldl",
    ]
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder), sources)
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise _lacking(f"{compiler[0]} could not build {soname}:\n{done.stderr[-2000:]}")
        return Path(folder, "library").read_bytes()


def _python_library() -> str:
    version = sysconfig.get_config_var("LDVERSION")
    for folder in (sysconfig.get_config_var("LIBDIR"), os.path.join(sys.base_prefix, "lib")):
        for name in (f"libpython{version}.so.1.0", f"libpython{version}.so"):
            if os.path.exists(path := os.path.join(folder or "", name)):
                return path
    raise _lacking(
        f"TensorFlow's C API needs a shared libpython, and {sys.executable} has none. Install "
        f"libpython{version}, or use a Python that was built with --enable-shared."
    )


def _link(path: Path, target: str) -> None:
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    temporary.symlink_to(target)
    temporary.replace(path)


def write_headers(folder: Path) -> None:
    _write(folder, {k: v for k, v in _headers().items() if not k.endswith(PRIVATE_HEADER)})


def build_library(out: str) -> None:
    """`thalweg capi`. The library uses this Python and these packages, wherever it is copied."""
    sources, folder = _sources(_python_library()), Path(out, "lib")
    whole = f"{_NAMES[0]}.{TENSORFLOW_VERSION}"
    code = _compiled(sources, f"{_NAMES[0]}.{_MAJOR}")
    with accessing(out):
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / whole) as file:
            file.write(code)
        for name in _NAMES:
            _link(folder / f"{name}.{_MAJOR}", whole)
            _link(folder / name, f"{name}.{_MAJOR}")
    write_headers(Path(out, "include"))
    _write(folder, {"pkgconfig/tensorflow.pc": _PACKAGE_CONFIG})


def shim() -> Iterator[str]:
    """Paths of the library for a running Python, and then of an empty one for each other name."""
    empty = {"empty.c": "", "symbols.map": _SYMBOL_VERSION}
    sonames = [*(f"{name}.{_MAJOR}" for name in _NAMES), "_pywrap_tensorflow_internal.so"]
    for at, soname in enumerate(sonames):
        sources = empty if at else _sources("")
        key = hashlib.sha256(repr((platform.machine(), soname, sources)).encode()).hexdigest()
        if (code := disk_cache.read(key)) is None:
            disk_cache.write(key, code := _compiled(sources, soname))
        # It stays open, since the loader knows a library by its path.
        with open(descriptor := os.memfd_create(soname), "wb", closefd=False) as file:
            file.write(code)
        yield f"/proc/self/fd/{descriptor}"
