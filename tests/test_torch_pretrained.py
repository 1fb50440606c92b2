"""Real models from Hugging Face give PyTorch's own results, with no fallback."""

import pytest
import torch
from torch_helpers import WAYS, assert_same, compiles, fresh_start, underneath  # noqa: F401

import thalweg.torch

transformers = pytest.importorskip("transformers", reason="`make torch-conformance` installs it.")
SENTENCES = ["A thalweg is the line of lowest elevation within a valley.", "Rivers follow it."]


def moved(model, inputs, way):
    if way == "compile":
        model.forward = torch.compile(model.forward, backend="thalweg")
        return inputs
    model.to("thalweg")
    return {name: value.to("thalweg") for name, value in inputs.items()}


@pytest.mark.parametrize("way", WAYS)
def test_distilgpt2_writes_the_same_text(way):
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    inputs = tokenizer("The river runs through the", return_tensors="pt")

    def text(inputs, count):
        options = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False}
        return tokenizer.decode(model.generate(**inputs, **options)[0])

    expected, inputs = text(inputs, 40), moved(model, inputs, way)
    for _ in range(2):
        assert expected.startswith(text(inputs, 20))
    assert not thalweg.torch.report().fallbacks and compiles()
    assert text(inputs, 40) == expected
    assert not thalweg.torch.report().fallbacks


def assert_same_outputs(model, inputs, way):
    with torch.no_grad():
        expected, inputs = model(**inputs), moved(model, inputs, way)
        for _ in range(3):
            assert_same(dict(model(**inputs)), dict(expected))
    assert not thalweg.torch.report().fallbacks and compiles()


@pytest.mark.parametrize("way", WAYS)
def test_resnet_50(way, underneath):  # noqa: F811
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    assert_same_outputs(model, {"pixel_values": torch.randn(1, 3, 224, 224)}, way)


@pytest.mark.parametrize("way", WAYS)
def test_minilm(way, underneath):  # noqa: F811
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    assert_same_outputs(transformers.AutoModel.from_pretrained(name), inputs, way)
