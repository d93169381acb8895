"""`gpt2-*`: a writer with RAUCG's prompt, length and rule for ending a reply, and no energy."""

from typing import Any

import pandas as pd

from counterspeech.baselines.prompts import continuing
from counterspeech.baselines.writer import Writer
from counterspeech.models.endings import FINISHING_TOKENS, has_ended, reply_text
from counterspeech.models.generation import System
from counterspeech.models.tokens import start_token
from counterspeech.settings import Generation


def writer_alone(writer: Writer, prompt: str, length: int, **way: Any) -> System:
    """`way` comes from `prompting.options`."""
    tokenizer, rules = writer.tokenizer, Generation(max_new_tokens=length + FINISHING_TOKENS)
    start = tokenizer.convert_tokens_to_ids(start_token(tokenizer))

    def up_to_its_end(tokens: list[int]) -> str:
        ends = (end for end in range(1, len(tokens)) if has_ended(tokenizer, tokens[:end], length))
        return reply_text(tokenizer, tokens[: next(ends, None)])

    def reply(posts: pd.DataFrame) -> list[str]:
        contexts = [ids if ids[0] == start else [start, *ids] for ids in writer.encode(continuing(prompt)(posts))]
        return [up_to_its_end(tokens) for tokens in writer.continuations(contexts, rules, **way)]

    return reply
