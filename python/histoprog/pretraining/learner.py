"""A network as it is trained, and the encoder's folder that it becomes."""

from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import spectral_norm

from histoprog.artefacts.files import atomically
from histoprog.artefacts.settings import TileSettings
from histoprog.encoders.backbones import untrained
from histoprog.encoders.folder import WrongWeightsError, write_row
from histoprog.encoders.hpl import dense
from histoprog.encoders.table import ENCODERS, WEIGHTS, EncoderRow

_HIDDEN, _PROJECTED = 1024, 128


class _Widened(nn.Module):
    """HPL learns a 4 × 4 kernel, and applies its sum at the four offsets within 5 × 5."""

    def forward(self, kernel: Tensor) -> Tensor:
        return functional.avg_pool2d(functional.pad(kernel, (1,) * 4), 2, 1, divisor_override=1)


class Learner(nn.Module):
    """HPL's z is itself trained. A timm backbone is trained through a head that is then dropped."""

    def __init__(self, backbone: str, tiling: TileSettings) -> None:
        super().__init__()
        row = ENCODERS["hpl"] if backbone == "hpl" else _timm_row(backbone, tiling.tile_px)
        self.row = row.model_copy(update={"tile_mpp": tiling.tile_mpp, "tile_px": tiling.tile_px})
        self.network, self.head = untrained(row), nn.Sequential()
        if backbone == "hpl":
            self._constrain()
        else:
            width = self.network.head_hidden_size
            self.head.extend([dense(width, _HIDDEN), dense(_HIDDEN, _HIDDEN)])
            self.head.append(nn.Linear(_HIDDEN, _PROJECTED))

    def forward(self, pixels: Tensor) -> Tensor:
        z: Tensor = self.head(self.network(pixels))
        return z

    def write_encoder(self, out: Path) -> None:
        """This folds the constraints into the weights, and so ends the training."""
        for layer in list(self.eval().network.modules()):
            if parametrize.is_parametrized(layer):
                parametrize.remove_parametrizations(layer, "weight")
        state = {name: each.cpu().contiguous() for name, each in self.network.state_dict().items()}
        with atomically(out / WEIGHTS) as draft:
            save_file(state, draft)
        write_row(out, self.row)

    def _constrain(self) -> None:
        for stage in self.network.stages:
            down = stage.down.linear
            down.weight = nn.Parameter(down.weight.detach()[..., :4, :4].clone())
            parametrize.register_parametrization(down, "weight", _Widened(), unsafe=True)
        for layer in list(self.network.modules()):
            if isinstance(layer, nn.Conv2d | nn.Linear):
                spectral_norm(layer)


def _timm_row(backbone: str, px: int) -> EncoderRow:
    import timm

    architecture = backbone.removeprefix("timm:")
    if not timm.is_model(architecture):
        raise WrongWeightsError(f'timm has no architecture "{architecture}". Try timm:resnet18.')
    fixed = getattr(timm.get_pretrained_cfg(architecture), "fixed_input_size", False)
    arguments = {"num_classes": 0} | ({"img_size": px} if fixed else {})
    return EncoderRow(
        library="timm", architecture=architecture, arguments=arguments, pooling="own", input_px=px
    )
