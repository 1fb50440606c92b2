"""Which releases of PyTorch the bridge works with."""

from __future__ import annotations

import re

OLDEST, NEWEST = (2, 10), (2, 14)


def require_supported() -> None:
    try:
        import torch
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ModuleNotFoundError(
            "thalweg.torch needs PyTorch. Install Thalweg with its extra: thalweg[torch].",
            name="torch",
        ) from None
    release = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    if not OLDEST <= release <= NEWEST:
        oldest, newest = (".".join(map(str, each)) for each in (OLDEST, NEWEST))
        raise ImportError(
            f"Thalweg works with PyTorch {oldest} to {newest}, but {torch.__version__} is "
            f"installed. Install one of those: pip install 'torch=={newest}.*'."
        )
