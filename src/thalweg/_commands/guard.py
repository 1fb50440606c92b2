"""Cleans up after a process that was killed, and so could not do that itself."""

from __future__ import annotations

import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# The pipe closes when its owner ends, in whatever way.
_SCRIPT = 'read _; kill -9 "$@"; [ -z "$0" ] || rm -rf -- "$0"'


@contextmanager
def guarding(process_ids: Iterable[int], folder: str = "") -> Iterator[None]:
    """If this process dies during the block, so do those. A negative id stands for a group."""
    command = ["/bin/sh", "-c", _SCRIPT, folder, *map(str, process_ids)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as guard:
        try:
            yield
        finally:
            guard.kill()
