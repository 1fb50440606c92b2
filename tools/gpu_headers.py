"""Holds the devices' tables of foreign functions against the vendors' headers, by compiling C++."""

import ctypes
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from thalweg._devices.cuda import blas as cublas
from thalweg._devices.cuda import device as cuda
from thalweg._devices.cuda import dnn_names
from thalweg._devices.gpu import driver
from thalweg._devices.gpu.toolchain import compiler_functions
from thalweg._devices.interface import Unavailable
from thalweg._devices.rocm import blas as rocblas
from thalweg._devices.rocm import device as rocm
from thalweg._devices.rocm import installation

# `has_signature(f, "pi")` says whether ctypes would pass `f` what it expects, and get a status.
PRELUDE = """\
#include <cstddef>
#include <string_view>
#include <type_traits>

#define SPELLED(name) std::string_view(#name)
#define EXPANDED(name) SPELLED(name)

template <class T> constexpr bool fits(char letter) {
  const bool is_whole = std::is_integral_v<T> || std::is_enum_v<T>;
  // CUDA's addresses on the device are integers.
  const bool is_address = std::is_pointer_v<T> || std::is_same_v<T, unsigned long long>;
  if (letter == 'p') return is_address;
  return is_whole && sizeof(T) == (letter == 'i' || letter == 'u' ? 4 : 8);
}

template <class Status, class... Parameters>
constexpr bool has_signature(Status (*)(Parameters...), std::string_view letters) {
  std::size_t at = 0;
  return fits<Status>('i') && letters.size() == sizeof...(Parameters) &&
         (fits<Parameters>(letters[at++]) && ...);
}

template <class Status> constexpr bool gives_text(const char* (*)(Status)) {
  return fits<Status>('i');
}
"""
# A macro would hide that the header means another symbol by the name. HIP's properties are the
# exception: their structure is read in a way that suits every version.
ANY_VERSION = {"hipGetDeviceProperties"}


class Table(NamedTuple):
    header: str
    # Where to get the header.
    source: str
    functions: dict
    constants: dict
    # Further conditions, in C++.
    conditions: tuple = ()
    is_required: bool = True


def layout(name, structure):
    yield f"sizeof({name}) == {ctypes.sizeof(structure)}"
    for field, _ in structure._fields_:
        place = getattr(structure, field)
        yield f"offsetof({name}, {field}) == {place.offset}"
        yield f"sizeof({name}::{field}) == {place.size}"


TABLES = {
    "CUDA's driver": Table(
        "cuda.h",
        "the wheel nvidia-cuda-runtime",
        {**cuda.FUNCTIONS, "explain": ("cuGetErrorString", "ip")},
        {
            "CUDA_ERROR_OUT_OF_MEMORY": driver.OUT_OF_MEMORY,
            "CUDA_ERROR_NOT_READY": driver.NOT_READY,
            "CU_STREAM_NON_BLOCKING": driver.NON_BLOCKING,
            "CU_STREAM_CAPTURE_MODE_RELAXED": driver.RELAXED_CAPTURE,
            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": cuda.CAPABILITY_MAJOR,
            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": cuda.CAPABILITY_MINOR,
        },
    ),
    "NVRTC": Table(
        "nvrtc.h",
        "the wheel nvidia-cuda-nvrtc",
        compiler_functions("nvrtc", "CUBIN"),
        {},
        ("gives_text(nvrtcGetErrorString)",),
    ),
    "cuBLASLt": Table(
        "cublasLt.h",
        "thalweg[cuda]",
        cublas.FUNCTIONS,
        cublas.CONSTANTS,
        (
            "gives_text(cublasLtGetStatusString)",
            *layout("cublasLtMatmulHeuristicResult_t", cublas.Choice),
        ),
        is_required=False,
    ),
    "cuDNN": Table(
        "cudnn.h",
        "thalweg[cuda]",
        dnn_names.FUNCTIONS,
        dnn_names.CONSTANTS,
        ("gives_text(cudnnGetErrorString)",),
        is_required=False,
    ),
    "HIP": Table(
        "hip/hip_runtime_api.h",
        "Debian's libamdhip64-dev",
        rocm.FUNCTIONS,
        {
            "hipErrorOutOfMemory": driver.OUT_OF_MEMORY,
            "hipErrorNotReady": driver.NOT_READY,
            "hipStreamNonBlocking": driver.NON_BLOCKING,
            "hipStreamCaptureModeRelaxed": driver.RELAXED_CAPTURE,
        },
        (
            "gives_text(hipGetErrorString)",
            f"sizeof(hipDeviceProp_t) <= {rocm.MOST_PROPERTY_BYTES}",
            "offsetof(hipDeviceProp_t, name) == 0",
            f"sizeof(hipDeviceProp_t::name) == {rocm.NAME_BYTES}",
            f"offsetof(hipDeviceProp_t, gcnArchName) >= {rocm.NAME_BYTES}",
        ),
    ),
    "hipRTC": Table(
        "hip/hiprtc.h",
        "Debian's libamdhip64-dev",
        compiler_functions("hiprtc", "Code"),
        {},
        ("gives_text(hiprtcGetErrorString)",),
    ),
    "rocBLAS": Table(
        "rocblas/rocblas.h",
        "ROCm's rocblas-dev",
        rocblas.FUNCTIONS,
        rocblas.CONSTANTS,
        ("gives_text(rocblas_status_to_string)",),
        is_required=False,
    ),
}


def assertions(table):
    lines = []
    for symbol, signature in table.functions.values():
        if symbol not in ANY_VERSION:
            lines.append(f'static_assert(EXPANDED({symbol}) == "{symbol}", "{symbol} is renamed");')
        lines.append(f'static_assert(has_signature({symbol}, "{signature}"), "{symbol}");')
    conditions = [*(f"{name} == {x}" for name, x in table.constants.items()), *table.conditions]
    lines += [f'static_assert({condition}, "{condition}");' for condition in conditions]
    # HIP overloads some functions with templates, which would make their names ambiguous.
    opening = ["#define __HIP_PLATFORM_AMD__", "#define __HIP_DISABLE_CPP_FUNCTIONS__"]
    return "\n".join([*opening, f"#include <{table.header}>", PRELUDE, *lines])


def header_folders():
    wheels = importlib.util.find_spec("nvidia")
    roots = wheels.submodule_search_locations if wheels else ()
    folders = [folder for root in roots for folder in sorted(Path(root).glob("*/include"))]
    try:
        return [*folders, installation.runtime().parents[1] / "include"]
    except Unavailable:
        return folders


def _compile(source, folders):
    compiler = os.environ.get("CXX", "c++")
    if shutil.which(compiler) is None:
        sys.exit(f"There is no C++ compiler called {compiler}. Install one, or set CXX.")
    search = [f"-I{folder}" for folder in folders]
    command = [compiler, "-std=c++17", "-fsyntax-only", "-w", *search, "-x", "c++", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True)


def has_header(table, folders):
    probe = f"#if !__has_include(<{table.header}>)\n#error\n#endif\n"
    return _compile(probe, folders).returncode == 0


def disagreements(table, folders):
    """The compiler's errors."""
    finished = _compile(assertions(table), folders)
    errors = [line for line in finished.stderr.splitlines() if "error" in line]
    return (errors or [finished.stderr]) if finished.returncode else []


def check_all(first_folders):
    """Prints a verdict for each table, and returns whether all is well."""
    folders, is_well = [*first_folders, *header_folders()], True
    for name, table in TABLES.items():
        if not has_header(table, folders):
            verdict = "FAILED" if table.is_required else "NOT CHECKED"
            print(f"{name}: {verdict}, for want of {table.header}, which is in {table.source}")
            is_well &= not table.is_required
        elif errors := disagreements(table, folders):
            print(f"{name}: FAILED against {table.header}", *errors, sep="\n  ")
            is_well = False
        else:
            counts = f"{len(table.functions)} functions and {len(table.constants)} constants"
            print(f"{name}: {counts} agree with {table.header}", flush=True)
    return is_well
