"""Where a reply ends, for a model that only continues text. RAUCG and its prompted rivals share this rule."""

import re
from typing import Any

FINISHING_TOKENS = 20  # the most that a writer may add to finish its last sentence


def has_ended(tokenizer: Any, tokens: list[int], length: int) -> bool:
    """A reply ends at a line break, at the end token, or with the sentence that brings it to `length` tokens."""
    text = tokenizer.decode(tokens).lstrip()
    is_whole = len(tokens) >= length and bool(re.search(r"[.!?]\W*$", text))
    return is_whole or "\n" in text or tokens[-1] == tokenizer.eos_token_id


def reply_text(tokenizer: Any, tokens: list[int]) -> str:
    first_line = tokenizer.decode(tokens, skip_special_tokens=True).lstrip().partition("\n")[0]
    return " ".join(first_line.split())
