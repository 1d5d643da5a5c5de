"""What only the CUDA kernels have: their own paths, limits and streams."""

import mmap
from functools import partial

import pytest
import torch

from python_tests.ops.cases import EMULATED, TINY, assert_matches, assert_same_bits, needs_kernel
from rsvqa_ext import ops
from rsvqa_ext.ops import backend, examples

pytestmark = pytest.mark.parametrize("device", ["emulated" if EMULATED else "cuda"], indirect=True)

LENGTHS = torch.tensor([0, 64, 65, 131])

# The smallest shapes that reach each path. A name begins with its kernel's file.
PATHS = {
    "affine_sample-sliced_theta": partial(examples.affine_sample, 1, 2, 9, 3, 4, size=(23, 25)),
    "affine_sample-planes": partial(
        examples.affine_sample, 2, 3, 11, 5, 7, upright=False, channels_last=False
    ),
    "affine_pool-shared_weights": partial(examples.affine_pool, 1, 17, 11, 9, 8, upright=False),
    "affine_pool-global_weights": partial(examples.affine_pool, 2, 2, 9, 33, 35, upright=False),
    "groups-ranked": partial(examples.locate_crops, 40, 70, 1, 2, 1, uneven=True),
    "groups-radix_sorted": partial(examples.locate_crops, 300, 1030, 1, 2, 1, uneven=True),
    "locator-sliced_sites": partial(examples.locate_crops, 2, 5, 65, 67, 2),
    "cross_modal-sliced_questions": partial(examples.cross_modal_attention, 1, 3, 9, 70, 5),
    "cross_modal-two_passes": partial(examples.cross_modal_attention, 2, 1, 67, 9, 66, pool=False),
    "cross_modal-sliced_values": partial(examples.cross_modal_attention, 1, 3, 9, 5, pool=False),
    "attention-lengths_across_tiles": partial(
        examples.attention, 4, 1, 5, 131, 8, key_lengths=LENGTHS
    ),
    "attention-deep_heads": partial(examples.attention, 1, 1, 66, 63, 70, 67),
    "residual_norm-many_rows": partial(examples.residual_layer_norm, 150, 37),
    "residual_norm-long_rows": partial(examples.residual_layer_norm, 19, 1030),
    "loss-sliced_rows": partial(examples.weighted_cross_entropy, 70, 263, age=20.0),
    "loss-unaligned_rows": partial(examples.weighted_binary_cross_entropy, 70, 263),
}


@pytest.mark.parametrize("path", PATHS)
def test_each_path(path, device, dtype):
    assert_matches(PATHS[path](), device, dtype)


@pytest.mark.skipif(not EMULATED, reason="checks the emulation's own set-up")
def test_the_emulation_is_in_use_and_fresh_memory_is_poisoned(device):
    assert backend.build_info()["cpu_isa"] == "emulation"
    assert all(torch.empty(size).isnan().all() for size in [1, 1000, 2**22])


def test_offsets_past_two_billion_elements(device):
    side, rows = 2**14, 4
    if device == "cuda":
        flat = torch.zeros(9 * side**2, dtype=torch.bfloat16, device=device)
    else:  # pages that are never touched take no memory
        flat = torch.frombuffer(mmap.mmap(-1, 18 * side**2), dtype=torch.bfloat16)
    maps = flat.view(9, 1, side, side)
    maps[8, 0, -rows:] = 3
    corner = torch.tensor([[[0, 0, 0], [0, 0, 1 - rows / side]]], device=device)
    index = torch.tensor([8], device=device)
    assert ops.affine_sample(maps, corner, (1, 1), index=index).item() == 3

    heads = maps[:, :, -rows:, :8]
    assert ops.attention(heads, heads, heads)[:, 0, 0, 0].tolist() == [0] * 8 + [3]


@pytest.mark.skipif(EMULATED, reason="too slow; the emulation refuses a grid with such a limit")
@pytest.mark.parametrize(
    "build",
    [
        partial(examples.affine_sample, 70_000, None, 2, 1, 1),
        partial(examples.affine_pool, 70_000, None, 2, 1, 1),
        partial(examples.cross_modal_attention, 700, 70_000, 2, 2),
        partial(examples.attention, 70_000, 1, 2, 2, 2),
    ],
    ids=lambda build: build.func.__name__,
)
def test_batches_over_65535(build, device):
    assert_matches(build(), device, torch.float64)


@pytest.mark.skipif(EMULATED, reason="needs a real stream")
@pytest.mark.parametrize("op", TINY)
def test_a_captured_graph_replays_on_new_inputs(op, device):
    """Capture fails on any wait for the device, and misses a launch on another stream."""
    needs_kernel(op, device)
    example, graph = TINY[op]().to(device, torch.float32), torch.cuda.CUDAGraph()

    def step():
        output = example.forward(getattr(ops, op))[0]
        grads = torch.autograd.grad(output, [*example.inputs.values()], output.detach())
        return output.detach(), *grads

    step()
    with torch.cuda.graph(graph):
        captured = step()
    for one in example.inputs.values():
        one.detach().mul_(0.5)
    graph.replay()
    assert_same_bits(captured, step())
