"""ORPO's loss (Eq. 3 to 6), which prefers a chosen reply to a rejected one."""

from collections.abc import Callable

import torch
from torch.nn.functional import logsigmoid

# From the chosen and the rejected replies' mean token log-probabilities, (batch,), and ε, to each pair's loss.
PreferenceLoss = Callable[[torch.Tensor, torch.Tensor, float], torch.Tensor]


def log_odds(mean_log_probability: torch.Tensor) -> torch.Tensor:
    """The log of Eq. 3, for π = exp(mean token log-probability). π stays just under 1, where its odds are infinite."""
    log_pi = mean_log_probability.float().clamp(max=-1e-6)
    return log_pi - torch.log(-torch.expm1(log_pi))


def odds_ratio_loss(chosen: torch.Tensor, rejected: torch.Tensor) -> torch.Tensor:
    """Eq. 6 for each pair, (batch,), from the two replies' mean token log-probabilities. The difference is Eq. 4."""
    return -logsigmoid(log_odds(chosen) - log_odds(rejected))


def orpo_loss(chosen: torch.Tensor, rejected: torch.Tensor, epsilon: float) -> torch.Tensor:
    """Eq. 5 for each pair: the loss of phase 1, and ε times Eq. 6."""
    return -chosen + epsilon * odds_ratio_loss(chosen, rejected)
