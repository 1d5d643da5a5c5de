"""Against the paper's equations, one question at a time, with nothing shared or folded."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from python_tests.models import cases
from rsvqa_ext.models import Batch, ModelSettings, Sizes, build_model


def conv(layer, x):
    return F.conv2d(x, layer.weight[..., None, None], layer.bias)


def encode(encoder, tokens):
    gru, state = encoder.gru, torch.zeros(encoder.gru.hidden_size, dtype=torch.float64)
    for word in encoder.embedding.table.weight[tokens]:
        x_reset, x_update, x_new = (gru.weight_ih_l0 @ word + gru.bias_ih_l0).chunk(3)
        h_reset, h_update, h_new = (gru.weight_hh_l0 @ state + gru.bias_hh_l0).chunk(3)
        reset, update = (x_reset + h_reset).sigmoid(), (x_update + h_update).sigmoid()
        state = (1 - update) * (x_new + reset * h_new).tanh() + update * state
    return state


def read_out(settings, owner, x):
    if settings.readout == "mean":
        return x.mean((1, 2))
    return conv(owner.readout.narrow, x).permute(1, 2, 0).flatten()


def equation_7(features, scale_x, scale_y, shift_x, shift_y):
    _, height, width = features.shape

    def tent(size, scale, shift):
        pixels = torch.arange(size, dtype=torch.float64)
        source = ((scale * ((2 * pixels + 1) / size - 1) + shift + 1) * size - 1) / 2
        return (1 - (source[:, None] - pixels).abs()).clamp(min=0)

    rows, columns = tent(height, scale_y, shift_y), tent(width, scale_x, shift_x)
    return torch.einsum("cuv,yu,xv->cyx", features, rows, columns)


def guided_parts(vision, image, question, key_norm=False):
    """The map, the keys, and the two modalities added."""
    f_x = conv(vision.reduce, image)
    f_attn, v_attn = conv(vision.key, f_x), vision.guide(question)
    if key_norm:
        f_attn = (f_attn - f_attn.mean(0)) / (f_attn.var(0, correction=0) + 1e-5).sqrt()
    return f_x, f_attn, f_attn / f_attn.norm(dim=0) + (v_attn / v_attn.norm())[:, None, None]


def attention(cga, f_attn, mixed):
    query = conv(cga.query, mixed.relu())  # equation 2
    return (query.flatten(1).T @ f_attn.flatten(1) / math.sqrt(len(f_attn))).softmax(1)


def thetas(cst, mixed):
    groups = mixed.chunk(len(cst.weight))  # equation 5
    flat = [group.relu().permute(1, 2, 0).flatten() for group in groups]
    weights = cst.weight.flatten(2) / mixed[0].numel()
    return [weights[k] @ x + cst.bias[k] for k, x in enumerate(flat)]  # equation 6


def visual_vector(settings, vision, image, question):
    if not (settings.cga or settings.cst):
        return vision.output(read_out(settings, vision, conv(vision.reduce, image)))
    f_x, f_attn, mixed = guided_parts(vision, image, question, settings.key_norm)
    cga, cst, parts, mixed = vision.cga, vision.cst, [], settings.mixed_gain * mixed
    if settings.cga:
        attended = attention(cga, f_attn, mixed) @ conv(cga.value, f_x).flatten(1).T  # equation 3
        parts.append(read_out(settings, cga, attended.T.reshape(f_x.shape) + f_x))
    if settings.cst:
        parts += [read_out(settings, cst, equation_7(f_x, *theta)) for theta in thetas(cst, mixed)]
    return vision.output(torch.cat(parts))


def counted(counter, tokens, image):
    """One phrase, one cell and one bin at a time."""
    words = 0.3 * counter.words.weight[tokens]
    cut, counts = (words @ counter.cut.weight[0]).softmax(0), []
    before = sum(chance * words[:place].sum(0) for place, chance in enumerate(cut))
    for phrase in map(counter.phrase, (before, words.sum(0) - before)):
        density = torch.ones(1)
        if counter.density is not None:
            cells = [
                (x - x.mean()) / (x.var(correction=0) + 1e-5).sqrt() for x in image.flatten(1).T
            ]
            wanted = counter.density.select(phrase) @ counter.density.detect.weight
            density = torch.stack([(0.1 / math.sqrt(32) * wanted @ cell).exp() for cell in cells])
        counts.append(counter.usual(phrase)[0] + density.mean().log())
    first, second = counts
    bins = [(n - edge).tanh() for n in (first, second, second - first) for edge in counter.edges]
    bins = torch.stack([*bins, torch.ones_like(first)])
    weight = counter.answer.weight.unflatten(1, (-1, len(bins)))
    logits = torch.einsum("aob,o,b->a", weight, counter.operations(words.sum(0)).tanh(), bins)
    ten = 4 * math.log(11) / math.log(10_001) - 2
    return logits + second * torch.tensor([0, ten, -2, 0, 2])


def transcription(settings, model, batch, n):
    tokens, image = batch.tokens[n, : batch.lengths[n]], batch.maps[batch.index[n]]
    question = encode(model.encoder, tokens)
    fused = model.language(question).tanh()
    if settings.image:
        visual = visual_vector(settings, model.vision, image, question)
        if settings.visual_norm:
            visual = (visual - visual.mean()) / (visual.var(correction=0) + 1e-5).sqrt()
        fused = fused * visual.tanh()
    logits = model.answer(model.hidden[1](fused).tanh())
    return (logits + counted(model.counter, tokens, image)) / 2 if settings.counter else logits


@pytest.mark.parametrize("name", cases.EASY_TO_HARD)
def test_values_and_gradients_match_the_equations(name):
    settings = cases.EASY_TO_HARD[name]
    cases.assert_same_function(
        cases.stirred_model(settings),
        partial(transcription, settings.easy2hard),
        cases.random_batch(),
    )


def test_the_explanation_is_the_attention_received_and_the_corners_of_the_crops():
    model, batch = cases.stirred_model(cases.easy2hard()), cases.random_batch()
    model.vision.cst.bias.data[0, 0] = -2  # a mirrored crop that overhangs the map
    explanation = model.explain(batch)
    for n, image in enumerate(batch.index):
        question = encode(model.encoder, batch.tokens[n, : batch.lengths[n]])
        _, f_attn, mixed = guided_parts(model.vision, batch.maps[image], question)
        received = attention(model.vision.cga, f_attn, mixed).mean(0).view(f_attn.shape[1:])
        torch.testing.assert_close(explanation.grid[n], received)
        for box, theta in zip(explanation.crops[n], thetas(model.vision.cst, mixed), strict=True):
            corners = torch.stack([theta[2:] - theta[:2], theta[2:] + theta[:2]])
            torch.testing.assert_close(box, (corners.sort(0).values.flatten() + 1) / 2)


def test_each_opinion_has_its_own_weights_and_the_answer_is_their_mean():
    model, batch = cases.stirred_model(cases.ALL["default"]), cases.random_batch()
    opinions = model(batch, apart=True)
    torch.testing.assert_close(opinions.mean(0), model(batch))
    opinions[1].sum().backward()
    for name, weight in model.named_parameters():
        assert bool(weight.grad.any()) == name.startswith("counter."), name


@pytest.mark.parametrize("amounts", [(), (None,) * 5, (None, 3, None, None, None)])
def test_fewer_than_two_amounts_have_no_order(amounts):
    sizes = Sizes(map_shape=(4, 2, 2), words=5, answers=5, amounts=amounts)
    assert build_model(cases.ALL["default"], sizes).counter.order().tolist() == [0] * 5


def test_a_new_amount_leaves_the_order_of_the_old_ones():
    def order(*amounts):
        sizes = Sizes(map_shape=(4, 2, 2), words=5, answers=len(amounts), amounts=amounts)
        return build_model(cases.ALL["default"], sizes).counter.order

    old, new = order(0, 1, 3), order(0, 1, 3, 50)
    new.load_state_dict(old.state_dict())
    assert new().tolist() == pytest.approx([-2, 0, 2, 4], abs=1e-6)


def test_crops_start_apart_and_inside_the_map():
    sizes = Sizes(map_shape=(16, 8, 8), words=5, answers=3)
    cst = build_model(ModelSettings(), sizes).vision.cst
    theta = cst.locate(torch.randn(1, 64, 256), torch.randn(1, 256), torch.tensor([0]))[0]
    assert (theta[0] - theta[1]).abs().max() > 0.3
    assert (theta.abs().sum(2) < 1).all()


def test_adam_neither_throws_the_crops_nor_blinds_the_model():
    """Maps are positive and mostly alike, as after a ReLU, and the words give the answer away."""
    torch.manual_seed(0)
    settings = cases.easy2hard(channels=64, fusion=64)
    model = build_model(settings, Sizes(map_shape=(512, 8, 8), words=5, answers=5))
    words, index = torch.arange(20) % 5, torch.arange(20) // 5
    batch = Batch(torch.rand(4, 512, 8, 8), words[:, None], torch.ones_like(words), index)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(25):
        before = model.explain(batch).crops
        optimizer.zero_grad()
        F.cross_entropy(model(batch), words).backward()
        optimizer.step()
        assert (model.explain(batch).crops - before).abs().max() < 0.05
    visual = model.norm(model.vision(batch, model.encoder(batch.tokens, batch.lengths)))
    assert visual.tanh().abs().median() < 0.9


@pytest.mark.parametrize(("side", "channels"), [(8, 32), (16, 8), (50, 1)])
def test_flatten_readout_is_as_wide_as_the_baselines(side, channels):
    sizes = Sizes(map_shape=(4, side, side), words=5, answers=3)
    model = build_model(cases.EASY_TO_HARD["baseline-flatten"], sizes)
    assert model.vision.output.in_features == channels * side * side
