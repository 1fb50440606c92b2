"""TFE_Context, with its executors, functions and devices."""

from __future__ import annotations

import threading
from copy import deepcopy
from typing import Any

from thalweg._capi import handles
from thalweg._capi.binding import implements
from thalweg._capi.devices import DeviceList, Options, short_names
from thalweg._capi.foreign import Pointer, fill_buffer, parsed
from thalweg._capi.functions import Function
from thalweg._core.cache import BoundedCache
from thalweg._core.errors import NotFoundError, invalid, refuse
from thalweg._devices import machine
from thalweg._formats import messages
from thalweg._graphs.definitions import Library
from thalweg._graphs.resources import Resources
from thalweg._runtime import device_scopes
from thalweg._runtime.lazy.asynchronous import AsynchronousExecutor
from thalweg._runtime.lazy.queue import MAX_ENTRIES

EXPLICIT, WARN, SILENT, SILENT_FOR_INT32 = range(4)
_REMEMBERED_OPS = 1024


@handles.opaque("TFE_Executor")
class Executor:
    """With no queue, ops run at once."""

    def __init__(self, queue: AsynchronousExecutor | None) -> None:
        self.queue = queue


class _PerThread(threading.local):
    def __init__(self, queue: AsynchronousExecutor | None, policy: int) -> None:
        self.queue, self.policy = queue, policy


@handles.opaque("TFE_Context")
class Context:
    def __init__(self, options: Options | None) -> None:
        options = options or Options()
        refuse("ConfigProto", log_device_placement=options.config.log_device_placement)
        self.library = Library(messages.FunctionDefLibrary(), "The context")
        self.library.keeps_devices = True
        self.resources = Resources()
        self.devices, self.prefix = short_names(options.config), machine.PREFIX
        self.hides_gpus = options.config.device_count.get("GPU") == 0
        self.is_soft = options.config.allow_soft_placement
        self.shared_queue = AsynchronousExecutor() if options.is_asynchronous else None
        policy = SILENT if options.policy is None else options.policy
        self.thread = _PerThread(self.shared_queue, policy)
        # Each op with its attributes. One that has state of its own is never forgotten.
        self.prepared: BoundedCache[Any] = BoundedCache(_REMEMBERED_OPS)
        self.stateful: dict[Any, Any] = {}
        self.member: Any = None

    def device_for(self, request: str) -> str | None:
        """The short name of the device that is asked for, or None if the choice is open."""
        if not request:
            return "CPU:0" if self.hides_gpus else None
        job, task, kind, number = device_scopes.parsed(request)
        own = device_scopes.parsed(f"{self.prefix}CPU:0")
        name = kind and f"{kind}:{number or 0}"
        if job in (None, own.job) and task in (None, own.task) and name in (None, *self.devices):
            return name or self.device_for("")
        if self.is_soft:
            return None
        known = ", ".join(self.prefix + each for each in self.devices)
        raise invalid(f"Could not satisfy device specification '{request}'. There are: {known}.")


implements("TFE_NewContext")(Context)
implements("TFE_ContextOptionsSetAsync")(lambda x, on: setattr(x, "is_asynchronous", bool(on)))
implements("TFE_ContextOptionsSetDevicePlacementPolicy")(lambda x, new: setattr(x, "policy", new))
implements("TFE_ContextGetDevicePlacementPolicy")(lambda context: context.thread.policy)
implements("TFE_ContextSetSoftDevicePlacement")(lambda x, on: setattr(x, "is_soft", bool(on)))
implements("TFE_ContextListDevices")(lambda context: DeviceList(context.devices, context.prefix))
# These are hints.
implements(
    "TFE_ContextStartStep",
    "TFE_ContextEndStep",
    "TFE_ContextDisableRunMetadata",
    "TFE_ContextSetRunEagerOpAsFunction",
    "TFE_ContextSetJitCompileRewrite",
)(lambda context: None)


@implements("TFE_ContextSetLogDevicePlacement")
def set_logging(context: Context, enable: bool) -> None:
    refuse("a context", log_device_placement=enable)


@implements("TFE_ContextClearCaches")
def clear_caches(context: Context) -> None:
    context.prepared = BoundedCache(_REMEMBERED_OPS)


@implements("TFE_ContextSetThreadLocalDevicePlacementPolicy")
def set_policy(context: Context, policy: int) -> None:
    context.thread.policy = policy


@implements("TFE_SetLogicalCpuDevices")
def set_logical_cpus(context: Context, count: int, prefix: str | None) -> None:
    job, task, kind, _ = device_scopes.parsed(prefix)
    if count < 1 or kind is not None:
        raise invalid(f"there cannot be {count} CPUs under '{prefix}'.")
    context.prefix = f"/job:{job or 'localhost'}/replica:0/task:{task or 0}/device:"
    others = [name for name in context.devices if not name.startswith("CPU:")]
    context.devices = [f"CPU:{index}" for index in range(count)] + others


@implements("TFE_ContextAddFunctionDef")
def add_function_def(context: Context, data: bytes) -> None:
    add_function(context, Function(parsed(messages.FunctionDef, data)))


@implements("TFE_ContextAddFunction")
def add_function(context: Context, function: Function) -> None:
    if function.name not in context.library:
        # A function of that name may have been run, and then removed.
        clear_caches(context)
    context.library.add(deepcopy(function.definition))


@implements("TFE_ContextHasFunction")
def has_function(context: Context, name: str) -> bool:
    return name in context.library


@implements("TFE_ContextGetFunction")
def get_function(context: Context, name: str) -> Function:
    if name not in context.library:
        raise NotFoundError(None, None, f"Unable to find FunctionDef with name: {name}")
    return Function(context.library.definitions[name])


@implements("TFE_ContextGetFunctionDef")
def get_function_def(context: Context, name: str, buffer: Pointer) -> None:
    fill_buffer(buffer, get_function(context, name).definition)


@implements("TFE_NewExecutor")
def new_executor(is_asynchronous: bool, streams: bool, limit: int) -> Executor:
    bound = limit if 0 < limit < MAX_ENTRIES else MAX_ENTRIES
    return Executor(AsynchronousExecutor(bound) if is_asynchronous else None)


implements("TFE_ExecutorIsAsync")(lambda executor: executor.queue is not None)
implements("TFE_ContextGetExecutorForThread")(lambda context: Executor(context.thread.queue))


@implements("TFE_ContextSetExecutorForThread")
def set_executor(context: Context, executor: Executor) -> None:
    # Effects stay in the thread's order.
    if context.thread.queue is not None:
        context.thread.queue.run()
    context.thread.queue = executor.queue


@implements("TFE_ExecutorWaitForAllPendingNodes")
def wait(executor: Executor) -> None:
    if executor.queue is not None:
        executor.queue.wait()


@implements("TFE_ExecutorClearError")
def clear_error(executor: Executor) -> None:
    if executor.queue is not None:
        executor.queue.run()
        executor.queue.error = None


@implements("TFE_ContextAsyncWait")
def wait_and_clear(context: Context) -> None:
    for queue in filter(None, (context.thread.queue, context.shared_queue)):
        queue.wait(clears=True)
