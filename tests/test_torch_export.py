"""A program from `torch.export`, as a SavedModel."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch_helpers import Recurrent, Transformer, assert_same, fresh_start, resnet  # noqa: F401

import thalweg as tf
import thalweg.torch


def exported(folder, model, *arguments, **options):
    thalweg.torch.export(torch.export.export(model, arguments, **options), folder)
    return tf.saved_model.load(folder)


@pytest.mark.parametrize(
    ("build", "draw"),
    [
        (lambda: resnet(8, (1, 1)), lambda n: torch.randn(n, 3, 32, 32)),
        (Transformer, lambda n: torch.randint(50, (n, 9))),
        (Recurrent, lambda n: torch.randn(n, 6, 16)),
    ],
)
def test_a_model_is_served_at_any_batch_size(build, draw, tmp_path):
    model = build().eval()
    loaded = exported(tmp_path, model, draw(2), dynamic_shapes=[{0: Dim.DYNAMIC}])
    serve = loaded.signatures["serving_default"]
    for x in map(draw, (1, 5)):
        assert_same(torch.tensor(serve(x.numpy())["output_0"].numpy()), model(x))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(9, 4), nn.Linear(4, 9, bias=False)
        self.head.weight = self.words.weight

    def forward(self, tokens, scale):
        logits = self.head(self.words(tokens)) * scale
        return {"logits": logits, "best": logits.argmax(-1)}


def test_names_are_kept_and_tied_weights_are_stored_once(tmp_path):
    model, tokens, scale = Tied(), torch.tensor([1, 8]), torch.tensor(2.0)
    loaded = exported(tmp_path, model, tokens, scale)
    found = loaded.signatures["serving_default"](tokens=tokens.numpy(), scale=scale.numpy())
    assert_same({name: torch.tensor(x.numpy()) for name, x in found.items()}, model(tokens, scale))
    assert len(loaded.weights) == 1


class Median(nn.Module):
    def forward(self, x):
        return x.median()


@pytest.mark.parametrize(
    ("model", "message"),
    [(Median(), r"aten\.median"), (nn.BatchNorm1d(3), r"model\.eval"), (nn.Dropout(), "random")],
)
def test_what_cannot_be_saved_is_named(model, message, tmp_path):
    with pytest.raises(NotImplementedError, match=message):
        exported(tmp_path, model, torch.ones(2, 3))


class Clashing(nn.Module):
    def forward(self, x):
        return {"a_b": x + 1, "a": {"b": x + 2}}


def test_two_results_cannot_share_a_name(tmp_path):
    with pytest.raises(ValueError, match="a_b"):
        exported(tmp_path, Clashing(), torch.ones(2))
