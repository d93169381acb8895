"""Faster products of a few rows on an x86 CPU, as in a step of decoding. They go straight to torch's oneDNN.

In bf16, torch would put a matrix into oneDNN's order for every product, which is half of the work. We do it once.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils.weak import WeakTensorKeyDictionary
from transformers import Conv1D

MOST_BYTES = 2e9  # packed weights are a second copy, so a larger model gets none
ROWS = 64  # the size of product that their order is chosen for
_PACKED = WeakTensorKeyDictionary()


def _has_kernels(weight: torch.Tensor) -> bool:
    if not (weight.is_cpu and torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx2")):
        return False
    return torch.ops.mkldnn._is_mkldnn_bf16_supported() if weight.dtype == torch.bfloat16 else weight.itemsize == 4


def products_pay(like: torch.Tensor) -> bool:
    """Whether plain products beat torch's fused attention. They do in bf16, where only they go to oneDNN."""
    return like.dtype == torch.bfloat16 and _has_kernels(like)


def _product(layer: Any, pack: bool, states: torch.Tensor) -> torch.Tensor:
    if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
        return type(layer).forward(layer, states)
    weight = layer.weight
    if pack:
        if weight not in _PACKED:
            rows = weight.T.contiguous() if type(layer) is Conv1D else weight
            _PACKED[weight] = torch.ops.mkldnn._reorder_linear_weight(rows, ROWS)
        weight = _PACKED[weight]
    return torch.ops.mkldnn._linear_pointwise(states, weight, layer.bias, "none", [], "")


@contextmanager
def short_products(*parts: torch.nn.Module) -> Iterator[None]:
    """Inside the block, the frozen linear layers of `parts` take that way wherever no gradient is needed.

    A weight is packed at its first use, and the copy lives as long as it does. So its values must not change after.
    """
    layers: list[Any] = [own for part in parts for own in part.modules() if type(own) in (torch.nn.Linear, Conv1D)]
    layers = [own for own in layers if not own.weight.requires_grad and "forward" not in vars(own)]
    layers = layers if layers and _has_kernels(layers[0].weight) else []
    # In fp32, the copy costs more than a short run gains.
    pack = all(own.weight.dtype == torch.bfloat16 for own in layers)
    pack &= sum(own.weight.nbytes for own in layers) <= MOST_BYTES
    layers = [own for own in layers if pack or type(own) is torch.nn.Linear]  # GPT-2's are stored transposed
    for layer in layers:
        layer.forward = partial(_product, layer, pack)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
