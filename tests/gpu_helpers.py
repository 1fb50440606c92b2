"""What the tests of the GPU devices share."""

import itertools
import math
import os

import numpy as np
import pytest

from thalweg._conformance.suite import cases
from thalweg._conformance.trial import run_case
from thalweg._devices import machine
from thalweg._devices.hosted import Hosted
from thalweg._devices.interface import Unavailable
from thalweg._devices.opencl import OpenCl

CASES = {case.name: case for case in cases()}
_numbers = itertools.count()


def lacks(what, package):
    """Skips the test, except where the tools are meant to be installed, as they are in CI."""
    stop = pytest.fail if os.environ.get("REQUIRE_GPU_TOOLS") else pytest.skip
    stop(f"{what} The test needs {package}, which `make gpu-tools` installs.")


def opencl_device():
    """A new object for the preferred OpenCL device."""
    package = "PyOpenCL and Debian's pocl-opencl-icd"
    try:
        found = OpenCl().devices()
    except Unavailable as absence:
        lacks(absence, package)
    return found[0] if found else lacks("OpenCL has no device.", package)


def plug_in(device, monkeypatch):
    """Gives the device a name that nothing has been compiled for, until the test ends."""
    number = next(_numbers)
    name = f"TRIAL:{number}"
    whole = machine.Physical("TRIAL", number, device)
    backend = Hosted(machine.PREFIX + name, device, whole.lock, None, grows=True)
    device.is_accelerator = False
    monkeypatch.setitem(machine.logical(), name, machine.Logical("TRIAL", number, backend, whole))
    return name


def assert_conforms(case, device):
    outcome = run_case(case, device)
    assert outcome.verdict == "passed", outcome.detail


def spy(monkeypatch, owner, name):
    """A list that grows by the arguments of each call."""
    calls, original = [], getattr(owner, name)

    def recording(*arguments, **keywords):
        calls.append(arguments)
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, recording)
    return calls


def blas_matrices(data, dtype, shape, leading, step, is_transposed):
    """A batch of column-major matrices in some bytes. NumPy refuses any that overrun them."""
    count, *sides = shape
    rows, columns = sides[::-1] if is_transposed else sides
    assert leading >= max(rows, 1) and math.prod(shape) > 0
    strides = [np.dtype(dtype).itemsize * each for each in (step, 1, leading)]
    stored = np.ndarray((count, rows, columns), dtype, data, strides=strides)
    return stored.mT if is_transposed else stored


def blas_multiply(a, b, c):
    c[...] = a.astype(np.float64) @ b.astype(np.float64)
