"""`tf.io.gfile` and the ops on whole files, for the local file system."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from thalweg._api.compat_text import as_bytes, path_to_str
from thalweg._api.exports import export
from thalweg._core import errors
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._formats.files import accessing, local_path, matching_paths, replacing
from thalweg._state.variables import Variable


@export("io.gfile.GFile")
class GFile:
    """A file that is opened at its first use. Reading and writing each have their own position."""

    def __init__(self, name: Any, mode: str = "r") -> None:
        if mode.replace("b", "") not in ("r", "w", "a", "r+", "w+", "a+"):
            raise errors.invalid(f"mode must be r, w, a, r+, w+ or a+, but is {mode!r}.")
        self.name = path_to_str(name)
        self.mode = mode
        self._files: dict[str, BinaryIO] = {}

    def _is_open_for(self, letters: str) -> bool:
        return any(letter in self.mode for letter in letters)

    def _opened(self, mode: str) -> BinaryIO:
        if mode not in self._files:
            with accessing(self.name) as path:
                self._files[mode] = open(path, mode)  # type: ignore[assignment]  # noqa: SIM115
        return self._files[mode]

    def _reader(self) -> BinaryIO:
        if not self._is_open_for("r+"):
            raise errors.PermissionDeniedError(None, None, f"{self.name} isn't open for reading.")
        return self._opened("rb")

    def _writer(self) -> BinaryIO:
        if not self._is_open_for("wa+"):
            raise errors.PermissionDeniedError(None, None, f"{self.name} isn't open for writing.")
        return self._opened("ab" if "a" in self.mode else "wb")

    def read(self, n: int = -1) -> Any:
        """At most `n` bytes, or all that are left."""
        data = self._reader().read(n)
        return data if "b" in self.mode else data.decode()

    def readline(self) -> Any:
        line = self._reader().readline()
        return line if "b" in self.mode else line.decode().replace("\r\n", "\n")

    def readlines(self) -> list[Any]:
        return list(self)

    def write(self, file_content: Any) -> None:
        data = file_content if isinstance(file_content, memoryview) else as_bytes(file_content)
        with accessing(self.name):
            self._writer().write(data)

    def seek(self, offset: Any = None, whence: int = 0, position: Any = None) -> None:
        if (offset is None) == (position is None):
            raise TypeError("seek() needs exactly one of `offset` and `position`.")
        if whence not in (0, 1, 2):
            raise errors.invalid(f"whence must be 0, 1 or 2, but is {whence}.")
        with accessing(self.name):
            self._reader().seek(position if offset is None else offset, whence)

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return (self._reader() if self._is_open_for("r+") else self._writer()).tell()

    def size(self) -> int:
        return stat(self.name).length

    def flush(self) -> None:
        with accessing(self.name):
            for file in self._files.values():
                file.flush()

    def close(self) -> None:
        while self._files:
            with accessing(self.name):
                self._files.popitem()[1].close()

    def __enter__(self) -> GFile:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> GFile:
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    next = __next__


class FileStatistics(NamedTuple):
    length: int
    mtime_nsec: int
    is_directory: bool


@export("io.gfile.stat")
def stat(path: Any) -> FileStatistics:
    with accessing(path) as name:
        found = os.stat(name)
    return FileStatistics(found.st_size, found.st_mtime_ns, os.path.isdir(name))


@export("io.gfile.exists")
def exists(path: Any) -> bool:
    return os.path.exists(local_path(path))


@export("io.gfile.isdir")
def isdir(path: Any) -> bool:
    return os.path.isdir(local_path(path))


@export("io.gfile.join")
def join(path: Any, *paths: Any) -> str:
    return os.path.join(*map(os.fsdecode, (path, *paths)))


@export("io.gfile.glob")
def glob(pattern: Any) -> list[str]:
    patterns = [pattern] if isinstance(pattern, str | bytes | os.PathLike) else pattern
    return [path for each in patterns for path in matching_paths(each)]


@export("io.gfile.listdir")
def listdir(path: Any) -> list[str]:
    if not isdir(path):
        raise errors.NotFoundError(None, None, f"Could not find directory {os.fsdecode(path)}")
    with accessing(path) as name:
        return os.listdir(name)


@export("io.gfile.walk")
def walk(
    top: Any, topdown: bool = True, onerror: Callable[[errors.OpError], Any] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    def report(error: OSError) -> None:
        if onerror is not None:
            onerror(errors.NotFoundError(None, None, f"{error.filename}; {error.strerror}"))

    return os.walk(local_path(top), topdown, report, followlinks=True)


@export("io.gfile.mkdir")
def mkdir(path: Any) -> None:
    with accessing(path) as name:
        if not os.path.isdir(name):
            os.mkdir(name)


@export("io.gfile.makedirs")
def makedirs(path: Any) -> None:
    with accessing(path) as name:
        os.makedirs(name or ".", exist_ok=True)


@export("io.gfile.remove")
def remove(path: Any) -> None:
    with accessing(path) as name:
        os.remove(name)


@export("io.gfile.rmtree")
def rmtree(path: Any) -> None:
    with accessing(path) as name:
        if os.path.isdir(name) and not os.path.islink(name):
            shutil.rmtree(name)
        else:
            os.remove(name)


def _check_destination(dst: Any, overwrite: bool) -> None:
    if not overwrite and exists(dst):
        reason = f"{os.fsdecode(dst)} already exists. Pass overwrite=True to replace it."
        raise errors.AlreadyExistsError(None, None, reason)


@export("io.gfile.copy")
def copy(src: Any, dst: Any, overwrite: bool = False) -> None:
    _check_destination(dst, overwrite)
    with accessing(src) as name, open(name, "rb") as source, replacing(dst) as target:
        shutil.copyfileobj(source, target)


@export("io.gfile.rename")
def rename(src: Any, dst: Any, overwrite: bool = False) -> None:
    _check_destination(dst, overwrite)
    stat(src)
    with accessing(dst) as name:
        os.replace(local_path(src), name)


@export("io.gfile.get_registered_schemes")
def get_registered_schemes() -> list[str]:
    return ["", "file"]


@export("io.read_file")
def read_file(filename: Any, name: Any = None) -> Tensor:
    return raw.ReadFile(path_to_str(filename))


@export("io.write_file")
def write_file(filename: Any, contents: Any, name: Any = None) -> None:
    """Replaces the file in one step, and makes its directory if need be."""
    raw.WriteFile(path_to_str(filename), contents)


@export("io.matching_files")
def matching_files(pattern: Any, name: Any = None) -> Tensor:
    return raw.MatchingFiles(path_to_str(pattern))


@export("io.match_filenames_once")
def match_filenames_once(pattern: Any, name: Any = None) -> Variable:
    return Variable(matching_files(pattern), trainable=False, name=name)
