"""`tf.data.Options`. Elements always come in one order, so all but the shard policy are hints."""

from __future__ import annotations

import enum
from typing import Any, ClassVar, Self


class AutoShardPolicy(enum.IntEnum):
    OFF = -1
    AUTO = 0
    FILE = 1
    DATA = 2
    HINT = 3


class AutotuneAlgorithm(enum.Enum):
    DEFAULT = 0
    HILL_CLIMB = 1
    GRADIENT_DESCENT = 2
    MAX_PARALLELISM = 3
    STAGE_BASED = 4


class ExternalStatePolicy(enum.Enum):
    WARN = 0
    IGNORE = 1
    FAIL = 2


def _unset(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split())


class _Group:
    """A fixed set of named settings. A default that is a class stands for a group within."""

    _DEFAULTS: ClassVar[dict[str, Any]]
    _ALIASES: ClassVar[dict[str, str]] = {}
    _is_frozen = False

    def __init__(self) -> None:
        for name, default in self._DEFAULTS.items():
            setattr(self, name, default() if isinstance(default, type) else default)

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, self._ALIASES.get(name, name))

    def __setattr__(self, name: str, value: Any) -> None:
        name = self._ALIASES.get(name, name)
        if name not in self._DEFAULTS:
            known = ", ".join(self._DEFAULTS)
            raise AttributeError(f"{type(self).__name__} has no option `{name}`. It has: {known}.")
        if self._is_frozen:
            raise ValueError(
                f"Setting `{name}` on the result of `Dataset.options()` has no effect. Pass new "
                "options to `Dataset.with_options`."
            )
        default = self._DEFAULTS[name]
        kind = default if isinstance(default, type) else type(default)
        if default is not None and not isinstance(value, kind):
            raise TypeError(f"`{name}` must be of type {kind.__name__}, but is {value!r}.")
        vars(self)[name] = value

    def _frozen(self) -> Self:
        for value in vars(self).values():
            if isinstance(value, _Group):
                value._frozen()
        vars(self)["_is_frozen"] = True
        return self

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            getattr(self, name) == getattr(other, name) for name in self._DEFAULTS
        )

    def merge(self, options: Self) -> Self:
        """A copy, in which whatever `options` sets takes precedence."""
        if not isinstance(options, type(self)):
            raise TypeError(f"`options` must be {type(self).__name__}, but is {options!r:.200}.")
        merged = type(self)()
        for name, default in self._DEFAULTS.items():
            own, given = getattr(self, name), getattr(options, name)
            if isinstance(own, _Group):
                setattr(merged, name, own.merge(given))
            else:
                setattr(merged, name, own if given == default else given)
        return merged


class AutotuneOptions(_Group):
    _DEFAULTS = _unset(
        "autotune_algorithm cpu_budget enabled initial_parallelism min_parallelism ram_budget"
    )


class DistributeOptions(_Group):
    _DEFAULTS = _unset("num_devices") | {"auto_shard_policy": AutoShardPolicy.AUTO}


class OptimizationOptions(_Group):
    _DEFAULTS = _unset("""
        apply_default_optimizations filter_fusion filter_parallelization inject_prefetch
        map_and_batch_fusion map_and_filter_fusion map_fusion map_parallelization noop_elimination
        parallel_batch seq_interleave_prefetch shuffle_and_repeat_fusion
    """)


class ThreadingOptions(_Group):
    _DEFAULTS = _unset("max_intra_op_parallelism private_threadpool_size")


class Options(_Group):
    _DEFAULTS = _unset("""
        dataset_name deterministic experimental_external_state_policy experimental_slack
        experimental_symbolic_checkpoint experimental_warm_start framework_type
    """) | {
        "autotune": AutotuneOptions,
        "experimental_distribute": DistributeOptions,
        "experimental_optimization": OptimizationOptions,
        "threading": ThreadingOptions,
    }
    _ALIASES: ClassVar[dict[str, str]] = {
        "experimental_deterministic": "deterministic",
        "experimental_threading": "threading",
    }
