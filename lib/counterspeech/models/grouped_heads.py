"""Attention on a CPU, in GPT-2 or in a model whose heads share keys and values.

Under a mask, transformers copies the keys and values for every head. We line up the queries that share them instead.
A caller whose texts are short may also pass the model `whole_scores=True`. Where `products_pay`, attention is then two
plain products, which hold the score of every query for every key at once.
"""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from counterspeech.models.packing import products_pay

NAME = "sdpa_grouped"
FEW_TOKENS = 16  # for more, the copy is little of the work


def _attention(layer: Any, *inputs: Any, **options: Any) -> tuple[torch.Tensor, None]:
    queries, keys, values, mask = inputs
    batch, heads, tokens, width = queries.shape
    whole = options.pop("whole_scores", False) and products_pay(queries)
    if mask is None or mask.shape[1] > 1 or (tokens > FEW_TOKENS and not whole):
        return sdpa_attention_forward(layer, *inputs, **options)
    lined_up, scale = queries.reshape(batch, keys.shape[1], -1, width), options.get("scaling") or width**-0.5
    if whole:
        scores = (lined_up * scale @ keys.mT).view(batch, heads, tokens, -1)
        weights = scores.add_(queries.new_zeros(()).where(mask, torch.finfo(scores.dtype).min)).softmax(-1)
        mixed = weights.view(*lined_up.shape[:3], -1) @ values
    else:
        mask = mask.repeat(1, 1, heads // keys.shape[1], 1)
        mixed = torch.nn.functional.scaled_dot_product_attention(lined_up, keys, values, mask, scale=scale)
    return mixed.reshape(batch, heads, tokens, -1).transpose(1, 2).contiguous(), None


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, sdpa_mask)


def grouping_heads(model: Any) -> Any:
    """The frozen model, with that attention if it can gain by it."""
    shares = any(getattr(part, "num_key_value_groups", 1) > 1 for part in model.modules())
    gains = shares or (model.config.model_type == "gpt2" and products_pay(model.get_input_embeddings().weight))
    if gains and model.device.type == "cpu" and model.config._attn_implementation == "sdpa":
        model.set_attn_implementation(NAME)
    return model
