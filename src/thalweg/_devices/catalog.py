"""Finds the plugins, by entry point or as C libraries, and the devices that each has here."""

from __future__ import annotations

import importlib
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial

from thalweg._core.errors import AlreadyExistsError
from thalweg._devices.interface import VERSION, Device, Plugin, Unavailable

_GROUP = "thalweg.devices"
_CHOICE = "THALWEG_PLUGINS"
_LIBRARY_PATH = "TF_PLUGGABLE_DEVICE_LIBRARY_PATH"
# It makes a plugin of a library, and is found by name as any plugin is.
HOST_OF_LIBRARIES = "thalweg._capi.plugins.loading"
# Earlier ones are preferred, and installed plugins come before them all.
_BUILT_IN: tuple[str, ...] = ("cuda", "rocm", "opencl")


@dataclass
class Entry:
    """A plugin, with its devices or the reason why it has none."""

    name: str
    plugin: Plugin | None = None
    devices: list[Device] = field(default_factory=list)
    absence: str = ""


def _built_in(name: str) -> type[Plugin]:
    return importlib.import_module(f"thalweg._devices.{name}").PLUGIN


def libraries_at(place: str) -> list[str]:
    if not os.path.isdir(place):
        return [place]
    names = (name for name in os.listdir(place) if re.search(r"\.so(\.\d+)*$", name))
    return [os.path.join(place, name) for name in sorted(names)]


@cache
def libraries() -> list[str]:
    """The files of the C plugins."""
    installed = (os.path.join(folder, "tensorflow-plugins") for folder in sys.path)
    places = [x for x in installed if "-packages" in x and os.path.isdir(x)]
    places += filter(None, os.environ.get(_LIBRARY_PATH, "").split(os.pathsep))
    found = {os.path.realpath(path): path for place in places for path in libraries_at(place)}
    return list(found.values())


def _loader_for(path: str) -> tuple[str, Callable[[], type[Plugin]]]:
    name = os.path.basename(path).partition(".so")[0]
    return name, lambda: importlib.import_module(HOST_OF_LIBRARIES).plugin_in(path)


def _skip(entry: Entry, reason: str) -> None:
    entry.plugin, entry.absence = None, reason
    warnings.warn(f"The device plugin '{entry.name}' is skipped: {reason}", stacklevel=2)


def _fault(kind: type[Plugin]) -> str | None:
    if kind.version > VERSION:
        needs = f"it needs version {kind.version} of the plugin interface"
        return f"{needs}, and this Thalweg has {VERSION}. Upgrade Thalweg."
    if not re.fullmatch(r"[A-Z][A-Z_]*", kind.type) or kind.type == "CPU":
        return f"its type must be in capitals, and not CPU, but is {kind.type!r}."
    return None if getattr(kind, "subtype", "") else "it has no subtype."


def _loaded(name: str, load: Callable[[], type[Plugin]]) -> Entry:
    entry = Entry(name)
    try:
        kind = load()
        fault = _fault(kind)
        entry.plugin = None if fault else kind()
    except Unavailable as error:
        fault, entry.absence = None, str(error)
    except Exception as error:
        fault = f"loading it raised {type(error).__name__}: {error}"
    if fault:
        _skip(entry, fault)
    return entry


def _ask_for_devices(entry: Entry, plugin: Plugin) -> None:
    try:
        entry.devices = list(plugin.devices())
        entry.absence = "" if entry.devices else "it found no device."
    except Unavailable as error:
        entry.absence = str(error)
    except Exception as error:
        _skip(entry, f"listing its devices raised {type(error).__name__}: {error}")


def _chosen() -> list[str] | None:
    choice = os.environ.get(_CHOICE)
    return None if choice is None else choice.replace(",", " ").split()


def _entries(loaders: Iterable[tuple[str, Callable[[], type[Plugin]]]]) -> list[Entry]:
    chosen = _chosen()
    return [
        _loaded(name, load)
        if chosen is None or name in chosen
        else Entry(name, absence=f"{_CHOICE} leaves it out.")
        for name, load in loaders
    ]


@cache
def entries() -> list[Entry]:
    from importlib.metadata import entry_points

    points = sorted(entry_points(group=_GROUP), key=lambda point: point.name)
    installed = _entries([*((x.name, x.load) for x in points), *map(_loader_for, libraries())])
    owners: dict[str, Entry] = {}
    for entry in installed:
        if entry.plugin and owners.setdefault(entry.plugin.type, entry) is not entry:
            first = owners[entry.plugin.type].name
            reason = (
                f"The device plugins '{first}' and '{entry.name}' both have the type "
                f"{entry.plugin.type}. Name the plugins to be used, as in {_CHOICE}={first}."
            )
            raise AlreadyExistsError(None, None, reason)
    found = installed + _entries((name, partial(_built_in, name)) for name in _BUILT_IN)
    for entry in found:
        plugin = entry.plugin
        if plugin is not None and owners.get(plugin.type, entry) is not entry:
            entry.absence = f"'{owners[plugin.type].name}' takes its place as the {plugin.type}."
        elif plugin is not None:
            _ask_for_devices(entry, plugin)
            if entry.devices:
                owners[plugin.type] = entry
    for name in _chosen() or ():
        if all(entry.name != name for entry in found):
            found.append(Entry(name))
            _skip(found[-1], f"{_CHOICE} names it, but it is not installed.")
    return found


def add_library(path: str) -> Entry | None:
    """For a C plugin that the program loads by name. None, if it is known already."""
    entry = _loaded(*_loader_for(path))
    if entry.plugin is None:
        return None
    for other in entries():
        if other.plugin and other.devices and other.plugin.type == entry.plugin.type:
            if other.name == entry.name:
                return None
            reason = (
                f"'{other.name}' is the {entry.plugin.type} already. Leave it out of {_CHOICE}."
            )
            raise AlreadyExistsError(None, None, reason)
    _ask_for_devices(entry, entry.plugin)
    entries().insert(0, entry)
    return entry
