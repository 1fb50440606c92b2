"""What the command prints: a progress bar, the cases that went wrong, and a table by family."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import get_args

from tqdm import tqdm

from thalweg._conformance.case import Case
from thalweg._conformance.suite import outcomes
from thalweg._conformance.trial import Outcome, Verdict

_VERDICTS = get_args(Verdict)


def _table(finished: dict[Case, Outcome]) -> str:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for case, outcome in finished.items():
        counts[case.family][outcome.verdict] += 1
    rows = [*sorted(counts.items()), ("total", sum(counts.values(), Counter[str]()))]
    lines = [("family", *_VERDICTS)]
    lines += [(family, *(count[verdict] for verdict in _VERDICTS)) for family, count in rows]
    return "\n".join("{:<16}{:>8}{:>8}{:>11}".format(*line) for line in lines)


def run_and_report(chosen: Sequence[Case], device: str, jobs: int) -> bool:
    """Returns whether the device conforms."""
    finished = {}
    progress = tqdm(outcomes(chosen, device, jobs), device, len(chosen), unit="case", disable=None)
    for case, outcome in progress:
        finished[case] = outcome
        if not outcome.is_acceptable:
            # At once, so that a run that is cut short still tells what it found.
            with tqdm.external_write_mode():
                print(f"{case.name} {outcome.verdict}: {outcome.detail}", flush=True)
    print(_table(finished))
    excused = sum(outcome.is_excused for outcome in finished.values())
    if excused:
        print(f"Of those that fell back, {excused} hold an op that always stays on the host.")
    faulty = [case for case in chosen if not finished[case].is_acceptable]
    for case in faulty:
        print(f"{finished[case].verdict.upper()} {case.name}")
    return not faulty
