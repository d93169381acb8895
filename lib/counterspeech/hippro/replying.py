"""Greedy replies from trained prefixes."""

import logging
from typing import Any

import pandas as pd

from counterspeech.data.labels import LABELS, standard
from counterspeech.errors import UserError
from counterspeech.models.generation import System
from counterspeech.models.loading import device
from counterspeech.models.prefixes import Prefixed

logger = logging.getLogger(__name__)


def _requests(posts: pd.DataFrame, attributes: list[str]) -> pd.DataFrame:
    """The posts with their attributes spelt as in training."""
    requests = posts.reindex(columns=["hate_speech", *attributes]).astype(object).fillna("")
    for name in attributes:
        requests[name] = standard(name, requests[name])
        if (requests[name] == "").any():
            raise UserError(f"HiPPrO needs each post's {name}: one of {', '.join(LABELS[name])}.")
    return requests


def replier(model: Prefixed, max_new_tokens: int) -> System:
    """A system for `generate`. For each row it gives the greedy `reply`, and whether the post was `cut` to fit."""

    def reply(posts: pd.DataFrame) -> list[dict[str, Any]]:
        inputs, cut = model.encode_posts(_requests(posts, model.attributes))
        if not inputs:
            return []
        if any(cut):
            logger.warning("Cut the end off %d post(s), to fit %d input tokens.", sum(cut), model.max_input_tokens)
        batch = {name: ids.to(device()) for name, ids in model.collate([{"input_ids": i} for i in inputs]).items()}
        output = model.base.generate(**batch, max_new_tokens=max_new_tokens, do_sample=False, num_beams=1)
        texts = model.tokenizer.batch_decode(output, skip_special_tokens=True)
        return [{"reply": text.strip(), "cut": shortened} for text, shortened in zip(texts, cut, strict=True)]

    return reply
