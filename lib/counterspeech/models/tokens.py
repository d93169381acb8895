"""People's text as tokens, none of which is a control token, and the token that a text starts with."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any


def _pieces(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    return tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"] if len(texts) else []


@lru_cache(maxsize=8)
def _spellings(tokenizer: Any) -> dict[int, list[int]]:
    """Each control token, spelt out with a space after its first character."""
    named = {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}
    if tokenizer.unk_token_id in _pieces(tokenizer, ["\N{RINGED PLANET}"])[0]:  # it also stands for rare characters
        named.discard(tokenizer.unk_token)
    names = [name for name in named | {tokenizer.eos_token} if name and name.strip()]
    spelt = _pieces(tokenizer, [f"{name[0]} {name[1:]}" for name in names])
    return dict(zip(tokenizer.convert_tokens_to_ids(names), spelt, strict=True))


def plain_tokens(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    """Each text's tokens. A string such as `</s>` stays text.

    `split_special_tokens` is not enough: T5's vocabulary also holds such strings as ordinary pieces.
    """
    spelt = _spellings(tokenizer)
    return [[i for token in ids for i in spelt.get(token, [token])] for ids in _pieces(tokenizer, texts)]


def start_token(tokenizer: Any) -> str:
    """What a text starts with. A model without a token for that has read its end token between texts."""
    return tokenizer.bos_token or tokenizer.eos_token
