"""What timm lacks of CTransPath and CONCH. Attributes have the names of the makers' weights."""

from typing import Any

import timm
from timm.layers import resample_abs_pos_embed
from torch import Tensor, cat, nn, zeros
from torch.nn import functional

State = dict[str, Tensor]


class ConvolutionalStem(nn.Module):
    """CTransPath gives a Swin transformer three convolutions in place of its patches."""

    def __init__(self, img_size: tuple[int, int], embed_dim: int, **_: Any) -> None:
        super().__init__()
        self.grid_size = (img_size[0] // 4, img_size[1] // 4)
        layers = list[nn.Module]()
        for before, after in ((3, embed_dim // 8), (embed_dim // 8, embed_dim // 4)):
            halving = nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False)
            layers += [halving, nn.BatchNorm2d(after), nn.ReLU()]
        self.proj = nn.Sequential(*layers, nn.Conv2d(embed_dim // 4, embed_dim, 1))
        self.norm = nn.LayerNorm(embed_dim)

    def forward(self, pixels: Tensor) -> Any:
        return self.norm(self.proj(pixels).permute(0, 2, 3, 1))


class _Query(nn.Module):
    """One learned query attends to every token."""

    def __init__(self, width: int, token_width: int, *, bias: bool) -> None:
        super().__init__()
        self.query = nn.Parameter(zeros(1, width))
        self.ln_q, self.ln_k = nn.LayerNorm(width), nn.LayerNorm(token_width)
        self.attn = nn.MultiheadAttention(
            width, 8, bias=bias, kdim=token_width, vdim=token_width, batch_first=True
        )

    def forward(self, tokens: Tensor) -> Any:
        query, tokens = self.ln_q(self.query).expand(tokens.shape[0], 1, -1), self.ln_k(tokens)
        return self.attn(query, tokens, tokens, need_weights=False)[0][:, 0]


class Conch(nn.Module):
    """CONCH's image tower, short of the projection towards text, as its makers advise for MIL."""

    TRUNK, WIDTH, BIAS = "vit_base_patch16_224", 512, True

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        self.trunk = timm.create_model(self.TRUNK, img_size=448, num_classes=0, **arguments)
        self.attn_pool_contrast = _Query(self.WIDTH, self.trunk.embed_dim, bias=self.BIAS)
        self.ln_contrast = nn.LayerNorm(self.WIDTH)

    def forward(self, pixels: Tensor) -> Any:
        return self.ln_contrast(self.attn_pool_contrast(self.trunk.forward_features(pixels)))

    def adapted(self, state: State) -> State:
        """The makers' checkpoint, as this network takes it."""
        return state | {"trunk.pos_embed": _positions(state, 28)}


class Conch15(Conch):
    TRUNK, WIDTH, BIAS = "vit_large_patch16_224", 768, False

    def adapted(self, state: State) -> State:
        # Its makers stretch 14 × 14 positions as DINO does, by a little more than they need.
        first, rest = _positions(state, 14).split([1, 196], 1)
        grid = rest.transpose(1, 2).unflatten(2, (14, 14)).float()
        grid = functional.interpolate(grid, scale_factor=28.1 / 14, mode="bicubic")
        state = state | {"trunk.pos_embed": cat([first, grid.flatten(2).transpose(1, 2)], 1)}
        query, both, out = (
            state.pop(f"attn_pool_contrast.to_{part}.weight") for part in ("q", "kv", "out")
        )
        names = ("q_proj_weight", "k_proj_weight", "v_proj_weight", "out_proj.weight")
        parts = zip(names, (query, *both.chunk(2), out), strict=True)
        return state | {f"attn_pool_contrast.attn.{name}": part for name, part in parts}


def _positions(state: State, side: int) -> Any:
    stored = state["trunk.pos_embed"]
    return resample_abs_pos_embed(stored, [side, side], interpolation="bilinear", antialias=False)


CONCHES = {"conch": Conch, "conch_v1_5": Conch15}
