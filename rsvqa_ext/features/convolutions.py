"""Two fast forms of a frozen convolution and its ReLU on x86, for channels-last maps."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Packed:
    """On oneDNN, through the calls that `torch.compile` would make, without its wait.

    The weight is put into the library's layout once, not at every call. The bias, the shortcut
    and the ReLU are applied while a tile of the output is still in registers.
    """

    def __init__(self, layer: nn.Conv2d) -> None:
        self.weight, self.bias = layer.weight.detach(), layer.bias
        self.geometry = (layer.padding, layer.stride, layer.dilation, layer.groups)

    def __call__(self, input: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """`relu(convolution(input) + shortcut)`, which may overwrite `shortcut`."""
        onednn = torch.ops.mkldnn
        if not (weight := self.weight).is_mkldnn:  # The best layout depends on the input's shape.
            weight = onednn._reorder_convolution_weight(weight, *self.geometry, input.shape)
            self.weight = weight
        convolution = (input, weight, self.bias, *self.geometry)
        output: Tensor = (
            onednn._convolution_pointwise(*convolution, "relu", [], "")
            if shortcut is None
            else onednn._convolution_pointwise_(shortcut, *convolution, "add", 1, "relu", [], "")
        )
        return output


def _both_axes(*rows: tuple[float, ...]) -> Tensor:
    one_axis = torch.tensor(rows, dtype=torch.float32, device="cpu")
    return torch.kron(one_axis, one_axis)


class Winograd:
    """A 3x3 convolution in 4x4 tiles, each of which takes 36 products in place of 144.

    A 6x6 patch and the kernel are evaluated as polynomials at 0, 1, -1, 2, -2 and infinity, the
    values are multiplied, and the tile is interpolated. The relative error is about 3e-6.
    """

    PATCH = _both_axes(
        (4, 0, -5, 0, 1, 0),
        (0, -4, -4, 1, 1, 0),
        (0, 4, -4, -1, 1, 0),
        (0, -2, -1, 2, 1, 0),
        (0, 2, -1, -2, 1, 0),
        (0, 4, 0, -5, 0, 1),
    )
    KERNEL = (
        _both_axes((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24)) / 24**2
    )
    TILE = _both_axes(
        (1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1)
    )

    def __init__(self, layer: nn.Conv2d) -> None:
        kernels = layer.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
        self.weight = (self.KERNEL @ kernels).view(36, layer.in_channels, layer.out_channels)
        self.bias = 0 if layer.bias is None else layer.bias.detach()

    @staticmethod
    def pays(layer: nn.Conv2d) -> bool:
        """With fewer channels the transforms outweigh the gain; with more, the larger weight."""
        shape = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups)
        return (
            shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1)
            and 128 <= layer.in_channels <= 256
            and layer.weight.dtype == torch.float32
            # With AVX-512, torch's matrix product can be far slower than its convolution, and
            # set_float32_matmul_precision can round it to bfloat16, which the transforms amplify.
            and not torch.cpu.get_capabilities().get("avx512_f")
        )

    def __call__(self, input: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """`relu(convolution(input) + shortcut)`."""
        images, channels, height, width = input.shape
        padding = (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4)
        patches = F.pad(input.permute(0, 2, 3, 1), padding).unfold(1, 6, 4).unfold(2, 6, 4)
        rows, columns = patches.shape[1:3]
        values = self.PATCH @ patches.permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
        products = values.view(36, -1, channels) @ self.weight  # (36, tiles, output channels)
        products[7] += self.bias  # The point (1, 1) counts once in every pixel of a tile.
        tiles = (self.TILE @ products.view(36, -1)).view(4, 4, images, rows, columns, -1)
        whole = tiles.permute(2, 3, 0, 4, 1, 5).reshape(images, 4 * rows, 4 * columns, -1)
        output = whole[:, :height, :width].contiguous().permute(0, 3, 1, 2)
        return (output if shortcut is None else output.add_(shortcut)).relu_()
