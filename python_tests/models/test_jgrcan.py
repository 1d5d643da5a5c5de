"""Against torch's own LSTM and multi-head attention, one unpadded question at a time."""

import dataclasses

import msgspec
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call

from python_tests.models import cases
from rsvqa_ext.errors import InputError
from rsvqa_ext.models import build_model


@pytest.fixture(params=[True, False], ids=["padding skipped", "padding held, as on a GPU"])
def either_layout(request, monkeypatch):
    monkeypatch.setattr("rsvqa_ext.models.sequences.skips_padding", lambda _: request.param)


def bi_lstm(encoder, tokens):
    weights = dict(encoder.rightward.named_parameters())
    weights |= {f"{name}_reverse": value for name, value in encoder.leftward.named_parameters()}
    lstm = nn.LSTM(encoder.rightward.input_size, encoder.rightward.hidden_size, bidirectional=True)
    return functional_call(lstm.double(), weights, encoder.embedding.table(tokens))[0]


def add_norm(unit, update, x):
    return F.layer_norm(x + update, x.shape[1:], unit.add_norm.weight, unit.add_norm.bias)


def attend(unit, x, source):
    weights = {
        "in_proj_weight": torch.cat([unit.query.weight, unit.key.weight, unit.value.weight]),
        # Any bias of the keys gives the same attention.
        "in_proj_bias": torch.cat([unit.query.bias, torch.randn(x.shape[1]), unit.value.bias]),
        "out_proj.weight": unit.output.weight,
        "out_proj.bias": unit.output.bias,
    }
    heads = nn.MultiheadAttention(x.shape[1], unit.heads)
    return add_norm(unit, functional_call(heads, weights, (x, source, source))[0], x)


def feed_forward(unit, x):
    return add_norm(unit, unit.layers[3](unit.layers[0](x).relu()), x)


def pool_weights(unit, x):
    return unit.score[3](unit.score[0](x).relu()).softmax(0)[:, 0]


def decode(decoder, features, words):
    x = decoder.project(features)
    for layer in decoder.layers if len(x) else ():
        x = attend(layer.guided_attention, attend(layer.self_attention, x, x), words)
        x = feed_forward(layer.feed_forward, x)
    return x


def sequences(model, batch, n):
    """What is pooled for question n, each with its pooling unit."""
    words, image = bi_lstm(model.encoder, batch.tokens[n, : batch.lengths[n]]), batch.index[n]
    for layer in model.layers:
        words = feed_forward(layer.feed_forward, attend(layer.self_attention, words, words))
    yield "words", model.pool, words
    if model.grid:
        yield "grid", model.grid.pool, decode(model.grid, batch.maps[image].flatten(1).T, words)
    if model.regions:
        regions = batch.regions[image, : batch.region_lengths[image]]
        yield "regions", model.regions.pool, decode(model.regions, regions, words)


def transcription(model, batch, n):
    pooled = [pool_weights(unit, x) @ x for _, unit, x in sequences(model, batch, n)]
    return model.answer(model.fusion(torch.cat(pooled)))


@pytest.mark.parametrize("name", cases.JGRCAN)
@pytest.mark.usefixtures("either_layout")
def test_values_and_gradients_match_stock_layers(name):
    model = cases.stirred_model(cases.JGRCAN[name])
    cases.assert_same_function(model, transcription, cases.random_batch())


@pytest.mark.usefixtures("either_layout")
def test_the_explanation_is_the_pooling_weights_with_zeros_on_padding():
    model, batch = cases.stirred_model(cases.jgrcan()), cases.random_batch()
    explanation = model.explain(batch)
    for n in range(len(batch.index)):
        for name, unit, x in sequences(model, batch, n):
            reported = getattr(explanation, name)[n].flatten()
            expected = F.pad(pool_weights(unit, x), (0, len(reported) - len(x)))
            torch.testing.assert_close(reported, expected)


@pytest.mark.usefixtures("either_layout")
def test_nan_in_padded_regions_reaches_neither_logits_nor_gradients():
    model, batch = cases.stirred_model(cases.jgrcan()), cases.random_batch()
    padding = torch.arange(5) >= batch.region_lengths[:, None]
    regions = batch.regions.masked_fill(padding[..., None], torch.nan)
    logits = model(dataclasses.replace(batch, regions=regions))
    logits.sum().backward()
    torch.testing.assert_close(logits, model(batch))
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_image_only_layers_run_once_per_image_and_not_on_padding():
    model, tokens = cases.stirred_model(cases.jgrcan()), []
    for decoder in (model.grid, model.regions):
        first = decoder.layers[0]
        for layer in (decoder.project, first.self_attention.output, first.guided_attention.query):
            layer.register_forward_hook(lambda _, __, output: tokens.append(len(output)))
    model(batch := cases.random_batch(images=2, questions=30))
    assert tokens == [2 * 12] * 3 + [batch.region_lengths.sum()] * 3


def test_a_batch_without_any_region_trains_every_weight():
    """DistributedDataParallel needs a gradient for each."""
    model = cases.stirred_model(cases.jgrcan(dropout=0.1)).float()
    model(cases.random_batch(images=1, dtype=torch.float32)).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_the_model_compiles_as_one_graph():
    model, batch = cases.stirred_model(cases.jgrcan(layers=1)), cases.random_batch()
    with torch._dynamo.config.patch(allow_rnn=True):
        compiled = torch.compile(model, fullgraph=True, backend="eager")(batch)
    torch.testing.assert_close(compiled, model(batch))


def test_region_decoder_without_regions_names_the_setting():
    sizes = msgspec.structs.replace(cases.SIZES, region_width=None)
    with pytest.raises(InputError, match=r"features\.regions"):
        build_model(cases.jgrcan(), sizes)
