"""Stand in for rocBLAS, cuBLASLt and cuDNN. Matrix products are really carried out, in NumPy."""

import ctypes
import math
import re

import ml_dtypes
import numpy as np
from gpu_helpers import blas_matrices, blas_multiply
from mock_driver import MockLibrary, put, words

from thalweg._devices.cuda import blas as cublas
from thalweg._devices.cuda import dnn_names
from thalweg._devices.rocm import blas as rocblas

FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
ROCBLAS_TYPES = dict(zip((151, 152, 150, 168), FLOATS, strict=True))
CUDA_TYPES = dict(zip((0, 1, 2, 14), FLOATS, strict=True))
CUDNN_NAMES = {
    (name.split("_")[1], number): name.split("_", 2)[2]
    for name, number in dnn_names.CONSTANTS.items()
}


def assert_plain_scalars(alpha, beta, dtype):
    kind = ctypes.c_double if dtype is np.float64 else ctypes.c_float
    assert words(alpha, 1, kind) + words(beta, 1, kind) == [1, 0]


class _OnDriver(MockLibrary):
    def __init__(self, driver):
        super().__init__(self.functions)
        self.driver = driver

    def matrices(self, address, *layout):
        return blas_matrices(self.driver.memory(address), *layout)


class MockRocblas(_OnDriver):
    functions = rocblas.FUNCTIONS

    def method_for(self, symbol):
        return symbol.removeprefix("rocblas_")

    def create_handle(self, result):
        self.driver.assert_not_capturing()
        self.driver.new(result, "rocblas", atomics=1, stream=None, workspace=None)

    def set_atomics_mode(self, handle, mode):
        self.driver.find(handle, "rocblas").atomics = mode

    def set_stream(self, handle, stream):
        self.driver.find(handle, "rocblas").stream = stream

    def set_workspace(self, handle, address, size):
        self.driver.find(handle, "rocblas").workspace = size and self.driver.memory(address, size)

    def gemm_strided_batched_ex(self, handle, turn_a, turn_b, m, n, k, alpha, *rest):
        a, b, beta, c, d = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:17]
        count, precision, *method = rest[17:]
        state = self.driver.find(handle, "rocblas")
        assert state.atomics == 0 and len(state.workspace) and method == [0, 0, 0]
        assert c == d and a[1] == b[1] and d[1] in (a[1], precision)
        assert precision == (152 if a[1] == 152 else 151)
        assert_plain_scalars(alpha, beta, ROCBLAS_TYPES[precision])

        def view(matrix, shape, operation):
            address, dtype, leading, step = matrix
            layout = leading, step, {111: False, 112: True}[operation]
            return self.matrices(address, ROCBLAS_TYPES[dtype], (count, *shape), *layout)

        views = view(a, (m, k), turn_a), view(b, (k, n), turn_b), view(d, (m, n), 111)
        self.driver.enqueue(state.stream, lambda: blas_multiply(*views))


class MockCublas(_OnDriver):
    functions = cublas.FUNCTIONS
    workspace = 1 << 16

    def method_for(self, symbol):
        name = symbol.removeprefix("cublasLt")
        return re.sub(r".*(SetAttribute|Destroy)", r"\1", name)

    def Create(self, result):
        self.driver.new(result, "cublas")

    def MatmulDescCreate(self, result, precision, scalars):
        assert (precision, scalars) in {(68, 0), (77, 0), (70, 1)}
        self.driver.new(result, "product", scalars=CUDA_TYPES[scalars], attributes={})

    def MatrixLayoutCreate(self, result, dtype, rows, columns, leading):
        fields = {"dtype": CUDA_TYPES[dtype], "shape": (rows, columns), "leading": leading}
        self.driver.new(result, "layout", attributes={}, **fields)

    def MatmulPreferenceCreate(self, result):
        self.driver.new(result, "preference", attributes={})

    def SetAttribute(self, handle, attribute, value, size):
        found = self.driver.objects[handle]
        assert size == (8 if (found.kind, attribute) in {("layout", 6), ("preference", 1)} else 4)
        found.attributes[attribute] = int.from_bytes(ctypes.string_at(value, size), "little")

    def Destroy(self, handle):
        del self.driver.objects[handle]

    def MatmulAlgoGetHeuristic(self, handle, product, a, b, c, d, preference, most, result, count):
        self.driver.find(handle, "cublas")
        wishes = self.driver.find(preference, "preference").attributes
        assert most >= 1 and wishes[1] >= self.workspace
        self.driver.find(product, "product").alignments = [wishes[at] for at in (5, 6, 8)]
        cublas.Choice.from_address(result).workspaceSize = self.workspace
        put(count, 1, ctypes.c_int)

    def Matmul(self, handle, product, alpha, *rest):
        a, b, beta, c, d = rest[:2], rest[2:4], rest[4], rest[5:7], rest[7:9]
        workspace, size, stream = rest[10:]
        self.driver.find(handle, "cublas")
        self.driver.memory(workspace, size)
        assert c == d and size >= self.workspace and workspace % 256 == 0
        product = self.driver.find(product, "product")
        assert_plain_scalars(alpha, beta, product.scalars)
        turns = product.attributes[3], product.attributes[4], False
        views = list(map(self._view, (a, b, d), turns, product.alignments))
        self.driver.enqueue(stream, lambda: blas_multiply(*views))

    def _view(self, matrix, is_transposed, alignment):
        address, layout = matrix[0], self.driver.find(matrix[1], "layout")
        assert address % alignment == 0
        count, step = layout.attributes[5], layout.attributes[6]
        shape = count, *layout.shape
        stored = self.matrices(address, layout.dtype, shape, layout.leading, step, False)
        return stored.mT if is_transposed else stored


class MockCudnn(_OnDriver):
    """It offers two engines for every convolution, of which the first is not deterministic."""

    functions = dnn_names.FUNCTIONS
    workspace = 1 << 12

    def method_for(self, symbol):
        return re.sub(r"^cudnn(Backend)?", "", symbol)

    def _descriptor(self, handle):
        return self.driver.find(handle, "descriptor")

    def Create(self, result):
        self.driver.new(result, "cudnn", stream=None)

    def SetStream(self, handle, stream):
        self.driver.find(handle, "cudnn").stream = stream

    def CreateDescriptor(self, kind, result):
        assert CUDNN_NAMES["BACKEND", kind].endswith("_DESCRIPTOR")
        self.driver.new(result, "descriptor", values={}, is_final=False)

    def DestroyDescriptor(self, handle):
        del self.driver.objects[handle]

    def SetAttribute(self, handle, attribute, element, count, place):
        descriptor, kind = self._descriptor(handle), CUDNN_NAMES["TYPE", element]
        assert not descriptor.is_final
        is_long = kind in {"INT64", "HANDLE", "VOID_PTR", "BACKEND_DESCRIPTOR"}
        values = words(place, count, ctypes.c_int64 if is_long else ctypes.c_int)
        if kind == "BACKEND_DESCRIPTOR":
            (part,) = map(self._descriptor, values)
            assert part.is_final
            values = part.values
        descriptor.values[CUDNN_NAMES["ATTR", attribute]] = values

    def Finalize(self, handle):
        self._descriptor(handle).is_final = True

    def GetAttribute(self, handle, attribute, element, most, count, place):
        descriptor, name = self._descriptor(handle), CUDNN_NAMES["ATTR", attribute]
        assert descriptor.is_final
        found = 1
        if name == "ENGINEHEUR_RESULTS":
            found = 2
            for number, blank in enumerate(words(place, found)):
                self._fill(blank, {"number": number, **descriptor.values})
        elif name == "ENGINECFG_ENGINE":
            self._fill(*words(place, 1), descriptor.values)
        elif name == "ENGINE_NUMERICAL_NOTE":
            found = 1 - descriptor.values["number"]
            put(place, dnn_names.CONSTANTS["CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC"], ctypes.c_int)
        else:
            assert name == "EXECUTION_PLAN_WORKSPACE_SIZE"
            put(place, self.workspace, ctypes.c_int64)
        assert found <= most
        put(count, found, ctypes.c_int64)

    def _fill(self, handle, values):
        blank = self._descriptor(handle)
        blank.values, blank.is_final = values, True

    def Execute(self, handle, plan, pack):
        engine = self._descriptor(plan).values["EXECUTION_PLAN_ENGINE_CONFIG"]
        assert engine["number"] == 1
        operation = engine["ENGINEHEUR_OPERATION_GRAPH"]["OPERATIONGRAPH_OPS"]
        parts = {name.split("_")[-1]: value for name, value in operation.items()}
        tensors = [parts.get(name) or parts[f"D{name}"] for name in "XWY"]
        self._check_geometry(parts["DESC"], *(tensor["TENSOR_DIMENSIONS"] for tensor in tensors))
        pack = self._descriptor(pack).values
        ids, addresses = pack["VARIANT_PACK_UNIQUE_IDS"], pack["VARIANT_PACK_DATA_POINTERS"]
        for tensor in tensors:
            address = addresses[ids.index(*tensor["TENSOR_UNIQUE_ID"])]
            assert address % tensor["TENSOR_BYTE_ALIGNMENT"][0] == 0
            element_bytes = 4 if tensor["TENSOR_DATA_TYPE"] == [0] else 2
            self.driver.memory(address, math.prod(tensor["TENSOR_DIMENSIONS"]) * element_bytes)
        self.driver.memory(*pack["VARIANT_PACK_WORKSPACE"], self.workspace)
        self.driver.enqueue(self.driver.find(handle, "cudnn").stream, lambda: None)

    def _check_geometry(self, geometry, image, filter, result):
        assert (image[0], image[1], filter[0]) == (result[0], filter[1], result[1])
        names = "PRE_PADDINGS", "POST_PADDINGS", "DILATIONS", "FILTER_STRIDES"
        for axis in range(2):
            before, after, dilation, stride = (geometry[f"CONVOLUTION_{x}"][axis] for x in names)
            reach = (filter[axis + 2] - 1) * dilation + 1
            assert result[axis + 2] == (before + image[axis + 2] + after - reach) // stride + 1
