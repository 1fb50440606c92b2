"""Whole local files, and the operating system's errors under TensorFlow's classes."""

from __future__ import annotations

import errno
import glob
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from thalweg._core import errors
from thalweg._core.errors import invalid

_SCHEME = re.compile(r"([A-Za-z][\w.+-]*)://")
_ERROR_CLASSES = {
    errno.ENOENT: errors.NotFoundError,
    errno.EEXIST: errors.AlreadyExistsError,
    errno.EACCES: errors.PermissionDeniedError,
    errno.EPERM: errors.PermissionDeniedError,
    errno.EROFS: errors.PermissionDeniedError,
    errno.EISDIR: errors.FailedPreconditionError,
    errno.ENOTDIR: errors.FailedPreconditionError,
    errno.ENOTEMPTY: errors.FailedPreconditionError,
    errno.ENOSPC: errors.ResourceExhaustedError,
    errno.EMFILE: errors.ResourceExhaustedError,
    errno.EINVAL: errors.InvalidArgumentError,
    errno.ENAMETOOLONG: errors.InvalidArgumentError,
}


def local_path(path: Any) -> str:
    """The operating system's name for a path given as text, bytes, a Path or a file:// URL."""
    name = os.fsdecode(path).removeprefix("file://")
    if scheme := _SCHEME.match(name):
        reason = f"File system scheme '{scheme[1]}' not implemented (file: '{name}'). "
        raise errors.UnimplementedError(None, None, reason + "Only local files can be used.")
    if "\0" in name:
        raise invalid(f"the path {name!r} holds a NUL character.")
    return name


@contextmanager
def accessing(path: Any) -> Iterator[str]:
    """Yields the local path, and turns an OSError into TensorFlow's error for it."""
    name = local_path(path)
    try:
        yield name
    except OSError as error:
        error_class = _ERROR_CLASSES.get(error.errno or 0, errors.UnknownError)
        raise error_class(None, None, f"{name}; {error.strerror or error}") from None


@contextmanager
def replacing(path: Any) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` only once it is complete."""
    with accessing(path) as name:
        if os.path.exists(name) and not os.path.isfile(name):
            # A pipe or a device is written to, never replaced.
            with open(name, "wb") as file:
                yield file
            return
        target = os.path.realpath(name)
        partial = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}.part")
        try:
            with open(partial, "xb") as file:
                yield file
            if os.path.exists(target):
                shutil.copymode(target, partial)
            os.replace(partial, target)
        finally:
            with suppress(FileNotFoundError):
                os.remove(partial)


def matching_paths(pattern: Any) -> list[str]:
    """The sorted paths that fit a shell pattern. As in TensorFlow, `*` matches a leading dot."""
    name = local_path(pattern).replace("[^", "[!")
    name = re.sub(r"\\(.)", lambda escaped: glob.escape(escaped[1]), name)
    if name and not os.path.dirname(name):
        name = os.path.join(".", name)
    return sorted(glob.glob(name, include_hidden=True))
