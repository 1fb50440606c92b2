"""Chooses cases, and runs them in this process or in several."""

from __future__ import annotations

import importlib
import multiprocessing
import pkgutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from fnmatch import fnmatchcase
from functools import cache

import thalweg as tf
from thalweg._conformance import families
from thalweg._conformance.case import Case, expand
from thalweg._conformance.trial import Outcome, run_case


@cache
def _by_name() -> dict[str, Case]:
    found: dict[str, Case] = {}
    for module in pkgutil.iter_modules(families.__path__):
        table = importlib.import_module(f"{families.__name__}.{module.name}").TABLE
        found |= {case.name: case for case in expand(module.name, table)}
    return found


def cases(patterns: Sequence[str] = ()) -> Iterator[Case]:
    """Every case, or those with one of the shell-style patterns somewhere in their name."""
    for name, case in _by_name().items():
        if not patterns or any(fnmatchcase(name.lower(), f"*{p.lower()}*") for p in patterns):
            yield case


def full_device_name(name: str) -> str:
    """The logical device that `name`, such as "gpu" or "/device:GPU:1", stands for."""
    short = name.upper().removeprefix("/").removeprefix("DEVICE:")
    known = {each.name.split("device:")[-1]: each.name for each in tf.config.list_logical_devices()}
    found = known.get(short) or known.get(f"{short}:0")
    if found is None:
        raise LookupError(f"there is no device {name!r}. Choose from: {', '.join(known)}")
    return found


def _run_named(name: str, device: str) -> Outcome:
    return run_case(_by_name()[name], device)


def outcomes(chosen: Sequence[Case], device: str, jobs: int) -> Iterator[tuple[Case, Outcome]]:
    """Each case with its outcome, as it finishes."""
    if jobs == 1:
        yield from ((case, run_case(case, device)) for case in chosen)
        return
    # A forked child would inherit a driver's state, which it cannot use.
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))
    try:
        futures = {pool.submit(_run_named, case.name, device): case for case in chosen}
        for future in as_completed(futures):
            try:
                yield futures[future], future.result()
            except BrokenProcessPool:
                yield futures[future], Outcome("failed", "a worker died before this case ended")
    finally:
        pool.shutdown(cancel_futures=True)
