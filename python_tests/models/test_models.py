"""What holds for every model."""

import dataclasses
from functools import partial

import msgspec
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode

from python_tests.models import cases
from rsvqa_ext import ops
from rsvqa_ext.models import Batch, ModelSettings, build_model
from rsvqa_ext.models.gru import GruEncoder

MAIN = ["both-mean", "both-flatten", "default", "joint"]


def alone(batch, n):
    image = batch.index[n : n + 1]
    return Batch(
        maps=batch.maps[image].contiguous(),
        tokens=batch.tokens[n : n + 1, : batch.lengths[n]],
        lengths=batch.lengths[n : n + 1],
        index=torch.tensor([0]),
        regions=batch.regions[image, : max(1, batch.region_lengths[image].item())],
        region_lengths=batch.region_lengths[image],
    )


@pytest.mark.parametrize("name", MAIN)
@settings(max_examples=8)
@given(st.integers(0, 1000), st.integers(1, 4), st.integers(1, 5), st.integers(1, 25))
def test_an_answer_depends_on_neither_padding_nor_batch(name, seed, images, questions, positions):
    model = cases.stirred_model(cases.ALL[name]).eval()
    batch = cases.random_batch(seed, images, questions, positions)
    expected = torch.cat([model(alone(batch, n)) for n in range(questions)])
    torch.testing.assert_close(model(batch), expected)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("both-flatten", {"grid": (9, 3, 4), "crops": (9, 2, 4)}),
        ("cga-mean", {"grid": (9, 3, 4)}),
        ("cst-mean", {"crops": (9, 2, 4)}),
        ("baseline-mean", {}),
        ("question-only", {}),
        ("grid", {"grid": (9, 3, 4), "words": (9, 6)}),
        ("region", {"regions": (9, 5), "words": (9, 6)}),
    ],
)
def test_an_explanation_has_the_models_parts_in_float32(name, shapes):
    model = build_model(cases.ALL[name], cases.SIZES)
    with torch.autocast("cpu", torch.bfloat16):
        parts = vars(model.explain(cases.random_batch(dtype=torch.float32)))
    found = {key: (part.shape, part.dtype) for key, part in parts.items() if part is not None}
    assert found == {key: (shape, torch.float32) for key, shape in shapes.items()}


def train(name):
    torch.manual_seed(0)
    model = build_model(cases.ALL[name], cases.SIZES)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    batch = cases.random_batch(questions=16, dtype=torch.float32)
    losses = []
    for _ in range(20):
        loss = F.cross_entropy(model(batch), batch.tokens[:, 0] % cases.SIZES.answers)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, model.state_dict()


@pytest.mark.parametrize("name", MAIN)
def test_trains_the_same_on_kernels_and_references(name, monkeypatch):
    losses, weights = train(name)
    used = ["affine_pool", "affine_sample", "attention", "cross_modal_attention", "locate_crops"]
    for op in [*used, "residual_layer_norm", "gru", "linear"]:
        monkeypatch.setattr(ops, op, getattr(ops.reference, op))
    expected_losses, expected_weights = train(name)
    assert losses[-1] < 0.95 * losses[0]
    assert losses == pytest.approx(expected_losses, rel=1e-3)
    torch.testing.assert_close(weights, expected_weights, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", cases.ALL)
def test_bfloat16_autocast_is_close_and_reaches_every_weight(name):
    model = cases.stirred_model(cases.ALL[name]).float()
    batch = cases.random_batch(dtype=torch.float32)
    half = dataclasses.replace(batch, maps=batch.maps.bfloat16(), regions=batch.regions.bfloat16())
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(half)
    logits.sum().backward()
    torch.testing.assert_close(logits.float(), model(batch), rtol=0, atol=0.08)
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize(
    "build",
    [
        partial(cases.easy2hard, counter=True),
        partial(cases.easy2hard, readout="flatten"),
        cases.jgrcan,
    ],
)
def test_a_step_reads_no_value_on_the_host(build, monkeypatch):
    """As a CUDA graph requires. Fake tensors have no values, so any such read raises."""
    monkeypatch.setattr(GruEncoder, "fused", GruEncoder.stock)  # as on a GPU
    monkeypatch.setattr("rsvqa_ext.models.sequences.skips_padding", lambda _: False)  # likewise
    with FakeTensorMode():
        logits = build_model(build(dropout=0.1), cases.SIZES)(
            cases.random_batch(dtype=torch.float32)
        )
        logits.sum().backward()
    assert logits.shape == (9, cases.SIZES.answers)


@pytest.mark.parametrize("build", [cases.easy2hard, cases.jgrcan])
def test_dropout_acts_only_in_training(build):
    model, batch = cases.stirred_model(build(dropout=0.3)), cases.random_batch()
    assert not torch.allclose(model(batch), model(batch))
    torch.testing.assert_close(model.eval()(batch), cases.stirred_model(build())(batch))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"easy2hard": {"crops": 3}}, "multiple of crops"),
        ({"easy2hard": {"dropout": 1.0}}, "dropout"),
        ({"jgrcan": {"heads": 7}}, "multiple of heads"),
        ({"jgrcan": {"grid": False, "regions": False}}, "both be false"),
        ({"question": {"encoder": "a", "word_vectors": "b"}}, "not both"),
    ],
)
def test_impossible_settings_are_refused(table, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.convert(table, ModelSettings)


@pytest.mark.parametrize("name", MAIN)
def test_trains_the_same_on_either_linear_product(name, monkeypatch):
    found = []
    for own in (False, True):
        monkeypatch.setattr("rsvqa_ext.models.linear.PREFERS_OWN_LINEAR", own)
        found.append(train(name)[0])
    assert found[0] == pytest.approx(found[1], rel=1e-3)
