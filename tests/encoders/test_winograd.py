import pytest
import torch
from torch import nn

from histoprog.encoders.winograd import Winograd


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("size", [(1, 1), (7, 7), (8, 14)])
def test_it_is_torchs_convolution(size, bias):
    torch.manual_seed(0)
    layer, maps = nn.Conv2d(5, 3, 3, padding=1, bias=bias), torch.randn(2, 5, *size)
    torch.testing.assert_close(Winograd(layer)(maps), layer(maps), atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    "other",
    [{"stride": 2}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}],
)
def test_it_stands_in_for_no_other_convolution(other):
    assert Winograd.suits(nn.Conv2d(128, 2, 3, padding=1))
    assert not Winograd.suits(nn.Conv2d(128, 2, 3, **{"padding": 1} | other))
