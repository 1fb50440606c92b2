"""The lazy device behaves as the CPU does, and compiles seldom."""

import copy
import io
import pickle
import weakref

import pytest
import torch
from helpers import counting
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from torch_helpers import Transformer, assert_same, compiles, fresh_start  # noqa: F401

import thalweg.torch

DEVICE = "thalweg"


def on_both(program, tolerance=1e-4):
    def outcome(device):
        torch.manual_seed(0)
        return program(device)

    assert_same(outcome(DEVICE), outcome("cpu"), tolerance)


def test_ops_wait_and_then_run_as_one_graph():
    x = torch.randn(64, 64).to(DEVICE)
    for _ in range(3):
        with counting() as recording:
            y = (x @ x).relu().sum(0).softmax(0)
        with counting() as running:
            thalweg.torch.sync()
    assert not recording and running["device_calls"] == 1 and compiles() == 1
    assert_same(y, (x.cpu() @ x.cpu()).relu().sum(0).softmax(0))


VIEWS = {
    "rows": lambda x: x[1:3],
    "transposed": lambda x: x.permute(2, 0, 1)[1],
    "steps": lambda x: x[:, ::2, 1::3],
    "reshaped": lambda x: x.view(10, 12)[2:7, 3:],
    "diagonal": lambda x: x.diagonal(1, 1, 2),
    "element": lambda x: x[3, 4, 5],
    "empty": lambda x: x[2:2],
    "strided": lambda x: x.as_strided((3, 4), (7, 23), 5),
    "bits": lambda x: x.view(torch.int32)[1],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("mode", ["never", "always"])
def test_a_write_through_a_view_reaches_every_alias(view, mode):
    def program(device):
        base = torch.randn(4, 5, 6, device=device) * 2
        part, other = VIEWS[view](base), base.transpose(0, 2)
        before = part.clone()
        part.add_(3)
        base[0] = 1
        return before, part * 1, other * 1, base, part.stride()

    with thalweg.options(compile=mode):
        on_both(program)
    assert not thalweg.torch.report().fallbacks


def indexing(device):
    x = torch.arange(24.0, device=device).view(2, 3, 4)
    x[x > 20] = -1
    x[0, [0, -1]] += 5
    x[..., torch.tensor([1])] = torch.tensor(7.0)
    return x, x[x < 3], x[[1, 0], :, [2, 3]], x.unfold(2, 2, 1) * 1, x[1, 2, 3].item(), x.tolist()


def outs_and_resizing(device):
    x, out = torch.randn(3, 4, device=device), torch.empty(0, device=device)
    torch.add(x, 1, out=out)
    pair = torch.empty(0, device=device), torch.empty(0, dtype=torch.int64, device=device)
    torch.max(x, 1, out=pair)
    return out, pair, x.clone().resize_(2, 3), x.clone().resize_(20)[:12], x.t_() + 1


def dtypes(device):
    x = torch.randn(6, device=device) * 9
    y = x.int() // 2 + True, x.bfloat16() * 0.3, x.double() * 0.1, x.long() ** 2, (x > 0) + (x > 1)
    y += (x.long().fill_(2.0**24 + 1).tolist(),)
    return y, x.half().add_(x), torch.fft.fft(x).conj() * 2j, torch.view_as_real(torch.fft.rfft(x))


def channels_last(device):
    x = torch.randn(2, 5, 5, 3, device=device).permute(0, 3, 1, 2)
    y = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout()).to(device)(x)
    return y.permute(0, 2, 3, 1).view(2, -1), y.stride()


def seeding(device):
    x = torch.ones(4, 5, device=device)
    draws = torch.rand_like(x), torch.randperm(9, device=device), torch.multinomial(x, 2)
    return (
        draws,
        functional.dropout(x.T, 0.3),
        x[1].normal_(),
        nn.Linear(3, 3, device=device).weight,
    )


def autograd(device):
    x = torch.randn(3, 4, device=device, requires_grad=True)
    y = x * 2
    y[0].mul_(x[1])
    z = checkpoint(lambda t: functional.dropout(t.tanh()), y, use_reentrant=False)
    (g,) = torch.autograd.grad(z.pow(3).sum(), x, create_graph=True)
    g.square().sum().backward()
    return g, x.grad


def packed_sequences(device):
    layer, x = nn.LSTM(3, 4).to(device), torch.randn(5, 2, 3, device=device)
    packed = nn.utils.rnn.pack_padded_sequence(x, [3, 5], enforce_sorted=False)
    y = nn.utils.rnn.pad_packed_sequence(layer(packed)[0])[0]
    return y, torch.autograd.grad(y.sum(), layer.parameters()), nn.GRUCell(3, 2).to(device)(x[0])


def inference(device):
    model = Transformer().to(device).eval()
    with torch.inference_mode():
        return model(torch.randint(50, (2, 5), device=device))


def script(device):
    data = TensorDataset(torch.randn(44, 1, 8, 8), torch.randint(3, (44,)))
    layers = nn.Conv2d(1, 4, 3), nn.GroupNorm(2, 4), nn.Dropout2d(), nn.Upsample(scale_factor=2)
    model = nn.Sequential(*layers, nn.AvgPool2d(3), nn.Flatten(), nn.Linear(64, 3))
    optimizer = torch.optim.AdamW(model.parameters())
    model.to(device)
    schedule, losses = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, 12), []
    for _ in range(2):
        for x, y in DataLoader(data, 8, shuffle=True, pin_memory=True):
            loss = functional.cross_entropy(model(x.to(device)), y.to(device), label_smoothing=0.1)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            losses.append(loss.item())
    assert not thalweg.torch.report().fallbacks
    return losses, model.state_dict()


@pytest.mark.parametrize(
    "program",
    [
        indexing,
        outs_and_resizing,
        dtypes,
        channels_last,
        seeding,
        autograd,
        packed_sequences,
        inference,
        script,
    ],
)
def test_a_program_gives_the_cpus_results(program):
    on_both(program)


def test_autocast_narrows_products_and_widens_losses():
    model, x = nn.Linear(4, 4).to(DEVICE), torch.randn(3, 4, device=DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16):
        y = model(x).relu()
        loss = functional.mse_loss(y, x)
    loss.backward()
    assert (y.dtype, loss.dtype, model.bias.grad.dtype) == (torch.bfloat16, *[torch.float32] * 2)
    assert_same(y.float(), model(x).relu(), 3e-2)


def test_state_can_be_saved_loaded_copied_and_printed():
    model = nn.Sequential(nn.Embedding(4, 4), nn.Linear(4, 4))
    model[1].weight = model[0].weight
    expected, file = copy.deepcopy(model.state_dict()), io.BytesIO()
    model.to(DEVICE)
    assert model[1].weight is model[0].weight and model[0].weight.device.type == DEVICE
    torch.save(model.state_dict(), file)
    twins = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    model[0].weight.data.zero_()
    assert_same([twin.state_dict() for twin in twins], [expected] * 2)
    for place in ("cpu", None):
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=place)
        assert loaded["1.bias"].device.type == (place or DEVICE)
        model.load_state_dict(loaded)
        assert_same(model.state_dict(), expected)
    assert repr(torch.arange(2.0, device=DEVICE)) == "tensor([0., 1.], device='thalweg:0')"
    assert_same(model.cpu().state_dict(), expected)


def test_copies_to_and_from_the_cpu_share_nothing():
    source = torch.ones(300)
    x = source.to(DEVICE)
    source += 1
    x.cpu().add_(5)
    assert x.sum() == 300


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW])
def test_a_changing_learning_rate_compiles_nothing(optimizer):
    model = nn.Linear(5, 7).to(DEVICE)
    optimizer = optimizer(model.parameters(), 0.1, weight_decay=0.01)
    for step in range(16):
        optimizer.param_groups[0]["lr"] *= 0.9 if step > 3 else 1
        optimizer.zero_grad()
        model(torch.randn(3, 5).to(DEVICE)).square().mean().backward()
        optimizer.step()
    assert compiles() == 1


def test_changing_lengths_and_offsets_settle_on_one_graph():
    model, data = Transformer(layers=1), torch.randint(50, (40, 60))
    lazy, resident, counts = copy.deepcopy(model).to(DEVICE), data.to(DEVICE), []
    for step in range(10):
        window = slice(2 * step, 2 * step + 3), slice(9 + 2 * step)
        assert_same(lazy(resident[window]), model(data[window]))
        counts.append(compiles())
    assert sum(counts[:6]) and not any(counts[6:])


@torch.no_grad()
def test_weights_stay_packed_until_they_are_written():
    model, x = nn.Linear(32, 48).to(DEVICE), torch.randn(4, 32)
    for expected in (0, 1, 0):
        with counting() as counts:
            model(x.to(DEVICE)).cpu()
        assert counts["conversions"] == expected
    model.weight.data[2] = 1
    thalweg.torch.sync()
    assert_same(model(x.to(DEVICE)), functional.linear(x, model.weight.cpu(), model.bias.cpu()))


def test_a_dropped_tensor_is_freed():
    x = torch.ones(1000, device=DEVICE).relu_()
    cell = weakref.ref(x.untyped_storage().cell)
    del x
    assert cell() is None


def test_a_bad_index_raises_when_it_runs_and_undoes_later_writes():
    total = torch.zeros(2, device=DEVICE).add_(1)
    found = torch.randn(5, 2, device=DEVICE)[torch.tensor([9], device=DEVICE)]
    total += found[0]
    with pytest.raises(IndexError, match=r"9 is not in \[0, 5\)"):
        total.cpu()
    assert total.tolist() == [1, 1]
    with pytest.raises(IndexError):
        found + 1
    assert (total + 1).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x @ x, "shapes cannot be multiplied"),
        (lambda x: x + torch.ones(3), "same device"),
        (lambda x: x.T.view(6), "view size is not compatible"),
        (lambda x: x.long().mul_(0.5), "can't be cast"),
        (lambda x: x[:1].expand(2, 3).add_(1), "more than one element"),
        (lambda x: x[2], "out of bounds"),
    ],
)
def test_a_mistake_raises_at_once(mistake, message):
    with pytest.raises((RuntimeError, IndexError), match=message):
        mistake(torch.ones(2, 3, device=DEVICE))


def test_an_op_with_no_rule_runs_on_the_cpu_and_is_reported():
    on_both(lambda device: torch.rand(5, device=device).median() * 2)
    report = thalweg.torch.report()
    assert report.reasons == {"aten.median.default": "it has no rule"} and report.draws.total() == 1


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_layer_has_second_derivatives(kind):
    def program(device):
        layer = kind(3, 4, bidirectional=True).to(device)
        x = torch.randn(3, 2, 3, device=device, requires_grad=True)
        y = layer(x, layer(x)[1])[0]
        slopes = torch.autograd.grad(y.square().sum(), [x, *layer.parameters()], create_graph=True)
        return slopes, torch.autograd.grad(slopes[0].square().sum(), layer.parameters())

    on_both(program)


def attend(x, heads, mask=None):
    query, key = x.expand(1, heads, 2, 3), x.expand(1, 2, 2, 3)
    return functional.scaled_dot_product_attention(query, key, key, mask, enable_gqa=True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: attend(x, 3), "must divide"),
        (lambda x: attend(x, 2, x[:, :2].long()), "attn_mask dtype"),
        (lambda x: attend(x, 2, x.new_ones(2, 2, 2, 2)), "broadcast shape"),
        (lambda x: x.index_put_((x[:, :1] > 0,), x[0, 0] * 2), "shape of the mask"),
    ],
)
def test_what_does_not_fit_is_not_broadcast_or_cast(mistake, message):
    for device in ("cpu", DEVICE):
        with pytest.raises((RuntimeError, IndexError), match=message):
            mistake(torch.ones(2, 3, device=device))
