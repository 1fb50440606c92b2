"""What every call between tasks needs: the libraries, the token, and a time limit."""

from __future__ import annotations

import importlib
import math
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from thalweg._core.errors import FailedPreconditionError

_LONGEST_SILENCE = 30.0
TOKEN_ADVICE = (
    "Every machine needs the same token: copy ~/.ray/auth_token to each, or set RAY_AUTH_TOKEN."
)


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"A cluster needs {error.name}. Install Thalweg with its extra: thalweg[distributed]."
        ) from None


def time_limit(given: float | None = None) -> float:
    """The seconds for which a task waits for another that is alive, or has not started yet."""
    text = os.environ.get("THALWEG_TIMEOUT", "600") if given is None else given
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    name = "THALWEG_TIMEOUT" if given is None else "A time limit"
    raise ValueError(f"{name} must be a number of seconds, but is {text!r}.")


def silence_limit() -> float:
    """The seconds after which a task that does not answer at all is taken for dead."""
    return max(1.0, min(_LONGEST_SILENCE, time_limit() / 2))


def _create(path: Path) -> None:
    """Of several tasks that start together, the first one's token is kept."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        draft.write(secrets.token_hex(32))
        draft.flush()
        os.link(draft.name, path)


def token() -> str:
    """Ray's token, from the places where Ray looks. A user's first cluster makes one."""
    if given := os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return given
    named = os.environ.get("RAY_AUTH_TOKEN_PATH")
    path = Path(named or "~/.ray/auth_token").expanduser()
    try:
        if not named and not path.exists():
            _create(path)
        if lines := path.read_text("utf-8-sig").strip().splitlines():
            # Ray reads only one line too.
            return lines[0].strip()
        reason = "the file is empty"
    except (OSError, UnicodeError) as error:
        reason = str(error)
    message = f"There is no token in {path}: {reason}. {TOKEN_ADVICE}"
    raise FailedPreconditionError(None, None, message)
