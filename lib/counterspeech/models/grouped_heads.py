"""Attention for a few new tokens on a CPU, in a model whose heads share keys and values.

Under a mask, transformers copies the keys and values for every head. We line up the queries that share them instead.
"""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "sdpa_grouped"
FEW_TOKENS = 16  # for more, the copy is little of the work


def _attention(layer: Any, *inputs: Any, **options: Any) -> tuple[torch.Tensor, None]:
    queries, keys, values, mask = inputs
    batch, heads, tokens, width = queries.shape
    if mask is None or mask.shape[1] > 1 or tokens > FEW_TOKENS:
        return sdpa_attention_forward(layer, *inputs, **options)
    lined_up, mask = queries.reshape(batch, keys.shape[1], -1, width), mask.repeat(1, 1, heads // keys.shape[1], 1)
    mixed = torch.nn.functional.scaled_dot_product_attention(lined_up, keys, values, mask, scale=options.get("scaling"))
    return mixed.reshape(batch, heads, tokens, -1).transpose(1, 2).contiguous(), None


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, sdpa_mask)


def grouping_heads(model: Any) -> Any:
    """The frozen model, with that attention if it can gain by it."""
    shares = any(getattr(part, "num_key_value_groups", 1) > 1 for part in model.modules())
    if shares and model.device.type == "cpu" and model.config._attn_implementation == "sdpa":
        model.set_attn_implementation(NAME)
    return model
