"""Replaces several files at once, so that a reader finds all the old ones or all the new ones.

No call renames two files. So each file is first made a symbolic link to its own old content, by
way of one link that they all share. Turning that one link to the new contents is the moment of
change. Then each file takes the place of its link.
"""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NO_LINKS = frozenset({errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EXDEV})


def files_under(folder: Path) -> list[str]:
    """Paths from `folder`. A link counts as a file, even one that leads nowhere."""
    walked = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sorted(str(path.relative_to(folder)) for path in walked)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _stage_prefix(key_file: str) -> str:
    return f".saving-{hashlib.sha256(os.fsencode(key_file)).hexdigest()[:12]}-"


class _Change:
    """The stage holds the `new` files, second names of the `old` ones, and the shared link."""

    def __init__(self, stage: Path) -> None:
        self.folder, self.stage = stage.parent, stage
        self.new, self.old, self.current = (stage / x for x in ("new", "old", "current"))

    def _link(self, target: str, path: Path) -> None:
        os.symlink(target, self.stage / "link")
        os.replace(self.stage / "link", path)

    def keep(self, names: Collection[str]) -> bool:
        """Gives the old contents a second name, if the file system has links."""
        try:
            for name in names:
                (self.old / name).parent.mkdir(parents=True, exist_ok=True)
                os.link((self.folder / name).resolve(), self.old / name)
            self._link("old", self.current)
            _sync(self.stage)
        except OSError as error:
            if error.errno not in _NO_LINKS:
                raise
            return False
        return True

    def switch(self, names: Collection[str]) -> None:
        for name in names:
            path = self.folder / name
            self._link(os.path.relpath(self.current / name, path.parent.resolve()), path)
        for parent in {(self.folder / name).parent for name in names}:
            _sync(parent)
        self._link("new", self.current)
        _sync(self.stage)

    def finish(self) -> None:
        """Makes plain files of the links, whichever contents they lead to, and clears the stage.

        It goes by what is on the disk, so it also finishes a change that was killed.
        """
        for name in {*files_under(self.old), *files_under(self.new)}:
            path = self.folder / name
            if not path.is_symlink() or self.stage.name not in path.readlink().parts:
                continue
            if (self.current / name).exists():
                os.replace(self.current / name, path)
            else:
                path.unlink()
            _sync(path.parent)
        shutil.rmtree(self.stage)

    def rename_in_turn(self, names: Collection[str], old: Collection[str], key_file: str) -> None:
        for name in sorted(names, key=key_file.__eq__):
            os.replace(self.new / name, self.folder / name)
            _sync((self.folder / name).parent)
        for name in set(old).difference(names):
            (self.folder / name).unlink()


def discard_leftovers(folder: str, key_file: str) -> None:
    """Clears up after killed changes. What a reader finds stays as it is."""
    for name in os.listdir(folder):
        if name.startswith(_stage_prefix(key_file)):
            _Change(Path(folder, name).resolve()).finish()


@contextmanager
def replacing_together(folder: str, key_file: str, old: Collection[str]) -> Iterator[str]:
    """Yields an empty folder, whose files then take the place of the `old` ones in `folder`.

    A reader starts with `key_file`. While there is none, it is enough to move that in last.
    """
    os.makedirs(folder, exist_ok=True)
    # This comes first, since the new files may need the space.
    discard_leftovers(folder, key_file)
    change = _Change(Path(folder).resolve() / f"{_stage_prefix(key_file)}{os.urandom(6).hex()}")
    try:
        change.new.mkdir(parents=True)
        yield str(change.new)
        names = files_under(change.new)
        for name in names:
            _sync(change.new / name)
            (change.folder / name).parent.mkdir(parents=True, exist_ok=True)
        present = {name for name in {*old, *names} if (change.folder / name).exists()}
        touched = sorted(present.union(names))
        # An old file with no successor may be what readers start with, such as a graph as text.
        is_read = key_file in present or not present.issubset(names)
        if is_read and len(touched) > 1 and change.keep(present):
            change.switch(touched)
        else:
            change.rename_in_turn(names, present, key_file)
    except BaseException:
        # If even this fails, the links stay, and they still lead to one whole state.
        with suppress(OSError):
            change.finish()
        raise
    change.finish()


def write_file(path: str, data: bytes) -> None:
    """Replaces one file, durably."""
    folder, name = os.path.split(path)
    with replacing_together(folder or ".", name, ()) as staging:
        Path(staging, name).write_bytes(data)
