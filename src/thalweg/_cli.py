"""The `thalweg` command."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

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
        usage="thalweg run [--profile FILE] (SCRIPT | -m MODULE) [ARGS ...]",
        help="run a program with `import tensorflow` giving Thalweg",
    )
    run.add_argument(
        "--profile",
        metavar="FILE",
        help="print a table of the kernels' times at the end, and write a Perfetto trace to FILE",
    )
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    run.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")
    return parser, run


def _is_writable(path: str) -> bool:
    return os.access(os.path.dirname(path), os.W_OK) and not os.path.isdir(path)


@contextmanager
def _profiling(path: str) -> Iterator[None]:
    from thalweg._ops.files import replacing
    from thalweg._runtime import profiler

    # The program may change the current folder.
    path = os.path.abspath(path)
    profile = profiler.current = profiler.Profile()
    try:
        yield
    finally:
        print(profile.table(), file=sys.stderr)
        with replacing(path) as file:
            file.write(profile.trace().encode())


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
    if arguments.profile is not None and not _is_writable(os.path.abspath(arguments.profile)):
        run.error(f"cannot write the profile to {arguments.profile!r}")
    install()
    # As under `python`, the program's own folder is searched first.
    sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(target))
    with nullcontext() if arguments.profile is None else _profiling(arguments.profile):
        if is_module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(target, run_name="__main__")
