"""The blocks of timm's ResNets, frozen, with each ReLU and shortcut fused into a convolution."""

from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from rsvqa_ext.features.convolutions import Packed, Winograd


class FusedBlock(nn.Module):
    """May overwrite its input, which in a ResNet nothing else reads."""

    def __init__(self, layers: list[nn.Conv2d], downsample: nn.Module | None) -> None:
        super().__init__()
        *self.inner, self.last = (
            Winograd(layer) if Winograd.pays(layer) else Packed(layer) for layer in layers
        )
        self.downsample = downsample

    def forward(self, input: Tensor) -> Tensor:
        shortcut = input if self.downsample is None else self.downsample(input)
        for convolution in self.inner:
            input = convolution(input)
        return self.last(input, shortcut)


def fuse_residual_blocks(network: nn.Module) -> None:
    """Replaces each block that, with its norms folded, holds only convolutions and ReLUs."""
    for name, block in list(network.named_modules()):
        if type(block) not in (BasicBlock, Bottleneck):
            continue
        layers = [layer for key, layer in block.named_children() if key != "downsample"]
        kinds = {type(part) for layer in layers for part in layer.modules()}
        if kinds <= {nn.Conv2d, nn.ReLU, nn.Identity, nn.Sequential}:
            convolutions = [layer for layer in layers if isinstance(layer, nn.Conv2d)]
            network.set_submodule(name, FusedBlock(convolutions, block.downsample))
