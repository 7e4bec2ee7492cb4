"""A 3 × 3 convolution in a quarter of the multiplications: F(4 × 4, 3 × 3) of Lavin and Gray, 2016.

torch computes every product on a CPU. This way rounds more, so it is for float32 alone.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

# On narrower layers, the transforms cost what the products save.
_FEWEST_CHANNELS = 128
_OF_KERNEL = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_OF_INPUT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_OF_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


class Winograd(nn.Module):
    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        of_kernel, self.of_input, self.of_output = (
            torch.kron(*torch.tensor([rows, rows], dtype=torch.float32))
            for rows in (_OF_KERNEL, _OF_INPUT, _OF_OUTPUT)
        )
        kernels = layer.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
        self.kernels = (of_kernel / 24**2 @ kernels).view(36, layer.in_channels, -1)
        self.bias = layer.bias

    @staticmethod
    def suits(layer: nn.Conv2d) -> bool:
        shape = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups
        plain = shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and layer.padding_mode == "zeros"
        return plain and layer.in_channels >= _FEWEST_CHANNELS

    def forward(self, maps: Tensor) -> Tensor:
        count, channels, height, width = maps.shape
        margins = 0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4
        windows = functional.pad(maps.permute(0, 2, 3, 1), margins).unfold(1, 6, 4).unfold(2, 6, 4)
        rows, columns = windows.shape[1:3]
        spread = self.of_input @ windows.permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
        products = spread.view(36, -1, channels) @ self.kernels
        if self.bias is not None:
            # Each of the 16 outputs takes this product once.
            products[7] += self.bias
        squares = (self.of_output @ products.view(36, -1)).view(4, 4, count, rows, columns, -1)
        joined = squares.permute(2, 3, 0, 4, 1, 5).reshape(count, 4 * rows, 4 * columns, -1)
        return joined[:, :height, :width].permute(0, 3, 1, 2)
