"""The `thalweg` command."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from thalweg._bridges.importer import install


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"thalweg {version('thalweg')}")
        parser.exit()


def _count(text: str, least: int = 1) -> int:
    if not text.isdecimal() or int(text) < least:
        wanted = "a positive number" if least else "a number from 0"
        raise argparse.ArgumentTypeError(f"expected {wanted}, but got {text!r}")
    return int(text)


def _shard(text: str) -> slice:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise argparse.ArgumentTypeError(f"expected I/N with I from 1 to N, but got {text!r}")
    return slice(int(index) - 1, None, int(count))


def _parser() -> argparse.ArgumentParser:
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
    run.set_defaults(action=partial(_run, run))

    devices = commands.add_parser("devices", help="list the devices, and say why others are absent")
    devices.set_defaults(action=_devices)

    conformance = commands.add_parser(
        "conformance", help="compare every op and gradient on a device with the NumPy reference"
    )
    conformance.add_argument("device", metavar="DEVICE", help="a device, such as CPU or GPU:1")
    conformance.add_argument(
        "--only",
        metavar="PATTERN",
        nargs="+",
        default=(),
        help="run the cases whose name, family/case/dtypes, holds a pattern such as 'conv*halves'",
    )
    conformance.add_argument(
        "--shard",
        metavar="I/N",
        type=_shard,
        default=slice(None),
        help="run every Nth case, starting at the Ith",
    )
    conformance.add_argument(
        "--jobs", metavar="N", type=_count, default=1, help="run in N processes"
    )
    conformance.set_defaults(action=partial(_conformance, conformance))
    capi = commands.add_parser("capi", help="build libtensorflow and its headers, for C programs")
    capi.add_argument("--out", metavar="DIR", required=True, help="gets `lib` and `include`")
    capi.set_defaults(action=_capi)
    _add_model_commands(commands)
    _add_launch(commands)
    return parser


def _add_launch(commands: Any) -> None:
    launch = commands.add_parser(
        "launch", help="run a program in several workers, on this machine or on a Ray cluster"
    )
    from_zero = partial(_count, least=0)
    launch.add_argument("--workers", metavar="N", type=_count, required=True, help="how many")
    launch.add_argument(
        "--ps", metavar="N", type=from_zero, default=0, help="add N parameter servers and a chief"
    )
    launch.add_argument("--gpus", metavar="N", type=from_zero, default=0, help="for each worker")
    launch.add_argument("--address", metavar="HOST:PORT", help="that of a Ray cluster's head")
    launch.add_argument(
        "--max-restarts",
        metavar="K",
        type=from_zero,
        default=0,
        help="start again after up to K failures",
    )
    launch.add_argument("script", metavar="SCRIPT", help="the program")
    launch.add_argument("arguments", metavar="ARGS", nargs=argparse.REMAINDER, help="its arguments")
    launch.set_defaults(action=partial(_launch, launch))


def _add_model_commands(commands: Any) -> None:
    inspect = commands.add_parser(
        "inspect", help="list the signatures, variables and ops of a model, graph or checkpoint"
    )
    inspect.add_argument(
        "path", metavar="PATH", help="a SavedModel, a .pb, .pbtxt or .meta file, or a checkpoint"
    )
    inspect.add_argument("--svg", metavar="FILE", help="draw a signature, or the graph, in FILE")
    inspect.set_defaults(action=_inspect)

    predict = commands.add_parser("predict", help="run a SavedModel's signature on NumPy files")
    predict.add_argument("model", metavar="MODEL", help="a SavedModel's folder")
    predict.add_argument(
        "inputs", metavar="INPUT", nargs="*", help="FILE.npy, NAME=FILE.npy or FILE.npz"
    )
    predict.add_argument("-o", "--output", metavar="FILE", help="write a .npz or .npy file")
    predict.set_defaults(action=_predict)
    for command in (inspect, predict, _add_compile(commands)):
        command.add_argument("--signature", metavar="NAME", help="by default, serving_default")
        command.add_argument(
            "--tags", type=lambda text: text.split(","), help="those of one graph, with commas"
        )


def _add_compile(commands: Any) -> Any:
    build = commands.add_parser("compile", help="build a model as a static library and a C header")
    build.add_argument("model", metavar="MODEL", help="a SavedModel's folder, or a frozen graph")
    build.add_argument(
        "inputs", metavar="INPUT", nargs="*", help="SHAPE or NAME=SHAPE, as in image=1,28,28,1"
    )
    build.add_argument(
        "--target",
        metavar="TRIPLE",
        default="host",
        help="host (the default), a triple such as aarch64-linux-gnu, or one of Android's ABIs",
    )
    build.add_argument("--name", required=True, help="starts the names of the files and symbols")
    build.add_argument("--out", metavar="DIR", required=True, help="gets NAME.h and libNAME.a")
    build.add_argument("--cpu", help="for x86-64 Linux, the instructions: avx512, avx2 or sse")
    build.add_argument(
        "--fetch",
        metavar="TENSOR",
        action="append",
        help="an output of a frozen graph, which may be repeated. By default, its last nodes",
    )
    build.set_defaults(action=_compile)
    return build


def _is_writable(path: str) -> bool:
    return os.access(os.path.dirname(path), os.W_OK) and not os.path.isdir(path)


@contextmanager
def _profiling(path: str) -> Iterator[None]:
    from thalweg._formats.files import replacing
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


def _run(run: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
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
    if not sys.flags.safe_path:
        # As under `python`, the program's own folder is searched first.
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(target))
    with nullcontext() if arguments.profile is None else _profiling(arguments.profile):
        if is_module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            # AutoGraph must still find the source after the program has changed the folder.
            runpy.run_path(str(Path(target).absolute()), run_name="__main__")


@contextmanager
def _without_traceback() -> Iterator[None]:
    from thalweg._core.errors import OpError

    try:
        yield
    except (OpError, ImportError, OSError, ValueError, RuntimeError) as error:
        sys.exit(str(error))


def _devices(arguments: argparse.Namespace) -> None:
    from thalweg._runtime.inventory import inventory

    with _without_traceback():
        print(inventory())


def _capi(arguments: argparse.Namespace) -> None:
    from thalweg._capi.building import build_library

    with _without_traceback():
        build_library(arguments.out)


def _inspect(arguments: argparse.Namespace) -> None:
    from thalweg._commands.inspection import Inspection

    if arguments.signature is not None and arguments.svg is None:
        sys.exit("--signature chooses what to draw. Add --svg FILE, or leave it out.")
    with _without_traceback():
        inspection = Inspection(arguments.path, arguments.tags)
        print("\n".join(inspection.lines))
        if arguments.svg is not None:
            inspection.draw(arguments.signature, arguments.svg)


def _predict(arguments: argparse.Namespace) -> None:
    from thalweg._commands.prediction import predict

    with _without_traceback():
        given = arguments.signature, arguments.tags, arguments.output
        predict(arguments.model, arguments.inputs, *given)


def _compile(arguments: argparse.Namespace) -> None:
    from thalweg._aot.library import build
    from thalweg._aot.targets import target_named
    from thalweg._commands.compiling import call_of

    with _without_traceback():
        target = target_named(arguments.target, arguments.cpu)
        given = arguments.signature, arguments.tags, arguments.fetch
        call = call_of(arguments.model, arguments.inputs, *given)
        print(build(call, target, arguments.name, arguments.out))


def _launch(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    from thalweg._commands.launch import Job, launch

    if not os.path.exists(arguments.script):
        parser.error(f"cannot open {arguments.script!r}: there is no such file")
    program = [arguments.script, *arguments.arguments]
    sizes = arguments.workers, arguments.ps, arguments.gpus
    with _without_traceback():
        sys.exit(launch(Job(program, *sizes, arguments.address, arguments.max_restarts)))


def _conformance(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    from thalweg._conformance import report, suite

    try:
        device = suite.full_device_name(arguments.device)
    except LookupError as error:
        parser.error(str(error))
    chosen = list(suite.cases(arguments.only))[arguments.shard]
    if not chosen:
        parser.error("no case matches --only and --shard")
    if not report.run_and_report(chosen, device, arguments.jobs):
        sys.exit(1)


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if rest and (not hasattr(arguments, "inputs") or any(x.startswith("-") for x in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        # Before Python 3.12, argparse misses inputs that come after an option.
        arguments.inputs += rest
    arguments.action(arguments)
