"""Object code kept between runs. A missing, damaged or read-only cache costs only time."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

from thalweg._core.settings import counters

_DIGEST_BYTES = 32
_MAX_BYTES = 256 << 20
# Entries whose key starts like this trim the cache, which spares most writes a directory scan.
_TRIM_PREFIX = "00"
_PARTIAL = "kernel-"


def _folder() -> Path:
    return Path(os.environ.get("THALWEG_CACHE") or platformdirs.user_cache_path("thalweg"))


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    try:
        with open(_folder() / f"{key}.o", "rb") as file:
            # This is code that will run, so it must be the user's own.
            if os.fstat(file.fileno()).st_uid != os.getuid():
                return None
            digest, code = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    return code if digest == _digest(key, code) else None


def write(key: str, code: bytes) -> None:
    folder = _folder()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(".part", _PARTIAL, folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_digest(key, code) + code)
            os.replace(temporary, folder / f"{key}.o")
        finally:
            Path(temporary).unlink(missing_ok=True)
        if key.startswith(_TRIM_PREFIX):
            _trim(folder)


def kernel_code(recipe: str, build: Callable[[], bytes]) -> bytes:
    """`recipe` holds all that the result of `build` depends on."""
    key = hashlib.sha256(recipe.encode()).hexdigest()
    code = read(key)
    counters["kernels_built" if code is None else "kernels_from_disk"] += 1
    if code is None:
        code = build()
        write(key, code)
    return code


def _trim(folder: Path) -> None:
    """Files that a killed process left half written count too, and go once they are the oldest."""
    entries = []
    for path in (*folder.glob("[0-9a-f]" * 64 + ".o"), *folder.glob(f"{_PARTIAL}*.part")):
        # Another process may be trimming too.
        with contextlib.suppress(FileNotFoundError):
            entries.append((path.stat(), path))
    kept = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        kept += status.st_size
        if kept > _MAX_BYTES:
            path.unlink(missing_ok=True)
