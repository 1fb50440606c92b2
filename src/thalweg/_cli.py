"""The `thalweg` command."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
from collections.abc import Sequence

from thalweg._bridges.importer import install


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"thalweg {version('thalweg')}")
        parser.exit()


def _parsers() -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    parser = argparse.ArgumentParser(prog="thalweg", description="Runs TensorFlow programs.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        usage="thalweg run (SCRIPT | -m MODULE) [ARGS ...]",
        help="run a program with `import tensorflow` giving Thalweg",
    )
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    run.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")
    return parser, run


def main(argv: Sequence[str] | None = None) -> None:
    parser, run = _parsers()
    arguments = parser.parse_args(argv)
    is_module = arguments.module is not None
    sys.argv = [*(arguments.module or ()), *arguments.script]
    if not sys.argv:
        run.error("name a script, or a module after -m")
    target = sys.argv[0]
    if not is_module and not os.path.exists(target):
        run.error(f"cannot open {target!r}: there is no such file")
    install()
    # As under `python`, the program's own folder is searched first.
    sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(target))
    if is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(target, run_name="__main__")
