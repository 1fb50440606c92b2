"""CRC-32C, as TensorFlow's files store it."""

from __future__ import annotations

from typing import Any

import google_crc32c


def extended(checksum: int, data: Any) -> int:
    """`data` is bytes, or a flat array of them."""
    return google_crc32c.extend(checksum, data)


def masked(checksum: int) -> int:
    """What is stored is scrambled, since a checksum over data that holds its own is weak."""
    return (((checksum >> 15) | (checksum << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def masked_checksum(data: Any) -> int:
    return masked(extended(0, data))
