"""Replaying a forward and backward pass as a CUDA graph, where launches cost more than sums."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

Tensors = Mapping[str, Tensor]

WARMUP_PASSES = 3  # libraries set themselves up on first use, which a capture must not record


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Tensors
    output: Tensor


class Replayed:
    """Stands in for `backward`, with one graph for each set of input shapes.

    A graph adds to the gradients that it saw when captured, so the caller must zero them in place.
    The result is overwritten by the next call.
    """

    def __init__(self, backward: Callable[[Tensors], Tensor], parameters: Iterable[Tensor]) -> None:
        self.backward = backward
        self.gradients = []
        for parameter in parameters:
            parameter.grad = torch.zeros_like(parameter)
            self.gradients.append(parameter.grad)
        self.captures: dict[tuple[torch.Size, ...], _Capture] = {}

    def __call__(self, inputs: Tensors) -> Tensor:
        shapes = tuple(tensor.shape for tensor in inputs.values())
        if shapes not in self.captures:
            self.captures[shapes] = self._capture(inputs)
        capture = self.captures[shapes]
        for name, tensor in inputs.items():
            capture.inputs[name].copy_(tensor)
        capture.graph.replay()
        return capture.output

    def _capture(self, inputs: Tensors) -> _Capture:
        fixed = {name: tensor.clone() for name, tensor in inputs.items()}
        accumulated = [gradient.clone() for gradient in self.gradients]
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARMUP_PASSES):
                self.backward(fixed)
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            output = self.backward(fixed)
        for gradient, before in zip(self.gradients, accumulated, strict=True):
            gradient.copy_(before)
        return _Capture(graph, fixed, output)
