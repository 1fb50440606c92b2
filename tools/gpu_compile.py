"""Checks the CUDA and ROCm devices on a machine that has no such card.

It holds their tables of foreign functions against the vendors' headers, and compiles every kernel
of the conformance suite with the vendors' compilers. It runs no kernel.
"""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed

import gpu_headers
from gpu_kernels import TARGETS, modules_of
from tqdm import tqdm

from thalweg._cli import _count, _shard
from thalweg._conformance.suite import cases
from thalweg._core.errors import InternalError
from thalweg._devices.gpu.dialects import COMMON
from thalweg._devices.interface import Unavailable

# A compiler takes longer to start than to compile a typical module.
BATCH = 48
SHOWN_LINES = 12
KERNEL_NAME = re.compile(r"^(KERNEL\(\d+\)) k", re.MULTILINE)


def joined(sources):
    """One module with all the functions of several that open alike."""
    opening, _, _ = sources[0].partition(COMMON)
    text = [opening, COMMON]
    for number, source in enumerate(sources):
        body = KERNEL_NAME.sub(rf"\1 m{number}_k", source.removeprefix(opening + COMMON))
        text.append(f"namespace m{number} {{\n{body}}}\n")
    return "".join(text)


def failures(target, sources):
    """The compiler's message for each source that it refuses."""
    _, build, architecture = TARGETS[target]
    try:
        build(joined(sources), architecture)
    except InternalError as error:
        if len(sources) == 1:
            return {sources[0]: error.message}
        middle = len(sources) // 2
        return failures(target, sources[:middle]) | failures(target, sources[middle:])
    return {}


def require_compiler(target):
    hardware, build, architecture = TARGETS[target]
    try:
        build(hardware.dialect.prelude + "KERNEL(64) k0(i32* x) { x[THREAD] = 0; }", architecture)
    except (ImportError, InternalError, OSError, RuntimeError, Unavailable) as error:
        sys.exit(f"There is no compiler for {target}: {error}\n`make gpu-compile` installs it.")


def finished(futures, label, unit):
    return tqdm(as_completed(futures), label, len(futures), unit=unit, disable=None)


def collect(pool, names, options):
    """For each target, each distinct module with a case that has it. Also counts failures."""
    modules, faults = {target: {} for target in options.targets}, 0
    futures = {pool.submit(modules_of, name, options.index_bits): name for name in names}
    for future in finished(futures, "collecting", "case"):
        if error := future.exception():
            faults += 1
            tqdm.write(f"FAILED {futures[future]}: {type(error).__name__}: {error}")
            continue
        sources, is_whole = future.result()
        if not is_whole:
            tqdm.write(f"{futures[future]}: NOT CHECKED past a shape that depends on data")
        for target, found in modules.items():
            found.update(dict.fromkeys(sources[target], futures[future]))
    return modules, faults


def compile_all(pool, modules):
    """How many modules failed, for each target."""
    futures, failed = {}, dict.fromkeys(modules, 0)
    for target, found in modules.items():
        sources = list(found)
        for start in range(0, len(sources), BATCH):
            futures[pool.submit(failures, target, sources[start : start + BATCH])] = target
    for future in finished(futures, "compiling", "batch"):
        target = futures[future]
        for source, message in future.result().items():
            failed[target] += 1
            log = "\n".join(message.splitlines()[:SHOWN_LINES])
            tqdm.write(f"FAILED {modules[target][source]} for {target}: {log}")
    return failed


def check_kernels(names, options):
    """Returns whether all of them compile."""
    for target in options.targets:
        require_compiler(target)
    # hipRTC compiles one module at a time in each process, so threads would not help.
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        modules, faults = collect(pool, names, options)
        failed = compile_all(pool, modules)
    print(f"Collected the kernels of {len(names) - faults} of {len(names)} cases")
    for target, found in modules.items():
        print(f"{target}: {len(found) - failed[target]} of {len(found)} modules compile")
    return not faults and not any(failed.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="PATTERN", nargs="+", default=(), help="of cases")
    parser.add_argument("--shard", metavar="I/N", type=_shard, default=slice(None))
    parser.add_argument("--jobs", metavar="N", type=_count, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--index-bits", type=int, choices=(32, 64), default=32)
    parser.add_argument(
        "--include", metavar="FOLDER", nargs="+", default=(), help="search for headers here first"
    )
    options = parser.parse_args()
    names = [case.name for case in cases(options.only)][options.shard]
    if not names:
        parser.error("no case matches --only and --shard")
    tables_agree = gpu_headers.check_all(options.include)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["THALWEG_CACHE"] = cache
        kernels_compile = check_kernels(names, options)
    sys.exit(not (tables_agree and kernels_compile))


if __name__ == "__main__":
    main()
