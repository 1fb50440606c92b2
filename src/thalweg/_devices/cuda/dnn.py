"""Convolutions by cuDNN's graph interface."""

from __future__ import annotations

import ctypes
import itertools
import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from thalweg._core import dtypes
from thalweg._core.errors import UnimplementedError
from thalweg._core.symbolic import evaluate
from thalweg._devices.cuda.convolution import Convolution, margins, steps
from thalweg._devices.cuda.dnn_names import CONSTANTS, FUNCTIONS
from thalweg._devices.gpu.device import Call
from thalweg._devices.gpu.driver import DrivenGpu, DrivenStream, address
from thalweg._devices.gpu.foreign import Failure, Library, text_from
from thalweg._devices.gpu.plan import Sizes
from thalweg._devices.interface import Span

_DATA = {dtypes.float32: "FLOAT", dtypes.float16: "HALF", dtypes.bfloat16: "BFLOAT16"}
_ELEMENTS: dict[str, Any] = {
    "INT64": ctypes.c_int64,
    "FLOAT": ctypes.c_float,
    "HANDLE": ctypes.c_void_p,
    "VOID_PTR": ctypes.c_void_p,
    "BACKEND_DESCRIPTOR": ctypes.c_void_p,
}
# Each kind's descriptor, and its names for the image, the filter and the result.
_KINDS = {
    "FORWARD": ("FORWARD", ("X", "W", "Y")),
    "BWD_DATA": ("BACKWARD_DATA", ("DX", "W", "DY")),
    "BWD_FILTER": ("BACKWARD_FILTER", ("X", "DW", "DY")),
}
# These lose precision, spread a NaN to its neighbours, or give other bits on every run.
_REFUSED = "DOWN_CONVERT_INPUTS REDUCED_PRECISION_REDUCTION FFT WINOGRAD NONDETERMINISTIC".split()
_MOST_ENGINES = 64
_MOST_NOTES = 32
_ALIGNMENT = 32
_SMALL_WORKSPACE = 64 << 20

Shape = Sequence[int]


def _named(name: str) -> int:
    return CONSTANTS[f"CUDNN_{name}"]


class _Descriptor:
    """Each attribute is given as its type's name and its values."""

    def __init__(self, library: Library, kind: str, **attributes: tuple[Any, ...]) -> None:
        self._library, self._parts = library, attributes
        self.handle = ctypes.c_void_p()
        library.new(_named(f"BACKEND_{kind}_DESCRIPTOR"), ctypes.byref(self.handle))
        weakref.finalize(self, library.destroy, self.handle).atexit = False
        for name, (element, *values) in attributes.items():
            array = _array(element, [getattr(value, "handle", value) for value in values])
            library.set(
                self.handle, _named(f"ATTR_{name}"), _named(f"TYPE_{element}"), len(array), array
            )
        if attributes:
            library.finalise(self.handle)

    def read(self, name: str, element: str, into: Sequence[Any]) -> list[Any]:
        array, count = _array(element, [getattr(x, "handle", x) for x in into]), ctypes.c_int64()
        what = _named(f"ATTR_{name}"), _named(f"TYPE_{element}")
        self._library.read(self.handle, *what, len(array), ctypes.byref(count), array)
        return array[: count.value]


def _array(element: str, values: Sequence[Any]) -> Any:
    return (_ELEMENTS.get(element, ctypes.c_int) * len(values))(*values)


def _part(descriptor: _Descriptor) -> tuple[Any, ...]:
    return "BACKEND_DESCRIPTOR", descriptor


class Dnn:
    def __init__(self, path: str, gpu: DrivenGpu) -> None:
        self._gpu = gpu
        self._library = Library(path, FUNCTIONS, text_from("cudnnGetErrorString"))
        self._handle = self._library.get("create")

    def call(self, convolution: Convolution, sizes: Sizes) -> Call:
        shapes = [[evaluate(size, sizes) for size in shape] for shape in convolution.shapes]
        # An engine that wants many times its operands' memory is taken only as a last resort.
        modest = max(4 * sum(map(math.prod, shapes)) * convolution.dtype.size, _SMALL_WORKSPACE)
        plans = self._plans(convolution, self._graph(convolution, shapes))
        hungry = []
        for plan, workspace in plans:
            if workspace <= modest:
                return self._call(convolution, plan, workspace)
            hungry.append((plan, workspace))
        if hungry:
            return self._call(convolution, *min(hungry, key=lambda pair: pair[1]))
        reason = (
            f"cuDNN has no exact engine for a convolution of {shapes} with {convolution.attrs}."
        )
        raise UnimplementedError(None, None, reason)

    def _call(self, convolution: Convolution, plan: _Descriptor, workspace: int) -> Call:
        def run(stream: DrivenStream, buffers: Sequence[Span], spare: Span) -> None:
            self._gpu.entered()
            places = _Descriptor(
                self._library,
                "VARIANT_PACK",
                VARIANT_PACK_UNIQUE_IDS=("INT64", 0, 1, 2),
                VARIANT_PACK_DATA_POINTERS=(
                    "VOID_PTR",
                    *(address(buffers[at]) for at in convolution.buffers),
                ),
                VARIANT_PACK_WORKSPACE=("VOID_PTR", address(spare)),
            )
            self._library.set_stream(self._handle, stream.handle)
            self._library.execute(self._handle, plan.handle, places.handle)

        return Call(run, workspace)

    def _tensor(self, number: int, shape: Shape, data: str) -> _Descriptor:
        first, *space, channels = shape
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return _Descriptor(
            self._library,
            "TENSOR",
            TENSOR_UNIQUE_ID=("INT64", number),
            TENSOR_DATA_TYPE=("DATA_TYPE", _named(f"DATA_{data}")),
            TENSOR_BYTE_ALIGNMENT=("INT64", _ALIGNMENT),
            TENSOR_DIMENSIONS=("INT64", first, channels, *space),
            TENSOR_STRIDES=("INT64", strides[0], 1, *strides[1:-1]),
        )

    def _geometry(self, convolution: Convolution, shapes: Sequence[Shape]) -> _Descriptor:
        attrs = convolution.attrs
        padding = margins(attrs, shapes[0], shapes[1][1:])
        assert padding is not None
        return _Descriptor(
            self._library,
            "CONVOLUTION",
            CONVOLUTION_COMP_TYPE=("DATA_TYPE", _named("DATA_FLOAT")),
            CONVOLUTION_CONV_MODE=("CONVOLUTION_MODE", _named("CROSS_CORRELATION")),
            CONVOLUTION_SPATIAL_DIMS=("INT64", 2),
            CONVOLUTION_PRE_PADDINGS=("INT64", *padding),
            CONVOLUTION_POST_PADDINGS=("INT64", *padding),
            CONVOLUTION_DILATIONS=("INT64", *steps(attrs, "dilations")),
            CONVOLUTION_FILTER_STRIDES=("INT64", *steps(attrs, "strides")),
        )

    def _graph(self, convolution: Convolution, shapes: Sequence[Shape]) -> _Descriptor:
        descriptor, names = _KINDS[convolution.kind]
        parts = {
            "ALPHA": ("FLOAT", 1),
            "BETA": ("FLOAT", 0),
            "CONV_DESC": _part(self._geometry(convolution, shapes)),
        }
        for number, (name, shape) in enumerate(zip(names, shapes, strict=True)):
            parts[name] = _part(self._tensor(number, shape, _DATA[convolution.dtype]))
        attributes = {f"OPERATION_CONVOLUTION_{convolution.kind}_{x}": parts[x] for x in parts}
        operation = _Descriptor(self._library, f"OPERATION_CONVOLUTION_{descriptor}", **attributes)
        return _Descriptor(
            self._library,
            "OPERATIONGRAPH",
            OPERATIONGRAPH_HANDLE=("HANDLE", self._handle),
            OPERATIONGRAPH_OPS=_part(operation),
        )

    def _configurations(self, graph: _Descriptor, mode: str) -> list[_Descriptor]:
        heuristic = _Descriptor(
            self._library,
            "ENGINEHEUR",
            ENGINEHEUR_OPERATION_GRAPH=_part(graph),
            ENGINEHEUR_MODE=("HEUR_MODE", _named(f"HEUR_MODE_{mode}")),
        )
        blanks = [_Descriptor(self._library, "ENGINECFG") for _ in range(_MOST_ENGINES)]
        return blanks[: len(heuristic.read("ENGINEHEUR_RESULTS", "BACKEND_DESCRIPTOR", blanks))]

    def _plans(
        self, convolution: Convolution, graph: _Descriptor
    ) -> Iterator[tuple[_Descriptor, int]]:
        """Those that are exact enough, from the one that cuDNN expects to be fastest."""
        is_strict = convolution.dtype is dtypes.float32 and not convolution.allows_tensor_float
        refused = {_named(f"NUMERICAL_NOTE_{x}") for x in _REFUSED + ["TENSOR_CORE"] * is_strict}
        lists = (self._configurations(graph, mode) for mode in ("A", "FALLBACK"))
        for configuration in itertools.chain.from_iterable(lists):
            engine = _Descriptor(self._library, "ENGINE")
            configuration.read("ENGINECFG_ENGINE", "BACKEND_DESCRIPTOR", [engine])
            notes = engine.read("ENGINE_NUMERICAL_NOTE", "NUMERICAL_NOTE", [0] * _MOST_NOTES)
            if refused.isdisjoint(notes):
                # cuDNN lists some engines that then turn out not to fit.
                with suppress(Failure):
                    plan = _Descriptor(
                        self._library,
                        "EXECUTION_PLAN",
                        EXECUTION_PLAN_HANDLE=("HANDLE", self._handle),
                        EXECUTION_PLAN_ENGINE_CONFIG=_part(configuration),
                    )
                    yield plan, plan.read("EXECUTION_PLAN_WORKSPACE_SIZE", "INT64", [0])[0]
