"""`ParameterServerStrategy`: variables live on the tasks of the job "ps"."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from thalweg._cluster import router
from thalweg._cluster.resolvers import ClusterResolver, cluster_of
from thalweg._cluster.shards import Shards
from thalweg._cluster.spec import task_name
from thalweg._core.context import eagerly, placed_on
from thalweg._core.dtypes import resource
from thalweg._core.tensor import wrap
from thalweg._distribute.strategy import Strategy, StrategyExtended, full_name
from thalweg._distribute.variables import shared_copy
from thalweg._state.variables import Variable, plain_variables

_companion: ContextVar[Any] = ContextVar("companion", default=None)


class ShardedVariable(Variable):
    """A variable whose rows are divided among `variables`. It is saved whole, under one name."""

    def __init__(self, whole: Variable, variables: Sequence[Variable]) -> None:
        vars(self).update(vars(whole))
        self.variables = list(variables)
        self._storage = Shards([variable.handle for variable in variables])
        self._storage.variable, self._storage.trainable = weakref.ref(self), whole.trainable
        self.handle = wrap(self._storage, resource, self._storage.content)

    def __reduce__(self) -> Any:
        with eagerly():
            return object.__new__, (Variable,), shared_copy(self, None).__getstate__()


def _tasks_of(variable: Any) -> list[str]:
    shards = getattr(variable, "variables", [variable])
    return [x._storage.task.name for x in shards if hasattr(getattr(x, "_storage", None), "task")]


def _moved(variable: Variable, task: str, rows: slice | None = None, suffix: str = "") -> Variable:
    value = variable.value() if rows is None else variable.value()[rows]
    fields = "trainable constraint synchronization aggregation".split()
    options = {field: getattr(variable, field) for field in fields}
    with placed_on(None, task), plain_variables():
        moved = Variable(value, shape=None if rows else variable.shape, **options)
    moved._shared_name = variable._shared_name + suffix
    return moved


class _Extended(StrategyExtended):
    def __init__(self, servers: Sequence[str], partitioner: Any) -> None:
        super().__init__([""])
        self.parameter_devices = tuple(full_name("CPU", task) for task in servers)
        self._turns, self._partitioner = itertools.cycle(servers), partitioner

    @contextmanager
    def colocate_vars_with(self, colocate_with_variable: Any) -> Iterator[None]:
        token = _companion.set(colocate_with_variable)
        try:
            yield
        finally:
            _companion.reset(token)

    def _shard_count(self, variable: Variable) -> int:
        if self._partitioner is None or not (
            variable.shape.is_fully_defined() and variable.shape.rank
        ):
            return 1
        count, *others = self._partitioner(variable.shape, variable.dtype)
        if count < 1 or others != [1] * (len(variable.shape) - 1):
            raise ValueError(f"A partitioner may divide only the first axis: {[count, *others]}.")
        return min(count, variable.shape[0])

    def _tasks_for(self, variable: Variable) -> list[str]:
        """An optimizer's state is divided like the variable that it belongs to."""
        companion = _companion.get()
        if tasks := _tasks_of(companion):
            return tasks if variable.shape[:1] == companion.shape[:1] else tasks[:1]
        return list(itertools.islice(self._turns, max(1, self._shard_count(variable))))

    def _new_variable(self, create: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        whole = create(**arguments)
        if _tasks_of(whole):
            return whole
        tasks = self._tasks_for(whole)
        with eagerly():
            if len(tasks) == 1:
                return _moved(whole, tasks[0])
            size, longer = divmod(whole.shape[0], len(tasks))
            ends = [at * size + min(at, longer) for at in range(len(tasks) + 1)]
            shards = [
                _moved(whole, task, slice(ends[at], ends[at + 1]), f"/part_{at}")
                for at, task in enumerate(tasks)
            ]
        return ShardedVariable(whole, shards)

    def _beside(self, variable: Any, number: int) -> Any:
        """The arithmetic for a sharded variable finds its own way to the shards."""
        tasks = _tasks_of(variable)
        return placed_on(None, tasks[0] if len(tasks) == 1 else None)


class ParameterServerStrategy(Strategy):
    """For the coordinator's process. Every worker and parameter server runs a `Server`."""

    def __init__(self, cluster_resolver: ClusterResolver, variable_partitioner: Any = None) -> None:
        cluster = cluster_of(cluster_resolver)
        for job in ("ps", "worker"):
            if not cluster._addresses(job):
                raise ValueError(
                    f"The cluster needs at least one task of the job {job!r}: {cluster}."
                )
        if cluster_resolver.task_type in ("ps", "worker"):
            raise ValueError(
                f"A task of the job {cluster_resolver.task_type!r} only serves. Start a "
                "tf.distribute.Server there, and make this strategy in the chief."
            )
        job, index = cluster_resolver.task_type or "chief", cluster_resolver.task_id or 0
        tasks = router.connect(cluster, task_name(job, index)).tasks
        self.cluster_resolver = cluster_resolver
        self._workers = [tasks[name] for name in cluster._addresses("worker")]
        self._coordinator: Any = None
        super().__init__(_Extended(list(cluster._addresses("ps")), variable_partitioner))
