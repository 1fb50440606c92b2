"""How many threads can run at once."""

from __future__ import annotations

import math
import os
from pathlib import Path

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def schedulable_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processor_count() -> int:
    """Those that the process may run on, or fewer if its container has less time than that."""
    count = schedulable_count()
    try:
        quota, period = _CPU_QUOTA.read_text().split()
    except OSError:
        return count
    return count if quota == "max" else min(count, math.ceil(int(quota) / int(period)))
