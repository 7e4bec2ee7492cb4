"""The network of Histomorphological Phenotype Learning, with its spectral norms folded in."""

from collections import OrderedDict
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_CHANNELS = (32, 32, 64, 128, 256, 512)
_EPSILON = 1e-3


def _convolve(before: int, after: int, stride: int = 1, pad: tuple[int, int] = (2, 2)) -> nn.Module:
    layers = OrderedDict[str, nn.Module](
        pad=nn.Identity() if stride == 1 else nn.ZeroPad2d((*pad, *pad)),
        linear=nn.Conv2d(before, after, 5, stride, padding=2 if stride == 1 else 0),
        norm=nn.BatchNorm2d(after, _EPSILON),
        relu=nn.ReLU(inplace=True),
    )
    return nn.Sequential(layers)


def dense(before: int, after: int) -> nn.Module:
    layers = OrderedDict(
        linear=nn.Linear(before, after), norm=nn.BatchNorm1d(after, _EPSILON), relu=nn.ReLU()
    )
    return nn.Sequential(layers)


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.part_1, self.part_2 = _convolve(channels, channels), _convolve(channels, channels)

    def forward(self, maps: Tensor) -> Tensor:
        return torch.add(maps, self.part_2(self.part_1(maps)))


class _Attention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.key = nn.Conv2d(channels, channels // 8, 1)
        self.query = nn.Conv2d(channels, channels // 8, 1)
        self.value = nn.Conv2d(channels, channels // 2, 1)
        self.out = nn.Conv2d(channels // 2, channels, 1)
        self.gamma = nn.Parameter(torch.zeros(1))

    def forward(self, maps: Tensor) -> Tensor:
        key, value = (functional.max_pool2d(f(maps), 2).flatten(2) for f in (self.key, self.value))
        shares = (self.query(maps).flatten(2).mT @ key).softmax(-1)
        mixed = (shares @ value.mT).mT.unflatten(2, maps.shape[2:])
        return torch.add(maps, self.gamma.to(maps.dtype) * self.out(mixed))


class HplNetwork(nn.Module):
    """From 224 × 224 pixels, between 0 and 1, to the 128 numbers of z."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, _CHANNELS[0], 7, stride=2)
        self.stages = nn.Sequential()
        for number, (before, after) in enumerate(pairwise(_CHANNELS)):
            layers = OrderedDict(
                a=_Residual(before),
                attention=_Attention(before) if number == 1 else nn.Identity(),
                b=_Residual(before),
                down=_convolve(before, after, 2, (2, 2) if number == 4 else (1, 2)),
            )
            self.stages.append(nn.Sequential(layers))
        self.h, self.hidden = dense(4 * 4 * _CHANNELS[-1], 1024), dense(1024, 1024)
        self.z = nn.Linear(1024, 128)

    def forward(self, pixels: Tensor) -> Tensor:
        maps = self.stages(self.stem(functional.pad(pixels, (2, 3, 2, 3))))
        z: Tensor = self.z(self.hidden(self.h(maps.permute(0, 2, 3, 1).flatten(1))))
        return z
