"""Runs seeded random programs on every route, and reports each mismatch."""

import argparse
import faulthandler
import multiprocessing
import sys
import time
from collections import Counter

import thalweg

thalweg.install()

from fuzz.generation import generate  # noqa: E402
from fuzz.peer import Peer  # noqa: E402
from fuzz.routes import ROUTES  # noqa: E402
from fuzz.shrinking import report  # noqa: E402
from fuzz.slopes import Inapplicable  # noqa: E402

# A route takes the seeds that this number divides. The costly ones take fewer.
_EVERY = {"traced": 1, "compiled": 1, "tensorflow": 1, "slopes": 1, "saved": 7, "lazy": 11}
_EVERY |= {"reference": 13, "passes-off": 29, "opencl": 97}
_GUARDED_EVERY = 31


def _work(seeds, every, peer, pipe):
    """Tells the parent what it starts, since a kernel that strays ends this process."""
    faulthandler.enable()
    routes = ROUTES | {"tensorflow": Peer(peer)}
    for seed in seeds:
        names = [name for name, period in every.items() if seed % period == 0]
        pipe.send((seed, "eager", None, ""))
        program, expected = generate(seed)
        pipe.send((seed, "eager", "agreed", ""))
        for name in names:
            pipe.send((seed, name, None, program.script))
            try:
                is_wrong = routes[name](program, expected)
            except Inapplicable:
                pipe.send((seed, name, "could not judge", ""))
                continue
            text = report(name, routes[name], program) if is_wrong else ""
            pipe.send((seed, name, "differed" if is_wrong else "agreed", text))


def _events(seeds, every, peer):
    """Each seed and route, with its verdict, its report and the seconds that it took."""
    context = multiprocessing.get_context("fork")
    while seeds:
        ours, theirs = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(seeds, every, peer, theirs), daemon=True)
        worker.start()
        theirs.close()
        try:
            while True:
                start = time.monotonic()
                seed, name, verdict, text = ours.recv()
                if verdict:
                    yield seed, name, verdict, text, time.monotonic() - start
        except EOFError:
            worker.join()
        if worker.exitcode:
            yield seed, name, "differed", f"{name}: ended with {worker.exitcode}\n\n{text}", 0
        seeds = range(seed + 1, seeds.stop)


def _periods(arguments):
    every = {name: _EVERY.get(name, _GUARDED_EVERY) for name in [*ROUTES, "tensorflow"]}
    given = {name: int(n or 1) for name, _, n in (x.partition("=") for x in arguments.routes)}
    if unknown := set(given) - set(every):
        sys.exit(f"There is no route {min(unknown)}. Choose from: {', '.join(every)}.")
    every = given if arguments.only else every | given
    if not arguments.peer:
        every.pop("tensorflow", None)
    return {name: period for name, period in every.items() if period}


def main():
    parser = argparse.ArgumentParser("fuzz", description=__doc__)
    parser.add_argument("routes", nargs="*", metavar="ROUTE=N", help="every Nth seed; 0 for none")
    parser.add_argument("--only", action="store_true", help="no routes but those named")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--peer", help="a Python that has TensorFlow")
    arguments = parser.parse_args()
    every = _periods(arguments)
    seeds = range(arguments.first, arguments.first + arguments.count)
    counts, seconds = Counter(), Counter()
    for seed, name, verdict, text, duration in _events(seeds, every, arguments.peer):
        counts[name, verdict] += 1
        seconds[name] += duration
        if text:
            print(f"# Seed {seed}, {text}", flush=True)
    print(f"Seeds {seeds.start} to {seeds.stop - 1}")
    for name, period in {"eager": 1, **every}.items():
        verdicts = [f"{counts[name, x]:6} {x}" for x in ("agreed", "differed", "could not judge")]
        print(f"{name:11} every {period:3}: {', '.join(verdicts)}, {seconds[name]:5.0f} s")
    return int(any(verdict == "differed" for _, verdict in counts))


if __name__ == "__main__":
    sys.exit(main())
