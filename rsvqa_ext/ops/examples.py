"""Random arguments for each op, by default at the papers' sizes.

`rsvqa info --check`, the tests and the benchmarks all draw theirs here, from torch's generator.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from rsvqa_ext.ops.reference import sum_dtype


@dataclass(frozen=True)
class Example:
    op: str
    values: dict[str, Tensor]  # differentiable, in the dtype under test
    sums: dict[str, Tensor] = field(default_factory=dict)  # differentiable, at least float32
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def inputs(self) -> dict[str, Tensor]:
        return self.values | self.sums

    def to(self, device: torch.device | str, dtype: torch.dtype) -> Self:
        """A copy whose inputs are leaves that require gradients."""
        wide = sum_dtype(torch.empty(0, dtype=dtype))

        def leaves(tensors: dict[str, Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
            return {k: v.detach().to(device, dtype).requires_grad_() for k, v in tensors.items()}

        options = {k: v.to(device) if isinstance(v, Tensor) else v for k, v in self.options.items()}
        return replace(
            self, values=leaves(self.values, dtype), sums=leaves(self.sums, wide), options=options
        )

    def forward(self, function: Callable[..., Any]) -> tuple[Tensor, ...]:
        result = function(**self.inputs, **self.options)
        return tuple(result) if isinstance(result, tuple) else (result,)

    @staticmethod
    def gradient(output: Tensor) -> Tensor:
        """A fixed gradient for `output`, of numbers that every dtype holds exactly."""
        noise = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
        return ((noise * 16).round() / 16 + 1 / 32).to(output)

    def results(self, function: Callable[..., Any]) -> dict[str, Tensor]:
        """The outputs, and the gradients of the inputs."""
        outputs, inputs = self.forward(function), self.inputs
        grads = torch.autograd.grad(
            outputs[0], [*inputs.values()], self.gradient(outputs[0]), materialize_grads=True
        )
        named = {f"output {number}": output.detach() for number, output in enumerate(outputs)}
        return named | {f"gradient of {k}": v for k, v in zip(inputs, grads, strict=True)}


def grouping(images: int, questions: int | None, uneven: bool) -> Tensor | None:
    """Without `questions` there is one per image, and no index."""
    if questions is None:
        return None
    if uneven:
        return (torch.rand(questions) ** 2 * images).long()
    return torch.arange(questions) * images // max(questions, 1)


def _rows(*shape: int) -> Tensor:
    """None is short: normalising such a row magnifies roundings."""
    rows = torch.randn(shape)
    return rows.div(rows.norm(dim=-1, keepdim=True).clamp(max=1))


def affine_sample(
    images: int = 14,
    questions: int | None = 280,
    channels: int = 256,
    height: int = 8,
    width: int = 8,
    *,
    uneven: bool = False,
    upright: bool = True,
    channels_last: bool = True,
    **options: Any,
) -> Example:
    input = torch.randn(images, channels, height, width)
    if channels_last:
        input = input.contiguous(memory_format=torch.channels_last)
    free = torch.tensor([[1, 0, 1], [0, 1, 1]]) if upright else 2
    noise = torch.randn(images if questions is None else questions, 2, 3)
    theta = 0.7 * torch.eye(2, 3) + 0.2 * noise * free
    options["index"] = grouping(images, questions, uneven)
    return Example("affine_sample", {"input": input}, {"theta": theta}, options)


def affine_pool(*sizes: Any, **options: Any) -> Example:
    return replace(affine_sample(*sizes, **options), op="affine_pool")


def cross_modal_attention(
    images: int = 14,
    questions: int | None = 280,
    locations: int = 64,
    channels: int = 256,
    value_channels: int | None = None,
    *,
    uneven: bool = False,
    pool: bool = True,
) -> Example:
    values = {
        "keys": _rows(images, locations, channels),
        "values": torch.randn(images, locations, value_channels or channels),
        "guide": _rows(images if questions is None else questions, channels),
        "weight": torch.randn(channels, channels),  # makes scores of about unit size
        "bias": torch.randn(channels) / 2,
    }
    options = {"index": grouping(images, questions, uneven), "pool": pool}
    return Example("cross_modal_attention", values, options=options)


def locate_crops(
    images: int = 14,
    questions: int | None = 280,
    locations: int = 64,
    crop_channels: int = 128,
    crops: int = 2,
    *,
    uneven: bool = False,
) -> Example:
    values = {
        "keys": _rows(images, locations, crops * crop_channels),
        "guide": _rows(images if questions is None else questions, crops * crop_channels),
    }
    weight = torch.randn(crops, 4, locations, crop_channels) / locations**0.5
    sums = {"weight": weight, "bias": torch.randn(crops, 4)}
    return Example("locate_crops", values, sums, {"index": grouping(images, questions, uneven)})


def attention(
    batch: int = 48,
    heads: int = 8,
    queries: int = 49,
    keys: int = 49,
    depth: int = 64,
    value_depth: int | None = None,
    *,
    padded: bool = False,
    **options: Any,
) -> Example:
    values = {
        "query": torch.randn(batch, queries, heads, depth).transpose(1, 2),
        "key": torch.randn(batch, keys, heads, depth).transpose(1, 2),
        "value": torch.randn(batch, keys, heads, value_depth or depth).transpose(1, 2),
    }
    if padded:
        options["key_lengths"] = torch.randint(1, keys + 1, (batch,))
    return Example("attention", values, options=options)


def residual_layer_norm(rows: int = 48 * 49, columns: int = 512, **options: Any) -> Example:
    values = {"input": torch.randn(rows, columns), "residual": torch.randn(rows, columns) + 1}
    sums = {"weight": torch.randn(columns), "bias": torch.randn(columns)}
    return Example("residual_layer_norm", values, sums, options)


def weighted_cross_entropy(
    samples: int = 280, classes: int = 9, *, weighted: bool = True, age: float | None = 5.0
) -> Example:
    options = {
        "target": torch.randint(classes, (samples,)),
        "weight": torch.rand(samples) if weighted else None,
        "age": age,
    }
    logits = 2 * torch.randn(samples, classes)
    return Example("weighted_cross_entropy", {"logits": logits}, options=options)


def weighted_binary_cross_entropy(
    samples: int = 48, classes: int = 3129, *, weighted: bool = True, age: float | None = 2.0
) -> Example:
    """`age` is per class."""
    hard = weighted_cross_entropy(samples, classes, weighted=weighted, age=age and age * classes)
    options = hard.options | {"target": torch.rand(samples, classes)}
    return replace(hard, op="weighted_binary_cross_entropy", options=options)


def gru(questions: int = 280, positions: int = 19, words: int = 120, width: int = 512) -> Example:
    # Like templated questions, these begin alike and part later: few words suit each position.
    # At the default sizes there are about as many words and distinct prefixes as in RSVQA-LR.
    steps = torch.arange(positions)
    tokens = ((torch.rand(questions, positions) * (1.6 + steps / 5)).long() + 6 * steps) % words
    lengths = (positions * (0.24 + 0.8 * torch.rand(questions) ** 3)).long().clamp(1, positions)
    sums = {"weight": torch.randn(3 * width, width) / width**0.5, "bias": torch.randn(3 * width)}
    values = {"word_gates": torch.randn(words, 3 * width)}
    return Example("gru", values, sums, {"tokens": tokens, "lengths": lengths})


def linear(rows: int = 14 * 64, inputs: int = 2048, outputs: int = 256) -> Example:
    values = {
        "input": torch.randn(rows, inputs),
        "weight": torch.randn(outputs, inputs) / inputs**0.5,
        "bias": torch.randn(outputs),
    }
    return Example("linear", values)
