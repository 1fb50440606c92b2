"""What `thalweg devices` prints."""

from __future__ import annotations

import os
import platform
from collections.abc import Sequence

from thalweg._core import settings
from thalweg._devices import catalog, machine
from thalweg._runtime import placement


def _in_gibibytes(size: int | None) -> str:
    return "unknown" if size is None else f"{size / 2**30:.1f} GiB"


def _row(each: machine.Logical) -> list[str]:
    device = each.whole.device
    if device is None:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        return [each.name, "LLVM", platform.machine(), _in_gibibytes(memory)]
    name = str(device.details.get("device_name", ""))
    return [each.name, each.whole.subtype, name, _in_gibibytes(device.capacity)]


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def inventory() -> str:
    devices, asked = machine.logical(), settings.current().device
    is_missing = asked not in (*devices, *settings.DEVICES)
    default = "" if is_missing else placement.name_of(None).removeprefix(machine.PREFIX)
    rows = [[*_row(each), "default" if name == default else ""] for name, each in devices.items()]
    lines = _table([["Device", "Subtype", "Name", "Memory", ""], *rows])
    absent = [[entry.name, entry.absence] for entry in catalog.entries() if not entry.devices]
    if absent:
        lines += ["", *_table([["Plugin", "Why it has no device"], *absent])]
    if is_missing:
        lines += ["", f"THALWEG_DEVICE asks for {asked}, which is not among them."]
    return "\n".join(lines)
