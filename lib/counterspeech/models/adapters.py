"""Low-rank adapters: how they are added to a frozen model, saved small, and loaded again."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from counterspeech.errors import UserError
from counterspeech.files import read_json, write_json
from counterspeech.settings import WHOLE_MODEL

if TYPE_CHECKING:
    import torch

WEIGHTS, DESCRIPTION = "adapter.safetensors", "adapter.json"
HEADS = ("pooler", "lm_head")


def _thaw(body: Any) -> None:
    """The token embeddings stay frozen: whether they are tied to the output layer depends on the precision."""
    body.loaded_as = {name: weight.dtype for name, weight in body.named_parameters()}
    body.float().requires_grad_(True).get_input_embeddings().requires_grad_(False)
    for name, weight in body.named_parameters():
        weight.requires_grad &= not name.startswith(HEADS)


def add_adapter(body: torch.nn.Module, rank: int, skip: int = 0) -> None:
    """Give each linear layer of `body` a trainable LoRA adapter, in place, and turn dropout off.

    The first `skip` blocks get none, so the backward pass stops above them. With a rank of `WHOLE_MODEL`, the
    model's own weights train, in fp32, in place of adapters.
    """
    import torch
    from peft import LoraConfig, inject_adapter_in_model
    from transformers.pytorch_utils import Conv1D

    layers = {
        name: layer
        for name, layer in body.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D)
        and not name.startswith(HEADS)
        and next((int(part) for part in name.split(".") if part.isdigit()), skip) >= skip
    }
    transposed = any(isinstance(layer, Conv1D) for layer in layers.values())
    if rank == WHOLE_MODEL:
        _thaw(body)
    else:
        config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=list(layers), fan_in_fan_out=transposed)
        inject_adapter_in_model(config, body)
    for layer in body.modules():
        if isinstance(layer, torch.nn.Dropout):  # on a CPU, drawing its masks takes a fifth of a training step
            layer.p = 0.0
    for weight in trainable(body).values():
        weight.data = weight.data.float()  # bf16 is too coarse to add small steps to


def trainable(model: torch.nn.Module) -> dict[str, torch.nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def save_adapter(model: torch.nn.Module, folder: Path, /, **description: Any) -> None:
    """Write the trainable weights in fp16, with what is needed to rebuild the model around them."""
    from safetensors.torch import save_file

    write_json(folder / DESCRIPTION, description)
    weights = {name: weight.detach().half().cpu() for name, weight in trainable(model).items()}
    save_file(weights, folder / WEIGHTS, metadata={"terms": "research use only"})


def describe_adapter(folder: Path) -> dict[str, Any]:
    return read_json(folder / DESCRIPTION)


def load_weights(model: torch.nn.Module, folder: Path) -> None:
    """Load what `save_adapter` saved into the model's trainable weights."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        weights = load_file(folder / WEIGHTS)
    except (OSError, SafetensorError) as error:
        raise UserError(f"{folder / WEIGHTS} is missing or corrupt. Delete its folder and train it again.") from error
    if {name: w.shape for name, w in weights.items()} != {name: w.shape for name, w in trainable(model).items()}:
        raise UserError(f"The weights in {folder} were trained for another model. Train them again.")
    model.load_state_dict(weights, strict=False)


def load_adapter(model: torch.nn.Module, folder: Path) -> None:
    """Load saved weights into a model that has fresh adapters, fold them into its layers, and freeze it.

    A model that trained whole goes back to the precision that it was loaded in.
    """
    from peft.tuners.lora import LoraLayer

    load_weights(model, folder)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge()
            model.set_submodule(name, layer.get_base_layer())
        for part, dtype in vars(layer).get("loaded_as", {}).items():
            layer.get_parameter(part).data = layer.get_parameter(part).data.to(dtype)
    model.eval().requires_grad_(False)
