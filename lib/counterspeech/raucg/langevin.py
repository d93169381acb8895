"""`raucg-langevin`, the paper's sampler: a first soft reply (§3.2), steps of Eq. 4, and COLD's read-out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch.nn.functional import pad

from counterspeech.models.endings import FINISHING_TOKENS, has_ended, reply_text
from counterspeech.models.generation import System
from counterspeech.models.skipping import few
from counterspeech.progress import progress
from counterspeech.raucg.chains import Chains
from counterspeech.raucg.energy import TERMS, Energy, Models, Rewards, Term, allowed, masked
from counterspeech.raucg.plain import reply_energy
from counterspeech.raucg.primed import Primed
from counterspeech.raucg.repository import NO_EVIDENCE
from counterspeech.settings import EnergyWeights, Langevin

# COLD's noise: (until this share of the steps, standard deviation). Its 2,000 steps change at 50, 200 and 500.
NOISE = ((0.025, 0.5), (0.1, 0.1), (0.25, 0.05), (1.0, 0.01))


@dataclass
class Sampled:
    logits: torch.Tensor
    trace: pd.DataFrame  # a row for each step: the chains' mean rewards and energy


def noise_level(step: int, steps: int) -> float:
    return next(deviation for until, deviation in NOISE if step < until * steps)


@torch.no_grad()
def starting_logits(energy: Energy, length: int) -> torch.Tensor:
    """ỹ starts as the writer's logits along the evidence, and greedily on where that is too short."""
    primed = Primed(energy.models.writer.model, energy.contexts)
    tokens, logits = primed.last, []
    for forced in pad(energy.evidence, (0, length), value=-1).T[:length, :, None]:
        logits.append(primed.advance(tokens, torch.zeros_like(tokens)))
        tokens = torch.where(forced >= 0, forced, logits[-1].argmax(-1))
    return torch.cat(logits, 1)


def descend(
    rewards_of: Callable[[torch.Tensor], Rewards],
    total: Callable[[Rewards], torch.Tensor],
    start: torch.Tensor,
    steps: int,
    step_size: float,
) -> Sampled:
    """Eq. 4: ỹ ← ỹ − η∇E + ε. Adam scales the step, as in COLD: a plain one of 0.1 hardly moves logits."""
    logits = start.clone().requires_grad_()
    optimizer = torch.optim.Adam([logits], lr=step_size, fused=True)
    trace = []
    for step in few(progress(range(steps), desc="Langevin", unit="step", leave=False)):
        rewards = rewards_of(logits)
        energy = total(rewards)
        optimizer.zero_grad()
        energy.sum().backward()
        optimizer.step()
        with torch.no_grad():
            logits.add_(torch.randn_like(logits), alpha=noise_level(step, steps))
            trace.append({name: value.mean() for name, value in (rewards | {"energy": energy}).items()})
    return Sampled(logits.detach(), pd.DataFrame([{name: f.item() for name, f in row.items()} for row in trace]))


def sample(energy: Energy, start: torch.Tensor, steps: int, step_size: float) -> Sampled:
    return descend(Chains(energy, start).rewards, energy.total, start, steps, step_size)


@torch.no_grad()
def read_out(energy: Energy, logits: torch.Tensor) -> list[str]:
    """COLD's discretisation: left to right, ỹ's best token among those allowed after the tokens already chosen.

    Where ỹ ends in mid-sentence, the writer finishes the sentence greedily.
    """
    tokenizer, weights, length = energy.models.writer.tokenizer, energy.weights, logits.shape[1]
    primed = Primed(energy.models.writer.model, energy.contexts)
    written, going, tokens = [list[int]() for _ in logits], set(range(len(logits))), primed.last
    for position in range(length + FINISHING_TOKENS):
        scores = primed.advance(tokens, torch.zeros_like(tokens))[:, 0]
        if position < length:
            scores = masked(logits[:, position], allowed(scores, energy.words, weights.top_k, weights.margin))
        tokens = scores.argmax(-1, keepdim=True)
        chosen = tokens[:, 0].tolist()
        for row in going:
            written[row].append(chosen[row])
        going = {row for row in going if not has_ended(tokenizer, written[row], length)}
        if not going:
            break
    return [reply_text(tokenizer, reply) for reply in written]


def langevin_system(models: Models, weights: EnergyWeights, plan: Langevin, terms: Sequence[Term] = TERMS) -> System:
    """Replies to posts that have `knowledge`: a chain for each of the first sentences, and the lowest energy wins."""

    def lowest(post: str, answers: list[dict[str, Any]]) -> dict[str, Any]:
        def energy_of(answer: dict[str, Any]) -> float:
            return reply_energy(Energy(models, weights, [(post, answer["evidence"])], terms), answer["reply"])

        return min(answers, key=energy_of) if len(answers) > 1 else answers[0]

    def reply(posts: pd.DataFrame) -> list[dict[str, Any]]:
        found = [(post.hate_speech, post.knowledge[: plan.chains] or [NO_EVIDENCE]) for post in posts.itertuples()]
        energy = Energy(models, weights, [(post, one["text"]) for post, own in found for one in own], terms)
        end = sample(energy, starting_logits(energy, plan.length), plan.steps, plan.step_size)
        texts = iter(read_out(energy, end.logits))
        return [
            lowest(post, [{"reply": next(texts), "evidence": one["text"], "source": one["source"]} for one in own])
            for post, own in found
        ]

    return reply
