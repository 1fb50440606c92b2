"""`tf.DeviceSpec`."""

from __future__ import annotations

import dataclasses
import re
from typing import Any, Self

from thalweg._api.exports import export
from thalweg._runtime.device_scopes import parsed


@export("DeviceSpec")
@dataclasses.dataclass(frozen=True)
class DeviceSpec:
    """A device's name in parts, of which any may be left open.

    >>> tf.DeviceSpec.from_string("/job:worker/gpu:1").replace(task=2).to_string()
    '/job:worker/task:2/device:GPU:1'
    """

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    device_type: str | None = None
    device_index: int | None = None

    def __post_init__(self) -> None:
        if self.device_type in ("cpu", "gpu"):
            object.__setattr__(self, "device_type", self.device_type.upper())

    @classmethod
    def from_string(cls, spec: str | None) -> Self:
        job, task, kind, index = parsed(spec)
        replica = re.search(r"/replica:(\d+)", spec or "")
        return cls(job, int(replica[1]) if replica else None, task, kind, index)

    parse_from_string = from_string

    def to_string(self) -> str:
        places = {"job": self.job, "replica": self.replica, "task": self.task}
        text = "".join(f"/{key}:{value}" for key, value in places.items() if value is not None)
        index = "*" if self.device_index is None else self.device_index
        return text if self.device_type is None else f"{text}/device:{self.device_type}:{index}"

    def replace(self, **kwargs: Any) -> Self:
        return dataclasses.replace(self, **kwargs)

    def make_merged_spec(self, dev: DeviceSpec) -> Self:
        """The parts that `dev` has take the place of these."""
        return self.replace(**{key: value for key, value in vars(dev).items() if value is not None})
