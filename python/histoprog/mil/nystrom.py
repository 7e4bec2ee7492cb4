"""Self-attention in linear time and memory (Xiong et al., 2021)."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, scaled_dot_product_attention

LANDMARKS = 256
INVERSE_STEPS = 6
EXACT_TOKENS_PER_LANDMARK = 8
"""Up to here, exact attention takes less arithmetic than the approximation does."""


def nystrom_attention(
    queries: Tensor, keys: Tensor, values: Tensor, landmarks: int = LANDMARKS
) -> Tensor:
    """Each is bags × heads × tokens × numbers."""
    tokens, width = queries.shape[2:]
    if tokens <= EXACT_TOKENS_PER_LANDMARK * landmarks:
        return scaled_dot_product_attention(queries, keys, values)
    few_queries, few_keys = (adaptive_avg_pool2d(x, (landmarks, width)) for x in (queries, keys))
    between = (few_queries @ few_keys.mT / width**0.5).softmax(dim=-1)
    gathered = scaled_dot_product_attention(few_queries, keys, values)
    spread = pseudo_inverse(between) @ gathered
    # Landmarks would dilute a rare tile, and one exact row, for the class token, costs little.
    first = scaled_dot_product_attention(queries[:, :, :1], keys, values)
    return torch.cat([first, scaled_dot_product_attention(queries[:, :, 1:], few_keys, spread)], 2)


def pseudo_inverse(matrices: Tensor) -> Tensor:
    """The paper's iteration, for rows that sum to 1. Each matrix starts from its own norm."""
    identity = torch.eye(matrices.shape[-1], device=matrices.device)
    inverse = matrices.mT / matrices.sum(dim=-2, keepdim=True).amax(dim=-1, keepdim=True)
    for _ in range(INVERSE_STEPS):
        near = matrices @ inverse
        inverse = inverse @ (13 * identity - near @ (15 * identity - near @ (7 * identity - near)))
        inverse = inverse / 4
    return inverse
