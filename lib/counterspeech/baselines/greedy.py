"""Greedy decoding for any writer. It writes what `generate` writes, but finished replies leave the batch."""

from collections.abc import Collection
from typing import Any

import torch
from torch.nn.functional import pad
from transformers import EncoderNoRepeatNGramLogitsProcessor, LogitsProcessorList, NoRepeatNGramLogitsProcessor
from transformers.cache_utils import DynamicLayer
from transformers.modeling_outputs import BaseModelOutput

from counterspeech.models.packing import short_products
from counterspeech.settings import Generation

SHRINK_AT = 0.85  # shrinking copies the cache, so it waits until only this share of the batch is unfinished


class _Roomy(DynamicLayer):
    """A layer's cache with `room` for more tokens. Transformers' own copies itself at each step, which is slow."""

    def __init__(self, layer: Any, room: int) -> None:
        super().__init__()
        self.is_initialized, self.device = True, layer.keys.device
        self.stores = [pad(states, (0, 0, 0, room)) for states in (layer.keys, layer.values)]
        self._show(layer.get_seq_length())

    def _show(self, length: int) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys, self.values = (store[:, :, :length] for store in self.stores)
        return self.keys, self.values

    def update(self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any) -> Any:
        places = slice(seen := self.get_seq_length(), seen + key_states.shape[2])
        self.stores[0][:, :, places], self.stores[1][:, :, places] = key_states, value_states
        return self._show(places.stop)

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        self.stores = [store.index_select(0, indices) for store in self.stores]
        self._show(self.get_seq_length())


def _bans(rules: Generation, inputs: torch.Tensor) -> LogitsProcessorList:
    repeats = [NoRepeatNGramLogitsProcessor(rules.no_repeat)] if rules.no_repeat else []
    echoes = [EncoderNoRepeatNGramLogitsProcessor(rules.no_echo, inputs)] if rules.no_echo else []
    return LogitsProcessorList(repeats + echoes)


def _next_scores(
    model: Any, fresh: torch.Tensor, mask: torch.Tensor, encoded: torch.Tensor | None, cache: Any
) -> tuple[torch.Tensor, Any]:
    """The logits after the `fresh` tokens, and the cache with those tokens in it."""
    if encoded is None:
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -fresh.shape[1] :]
        given = {"input_ids": fresh, "position_ids": positions, "logits_to_keep": 1}
    else:
        given = {"decoder_input_ids": fresh, "encoder_outputs": BaseModelOutput(encoded)}
    with short_products(model):
        output = model(**given, attention_mask=mask, cache=cache, use_cache=True)
    return output.logits[:, -1].float(), output.cache


@torch.no_grad()
def greedy(
    model: Any,
    input_ids: torch.Tensor,
    attention_mask: torch.Tensor,
    rules: Generation,
    shortest: int,
    ends: Collection[int],
    prefix: Any = None,
) -> list[list[int]]:
    """Each input's continuation, up to its end token. `prefix` is a cache that the decoder starts with."""
    cache, mask, text, encoded = prefix, attention_mask, input_ids, None
    if model.config.is_encoder_decoder:
        encoded = model.get_encoder()(input_ids=input_ids, attention_mask=mask).last_hidden_state
        text = torch.full_like(input_ids[:, :1], model.generation_config.decoder_start_token_id)
    elif prefix is not None:
        mask = pad(mask, (prefix.get_seq_length(), 0), value=1)
    replies: list[list[int]] = [[] for _ in input_ids]
    writing, fresh, bans = replies, text, _bans(rules, input_ids)
    for step in range(rules.max_new_tokens):
        scores, cache = _next_scores(model, fresh, mask, encoded, cache)
        if step == 0 and encoded is None:
            for at, layer in enumerate(cache.layers):
                cache.layers[at] = _Roomy(layer, rules.max_new_tokens) if type(layer) is DynamicLayer else layer
        scores = bans(text, scores)
        if step < shortest:
            scores[:, list(ends)] = -torch.inf
        fresh = scores.argmax(-1, keepdim=True)
        text, mask = torch.cat([text, fresh], 1), pad(mask, (0, int(encoded is None)), value=1)
        for reply, [token] in zip(writing, fresh.tolist(), strict=True):
            if not reply or reply[-1] not in ends:
                reply.append(token)
        if not (going := [slot for slot, reply in enumerate(writing) if reply[-1] not in ends]):
            break
        if len(going) <= SHRINK_AT * len(writing):
            cache.batch_select_indices(text.new_tensor(going))
            input_ids, text, fresh, mask = (rows[going] for rows in (input_ids, text, fresh, mask))
            encoded = None if encoded is None else encoded[going]
            writing, bans = [writing[slot] for slot in going], _bans(rules, input_ids)
    return replies
