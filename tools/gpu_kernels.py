"""Collects the modules that a conformance case comes to on each kind of GPU, running none."""

from functools import cache
from typing import NamedTuple

import thalweg as tf
from thalweg._conformance import suite, trial
from thalweg._core.kernel import VendorKernel
from thalweg._core.settings import precision
from thalweg._devices import catalog
from thalweg._devices.cuda import convolution
from thalweg._devices.cuda import device as cuda
from thalweg._devices.gpu.dialects import CUDA, Hardware
from thalweg._devices.gpu.plan import Plan
from thalweg._devices.interface import Compiled, Device, Plugin, Stream
from thalweg._devices.rocm import device as rocm


class Target(NamedTuple):
    hardware: Hardware
    build: object
    architecture: object


TARGETS = {
    "sm_80": Target(cuda.hardware_for((8, 0)), cuda.build_for, (8, 0)),
    "sm_90": Target(cuda.hardware_for((9, 0)), cuda.build_for, (9, 0)),
    # Their wavefronts have 64 and 32 lanes.
    "gfx90a": Target(rocm.HARDWARE, rocm.build_for, "gfx90a"),
    "gfx1030": Target(rocm.HARDWARE, rocm.build_for, "gfx1030"),
}


class _Idle(Stream, Compiled):
    """Whatever is read back is 0, so no check fails and no loop goes on."""

    def upload(self, target, data):
        pass

    def download(self, data, source):
        data[:] = 0

    def copy(self, target, source):
        pass

    def launch(self, stream, arguments):
        pass


class _Collector(Device):
    is_wide = True
    is_accelerator = False

    def __init__(self, vendor_ops):
        self.vendor_ops = vendor_ops
        self.kernels = []
        self.has_taken = False

    def supports(self, dtype):
        return True

    def new_stream(self):
        return _Idle()

    def allocate(self, size):
        return object()

    def takes(self, op, buffers, attrs):
        is_taken = convolution.is_plain(op, buffers, attrs)
        self.has_taken |= is_taken
        return is_taken

    def compile(self, kernel):
        self.kernels.append(kernel)
        return _Idle()


class _Collectors(Plugin):
    version = 1
    type = "GPU"
    subtype = "Collector"

    def devices(self):
        return [_Collector(convolution.OFFERED), _Collector({})]


@cache
def _collectors():
    """These become the process's only devices."""
    plugin = _Collectors()
    entry = catalog.Entry("collector", plugin, plugin.devices())
    catalog.entries = lambda: [entry]
    return entry.devices


def _kernels(case, index):
    """Those that this process has not met before, and whether the case ran to its end."""
    collector = _collectors()[index]
    collector.kernels, collector.has_taken = [], False
    calls = trial.draw_calls(case)
    try:
        with tf.device(f"GPU:{index}"):
            trial.make_calls(case, calls)
    except tf.errors.InvalidArgumentError:
        # A shape that depends on data is wrong here, where no data is computed.
        if not trial.holds_host_op(case):
            raise
        return collector.kernels, False
    return collector.kernels, True


def _plans(kernel, hardware):
    if isinstance(kernel, VendorKernel):
        if hardware.dialect is CUDA:
            yield convolution.plan(kernel, hardware)
        return
    for has_library in (True, False):
        plan = Plan(kernel.buffers, kernel.sizes, hardware, has_library)
        plan.add(kernel)
        yield plan


def _sources(kernel, hardware, index_bits):
    for allows in (False, True) if hardware.has_tensor_cores else (True,):
        precision.allows_tensor_float = allows
        yield from (plan.source(index_bits) for plan in _plans(kernel, hardware) if plan.functions)


@cache
def _cases():
    return {case.name: case for case in suite.cases()}


def modules_of(name, index_bits):
    """For each target, the sources of a case's modules. Also whether that is all of them."""
    with_cudnn, _ = _collectors()
    kernels, is_whole = _kernels(_cases()[name], 0)
    if with_cudnn.has_taken:
        kernels = kernels + _kernels(_cases()[name], 1)[0]
    by_hardware = {
        hardware: {text for kernel in kernels for text in _sources(kernel, hardware, index_bits)}
        for hardware in {target.hardware for target in TARGETS.values()}
    }
    return {key: sorted(by_hardware[x.hardware]) for key, x in TARGETS.items()}, is_whole
