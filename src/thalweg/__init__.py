"""Thalweg: a TensorFlow that a person can read.

`import thalweg as tf` gives TensorFlow's API. Beyond that there are `install`, `explain`,
`aot`, `options` and `statistics`. Names load on first use.
"""

from typing import Any

# The level of TensorFlow's API. The package's own version is in its metadata.
__version__ = "2.21.0"


def __getattr__(name: str) -> Any:
    is_private_file = name[0] == "_" and name[1:].islower() and not name.endswith("__")
    if name in ("plugin", "torch") or is_private_file:
        # The import system asks for a file by name before it imports it.
        raise AttributeError(name)
    from thalweg._bridges import modules

    globals()[name] = value = modules.resolve("", name)
    return value


def __dir__() -> list[str]:
    from thalweg._bridges import modules

    return modules.names_in("")


def _serve_submodules() -> None:
    from thalweg._bridges import importer

    importer.serve("thalweg")


_serve_submodules()
