"""`tf.data.Options`. With one worker and one order of elements, all of them are hints."""

from __future__ import annotations

import enum
from types import SimpleNamespace


class AutoShardPolicy(enum.IntEnum):
    OFF = -1
    AUTO = 0
    FILE = 1
    DATA = 2
    HINT = 3


class ExternalStatePolicy(enum.Enum):
    WARN = 0
    IGNORE = 1
    FAIL = 2


class Options:
    def __init__(self) -> None:
        self.deterministic: bool | None = None
        self.experimental_external_state_policy: ExternalStatePolicy | None = None
        self.autotune = SimpleNamespace()
        self.threading = SimpleNamespace()
        self.experimental_optimization = SimpleNamespace()
        self.experimental_distribute = SimpleNamespace(auto_shard_policy=AutoShardPolicy.AUTO)
