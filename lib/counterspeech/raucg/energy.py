"""RAUCG's energy (Eq. 5–12), written plainly: one chain, the whole vocabulary, nothing cached.

A soft reply ỹ is a (length, vocabulary) tensor of logits. Every f is a reward, so the energy is minus their sum.
The rewards also take a leading dimension of chains, for `chains.py` and `exact.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

from counterspeech.errors import UserError
from counterspeech.models.classifier import Classifier
from counterspeech.models.loading import load_tokenizer
from counterspeech.models.packing import products_pay
from counterspeech.raucg.fitness import LanguageModel
from counterspeech.raucg.vocabulary import speaking, translated
from counterspeech.settings import EnergyWeights

FLOOR = -20.0  # log-probability of a token that the mask forbids
NEARLY_HARD = 0.001  # the temperature at which a language model reads ỹ


def fluency(logits: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Eq. 9 and 11: Σ_v p(v) log softmax(ỹ_t)(v), averaged over positions. `expected` is p, shaped like ỹ."""
    return (expected * logits.log_softmax(-1)).sum(-1).mean(-1)


def ngram_match(
    logits: torch.Tensor, evidence: Sequence[int] | torch.Tensor, orders: Sequence[int] = (2, 3)
) -> torch.Tensor:
    """Eq. 5: the mean log-probability of each n-gram of the evidence, at the places where ỹ best matches it."""
    tokens = torch.as_tensor(evidence, dtype=torch.long, device=logits.device)  # -1 pads a batch
    columns = tokens.clamp(min=0).unsqueeze(-2).expand(*logits.shape[:-1], -1)
    match = logits.log_softmax(-1).gather(-1, columns).clamp(min=FLOOR)  # (position, evidence token)
    reward = used = logits.new_zeros(logits.shape[:-2])
    for n in (n for n in orders if n <= min(match.shape[-2:])):
        places, real = match.shape[-2] - n + 1, tokens[..., n - 1 :] >= 0
        score = torch.stack([match[..., i : i + places, i : i + real.shape[-1]] for i in range(n)]).mean(0)
        best = (score.softmax(-2) * score).sum(-2)
        reward, used = reward + (best * real).sum(-1) / real.sum(-1).clamp(min=1), used + real.any(-1)
    return reward / used.clamp(min=1)


def soft_embeddings(model: Any, weights: torch.Tensor) -> torch.Tensor:
    """Each position's mixture of the model's token embeddings."""
    table = model.get_input_embeddings().weight
    return weights.to(table.dtype) @ table


def counter_rewards(guide: Classifier, posts: Sequence[str], replies: torch.Tensor, gamma: float) -> torch.Tensor:
    """Eq. 6 and 8: log p(counters | [BOS] x [EOS] y [EOS]) / γ, for replies of (batch, length, width) embeddings."""
    contexts = guide.contexts(posts)

    def embed(ids: list[int]) -> torch.Tensor:
        return guide.body.get_input_embeddings()(torch.tensor(ids, device=replies.device))

    rows = [torch.cat([embed(ids), reply, embed([guide.eos])]) for ids, reply in zip(contexts, replies, strict=True)]
    mask = pad_sequence([row.new_ones(len(row), dtype=torch.long) for row in rows], batch_first=True)
    start = torch.tensor([len(ids) for ids in contexts], device=replies.device)
    verdict = guide(inputs_embeds=pad_sequence(rows, batch_first=True), attention_mask=mask, start=start)["logits"]
    return verdict.log_softmax(-1)[:, guide.labels.index("counters")] / gamma


def countering(
    guide: Classifier, post: str, logits: torch.Tensor, tau: float, gamma: float, table: torch.Tensor | None = None
) -> torch.Tensor:
    """The guide's reward for softmax(ỹ/τ). `table` holds its embeddings in ỹ's order, if that is not its own."""
    table = guide.body.get_input_embeddings().weight if table is None else table
    return counter_rewards(guide, [post], ((logits / tau).softmax(-1).to(table.dtype) @ table)[None], gamma)[0]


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
class SoftReply:
    """What a term of the energy reads. In a batched sampler, each tensor has a first dimension of chains."""

    logits: torch.Tensor  # ỹ, (position, column)
    tokens: torch.Tensor  # (1, column): the writer's token that each column stands for
    mask: torch.Tensor | None  # the columns that each position may take
    evidence: Sequence[int] | torch.Tensor  # as columns
    ahead: torch.Tensor  # what the left-to-right model expects at each position
    behind: torch.Tensor  # and the right-to-left one, wherever a token follows
    countering: Callable[[torch.Tensor], torch.Tensor]  # the guide's reward for some logits
    fluency: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = fluency

    def allowed(self) -> torch.Tensor:
        """ỹ under the mask."""
        return masked(self.logits, self.mask)


class Term(NamedTuple):
    """A reward f, with a value for each chain, and its λ. With no `weight`, that is the setting `energy.<name>`."""

    name: str
    reward: Callable[[SoftReply], torch.Tensor]
    weight: float | None = None
    masked: bool = False  # it reads only the tokens that the mask allows, so a sampler may leave out the others


def paper_terms() -> tuple[Term, ...]:
    """The rewards of Eq. 12."""
    return (
        Term("forward", lambda y: y.fluency(y.logits, y.ahead), masked=True),
        Term("backward", lambda y: y.fluency(y.logits[..., : y.behind.shape[-2], :], y.behind)),
        Term("knowledge", lambda y: ngram_match(y.allowed(), y.evidence), masked=True),
        Term("counter", lambda y: y.countering(y.allowed()), masked=True),
    )


TERMS = paper_terms()  # the one list, which every sampler reads


@dataclass
class Models:
    """The three frozen models behind the energy. All read ỹ, so the other two are given the writer's tokens."""

    writer: LanguageModel
    backward: Any
    guide: Classifier

    def __post_init__(self) -> None:
        words = self.writer.tokenizer
        if self.backward.config.vocab_size != len(words):
            self.backward = speaking(self.backward, load_tokenizer(self.backward.name_or_path), words)
        self.guide_table = translated(self.guide.body.get_input_embeddings().weight, self.guide.tokenizer, words)
        if products_pay(self.guide_table):  # above all for the gradient
            self.guide.body.set_attn_implementation("eager")


class Energy:
    """The energy of replies to one post, given one sentence of evidence (which may be empty)."""

    def __init__(
        self,
        models: Models,
        weights: EnergyWeights,
        post: str,
        evidence: str,
        terms: Sequence[Term] = TERMS,
        margin: float = 0,
    ) -> None:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        if len({term.name for term in terms}) < len(terms):
            raise UserError("Two terms of the energy have the same name. Give each its own.")
        for term in (term for term in terms if term.weight is None and not hasattr(weights, term.name)):
            raise UserError(f"The term {term.name!r} needs a weight, as there is no setting energy.{term.name}.")
        self.models, self.weights, self.post, self.sentence = models, weights, post, evidence
        self.listed, self.margin, writer = terms, margin, models.writer
        self.context = writer.context(post)
        self.evidence = writer.sentence_tokens(evidence)
        words = [word.strip(".,;:!?") for word in evidence.split()]
        keywords = [*words[:1], *(word for word in words if word and word.lower() not in ENGLISH_STOP_WORDS)]
        self.extra = sorted({token for word in keywords for token in writer.tokens(f" {word}")})

    def allowed(self, predicted: torch.Tensor) -> torch.Tensor:
        """COLD's mask or, with a `margin`, ours: any token of the evidence, but only where the language model gives it
        a logit within that margin of its best."""
        if not self.margin:
            return allowed(predicted, self.weights.top_k, self.extra)
        mask, least = allowed(predicted, self.weights.top_k, []), predicted.amax(-1, keepdim=True) - self.margin
        mask[..., self.evidence] |= predicted[..., self.evidence] >= least
        return mask

    def countering(self, logits: torch.Tensor) -> torch.Tensor:
        models, weights = self.models, self.weights
        return countering(models.guide, self.post, logits, weights.tau, weights.gamma, models.guide_table)

    def terms(self, logits: torch.Tensor, mask: torch.Tensor | None) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        """The rewards, and this step's mask. The language models read ỹ under the last step's `mask`."""
        models, seen = self.models, masked(logits, mask)
        ahead = next_token_logits(models.writer.model, self.context, seen)
        behind = next_token_logits(models.backward, self.context[:1], seen.flip(0)).flip(0)
        mask = self.allowed(ahead)
        expected = masked(ahead, mask).softmax(-1), behind[:-1].softmax(-1)  # nothing follows the last token
        return self.rewards(self.soft_reply(logits, mask, *expected)), mask

    def soft_reply(self, logits: torch.Tensor, mask: torch.Tensor | None, *views: torch.Tensor) -> SoftReply:
        """ỹ over the whole vocabulary, with the two language models' `views`."""
        tokens = torch.arange(logits.shape[-1], device=logits.device)[None]
        return SoftReply(logits, tokens, mask, self.evidence, views[0], views[1], self.countering)

    def rewards(self, reply: SoftReply) -> dict[str, torch.Tensor]:
        return {term.name: term.reward(reply) for term in self.listed}

    def total(self, rewards: dict[str, torch.Tensor]) -> torch.Tensor:
        """Eq. 12, negated: E = −Σ λ·f."""
        weights = {name: getattr(self.weights, name) if own is None else own for name, _, own, _ in self.listed}
        return -torch.stack([weights[name] * reward for name, reward in rewards.items()]).sum(0)
