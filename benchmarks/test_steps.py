"""Whole training steps, question encoder and optimiser included, and where the gain comes from."""

import copy
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest
import timm
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import limits, stock
from rsvqa_ext import ops
from rsvqa_ext.features import fast_bfloat16
from rsvqa_ext.models import Batch, ModelSettings, Sizes, WordEmbedding, build_model
from rsvqa_ext.models.dropout import Dropout
from rsvqa_ext.models.gru import GruEncoder
from rsvqa_ext.models.linear import Linear
from rsvqa_ext.ops import examples, reference
from rsvqa_ext.runs import load_recipe

WORDS = 120
BACKBONE_QUESTIONS = 7  # the published recipe is timed on this many, and scaled to the batch


def packed_gru(encoder, tokens, lengths):
    vectors = encoder.embedding(tokens, lengths)
    return encoder.gru(pack_padded_sequence(vectors, lengths.cpu(), True, False))[1][0]


class Step:
    """Forward, loss, backward and update, on a copy of the model.

    With `replacements` for its ops, the copy runs on stock PyTorch alone.
    """

    def __init__(self, model, batch, target, replacements=None, bfloat16=False):
        self.model, self.batch, self.target = copy.deepcopy(model), batch, target
        self.replacements, self.bfloat16 = replacements, bfloat16
        self.optimiser = torch.optim.AdamW(self.model.parameters(), 1e-5, fused=True)
        self.weight = torch.ones(len(target), device=target.device)
        binary = target.is_floating_point()
        self.loss = ops.weighted_binary_cross_entropy if binary else ops.weighted_cross_entropy
        if bfloat16:  # as the cache then stores them
            regions = None if batch.regions is None else batch.regions.bfloat16()
            self.batch = replace(batch, maps=batch.maps.bfloat16(), regions=regions)
        if replacements is not None:
            self.loss = stock.binary_cross_entropy if binary else stock.cross_entropy
            plain = {Linear: nn.Linear.forward, Dropout: nn.Dropout.forward}
            plain[GruEncoder] = packed_gru if target.is_cpu else GruEncoder.stock
            for module in self.model.modules():
                if type(module) in plain:
                    module.forward = partial(plain[type(module)], module)

    def logits(self):
        with ExitStack() as stack:
            if self.replacements:
                stack.enter_context(mock.patch.multiple(ops, **self.replacements))
            stack.enter_context(
                torch.autocast(self.target.device.type, torch.bfloat16, self.bfloat16)
            )
            return self.model(self.batch)

    def __call__(self):
        self.loss(self.logits(), self.target, self.weight, age=1e4).loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()


def assert_agreement(ours, *others):
    for step in (ours, *others):
        step.model.eval()
    with torch.no_grad():
        expected = ours.logits()
        for step in others:
            tolerance = 0.05 if step.bfloat16 else 1e-3
            assert (step.logits() - expected).norm() < tolerance * expected.norm()
    for step in (ours, *others):
        step.model.train()


def mixed_precision(device, *arguments):
    fast = fast_bfloat16(torch.device(device))
    return {"rsvqa-ext, bfloat16": Step(*arguments, bfloat16=True)} if fast else {}


def test_easy_to_hard_step(race, device):
    images, questions, answers = 14, 280, 9
    words = examples.gru(questions, words=WORDS).options
    maps = torch.randn(images, 8, 8, 2048).relu().permute(0, 3, 1, 2)
    index = examples.grouping(images, questions, uneven=False)
    batch = Batch(maps, words["tokens"], words["lengths"], index).to(device)
    target = torch.randint(answers, (questions,), device=device)
    sizes = Sizes(map_shape=(2048, 8, 8), words=WORDS, answers=answers)
    model = build_model(ModelSettings(), sizes).to(device)

    by_question = stock.Groups(batch.index, images)
    by_crop = stock.Groups(batch.index.repeat_interleave(2), images)
    folded = {
        "cross_modal_attention": partial(stock.folded_attention, groups=by_question),
        "locate_crops": partial(stock.shared_locator, groups=by_question),
        "affine_pool": partial(stock.separable_pool, groups=by_crop),
    }
    literal = {name: getattr(reference, name) for name in folded}
    own_maps = batch.maps.permute(0, 2, 3, 1)[batch.index].permute(0, 3, 1, 2)
    unshared = replace(batch, maps=own_maps, index=torch.arange(questions, device=device))

    ours = Step(model, batch, target)
    shared_and_folded = Step(model, batch, target, folded)
    others = {
        "literal, on cached maps": Step(model, unshared, target, literal),
        "shared": Step(model, batch, target, literal),
        **mixed_precision(device, model, batch, target),
    }
    assert_agreement(ours, shared_and_folded, *others.values())

    backbone = timm.create_model("resnet152").eval().requires_grad_(False).to(device)
    pixels = torch.randn(questions if device == "cuda" else BACKBONE_QUESTIONS, 3, 256, 256)
    others["backbone"] = partial(backbone.forward_features, pixels.to(device))
    race(
        ours,
        {"shared and folded": shared_and_folded},
        others=others,
        seconds=20,
        kind="step",
        job="An Easy-to-Hard step",
        units=questions,
        unit="questions",
        backbone_questions=len(pixels),
    )


def test_jgrcan_paper_step(race, device):
    questions, answers, regions = 48, 3129, 50
    batch = Batch(
        maps=torch.randn(questions, 7, 7, 2048).relu().permute(0, 3, 1, 2),
        tokens=torch.randint(1, 20_000, (questions, 14)),
        lengths=torch.randint(4, 15, (questions,)),
        index=torch.arange(questions),
        regions=torch.randn(questions, regions, 2048).relu(),
        region_lengths=torch.randint(10, regions + 1, (questions,)),
    ).to(device)
    target = (torch.rand(questions, answers, device=device) < 1e-3).float()
    sizes = Sizes(map_shape=(2048, 7, 7), region_width=2048, words=20_000, answers=answers)
    model = build_model(load_recipe("jgrcan-paper").model, sizes).to(device)

    attention = stock.sdpa if device == "cuda" else stock.product_attention
    replacements = {"attention": attention, "residual_layer_norm": stock.residual_layer_norm}
    ours, plain = Step(model, batch, target), Step(model, batch, target, replacements)
    others = mixed_precision(device, model, batch, target)
    assert_agreement(ours, plain, *others.values())

    def padded():
        with mock.patch("rsvqa_ext.models.sequences.skips_padding", return_value=False):
            plain()

    with FlopCounterMode(display=False) as counter:
        plain()
    race(
        ours,
        {"padding skipped": plain, "padded": padded},
        others=others,
        fewest_rounds=5,
        kind="step",
        job="A jgrcan-paper step",
        units=questions,
        unit="questions",
        flops=counter.get_total_flops(),
        peak_flops=limits.peak_flops(device, torch.float32),
    )


@pytest.mark.parametrize(("questions", "width"), [(280, 512), (1, 512), (2800, 200), (70, 2400)])
@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_question_encoder(questions, width, race, device):
    encoder = GruEncoder(WordEmbedding(WORDS, 300), width)
    words = examples.gru(questions, words=WORDS).options
    words["tokens"] = words["tokens"][:, : words["lengths"].max()]
    torch.testing.assert_close(encoder(**words), packed_gru(encoder, **words), rtol=0, atol=1e-4)

    def work(forward):
        return lambda: torch.autograd.grad(forward(**words).sum(), [*encoder.parameters()])

    race(
        work(encoder),
        {"nn.GRU, packed": work(partial(packed_gru, encoder)), "nn.GRU": work(encoder.stock)},
        fewest_rounds=5,
        kind="step",
        job=f"The question encoder, batch {questions:,}, width {width:,}",
        units=questions,
        unit="questions",
    )
