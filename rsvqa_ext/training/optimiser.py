"""Fused AdamW with its schedule, clipping and, for float16, loss scaling."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rsvqa_ext.errors import InputError
from rsvqa_ext.features import fast_bfloat16
from rsvqa_ext.runs import Recipe
from rsvqa_ext.training.graphs import Tensors


def compute_dtype(recipe: Recipe, device: torch.device) -> torch.dtype:
    """What a training pass computes in. Weights and losses are always float32."""
    if recipe.precision == "float16" and device.type != "cuda":
        raise InputError("precision float16 needs a CUDA device; set precision to auto")
    if recipe.precision != "auto":
        dtype: torch.dtype = getattr(torch, recipe.precision)
        return dtype
    if fast_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


def learning_rate(recipe: Recipe, step: int, steps: int) -> float:
    """The rate of update `step`, which counts from 0, in a run of `steps`."""
    rising = round(recipe.ramp * steps)
    if step < rising:
        return recipe.learning_rate * (step + 1) / rising
    if recipe.schedule == "constant":
        return recipe.learning_rate
    return recipe.learning_rate * (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2


class Optimiser:
    """Turns accumulated gradients into updates."""

    def __init__(
        self, model: nn.Module, recipe: Recipe, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.recipe = recipe
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.adam = torch.optim.AdamW(
            self.parameters.values(), weight_decay=recipe.weight_decay, fused=True
        )
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        self.rate = 0.0

    def backward(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def step(self, step: int, steps: int) -> None:
        """Apply the gradients as update `step` of `steps`, and clear them."""
        self.rate = self.adam.param_groups[0]["lr"] = learning_rate(self.recipe, step, steps)
        if self.recipe.clip_norm is not None:
            self.scaler.unscale_(self.adam)
            nn.utils.clip_grad_norm_(self.parameters.values(), self.recipe.clip_norm, foreach=True)
        self.scaler.step(self.adam)
        self.scaler.update()
        self.adam.zero_grad(set_to_none=not self.recipe.cuda_graph)  # a graph keeps their addresses

    def state(self) -> dict[str, Tensors]:
        moments = {
            f"{name}/{key}": value
            for name, parameter in self.parameters.items()
            for key, value in self.adam.state.get(parameter, {}).items()
        }
        scale = {key: torch.tensor(value) for key, value in self.scaler.state_dict().items()}
        return {"adam": moments, "scaler": scale}

    def restore(self, parts: Mapping[str, Tensors]) -> None:
        numbers = {name: number for number, name in enumerate(self.parameters)}
        moments: dict[int, dict[str, Tensor]] = {}
        for path, value in parts["adam"].items():
            name, _, key = path.rpartition("/")
            moments.setdefault(numbers[name], {})[key] = value
        self.adam.load_state_dict(self.adam.state_dict() | {"state": moments})
        if scale := parts.get("scaler"):
            self.scaler.load_state_dict({key: value.item() for key, value in scale.items()})
