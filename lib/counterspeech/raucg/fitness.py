"""FIT (Eq. 3): how well a sentence follows the post and the counter prompt, to a language model."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch.nn.functional import cross_entropy, pad

from counterspeech.data.splits import draw
from counterspeech.models.grouped_heads import grouping_heads
from counterspeech.models.loading import fast_dtype, load_model, load_tokenizer
from counterspeech.models.small_weights import load_causal
from counterspeech.models.tokens import start_token

POST_TOKENS = 256
PACKED_SENTENCES = 16
_IN_USE = WeakValueDictionary[tuple[str, torch.dtype], Any]()  # a model in two roles is loaded once


class LanguageModel:
    """The left-to-right model that scores fitness and writes the reply, with the counter prompt p."""

    def __init__(self, name: str, prompt: str, dtype: torch.dtype | None = None, eight_bit: bool = False) -> None:
        self.name, self.prompt = name, prompt
        self.tokenizer = load_tokenizer(name)
        self.start = self.tokenizer.convert_tokens_to_ids(start_token(self.tokenizer))
        key = name, torch.int8 if eight_bit else dtype or fast_dtype()
        self.model = _IN_USE[key] = _IN_USE.get(key) or grouping_heads(
            load_causal(name) if eight_bit else load_model(name, "AutoModelForCausalLM", dtype=dtype)
        )

    def tokens(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]

    def sentence_tokens(self, text: str) -> list[int]:
        """The text's tokens where it follows other text."""
        return self.tokens(" ".join(["", *text.split()]))

    def post_tokens(self, post: str) -> list[int]:
        """A very long post keeps its beginning."""
        return self.tokens(" ".join(post.split()))[:POST_TOKENS]

    def context(self, post: str) -> list[int]:
        """Eq. 10: x ⊕ p, after the start token."""
        return [self.start, *self.post_tokens(post), *self.sentence_tokens(self.prompt)]

    def _surprise(self, context: list[int], sentences: list[list[int]]) -> tuple[float, np.ndarray]:
        """Summed cross-entropy of the context, and of each sentence after it. The context is read once.

        Sentences are packed end to end, with no padding. Each sees the context's cached keys and values, and itself.
        """
        device, seen = self.model.device, len(context)
        ids = torch.tensor([context], device=device)
        read = self.model(ids, use_cache=True)
        own = cross_entropy(read.logits[0, :-1].float(), ids[0, 1:], reduction="sum").item()
        totals = -read.logits[0, -1].float().log_softmax(-1)[[tokens[0] for tokens in sentences]]
        for start in range(0, len(sentences), PACKED_SENTENCES):
            steps = [
                (row, seen + at, token, following)
                for row, tokens in enumerate(sentences[start : start + PACKED_SENTENCES], start)
                for at, (token, following) in enumerate(pairwise(tokens))
            ]
            if not steps:
                continue
            rows, positions, tokens, labels = torch.tensor(steps, device=device).T
            mask = pad((rows[:, None] == rows).tril(), (seen, 0), value=True)[None, None]
            logits = self.model(
                tokens[None], position_ids=positions[None], attention_mask=mask, cache=read.cache
            ).logits
            totals.index_add_(0, rows, cross_entropy(logits[0].float(), labels, reduction="none"))
            read.cache.crop(-len(steps))
        return own, totals.cpu().numpy()

    @torch.no_grad()
    def fitness(self, post: str, sentences: Sequence[str], score: str = "perplexity") -> np.ndarray:
        """A value for each sentence; lower fits better.

        "perplexity" is Eq. 3 as printed: that of x ⊕ p ⊕ s. It favours bland sentences, so "contrast" divides the
        sentence's perplexity after the post by its perplexity after the prompt alone. "random" is a control, which
        reads nothing.
        """
        if score == "random":
            return np.array([draw(f"{post}\n{sentence}", "fitness") for sentence in sentences])
        tokens = [self.sentence_tokens(sentence) for sentence in sentences]
        lengths, context = np.array([len(ids) for ids in tokens]), self.context(post)
        own, after_post = self._surprise(context, tokens)
        if score == "perplexity":
            return np.exp((own + after_post) / (len(context) - 1 + lengths))
        return np.exp((after_post - self._surprise(self.context(""), tokens)[1]) / lengths)
