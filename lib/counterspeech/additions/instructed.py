"""The writer of our beam search: a model that first reads an instruction and a few examples. The paper has neither."""

from collections.abc import Sequence

import torch

from counterspeech.raucg.fitness import POST_TOKENS, LanguageModel

INSTRUCTION = "Here are hateful comments, each followed by a kind, factual reply that defends the people under attack."


class Instructed(LanguageModel):
    """`examples` are pairs of a post and a reply. Without any, there is no instruction either."""

    def __init__(
        self,
        name: str,
        prompt: str,
        examples: Sequence[Sequence[str]] = (),
        dtype: torch.dtype | None = None,
        eight_bit: bool = False,
    ) -> None:
        super().__init__(name, prompt, dtype, eight_bit)
        shown = [f"Comment: {post}\nReply: {prompt} {reply}" for post, reply in examples]
        self.preamble = self.tokens("\n\n".join([INSTRUCTION, *shown, "Comment:"])) if examples else []

    def context(self, post: str, evidence: str = "") -> list[int]:
        """Only the prompt of `writer-evidence` holds `evidence`."""
        fact = [*self.tokens("\nFact to use:"), *self.sentence_tokens(evidence)[:POST_TOKENS]] if evidence else []
        if self.preamble:
            asked = [*self.preamble, *self.sentence_tokens(post)[:POST_TOKENS], *fact, *self.tokens("\nReply:")]
        else:
            asked = [*self.post_tokens(post), *fact]
        return [self.start, *asked, *self.sentence_tokens(self.prompt)]
