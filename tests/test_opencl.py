"""The GPU schedules, run on OpenCL with soft placement off."""

import dataclasses

import pytest
from gpu_helpers import CASES, assert_conforms, opencl_device, plug_in, spy

import thalweg as tf
from thalweg._compiler import pipeline, widen
from thalweg._compiler.blocks import all_steps
from thalweg._conformance.case import Case, Row
from thalweg._core.registry import OPS
from thalweg._devices.gpu import device as gpu
from thalweg._devices.gpu import sorting, sweeps
from thalweg._devices.gpu.nests import Nest
from thalweg._devices.gpu.tiled_product import TiledProduct

# A device sees complex numbers only as pairs of reals.
EMULATED = {"Complex", "ComplexAbs", "Imag", "Real"}
# The passes' own primitives are for the CPU's forms, for lists and for vendors' kernels.
PRIMITIVES = {
    name: op
    for name, op in OPS.items()
    if op.kind == "primitive" and "._compiler." not in op.function.__module__
}
# The rows of these two take other inputs than the rest.
IRREGULAR = {"Cast", "SelectV2"}
ELEMENTWISE = {name for name, op in PRIMITIVES.items() if op.elementwise} - EMULATED - IRREGULAR
# The C library's functions build slowly, and differ little by dtype.
ARITHMETIC = {name for name in ELEMENTWISE if tf.int8 in (OPS[name].types or [tf.int8])} | {"Exp"}
OTHER_PRIMITIVES = """
    elementwise/Bitcast/float32 elementwise/Cast.edges/float32 elementwise/SelectV2/bool
    reduction/All/float32 reduction/Any/float32 reduction/Max/float32 reduction/Min/float32
    reduction/Prod/float32 reduction/Cumsum/float32 sorting/TopKV2/float32
    convolution/Conv2D.strided/float32 indexing/GatherV2/float32 indexing/ScatterNd/float32
    random/uniform/float32 movement/Transpose/float32 movement/ConcatV2/float32
    movement/BroadcastTo/float32 movement/Slice/float32 movement/Range/float32""".split()


@pytest.fixture
def device(monkeypatch):
    return plug_in(opencl_device(), monkeypatch)


def forward(name):
    """The case without its gradients, which would take as long again to build."""
    case = CASES[name]
    options = {"precision": case.row.precision, "slack": case.row.slack, "gradient": False}
    return dataclasses.replace(case, row=Row(case.row.function, *case.row.inputs, **options))


def merged(names, dtype):
    """The suite's element-wise rows as one case, whose kernels merge and so build quickly."""
    found = (case for case in CASES.values() if case.name.split("/")[1] in names)
    rows = [case.row for case in found if case.family == "elementwise" and dtype in case.dtypes]

    def all_of_them(*inputs):
        remaining = iter(inputs)
        return [row.function(*(next(remaining) for _ in row.inputs)) for row in rows]

    inputs = [each for row in rows for each in row.inputs]
    row = Row(all_of_them, *inputs, gradient=False, precision="relative")
    return Case("elementwise", f"elementwise/merged/{dtype.name}", row, (dtype,))


def test_every_primitive_runs(device, monkeypatch):
    programs = spy(monkeypatch, pipeline, "Lowering")
    for dtype in (tf.float32, tf.int32, tf.bool):
        assert_conforms(merged(ELEMENTWISE, dtype), device)
    for name in OTHER_PRIMITIVES:
        assert_conforms(forward(name), device)
    steps = (step for block, _ in programs for step in all_steps(block))
    reached = {step.op.name for step in steps if hasattr(step, "op")}
    assert sorted(PRIMITIVES.keys() - reached - EMULATED) == []


@pytest.mark.parametrize(
    "dtype", [tf.float64, tf.float16, tf.bfloat16, tf.int8, tf.uint64], ids=lambda x: x.name
)
def test_arithmetic_in_other_dtypes(dtype, device):
    assert_conforms(merged(ARITHMETIC, dtype), device)


def any_call(*arguments):
    return True


def is_plain(nest, *_):
    return nest.code.reduction is None


def is_along_rows(nest, *_):
    return nest.team > 1 and nest.team_is_adjacent


def is_down_columns(nest, *_):
    return nest.team > 1 and not nest.team_is_adjacent


def is_in_parts(nest, group, part=0, parts=1):
    return parts > 1


def is_tiled_in_parts(tiled, code, group, part, parts):
    return parts > 1


# A case, the function that writes the schedule, and what one of its calls must look like.
SCHEDULES = {
    "plain": ("elementwise/broadcast.rows/float32", Nest, "emit", is_plain),
    "rows": ("reduction/Sum.rows/float32", Nest, "emit", is_along_rows),
    "columns": ("reduction/Sum.columns/float32", Nest, "emit", is_down_columns),
    "parts": ("product/MatMul.deep/float32", Nest, "emit", is_in_parts),
    "tiles": ("product/MatMul.over_tiles/float32", TiledProduct, "emit", any_call),
    "tiles_in_parts": ("convolution/Conv2D.wide/float32", TiledProduct, "emit", is_tiled_in_parts),
    "local_sweep": ("network/layer_norm/float32", sweeps, "in_local_memory", any_call),
    "sort": ("sorting/sort.long/float32", sorting, "sort_pass", any_call),
    "scatter": ("indexing/ScatterNd.crowded/float32", sorting, "scatter_in_order", any_call),
    "scan": ("reduction/Cumsum.long/float32", widen, "_scan_in_chunks", any_call),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_schedule_is_chosen_and_is_right(schedule, device, monkeypatch):
    name, owner, function, is_expected = SCHEDULES[schedule]
    calls = spy(monkeypatch, owner, function)
    fallbacks = spy(monkeypatch, sweeps, "in_global_memory")
    assert_conforms(forward(name), device)
    assert any(is_expected(*call) for call in calls) and not fallbacks


def test_a_sweep_that_outgrows_local_memory_uses_global_memory(monkeypatch):
    opencl = opencl_device()
    opencl.hardware = opencl.hardware._replace(local_bytes=0)
    calls = spy(monkeypatch, sweeps, "in_global_memory")
    assert_conforms(forward("network/layer_norm/float32"), plug_in(opencl, monkeypatch))
    assert calls


@pytest.mark.parametrize("schedule", ["plain", "rows", "tiles", "sort"])
def test_indices_of_64_bits(schedule, monkeypatch):
    opencl = opencl_device()
    loads = spy(monkeypatch, opencl, "load")
    monkeypatch.setattr(gpu, "_NARROW", 0)
    assert_conforms(forward(SCHEDULES[schedule][0]), plug_in(opencl, monkeypatch))
    assert loads and all("typedef i64 idx;" in program.source for program, _ in loads)


@pytest.mark.parametrize(
    "name",
    [
        "elementwise/ComplexAbs/complex",
        "product/BatchMatMul/halves",
        "network/SparseSoftmaxCrossEntropy/float32",
        "convolution/MaxPool/float32",
        "sorting/InTopKV2.nan.int64/float32",
        "control/While.until/float32",
        "control/checks/float32",
        "fourier/RFFT/float32",
        "image/resize.bilinear.up/float32",
        "indexing/SegmentMean/float32",
        "linalg/Cholesky/float32",
        "state/adam/float32",
    ],
)
def test_a_slice_of_the_rest_with_gradients(name, device):
    assert_conforms(CASES[name], device)


@pytest.mark.parametrize("method", ["allocate", "allocate_pinned"])
@pytest.mark.parametrize(
    "status", ["MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_RESOURCES", "OUT_OF_HOST_MEMORY"]
)
def test_every_shortage_is_a_memory_error(method, status, monkeypatch):
    opencl = opencl_device()
    cl = opencl._cl

    def refuse(*arguments):
        raise cl.Error(cl._cl._ErrorRecord("clCreateBuffer", getattr(cl.status_code, status), ""))

    monkeypatch.setattr(cl, "Buffer", refuse)
    with pytest.raises(MemoryError):
        getattr(opencl, method)(256)
