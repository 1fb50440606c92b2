"""`torch.compile(..., backend="thalweg")`."""

import copy

import numpy as np
import pytest
import torch
from helpers import counting, run_python
from torch import nn
from torch.nn import functional
from torch_helpers import (  # noqa: F401
    Recurrent,
    Transformer,
    assert_same,
    compiles,
    fresh_start,
    resnet,
)

import thalweg.torch
from thalweg._torch.crossing import dense_array, order_of


def compiled(function, **options):
    return torch.compile(function, backend="thalweg", **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_a_dense_tensor_crosses_with_no_copy(dtype):
    x = torch.ones(2, 3, 4, 5, dtype=dtype).contiguous(memory_format=torch.channels_last)
    assert dense_array(x, order_of(x)).ctypes.data == x.data_ptr()


@pytest.mark.parametrize(
    ("build", "draw"),
    [
        (lambda: Transformer(layers=1), lambda n, length: torch.randint(50, (n, length))),
        (Recurrent, lambda n, length: torch.randn(n, length, 16)),
        (lambda: resnet(4, (1,)), lambda n, length: torch.randn(n, 3, 32, 32)),
    ],
)
def test_dynamic_shapes_compile_once(build, draw):
    model = build()
    twin, counts = copy.deepcopy(model), []
    forward = compiled(model, dynamic=True)
    for sizes in [(5, 7), (3, 9), (6, 13), (11, 17)]:
        x = draw(*sizes)
        found, expected = forward(x), twin(x)
        assert_same(found, expected)
        pairs = (found, model), (expected, twin)
        assert_same(*(torch.autograd.grad(y.square().mean(), m.parameters()) for y, m in pairs))
        assert not thalweg.torch.report().fallbacks
        counts.append(compiles())
    assert counts == [2, 0, 0, 0]


def test_a_rule_that_needs_a_size_is_traced_for_each():
    forward = compiled(lambda x: x.diagonal(1) * 2, dynamic=True)
    for size in (4, 5, 4):
        x = torch.randn(size, 7)
        assert_same(forward(x), x.diagonal(1) * 2)
    assert any("sizes" in reason for reason in thalweg.torch.report().compiles)
    assert compiles() == 2


def test_a_changing_number_settles_on_one_graph():
    forward, x = compiled(lambda x, scale, shift: x * scale + shift), torch.randn(5)
    for step in range(2, 8):
        assert_same(forward(x, step / 3, step), x * (step / 3) + step)
    assert compiles() == 2


def test_an_op_with_no_rule_runs_in_pytorch_between_two_graphs():
    def function(x):
        return torch.linalg.inv(x @ x.T + torch.eye(4)).sin().sum()

    x = torch.randn(4, 4, requires_grad=True)
    found, expected = compiled(function)(x), function(x)
    assert_same(*((y, torch.autograd.grad(y, x)) for y in (found, expected)))
    report = thalweg.torch.report()
    assert report.fallbacks == {"aten.linalg_inv_ex.default": 1}
    assert "linalg_inv_ex.default: it has no rule" in str(report)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x[1:].as_strided((2, 2), (1, 3), 2) + 1, x.as_strided((3,), (7,)) * 2),
        lambda x: (x * 2)[1:].split(2)[1].as_strided((4,), (2,), 1) + 1,
        lambda x: (x.T * 2).as_strided((2, 3), (7, 2), 1).mul_(3) + 1,
        lambda x: x[x > 0].sum() + x.nonzero().shape[0],
        lambda x: torch.fft.rfft(x * 2).abs() + 1,
        lambda x: x + torch.rand_like(x) * functional.dropout(x.T, 0.5).T + torch.randn(6),
        lambda x: x.half().softmax(0).double().cumsum(1),
        lambda x: x.mul_(2)[0].add_(torch.tensor([1.0, 2, 3, 4, 5, 6])),
    ],
)
def test_awkward_programs(function):
    def outcome(function):
        torch.manual_seed(0)
        x = torch.randn(5, 6)
        return function(x), x

    assert_same(outcome(compiled(function)), outcome(function), 1e-3)


@pytest.mark.parametrize("mode", ["auto", "never"])
def test_results_share_memory_with_nothing(mode):
    forward = compiled(lambda x: (x.clone(), x + 1, x + 1, torch.zeros(3)))
    x = torch.ones(1000)
    with thalweg.options(compile=mode):
        for result in forward(x):
            result += 5
        assert [each.sum() for each in (x, *forward(x))] == [1000, 1000, 2000, 2000, 0]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_result_that_is_a_view_is_one_of_its_base(dynamic):
    def function(x):
        doubled = x * 2
        views = x[1:, ::2], x.expand(2, 4, 6), doubled.T[2], doubled.split(3)[1]
        return *views, x.as_strided((3, 3), (1, 2)), doubled.as_strided((4,), (5,), 2).sin()

    def outcome(function):
        x = torch.arange(24.0).view(4, 6).requires_grad_()
        results = function(x)
        (gradient,) = torch.autograd.grad(sum(each.sum() for each in results), x)
        results = [each.detach() for each in results]
        results[2].zero_()
        return results, gradient, [each.stride() for each in results]

    assert_same(outcome(compiled(function, dynamic=dynamic)), outcome(function))
    assert compiles() == 2


def test_a_result_has_eagers_strides():
    model = nn.Conv2d(3, 8, 3)
    for layout in (torch.contiguous_format, torch.channels_last):
        x = torch.randn(2, 3, 6, 6).contiguous(memory_format=layout)
        assert compiled(model)(x).stride() == model(x).stride()


def test_a_bad_index_and_an_unknown_option_raise():
    with pytest.raises(IndexError, match=r"7 is not in \[0, 5\)"):
        compiled(nn.Embedding(5, 2))(torch.tensor([1, 7]))
    with pytest.raises(Exception, match="takes no `mode`"):
        compiled(torch.sin, mode="max-autotune")(torch.ones(1))


def fused_step(model):
    for weight in model.parameters():
        weight.grad = torch.ones_like(weight)
    torch.optim.Adam(model.parameters(), 0.1, fused=True).step()


WRITES = {
    "in place": lambda model: model[0].weight.mul_(2),
    "through data": lambda model: model[0].weight.data[3, 1].fill_(5),
    "new data": lambda model: setattr(model[0].weight, "data", torch.randn(32, 32, 1, 1)),
    "through NumPy": lambda model: model[0].weight.detach().numpy().fill(0.25),
    "fused optimizer": fused_step,
    "running statistics": lambda model: (model.train()(torch.randn(4, 32, 2, 2)), model.eval()),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("is_mapped", [False, True])
@torch.no_grad()
def test_weights_stay_packed_until_they_are_written(write, is_mapped, tmp_path):
    model, x = (
        nn.Sequential(nn.Conv2d(32, 32, 1), nn.BatchNorm2d(32)).eval(),
        torch.randn(2, 32, 3, 3),
    )
    if is_mapped:
        torch.save(model.state_dict(), tmp_path / "weights")
        model.load_state_dict(torch.load(tmp_path / "weights", mmap=True), assign=True)
    forward = compiled(model)
    with counting() as first:
        forward(x)
    with counting() as second:
        forward(x)
    can_pack = not is_mapped or hasattr(torch.UntypedStorage, "_swap_data_ptr_")
    assert bool(first["conversions"]) == can_pack and not second["conversions"]
    WRITES[write](model)
    assert_same(forward(x), model(x))


def test_a_frozen_weight_stays_packed_while_others_train():
    model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32).requires_grad_(False))
    forward, optimizer, conversions = compiled(model), torch.optim.SGD(model.parameters()), []
    for _ in range(3):
        with counting() as counts:
            forward(torch.randn(4, 32)).sum().backward()
        optimizer.step()
        conversions.append(counts["conversions"])
    assert conversions == [1, 0, 0]


def test_the_back_end_needs_no_import_and_runs_on_pytorchs_threads():
    run_python(
        """
        import threading, torch
        forward = torch.compile(lambda x: (x @ x).tanh(), backend="thalweg")
        x = torch.randn(300, 300)
        results = [torch.set_num_threads(count) or forward(x) for count in (1, 3, 5)]
        assert all(map(results[0].equal, results))
        torch.testing.assert_close(results[0], (x @ x).tanh(), atol=1e-4, rtol=0)
        assert "thalweg" not in [thread.name for thread in threading.enumerate()]
        import thalweg
        assert thalweg.statistics()["compiles"]
        """,
        THALWEG_THREADS="3",
    )


@pytest.mark.parametrize("is_shared_first", [False, True])
@torch.no_grad()
def test_a_weight_that_numpy_shares_is_read_on_every_call(is_shared_first):
    model, x = nn.Linear(32, 32), torch.randn(4, 32)
    forward = compiled(model)
    if not is_shared_first:
        forward(x)
    array = model.weight.detach().numpy()
    for value in range(3):
        np.copyto(array, value)
        assert_same(forward(x), x.sum(1, True) * value + model.bias)


def test_a_model_on_the_lazy_device_can_be_compiled_too():
    model, x = nn.Linear(4, 4), torch.randn(2, 4)
    expected = model(x)
    assert_same(compiled(model.to("thalweg"))(x.to("thalweg")), expected)
