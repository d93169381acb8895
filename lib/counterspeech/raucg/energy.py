"""RAUCG's energy (Eq. 5–12). Each equation is one function, which every sampler calls.

A soft reply ỹ is a (chain, position, token) tensor of logits. Every f is a reward, so the energy is minus their sum.
"""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from string import punctuation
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

Rewards = dict[str, torch.Tensor]  # a term's name -> its value for each chain
FLOOR = -20.0  # log-probability of a token that the mask forbids
NEARLY_HARD = 0.001  # the temperature at which a language model reads ỹ


def fluency(log_p: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Eq. 9 and 11: Σ_v p(v) log softmax(ỹ_t)(v), averaged over positions. `log_p` is log softmax(ỹ), `expected` p."""
    return (expected * log_p).sum(-1).mean(-1)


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


class Reading:
    """Eq. 7 and 8 for soft replies of one length: the guide reads [BOS] x [EOS] ỹ [EOS], with a post for each chain."""

    def __init__(self, guide: Classifier, posts: Sequence[str], length: int) -> None:
        rows = [{"input_ids": ids + [guide.eos] * (length + 1), "start": len(ids)} for ids in guide.contexts(posts)]
        self.guide, device = guide, guide.body.device
        self.batch = {name: value.to(device) for name, value in guide.collate(rows).items()}
        self.around = guide.body.get_input_embeddings()(self.batch.pop("input_ids"))
        self.batch["sees"] = guide.sees(self.batch["attention_mask"], self.around.dtype)
        self.places = self.batch["start"][:, None, None] + torch.arange(length, device=device)[:, None]

    def log_probability(self, replies: torch.Tensor) -> torch.Tensor:
        """Of "counters", for replies that are (chain, position, width) embeddings."""
        joined = self.around.scatter(1, self.places.expand_as(replies), replies)
        verdict = self.guide(inputs_embeds=joined, **self.batch)["logits"]
        return verdict.log_softmax(-1)[:, self.guide.labels.index("counters")]


def countering(reading: Reading, logits: torch.Tensor, table: torch.Tensor, tau: float, gamma: float) -> torch.Tensor:
    """Eq. 6: log p(counters | x, softmax(ỹ/τ)) / γ. `table` has the guide's embedding of each of ỹ's tokens."""
    mixtures = (logits / tau).softmax(-1).to(table.dtype) @ table
    return reading.log_probability(mixtures) / gamma


def allowed(predicted: torch.Tensor, words: torch.Tensor, top_k: int, margin: float = 0) -> torch.Tensor:
    """COLD's mask: the writer's `top_k` tokens by the logits `predicted`, and those that `words` marks.

    With a `margin`, which is ours, a word is allowed only where its logit is within that much of the best.
    """
    best = predicted.topk(top_k)
    plausible = predicted >= best.values[..., :1] - (margin or math.inf)
    return (words & plausible).scatter_(-1, best.indices, True)


def masked(logits: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    return logits if mask is None else logits.masked_fill(~mask, -1e10)


@dataclass
class SoftReply:
    """What a term of the energy reads. Each tensor has a first dimension of chains."""

    logits: torch.Tensor  # log softmax(ỹ), (chain, position, column)
    tokens: torch.Tensor  # (chain, 1, column): the writer's token that each column stands for
    mask: torch.Tensor | None  # the columns that each position may take
    evidence: torch.Tensor  # as columns
    ahead: torch.Tensor  # what the left-to-right model expects at each position
    behind: torch.Tensor  # and the right-to-left one, wherever a token follows
    countering: Callable[[torch.Tensor], torch.Tensor]  # the guide's reward for some logits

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
        Term("forward", lambda y: fluency(y.logits, y.ahead), masked=True),
        Term("backward", lambda y: fluency(y.logits[:, :-1], y.behind)),
        Term("knowledge", lambda y: ngram_match(y.allowed(), y.evidence), masked=True),
        Term("counter", lambda y: y.countering(y.allowed()), masked=True),
    )


TERMS = paper_terms()  # the one list, which every sampler reads


def english_stop_words() -> Container[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset(ENGLISH_STOP_WORDS)


@dataclass
class Models:
    """The three frozen models behind the energy. All read ỹ, so the other two are given the writer's tokens."""

    writer: LanguageModel
    backward: Any
    guide: Classifier
    stop_words: Container[str] = field(default_factory=english_stop_words)  # those of the writer's language

    def __post_init__(self) -> None:
        words = self.writer.tokenizer
        if self.backward.config.vocab_size != len(words):
            self.backward = speaking(self.backward, load_tokenizer(self.backward.name_or_path), words)
        self.guide_table = translated(self.guide.body.get_input_embeddings().weight, self.guide.tokenizer, words)
        if products_pay(self.guide_table):  # above all for the gradient
            self.guide.body.set_attn_implementation("eager")


def main_words(models: Models, sentence: str) -> list[int]:
    """The tokens of the sentence's first word, and of those that are no stop words."""
    words = [word.strip(f"{punctuation}‘’“”") for word in sentence.split()]
    kept = [*words[:1], *(word for word in words if word and word.lower() not in models.stop_words)]
    return [token for word in kept for token in models.writer.tokens(f" {word}")]


class Energy:
    """The energy of several chains. Each answers a post from one sentence of evidence, which may be empty."""

    def __init__(
        self, models: Models, weights: EnergyWeights, pairs: Sequence[tuple[str, str]], terms: Sequence[Term] = TERMS
    ) -> None:
        if len({term.name for term in terms}) < len(terms):
            raise UserError("Two terms of the energy have the same name. Give each its own.")
        for term in terms:
            if term.weight is None and not hasattr(weights, term.name):
                raise UserError(f"The term {term.name!r} needs a weight, as there is no setting energy.{term.name}.")
        self.models, self.weights, self.pairs = models, weights, pairs
        switched_on = [term for term in terms if term.weight is not None or getattr(weights, term.name)]
        self.terms = switched_on or terms  # no time goes on a reward that counts for nothing
        self.posts, writer = [post for post, _ in pairs], models.writer
        self.contexts = [writer.context(post) for post in self.posts]
        evidence = [writer.sentence_tokens(sentence) for _, sentence in pairs]
        words = torch.zeros(len(pairs), writer.model.config.vocab_size, dtype=torch.bool)
        for row, (_, sentence) in enumerate(pairs):
            words[row, main_words(models, sentence)] = True
        rows = [torch.tensor(tokens, dtype=torch.long) for tokens in evidence]
        self.evidence = pad_sequence(rows, batch_first=True, padding_value=-1).to(writer.model.device)
        self.words = words.to(writer.model.device)  # (chain, token): those of the evidence that the mask may allow

    def rewards(self, reply: SoftReply) -> Rewards:
        return {term.name: term.reward(reply) for term in self.terms}

    def total(self, rewards: Rewards) -> torch.Tensor:
        """Eq. 12, negated: E = −Σ λ·f."""
        weights = {name: getattr(self.weights, name) if own is None else own for name, _, own, _ in self.terms}
        return -torch.stack([weights[name] * reward for name, reward in rewards.items()]).sum(0)
