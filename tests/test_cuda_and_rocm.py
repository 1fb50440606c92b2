"""The CUDA and ROCm devices, with the vendors' real compilers and a mock of all the rest."""

import ctypes
import gc
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gpu_helpers import CASES, lacks, plug_in
from helpers import assert_close, counting, random, run_python
from mock_driver import CAPACITY, MockDriver
from mock_libraries import MockCublas, MockCudnn, MockRocblas

import thalweg as tf
from thalweg._conformance import trial
from thalweg._devices import cuda, rocm
from thalweg._devices.cuda import device as cuda_device
from thalweg._devices.interface import Unavailable
from thalweg._devices.rocm import device as rocm_device
from thalweg._devices.rocm import installation


def build_with_hiprtc(source, options):
    return rocm_device._toolchain().build(source, options)


@pytest.fixture(scope="module")
def hiprtc():
    """In a process of its own, because Debian's hipRTC and PoCL abort if they share one."""
    try:
        installation.runtime()
    except Unavailable:
        lacks("hipRTC is not installed.", "Debian's hipcc")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        # It must start before ROCM_PATH names a mock.
        pool.submit(int).result()
        yield lambda *arguments: pool.submit(build_with_hiprtc, *arguments).result()


@pytest.fixture
def nvrtc():
    try:
        return cuda_device._toolchain().build
    except (ImportError, RuntimeError):
        lacks("NVRTC is not installed.", "the wheel nvidia-cuda-nvrtc")


def recorded_sources(module, build, monkeypatch):
    """Comes to hold the source of all code that the module's devices build."""
    sources = {}

    def recording(source, options):
        code = build(source, options)
        sources[code] = source
        return code

    monkeypatch.setattr(module, "_toolchain", lambda: SimpleNamespace(build=recording))
    return sources


@pytest.fixture
def mocks(monkeypatch):
    """Libraries that take the place of the files with these names."""
    libraries, load = {}, ctypes.CDLL

    def mock_or_real(path, *arguments, **options):
        return libraries.get(Path(path or "").name) or load(path, *arguments, **options)

    monkeypatch.setattr(ctypes, "CDLL", mock_or_real)
    yield libraries
    assert [fault for library in libraries.values() for fault in library.faults] == []


@pytest.fixture
def nvidia(nvrtc, mocks, monkeypatch):
    sources = recorded_sources(cuda_device, nvrtc, monkeypatch)
    driver = MockDriver("cuda", cuda_device.FUNCTIONS, [(8, 0), (9, 0)], sources)
    blas, dnn = MockCublas(driver), MockCudnn(driver)
    mocks.update({cuda.DRIVER: driver, "cublasLt": blas, "cudnn": dnn})
    monkeypatch.setattr(cuda_device, "library_path", str)
    return SimpleNamespace(plugin=cuda.PLUGIN(), driver=driver, blas=blas, dnn=dnn)


@pytest.fixture
def amd(hiprtc, mocks, monkeypatch, tmp_path):
    """An installation whose rocBLAS has kernels for the second card only."""
    sources = recorded_sources(rocm_device, hiprtc, monkeypatch)
    files = "libamdhip64.so.6", "librocblas.so.4", "rocblas/library/TensileLibrary_lazy_gfx90a.dat"
    for path in (tmp_path / "lib" / name for name in files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    driver = MockDriver(
        "hip", rocm_device.FUNCTIONS, ["gfx1030", "gfx90a:sramecc+:xnack-"], sources
    )
    blas = MockRocblas(driver)
    mocks.update({"libamdhip64.so.6": driver, "librocblas.so.4": blas})
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    monkeypatch.delenv("ROCBLAS_TENSILE_LIBPATH", raising=False)
    monkeypatch.setattr(installation, "runtime", installation.runtime.__wrapped__)
    monkeypatch.setattr(rocm, "DRIVER_FILES", [str(tmp_path)])
    return SimpleNamespace(plugin=rocm.PLUGIN(), driver=driver, blas=blas)


@pytest.fixture(params=["nvidia", "amd"])
def vendor(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def second_card(vendor, monkeypatch):
    """For tests of products, which must have gone to the library."""
    with tf.device(plug_in(vendor.plugin.devices()[1], monkeypatch)):
        yield
    assert vendor.blas.calls["Matmul"] + vendor.blas.calls["gemm_strided_batched_ex"] > 0


def compiled(function):
    return tf.function(function, jit_compile=True)


def run_unchecked(name, device):
    """The mock runs no kernel, so the values mean nothing."""
    with tf.device(device), counting() as counts:
        trial.make_calls(CASES[name], trial.draw_calls(CASES[name]))
    assert counts["fallbacks"] == 0


def test_listing_the_cards_takes_no_resources(vendor):
    cards = vendor.plugin.devices()
    assert [card.details["device_name"] for card in cards] == ["Mock 0", "Mock 1"]
    assert [card.capacity for card in cards] == [CAPACITY] * 2
    assert vendor.driver.current is None and not vendor.driver.objects


@pytest.mark.parametrize("card", [0, 1])
def test_each_kind_of_kernel_builds_and_launches(card, vendor, monkeypatch):
    device = plug_in(vendor.plugin.devices()[card], monkeypatch)
    for name in ["network/Softmax.unknown", "sorting/TopKV2", "product/MatMul.plain"]:
        before = vendor.driver.calls["LaunchKernel"] + vendor.blas.calls.total()
        run_unchecked(f"{name}/float32", device)
        assert vendor.driver.calls["LaunchKernel"] + vendor.blas.calls.total() > before


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("second", [False, True])
def test_products_reach_the_library_whole(dtype, first, second, second_card):
    x, y = random(130, 140, dtype=dtype), random(140, 150, dtype=dtype)
    product = compiled(lambda a, b: tf.matmul(a, b, transpose_a=first, transpose_b=second))
    found = product(x.T.copy() if first else x, y.T.copy() if second else y)
    assert_close(found, (x.astype(float) @ y.astype(float)).astype(dtype))


def test_products_over_two_batch_axes_of_slices(second_card):
    x, y = random(2, 131, 3, 65), random(2, 140, 3, 64)
    scores = compiled(lambda a, b: tf.einsum("bqhd,bkhd->bhqk", a[:, 1:, :, 1:], b))
    assert_close(scores(x, y), np.einsum("bqhd,bkhd->bhqk", x[:, 1:, :, 1:], y))


def test_a_hot_function_is_captured_with_its_products(vendor, second_card):
    weights = random(128, 128) / 12

    def chain(x):
        for _ in range(6):
            x = x @ weights
        return x

    function = compiled(chain)
    for seed in range(12):
        x = random(128, 128, seed=seed)
        assert_close(function(x), chain(x), scale=4)
    assert vendor.driver.calls["GraphLaunch"] > vendor.driver.calls["StreamBeginCapture"] > 0


def test_a_dropped_capture_is_destroyed_before_the_next(vendor):
    stream = vendor.plugin.devices()[1].new_stream()
    stream.capture(lambda: None)
    gc.collect()
    stream.capture(lambda: None)()
    assert [x.kind for x in vendor.driver.objects.values()] == ["stream", "executable"]


def test_events(vendor):
    card = vendor.plugin.devices()[1]
    stream = card.new_stream()
    start, end = stream.record(), stream.record()
    card.new_stream().wait_for(end)
    assert [start.is_done(), start.is_done()] == [False, True]
    end.wait()
    assert end.nanoseconds_since(start) == 250_000


def test_two_cards_take_turns(vendor, monkeypatch):
    first, second = (plug_in(card, monkeypatch) for card in vendor.plugin.devices())
    x, multiply = random(128, 128) / 12, compiled(tf.matmul)
    with tf.device(second):
        square = multiply(x, x)
    with tf.device(first):
        compiled(tf.abs)(square)
    with tf.device(second):
        assert_close(multiply(square, x), x @ x @ x)
    assert {card for card, _ in vendor.driver.blocks.values()} == {0, 1}


def test_a_program_goes_on_after_running_out_of_memory(second_card):
    with pytest.raises(tf.errors.ResourceExhaustedError, match="cannot allocate"):
        compiled(lambda x: x[:, None] + x)(random(1 << 15))
    x = random(128, 128)
    assert_close(compiled(tf.matmul)(x, x), x @ x)


def test_a_driver_that_cannot_start_is_the_reason_given(vendor):
    vendor.driver.initial_status = 100
    with pytest.raises(Unavailable, match="Init failed with status 100"):
        vendor.plugin.devices()


@pytest.mark.parametrize("name", ["dilated", "unknown_batch", "wide"])
def test_convolutions_and_their_gradients_reach_cudnn(name, nvidia, monkeypatch):
    device = plug_in(nvidia.plugin.devices()[1], monkeypatch)
    run_unchecked(f"convolution/Conv2D.{name}/float32", device)
    assert nvidia.dnn.calls["Execute"] >= 3


def test_uneven_padding_is_left_to_generated_kernels(nvidia, monkeypatch):
    device = plug_in(nvidia.plugin.devices()[1], monkeypatch)
    run_unchecked("convolution/Conv2D.uneven_padding/float32", device)
    assert nvidia.driver.calls["LaunchKernel"] >= 3 and not nvidia.dnn.calls["Execute"]


def test_an_old_driver_or_card_is_the_reason_given(nvidia):
    nvidia.driver.cards = [(7, 0)]
    with pytest.raises(Unavailable, match="compute capability"):
        nvidia.plugin.devices()
    nvidia.driver.version = 12080
    with pytest.raises(Unavailable, match="too old"):
        nvidia.plugin.devices()


@pytest.mark.parametrize("offset", [396, 1160])
def test_the_architecture_is_read_from_any_layout(offset, amd):
    amd.driver.architecture_at = offset
    assert [card.details["architecture"] for card in amd.plugin.devices()] == amd.driver.cards


def test_a_card_that_rocblas_lacks_uses_generated_products(amd, monkeypatch):
    run_unchecked("product/MatMul.plain/float32", plug_in(amd.plugin.devices()[0], monkeypatch))
    assert amd.driver.calls["LaunchKernel"] >= 3 and not amd.blas.calls


def test_the_cache_tells_architectures_apart(amd):
    source = rocm_device.HARDWARE.dialect.prelude + "KERNEL(64) k0(i32* x) { *x = 0; }"
    for card in amd.plugin.devices() * 2:
        assert card.architecture.encode() in card.build(source)


def test_without_amds_driver_nothing_is_loaded():
    result = run_python("""
        import sys
        from thalweg._devices import rocm

        rocm.DRIVER_FILES = ["/no/such/file"]
        try:
            rocm.PLUGIN().devices()
        except Exception as absence:
            print(absence, "thalweg._devices.rocm.device" in sys.modules)
    """)
    assert result.stdout == "AMD's driver is not loaded: there is no /no/such/file. False\n"


def test_without_rocm_the_reason_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    monkeypatch.setattr(installation, "_USUAL_ROOT", str(tmp_path))
    monkeypatch.setattr(installation, "_RUNTIME_NAMES", ["libabsent.so"])
    with pytest.raises(Unavailable, match="set ROCM_PATH"):
        installation.runtime.__wrapped__()


def test_a_product_for_which_cublas_finds_no_algorithm_is_refused(nvidia, monkeypatch):
    monkeypatch.setattr(nvidia.blas, "MatmulAlgoGetHeuristic", lambda *arguments: 0)
    with (
        tf.device(plug_in(nvidia.plugin.devices()[0], monkeypatch)),
        pytest.raises(tf.errors.UnimplementedError, match="float32 product of 130 by 140 by 150"),
    ):
        compiled(tf.matmul)(random(130, 140), random(140, 150))
    assert nvidia.blas.calls["Matmul"] == 0
