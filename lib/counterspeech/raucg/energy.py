"""RAUCG's energy (Eq. 5–12), written plainly: one chain, the whole vocabulary, nothing cached.

A soft reply ỹ is a (length, vocabulary) tensor of logits. Every f is a reward, so the energy is minus their sum.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from counterspeech.errors import UserError
from counterspeech.models.classifier import Classifier
from counterspeech.raucg.fitness import LanguageModel
from counterspeech.settings import Energy as Weights

FLOOR = -20.0  # log-probability of a token that the mask forbids
NEARLY_HARD = 0.001  # the temperature at which a language model reads ỹ


def fluency(logits: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Eq. 9 and 11: Σ_v p(v) log softmax(ỹ_t)(v), averaged over positions. `expected` is p, shaped like ỹ."""
    return (expected * logits.log_softmax(-1)).sum(-1).mean()


def ngram_match(logits: torch.Tensor, evidence: Sequence[int], orders: Sequence[int] = (2, 3)) -> torch.Tensor:
    """Eq. 5: the mean log-probability of each n-gram of the evidence, at the places where ỹ best matches it."""
    match = logits.log_softmax(-1)[:, list(evidence)].clamp(min=FLOOR)  # (position, evidence token)
    rewards = []
    for n in (n for n in orders if n <= min(match.shape)):
        places, grams = match.shape[0] - n + 1, match.shape[1] - n + 1
        score = torch.stack([match[i : i + places, i : i + grams] for i in range(n)]).mean(0)
        rewards.append((score.softmax(0) * score).sum(0).mean())
    return torch.stack(rewards).mean() if rewards else logits.new_zeros(())


def soft_embeddings(model: Any, weights: torch.Tensor) -> torch.Tensor:
    """Each position's mixture of the model's token embeddings."""
    table = model.get_input_embeddings().weight
    return weights.to(table.dtype) @ table


def countering(guide: Classifier, post: str, logits: torch.Tensor, tau: float, gamma: float) -> torch.Tensor:
    """Eq. 6 and 8: log p(counters | [BOS] x [EOS] softmax(ỹ/τ) [EOS]) / γ."""
    embed, context = guide.body.get_input_embeddings(), guide.contexts([post])[0]
    before, after = (embed(torch.tensor(ids, device=logits.device)) for ids in (context, [guide.eos]))
    joined = torch.cat([before, soft_embeddings(guide.body, (logits / tau).softmax(-1)), after])[None]
    mask, start = logits.new_ones(joined.shape[:2]).long(), torch.tensor([len(context)], device=logits.device)
    verdict = guide(inputs_embeds=joined, attention_mask=mask, start=start)["logits"][0]
    return verdict.log_softmax(-1)[guide.labels.index("counters")] / gamma


@torch.no_grad()
def next_token_logits(model: Any, context: Sequence[int], logits: torch.Tensor) -> torch.Tensor:
    """The model's logits for each position of ỹ, given the context and ỹ before it. No gradient flows through it."""
    before = model.get_input_embeddings()(torch.tensor(context, device=logits.device))
    joined = torch.cat([before, soft_embeddings(model, (logits[:-1] / NEARLY_HARD).softmax(-1))])
    return model(inputs_embeds=joined[None], logits_to_keep=len(logits), use_cache=False).logits[0].float()


def allowed(predicted: torch.Tensor, top_k: int, extra: Sequence[int]) -> torch.Tensor:
    """COLD's mask: at each position, the language model's `top_k` tokens and the evidence's words."""
    mask = torch.zeros_like(predicted, dtype=torch.bool).scatter_(-1, predicted.topk(top_k).indices, True)
    mask[..., list(extra)] = True
    return mask


def masked(logits: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    return logits if mask is None else logits.masked_fill(~mask, -1e10)


@dataclass
class Models:
    """The three frozen models behind the energy. They must share a vocabulary, since all three read ỹ."""

    writer: LanguageModel
    backward: Any
    guide: Classifier

    def __post_init__(self) -> None:
        words = self.writer.tokenizer.get_vocab()
        if self.guide.tokenizer.get_vocab() != words or self.backward.config.vocab_size != len(words):
            names = f"guide.model ({self.guide.name}) and reverse.model ({self.backward.name_or_path})"
            raise UserError(f"{names} must share the vocabulary of raucg.model ({self.writer.name}). Use GPT-2s.")


class Energy:
    """The energy of replies to one post, given one sentence of evidence (which may be empty)."""

    def __init__(self, models: Models, weights: Weights, post: str, evidence: str) -> None:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        self.models, self.weights, self.post, self.sentence = models, weights, post, evidence
        writer = models.writer
        self.context = writer.context(post)
        self.evidence = writer.tokens(f" {evidence}") if evidence else []
        words = [word.strip(".,;:!?") for word in evidence.split()]
        keywords = [*words[:1], *(word for word in words if word and word.lower() not in ENGLISH_STOP_WORDS)]
        self.extra = sorted({token for word in keywords for token in writer.tokens(f" {word}")})

    def terms(self, logits: torch.Tensor, mask: torch.Tensor | None) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        """The four rewards, and this step's mask. The language models read ỹ under the last step's `mask`."""
        models, weights, seen = self.models, self.weights, masked(logits, mask)
        ahead = next_token_logits(models.writer.model, self.context, seen)
        behind = next_token_logits(models.backward, self.context[:1], seen.flip(0)).flip(0)
        mask = allowed(ahead, weights.top_k, self.extra)
        rewards = {
            "forward": fluency(logits, masked(ahead, mask).softmax(-1)),
            "backward": fluency(logits[:-1], behind[:-1].softmax(-1)),  # nothing follows the last token
            "knowledge": ngram_match(masked(logits, mask), self.evidence),
            "counter": countering(models.guide, self.post, masked(logits, mask), weights.tau, weights.gamma),
        }
        return rewards, mask

    def total(self, rewards: dict[str, torch.Tensor]) -> torch.Tensor:
        """Eq. 12, negated: E = −Σ λ·f."""
        return -torch.stack([getattr(self.weights, name) * reward for name, reward in rewards.items()]).sum()
