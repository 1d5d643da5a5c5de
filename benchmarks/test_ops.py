"""Each op against its stock forms, forward and forward + backward."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from benchmarks import limits, stock
from rsvqa_ext import ops
from rsvqa_ext.features import fast_bfloat16
from rsvqa_ext.ops import examples
from rsvqa_ext.ops.backend import PREFERS_OWN_LINEAR

sample, pool = examples.affine_sample, examples.affine_pool
cross_modal, locator = examples.cross_modal_attention, examples.locate_crops
attention, norm = examples.attention, examples.residual_layer_norm
hard, soft = examples.weighted_cross_entropy, examples.weighted_binary_cross_entropy

# The shapes that have a target start with "paper". Sizes are in the builders' order.
SHAPES = [
    ("paper, channels-last", partial(sample, 280, None)),
    ("paper, contiguous", partial(sample, 280, None, channels_last=False)),
    ("paper, RGB", partial(sample, 32, None, 3, 256, 256, upright=False, channels_last=False)),
    ("20 crops an image", partial(sample, 14, 280)),
    ("one question", partial(sample, 1, 1)),
    ("ten times the batch", partial(sample, 140, 2800)),
    ("7×7×200, uneven", partial(sample, 14, 280, 200, 7, 7, uneven=True)),
    ("14×14×384, contiguous", partial(sample, 40, None, 384, 14, 14, channels_last=False)),
    ("37×37×384, rotated", partial(sample, 4, 12, 384, 37, 37, upright=False, uneven=True)),
    ("37×37×3", partial(sample, 14, 280, 3, 37, 37, uneven=True)),
    ("paper", partial(pool, 14, 560)),
    ("one question", partial(pool, 1, 2)),
    ("ten times the batch", partial(pool, 140, 5600)),
    ("7×7×200, uneven", partial(pool, 14, 560, 200, 7, 7, uneven=True)),
    ("14×14×3", partial(pool, 14, 560, 3, 14, 14)),
    ("37×37×384, uneven", partial(pool, 6, 100, 384, 37, 37, uneven=True)),
    ("paper", cross_modal),
    ("not pooled, 32 values", partial(cross_modal, value_channels=32, pool=False)),
    ("one question", partial(cross_modal, 1, 1)),
    ("ten times the batch", partial(cross_modal, 140, 2800)),
    ("7×7×200, uneven", partial(cross_modal, 14, 280, 49, 200, uneven=True)),
    ("14×14×384, uneven", partial(cross_modal, 5, 60, 196, 384, uneven=True)),
    ("14×14×3", partial(cross_modal, 5, 60, 196, 3)),
    ("37×37×200", partial(cross_modal, 2, 4, 1369, 200)),
    ("paper", locator),
    ("one question", partial(locator, 1, 1)),
    ("ten times the batch", partial(locator, 140, 2800)),
    ("14×14×200, uneven", partial(locator, 14, 280, 196, 100, uneven=True)),
    ("paper", attention),
    ("paper, dropout", partial(attention, dropout_p=0.1)),
    ("to 14 words, dropout", partial(attention, keys=14, padded=True, dropout_p=0.1)),
    ("among 14 words", partial(attention, queries=14, keys=14, padded=True)),
    ("one question", partial(attention, 1)),
    ("ten times the batch", partial(attention, 480)),
    ("196 cells, depth 25", partial(attention, 8, 8, 196, 196, 25)),
    ("1,369 cells, depth 48", partial(attention, 1, 8, 1369, 1369, 48)),
    ("paper, dropout", partial(norm, dropout_p=0.1)),
    ("no dropout", norm),
    ("one question", partial(norm, 49)),
    ("ten times the batch, 200 wide", partial(norm, 23520, 200, dropout_p=0.1)),
    ("paper", hard),
    ("one question", partial(hard, 1)),
    ("ten times the batch", partial(hard, 2800)),
    ("4,096 × 3,129", partial(hard, 4096, 3129, age=20.0)),
    ("paper", soft),
    ("one question", partial(soft, 1)),
    ("ten times the batch", partial(soft, 480)),
    ("280 × 9", partial(soft, 280, 9)),
    *([("paper", examples.linear)] if PREFERS_OWN_LINEAR else []),  # elsewhere no model uses it
]


def identify(shape):
    name, build = shape
    return f"{getattr(build, 'func', build).__name__} {name.replace('×', 'x')}"


@pytest.fixture(scope="module")
def compiled():
    """The last shape's compiled form, which serves both of its passes."""
    return {}


@pytest.mark.parametrize("passes", ["forward", "both"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", SHAPES, ids=identify)
def test_op(shape, dtype, passes, device, race, compiled, pytestconfig):
    name, build = shape
    example = build().to(device, getattr(torch, dtype))
    fused, forms = getattr(ops, example.op), stock.forms(example)
    if dtype == "bfloat16" and not fast_bfloat16(torch.device(device)):
        # torch's own bfloat16 products are then tens of times slower, and no fair contender.
        widened = {f"{k} via float32": stock.via_float32(v, example) for k, v in forms.items()}
        forms = forms if example.op.startswith(("weighted", "residual")) else widened
    if pytestconfig.getoption("compile") in ("all", "papers" if "paper" in name else "all"):
        if (key := (identify(shape), dtype, device)) not in compiled:
            compiled.clear()
            torch.compiler.reset()
            compiled[key] = torch.compile(next(iter(forms.values())), dynamic=False)
        forms["torch.compile"] = compiled[key]
    assert_agreement(example, fused, forms)

    arguments, inputs = example.inputs | example.options, [*example.inputs.values()]
    output = example.forward(fused)[0].detach()
    grad, backward = torch.empty_like(output).copy_(example.gradient(output)), passes == "both"

    def work(function):
        def run():
            result = function(**arguments)
            if backward:
                torch.autograd.grad(
                    result[0] if isinstance(result, tuple) else result, inputs, grad
                )

        return run

    moved = limits.moved_bytes(example, output, backward)
    race(
        work(fused),
        {form: work(function) for form, function in forms.items()},
        others={"copy": limits.copying(moved, device)},
        seconds=0.6,
        kind="op",
        op=example.op,
        shape=name,
        dtype=dtype,
        passes=passes,
        bytes=moved,
        flops=limits.flops(example, output, backward),
        peak_flops=limits.peak_flops(device, getattr(torch, dtype)),
    )


def assert_agreement(example, fused, forms):
    """Dropout's masks differ, so the forms are compared without it."""
    options = {k: 0.0 if k == "dropout_p" else v for k, v in example.options.items()}
    example = replace(example, options=options)
    expected = example.results(fused)
    tolerance = 0.01 if next(iter(example.values.values())).dtype == torch.float32 else 0.15
    if example.op == "residual_layer_norm" and tolerance > 0.01:
        # torch adds these two up in bfloat16, and is off by a third at these sizes.
        del expected["gradient of weight"], expected["gradient of bias"]
    for form, function in forms.items():
        found = example.results(function)
        for name, value in expected.items():
            # The matrix forms leave out the gradient of an upright crop's rotation.
            counts = example.sums["theta"] != 0 if name == "gradient of theta" else 1
            error = ((found[name] - value) * counts).float().norm() / value.float().norm().add(1e-6)
            assert error < tolerance, f"{form}: {name} differs by {error:.2g}"
