"""Small models and batches."""

import torch

from rsvqa_ext.models import (
    Batch,
    EasyToHardSettings,
    JgrcanSettings,
    ModelSettings,
    QuestionSettings,
    Sizes,
    build_model,
)

AMOUNTS = (None, 10, 0, None, float("inf"))
SIZES = Sizes(map_shape=(10, 3, 4), region_width=7, words=20, answers=5, amounts=AMOUNTS)
QUESTION = QuestionSettings(embedding=6)


def easy2hard(**changes):
    small = {"channels": 12, "gru": 9, "fusion": 14, "hidden": 11, "dropout": 0.0}
    return ModelSettings(question=QUESTION, easy2hard=EasyToHardSettings(**small | changes))


def jgrcan(**changes):
    small = {"width": 8, "heads": 2, "layers": 2, "feed_forward": 12, "fusion": 10, "dropout": 0.0}
    return ModelSettings(
        architecture="jgrcan", question=QUESTION, jgrcan=JgrcanSettings(**small | changes)
    )


EASY_TO_HARD = {
    f"{name}-{readout}": easy2hard(readout=readout, **parts)
    for readout in ("mean", "flatten")
    for name, parts in {
        "both": {},
        "cga": {"cst": False},
        "cst": {"cga": False},
        "baseline": {"cga": False, "cst": False},
    }.items()
} | {
    "paper": easy2hard(readout="flatten", visual_norm=False),
    "three-crops": easy2hard(crops=3),
    "question-only": easy2hard(image=False),
    "default": easy2hard(counter=True, mixed_gain=3.0, key_norm=True),
    "blind-counter": easy2hard(counter=True, image=False),
}
JGRCAN = {"joint": jgrcan(), "grid": jgrcan(regions=False), "region": jgrcan(grid=False)}
ALL = EASY_TO_HARD | JGRCAN


def stirred_model(settings, sizes=SIZES):
    """In float64, with no weight left at a special starting value such as zero."""
    torch.manual_seed(0)
    model = build_model(settings, sizes).double()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model


def random_batch(seed=0, images=4, questions=9, positions=6, dtype=torch.float64):
    """Padding holds arbitrary values. The first image has no region."""
    torch.manual_seed(seed)
    region_lengths = torch.randint(1, 6, (images,))
    region_lengths[0] = 0
    index = torch.randint(images, (questions,))
    index[0] = 0
    maps = torch.randn(images, *SIZES.map_shape, dtype=dtype)
    return Batch(
        maps=maps.contiguous(memory_format=torch.channels_last),
        tokens=torch.randint(SIZES.words, (questions, positions)),
        lengths=torch.randint(1, positions + 1, (questions,)),
        index=index,
        regions=torch.randn(images, 5, SIZES.region_width, dtype=dtype),
        region_lengths=region_lengths,
    )


def assert_same_function(model, transcription, batch):
    """`transcription(model, batch, n)` gives question n's logits from the model's weights."""
    actual = model(batch)
    expected = torch.stack([transcription(model, batch, n) for n in range(len(batch.index))])
    torch.testing.assert_close(actual, expected)
    direction, weights = torch.randn_like(actual), dict(model.named_parameters())
    torch.testing.assert_close(
        torch.autograd.grad(actual, list(weights.values()), direction),
        torch.autograd.grad(expected, list(weights.values()), direction, materialize_grads=True),
    )
