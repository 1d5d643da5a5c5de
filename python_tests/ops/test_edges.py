"""Each op's own edges."""

import math

import pytest
import torch
import torch.nn.functional as F

from python_tests.ops.cases import (
    TINY,
    assert_matches,
    assert_same_bits,
    needs_kernel,
    with_inputs,
    with_options,
)
from rsvqa_ext import ops
from rsvqa_ext.ops import examples

SAMPLING = ["affine_sample", "affine_pool"]
LOSSES = ["weighted_cross_entropy", "weighted_binary_cross_entropy"]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_identity_copies_a_map_in_its_memory_format(layout, device, dtype):
    maps = torch.randn(2, 5, 4, 8).to(device, dtype, memory_format=layout)
    sampled = ops.affine_sample(maps, torch.eye(2, 3, device=device).expand(2, 2, 3))
    assert_same_bits(sampled, maps)
    assert sampled.stride() == maps.stride()


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("op", SAMPLING)
def test_a_non_finite_theta_spoils_its_own_sample_only(op, value, device):
    example = TINY[op]()
    example.sums["theta"][1, 0, 2] = value
    example = example.to(device, torch.float32)
    found, expected = (example.results(getattr(home, op)) for home in (ops, ops.reference))
    assert found["output 0"][1].isnan().all()
    expected["gradient of theta"][1] = math.nan
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("op", SAMPLING)
def test_huge_coordinates_stay_on_the_map(op, padding_mode, device):
    theta = torch.tensor([3e38, -3e38, 1e10, -4e9], device=device)[:, None, None].expand(4, 2, 3)
    maps = torch.ones(4, 5, 3, 4, device=device, requires_grad=True)
    sampled = getattr(ops, op)(maps, theta, padding_mode=padding_mode)
    sampled.sum().backward()
    assert ((sampled >= 0) & (sampled < 1.001)).all()
    assert maps.grad.isfinite().all()


@pytest.mark.parametrize("op", ["cross_modal_attention", "locate_crops"])
def test_rows_of_zeros_normalise_to_zero(op, device):
    example = TINY[op]()
    example.values["keys"][0, 1] = 0
    example.values["guide"][2] = 1e-14
    assert_matches(example, device, torch.float32)


def test_large_scores_do_not_overflow(device):
    for op, name in [("attention", "query"), ("cross_modal_attention", "weight")]:
        example = with_inputs(TINY[op](), lambda k, one, n=name: one * (300 if k == n else 1))
        output = example.to(device, torch.float32).forward(getattr(ops, op))[0]
        expected = example.forward(getattr(ops.reference, op))[0]
        torch.testing.assert_close(output.cpu(), expected, rtol=1e-3, atol=1e-3)


def test_mean_attention(device):
    example = TINY["cross_modal_attention"]().to(device, torch.float32)
    arguments = [one for name, one in example.values.items() if name != "values"]
    found = ops.mean_attention(*arguments, index=example.options["index"])
    expected = ops.reference.mean_attention(*arguments, index=example.options["index"])
    torch.testing.assert_close(found, expected)
    assert not found.requires_grad


def test_padding_has_no_effect_and_length_zero_gives_zeros(device, dtype):
    lengths = torch.tensor([0, 3, 17, 20])
    clean = examples.attention(4, 2, 5, 20, 16, key_lengths=lengths)
    padded = (torch.arange(20) >= lengths[:, None])[:, None, :, None]
    dirty = with_inputs(
        clean, lambda name, one: one if name == "query" else one.masked_fill(padded, math.nan)
    )
    found = dirty.to(device, dtype).results(ops.attention)
    assert_same_bits(found, clean.to(device, dtype).results(ops.attention))
    assert all((one[0] == 0).all() for one in found.values())
    assert_matches(clean, device, dtype)


def test_attention_matches_torch(device):
    example = examples.attention(2, 2, 14, 9, 16).to(device, torch.float32)
    expected = example.results(F.scaled_dot_product_attention)
    torch.testing.assert_close(example.results(ops.attention), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_drops_the_same_weights_in_both_directions(device, dtype):
    queries, keys, p = 110, 70, 0.25
    example = examples.attention(1, 2, queries, keys, 16).to(device, dtype)
    identity = torch.eye(keys, device=device, dtype=dtype).expand(1, 2, -1, -1)
    torch.manual_seed(1)
    kept = ops.attention(0 * example.values["query"], example.values["key"], identity, dropout_p=p)
    kept = kept != 0
    assert_like_coin_tosses(kept.flatten(0, 2), 1 - p)

    def masked(query, key, value):
        return (query @ key.mT / 4).softmax(-1) * kept / (1 - p) @ value

    torch.manual_seed(1)
    found = with_options(example, dropout_p=p).results(ops.attention)
    expected = example.to(device, torch.float64).results(masked)
    tolerance = 8 * torch.finfo(dtype).eps
    torch.testing.assert_close(found, expected, check_dtype=False, rtol=tolerance, atol=tolerance)


def test_the_residual_norm_drops_the_same_elements_in_both_directions(device):
    example = examples.residual_layer_norm(200, 70, dropout_p=0.1).to(device, torch.float64)
    found = example.results(ops.residual_layer_norm)
    kept = found["gradient of input"] != 0
    assert_like_coin_tosses(kept, 0.9)

    def masked(input, dropout_p, **others):
        return ops.reference.residual_layer_norm(input * kept / (1 - dropout_p), **others)

    torch.testing.assert_close(found, example.results(masked))


def assert_like_coin_tosses(kept, probability):
    centred = (kept.double() - probability) / math.sqrt(probability * (1 - probability))
    for products in (centred, centred[1:] * centred[:-1], centred[:, 1:] * centred[:, :-1]):
        assert products.mean().abs() < 4 / math.sqrt(products.numel())


@pytest.mark.parametrize("op", ["attention", "residual_layer_norm"])
def test_dropout_follows_the_seed(op, device):
    example = with_options(TINY[op](), dropout_p=0.5).to(device, torch.float32)
    torch.manual_seed(3)
    first, second = example.results(getattr(ops, op)), example.results(getattr(ops, op))
    torch.manual_seed(3)
    assert_same_bits(example.results(getattr(ops, op)), first)
    assert not torch.equal(first["output 0"], second["output 0"])
    assert_matches(with_options(example, dropout_p=1.0), device, torch.float32)


@pytest.mark.parametrize("as_tensor", [False, True])
@pytest.mark.parametrize(
    ("age", "weight"), [(2 * math.log(4), 0.5), (1.0, 0), (0.0, 0), (-1.0, 0), (math.inf, 1)]
)
def test_self_paced_weights_by_hand(age, weight, as_tensor, device):
    logits = torch.zeros(3, 4, device=device, requires_grad=True)
    target, given = torch.tensor([0, 1, 3], device=device), torch.tensor([1, 2, 0], device=device)
    age = torch.tensor(age) if as_tensor else age
    loss, losses, weights = ops.weighted_cross_entropy(logits, target, given, age=age)
    loss.backward()
    assert losses.tolist() == pytest.approx([math.log(4)] * 3)
    assert weights.tolist() == pytest.approx([weight, 2 * weight, 0])
    assert loss.item() == pytest.approx(weight * math.log(4))
    assert logits.grad[1].tolist() == pytest.approx([weight / 6, -weight / 2, *[weight / 6] * 2])
    assert not losses.requires_grad
    assert not weights.requires_grad


@pytest.mark.parametrize("op", LOSSES)
def test_extreme_logits(op, device):
    assert_matches(with_inputs(TINY[op](), lambda _, one: one * 1e4), device, torch.float32)


def test_a_class_masked_with_minus_infinity(device):
    example = with_options(TINY["weighted_cross_entropy"](), target=torch.tensor([0, 1, 3, 4]))
    example.values["logits"][:, 2] = -math.inf
    assert_matches(example, device, torch.float32)


@pytest.mark.parametrize("op", LOSSES)
def test_an_empty_batch_has_loss_zero(op, device):
    assert getattr(examples, op)(0).to(device, torch.float32).forward(getattr(ops, op))[0] == 0


def test_soft_targets_in_the_logits_dtype(device, dtype):
    example = TINY["weighted_binary_cross_entropy"]()
    assert_matches(with_options(example, target=example.options["target"].to(dtype)), device, dtype)


def test_gru_matches_torch(device):
    needs_kernel("gru", device)
    module, table = torch.nn.GRU(6, 20, batch_first=True), torch.randn(3, 6)
    tokens, lengths = torch.randint(3, (30, 5)), torch.randint(1, 6, (30,))
    expected = module(table[tokens])[0][torch.arange(30), lengths - 1]
    word_gates = F.linear(table, module.weight_ih_l0, module.bias_ih_l0)
    tokens = tokens.masked_fill(torch.arange(5) >= lengths[:, None], -7)
    found = ops.gru(word_gates, module.weight_hh_l0, module.bias_hh_l0, tokens, lengths)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("lengths", [[0, 2, 0, 6], [0, 0, 0, 0]])
def test_gru_on_questions_without_words(lengths, device):
    needs_kernel("gru", device)
    example = with_options(TINY["gru"](), lengths=torch.tensor(lengths))
    assert_matches(example, device, torch.float32)
