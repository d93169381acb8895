"""The one layer that bf16 is too coarse for."""

import torch

from counterspeech.models.packing import linear


class ExactOutput(torch.nn.Module):
    """GPT-2's output layer in fp32, under autocast too.

    Its logits lie near -100, where bf16 counts in halves. That rounding changes about one likeliest token in eight.
    """

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(weight.float())

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        with torch.autocast(states.device.type, enabled=False):
            return linear(states.float(), self.weight)
