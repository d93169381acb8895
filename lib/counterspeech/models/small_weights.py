"""A large model with 8-bit weights, for writing on a CPU. torch's oneDNN or FBGEMM packs and multiplies them."""

import warnings
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from counterspeech import launch
from counterspeech.models.eight_bit import LEVELS, rounded
from counterspeech.models.hub import local_folder
from counterspeech.models.loading import device, load_model

BLOCK, ROWS = 32, 64  # columns that are mixed together; rows that are rounded at once, which fit the CPU's cache


@cache
def _rotation() -> torch.Tensor:
    from scipy.linalg import hadamard

    return torch.tensor(hadamard(BLOCK) / BLOCK**0.5, dtype=torch.float32)


def _mixed(rows: torch.Tensor) -> torch.Tensor:
    """A few of a state's numbers are huge, and would set the scale for all. A rotation spreads them out. Weights and
    states get the same one, which leaves their product as it was."""
    return (rows.float().reshape(-1, BLOCK) @ _rotation()).view(-1, rows.shape[-1])


def _has_vnni() -> bool:
    """Whether the CPU has instructions for 8-bit products."""
    return any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_vnni", "avx_vnni"))


class SmallLinear(torch.nn.Module):
    """A linear layer with no bias. Each row of the weights has a scale of its own, and so has each token's state.

    Without VNNI, pairs of products are added in 16 bits, so the weights get 7 bits to keep those from overflowing.
    oneDNN then packs the weights again for every product, and FBGEMM is up to four times as fast for a few tokens.
    """

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        self.vnni, self.size = _has_vnni(), weight.numel()
        rows, scales = zip(
            *(rounded(_mixed(own), LEVELS if self.vnni else 63) for own in weight.split(ROWS)), strict=True
        )
        self.scales, self.zeros = torch.cat(scales)[:, 0], torch.zeros(len(weight), dtype=torch.long)
        if self.vnni:
            self.packed = torch.ops.onednn.qlinear_prepack(torch.cat(rows), [ROWS, weight.shape[1]])
            return
        with warnings.catch_warnings():  # this kind of tensor is deprecated, and is the only way to FBGEMM
            warnings.filterwarnings("ignore", "torch.quantize_per_tensor")
            integers = torch._make_per_channel_quantized_tensor(torch.cat(rows), self.scales.double(), self.zeros, 0)
        self.packed = torch.ops.quantized.linear_prepack(integers, None)

    def product(self, integers: torch.Tensor) -> torch.Tensor:
        """Rows of 8-bit integers times the weights. The fast kernels take no sign, so they get 128 more."""
        if not self.vnni:
            multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
            return multiply(integers.float(), 1.0, 128, self.packed)
        unsigned = integers.view(torch.uint8) ^ 128
        return torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 128, self.packed, self.scales, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        integers, scale = rounded(_mixed(states))
        return self.product(integers).mul_(scale).view(*states.shape[:-1], -1)


def fits_here() -> bool:
    """Whether models run on an x86 CPU, which is where torch has these kernels."""
    return device().type == "cpu" and bool(torch.cpu.get_capabilities().get("avx2"))


def _files(name: str) -> dict[str, Path]:
    """The file that holds each tensor."""
    paths = (local_folder(name) or Path(name)).glob("model*.safetensors")
    return {key: path for path in paths for key in safe_open(path, "pt").keys()}  # noqa: SIM118


def load_causal(name: str, eight_bit: bool = True, **options: Any) -> Any:
    """A causal model that only writes, and takes no gradient: in 8 bits on an x86 CPU, and otherwise as any model."""
    if not (eight_bit and fits_here()):
        return load_model(name, "AutoModelForCausalLM", **options)
    # transformers maps the files, and reads nothing yet. Each matrix is read through a map of its own, which is then
    # closed, so the unrounded model is never in memory.
    model = load_model(name, "AutoModelForCausalLM", dtype="auto", **options)  # type: ignore[arg-type]
    files, embeddings = _files(name), model.get_input_embeddings()
    stored = {id(weight): key for key, weight in model.named_parameters() if key in files}
    # The output layer is by far the largest, and the last. It goes first, while there is room for its copies.
    for path, layer in reversed(list(model.named_modules())):
        if isinstance(layer, torch.nn.Linear) and layer.bias is None and not layer.in_features % BLOCK:
            key = stored.get(id(layer.weight))
            weight = safe_open(files[key], "pt").get_tensor(key) if key else layer.weight
            model.set_submodule(path, SmallLinear(weight))
        elif layer is not embeddings:
            for own, weight in layer.named_parameters(recurse=False):
                setattr(layer, own, torch.nn.Parameter(weight.float(), requires_grad=False))
    launch.return_freed_memory()
    embeddings.register_forward_hook(lambda _layer, _ids, states: states.float())
    return model
