"""The machine's ceilings, and the least work that each op needs."""

import time
from functools import cache

import torch
import torch.nn.functional as F

from benchmarks.racing import Work
from rsvqa_ext import ops
from rsvqa_ext.features import fast_bfloat16
from rsvqa_ext.ops.examples import Example


@cache
def peak_flops(device: str, dtype: torch.dtype) -> float:
    """The best rate of a large matrix product, torch's or ours."""
    if dtype == torch.bfloat16 and not fast_bfloat16(torch.device(device)):
        return peak_flops(device, torch.float32)
    size = 8192 if device == "cuda" else 1536
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    times = []
    for product in 10 * [F.linear, ops.linear]:
        start = time.perf_counter()
        product(matrix, matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)


def copying(moved_bytes: int, device: str) -> Work:
    """A copy that reads and writes this many bytes in all, and so meets the same caches."""
    source = torch.ones(max(1, moved_bytes // 8), device=device)
    target = torch.ones_like(source)
    return lambda: target.copy_(source)


def moved_bytes(example: Example, output: torch.Tensor, backward: bool) -> int:
    """Each input and output once, and with `backward` each of their gradients once."""
    constant = sum(one.nbytes for one in example.options.values() if torch.is_tensor(one))
    return constant + (1 + backward) * sum(one.nbytes for one in [*example.inputs.values(), output])


def flops(example: Example, output: torch.Tensor, backward: bool) -> int:
    """The multiplications and additions of the folded form's products."""
    shapes = {name: one.shape for name, one in example.inputs.items()}
    if example.op == "affine_sample":
        products = 4 * output.numel()
    elif example.op == "affine_pool":
        products = output.numel() * shapes["input"][2:].numel()
    elif example.op == "cross_modal_attention":
        images, locations, channels = shapes["keys"]
        rows = images * channels + len(output) * locations
        products = locations * (rows * channels + output.numel())
    elif example.op == "locate_crops":
        products = len(output) * shapes["weight"].numel()
    elif example.op == "attention":
        batch, _, keys, _ = shapes["key"]
        lengths = example.options.get("key_lengths", torch.full((batch,), keys))
        products = (shapes["query"].numel() + output.numel()) // batch * int(lengths.sum())
    elif example.op == "linear":
        products = output.numel() * shapes["input"][1]
    else:
        products = 0
    return 2 * products * (3 if backward else 1)
