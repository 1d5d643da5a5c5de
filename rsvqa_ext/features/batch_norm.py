"""Folds a frozen network's batch norms into the convolutions before them."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

TOLERANCE = 1e-3  # relative; rounding gives about 1e-5, and a wrong fold about 1


@torch.no_grad()
def fold_batch_norms(network: nn.Module, probe: Tensor) -> nn.Module:
    """A folded copy, or `network` itself if folding would change its output on `probe`.

    That happens where a convolution's output has a second reader, or where it standardises its
    own weights. Trying it out serves every architecture, with no list of exceptions to keep.
    """
    if not any(isinstance(module, nn.BatchNorm2d) for module in network.modules()):
        return network
    folded = copy.deepcopy(network)
    pairs, expected = _trace(folded, probe)
    names = {module: name for name, module in folded.named_modules()}
    for convolution, norm in pairs:
        folded.set_submodule(names[convolution], fuse_conv_bn_eval(convolution, norm))
        # timm's norms carry their activation as children.
        folded.set_submodule(names[norm], nn.Sequential(*norm.children()))
    same = (folded(probe) - expected).norm() <= TOLERANCE * expected.norm()
    return folded if same else network


def _trace(
    network: nn.Module, probe: Tensor
) -> tuple[list[tuple[nn.Conv2d, nn.BatchNorm2d]], Tensor]:
    """Each batch norm that reads the convolution run just before it, and the network's output."""
    pairs = []
    latest: tuple[nn.Conv2d, Tensor] | None = None

    def observe(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        nonlocal latest
        if isinstance(module, nn.BatchNorm2d) and latest and inputs[0] is latest[1]:
            pairs.append((latest[0], module))
        if not isinstance(module, nn.Identity | nn.Sequential):  # a ReLU in place ends a pair too
            latest = (module, output) if isinstance(module, nn.Conv2d) else None

    inside_norms = {
        child
        for module in network.modules()
        if isinstance(module, nn.BatchNorm2d)
        for child in module.children()
    }
    hooks = [m.register_forward_hook(observe) for m in network.modules() if m not in inside_norms]
    output = network(probe)
    for hook in hooks:
        hook.remove()
    return pairs, output
