"""FIT (Eq. 3): how well a sentence follows the post and the counter prompt, to a language model."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from counterspeech.models.batching import similar_length_batches
from counterspeech.models.loading import load_model, load_tokenizer

POST_TOKENS = 256


class LanguageModel:
    """The left-to-right model that scores fitness and writes the reply, with the counter prompt p."""

    def __init__(self, name: str, prompt: str, dtype: torch.dtype | None = None) -> None:
        self.name, self.prompt = name, prompt
        self.tokenizer = load_tokenizer(name)
        self.model = load_model(name, "AutoModelForCausalLM", dtype=dtype)
        self.preamble: list[int] = []

    def with_examples(self, examples: Sequence[Sequence[str]]) -> "LanguageModel":
        """The same model, reading these (post, reply) pairs before each post."""
        taught = copy.copy(self)
        taught.preamble = self.tokens("".join(f"{post} {self.prompt} {reply}\n" for post, reply in examples))
        return taught

    def tokens(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]

    def sentence_tokens(self, text: str) -> list[int]:
        """The text's tokens where it follows other text."""
        return self.tokens(" ".join(["", *text.split()]))

    def context(self, post: str) -> list[int]:
        """Eq. 10: x ⊕ p, after the start token and any examples. A very long post keeps its beginning."""
        post_tokens = self.tokens(" ".join(post.split()))[:POST_TOKENS]
        return [self.tokenizer.bos_token_id, *self.preamble, *post_tokens, *self.sentence_tokens(self.prompt)]

    def _surprise(self, context: list[int], sentences: list[list[int]], size: int = 16) -> tuple[float, np.ndarray]:
        """Summed cross-entropy of the context, and of each sentence after it. The context is read once."""
        ids = torch.tensor([context], device=self.model.device)
        read = self.model(ids, use_cache=True)
        own = cross_entropy(read.logits[0, :-1].float(), ids[0, 1:], reduction="sum").item()
        first = read.logits[0, -1].float().log_softmax(-1)
        totals = np.zeros(len(sentences))
        for batch in similar_length_batches(sentences, size):
            rows = [torch.tensor(sentences[i], device=ids.device) for i in batch]
            labels = pad_sequence(rows, batch_first=True, padding_value=-100)
            cache: Any = copy.deepcopy(read.cache)
            cache.batch_repeat_interleave(len(batch))
            # Padding is on the right, where a left-to-right model cannot see it.
            logits = self.model(labels.clamp(min=0), cache=cache).logits
            rest = [
                cross_entropy(row[:-1].float(), to[1:], reduction="sum") for row, to in zip(logits, labels, strict=True)
            ]
            totals[batch] = (torch.stack(rest) - first[labels[:, 0]]).cpu().numpy()
        return own, totals

    @torch.no_grad()
    def fitness(self, post: str, sentences: Sequence[str], score: str = "perplexity") -> np.ndarray:
        """A value for each sentence; lower fits better.

        "perplexity" is Eq. 3 as printed: that of x ⊕ p ⊕ s. It favours bland sentences, so "contrast" divides the
        sentence's perplexity after the post by its perplexity after the prompt alone.
        """
        tokens = [self.sentence_tokens(sentence) for sentence in sentences]
        lengths, context = np.array([len(ids) for ids in tokens]), self.context(post)
        own, after_post = self._surprise(context, tokens)
        if score == "perplexity":
            return np.exp((own + after_post) / (len(context) - 1 + lengths))
        return np.exp((after_post - self._surprise(self.context(""), tokens)[1]) / lengths)
