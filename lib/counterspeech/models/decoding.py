"""Greedy and sampled decoding, and its steps for T5, with or without prefixes. It writes what `generate` writes.

It is faster on a CPU: a finished reply leaves the batch, the cache is never copied, a post's samples
share its keys and values, and the draw is among `top_k` tokens and not the whole vocabulary.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch.nn.functional import pad, scaled_dot_product_attention

from counterspeech.models.packing import short_products


@dataclass
class Reply:
    """One reply to input `row`. `tokens` ends in `</s>` if the reply was finished."""

    row: int
    sample: int = 0
    tokens: list[int] = field(default_factory=list)
    log_probability: float = 0.0

    @property
    def likelihood(self) -> float:
        """The model's own mean log-probability for its tokens, before any rule, temperature or steering."""
        return self.log_probability / len(self.tokens)


# Changes, in place, the next token's scores (replies, vocabulary) for the replies that are still being written.
Steer = Callable[[Sequence[Reply], torch.Tensor], None]


class Steps(Protocol):
    """A decoder that takes one token at a time. Slot i belongs to the i-th unfinished reply."""

    def scores(self, tokens: Sequence[int]) -> torch.Tensor:
        """The logits (replies, vocabulary) that follow each unfinished reply's last token."""

    def keep(self, slots: Sequence[int]) -> list[int]:
        """Go on with these slots only. Returns each new slot's old number."""


def fill_gaps(slots: Sequence[int]) -> list[int]:
    """An order for the slots that are kept, in which only the last ones move."""
    kept, movers = set(slots), [slot for slot in slots if slot >= len(slots)]
    return [slot if slot in kept else movers.pop() for slot in range(len(slots))]


class _Steps:
    """`Steps` for T5's decoder."""

    def __init__(self, t5: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor, samples: int, steps: int):
        self.t5, self.samples, self.step = t5, samples, 0
        encoded = t5.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        self.mask = attention_mask.bool()[:, None, None]
        self.places = torch.arange(len(input_ids) * samples, device=encoded.device)  # slot -> row * samples + sample
        # A CPU attends for a single token three times as fast in fp32 as in bf16.
        self.exact = torch.float32 if encoded.device.type == "cpu" else encoded.dtype
        own, cross = ([block.layer[i] for block in t5.decoder.block] for i in (0, 1))
        self.posts = [
            [self._heads(part(encoded)).contiguous() for part in (layer.EncDecAttention.k, layer.EncDecAttention.v)]
            for layer in cross
        ]
        prefixes = [layer.SelfAttention.prefix() for layer in own if hasattr(layer.SelfAttention, "prefix")]
        self.start = prefixes[0].shape[2] if prefixes else 0
        shape = (len(own), 2, len(self.places), t5.config.num_heads, self.start + steps, t5.config.d_kv)
        self.cache = encoded.new_empty(shape, dtype=self.exact)
        if prefixes:
            self.cache[..., : self.start, :] = torch.stack(prefixes)[:, :, None]
        # T5's bias has its heads innermost, and CUDA's fused kernels take no such mask.
        self.bias = pad(own[0].SelfAttention.compute_bias(steps, steps), (self.start, 0)).to(self.exact).contiguous()

    def _heads(self, states: torch.Tensor) -> torch.Tensor:
        return states.unflatten(-1, (self.t5.config.num_heads, -1)).transpose(1, 2).to(self.exact)

    def _attend_to_reply(self, layer: int, attention: Any, states: torch.Tensor) -> torch.Tensor:
        seen = self.start + self.step + 1
        keys, values = self.cache[layer, :, : len(states), :, :seen]
        keys[:, :, -1:], values[:, :, -1:] = self._heads(attention.k(states)), self._heads(attention.v(states))
        bias = self.bias[:, :, self.step, None, :seen]
        mixed = scaled_dot_product_attention(self._heads(attention.q(states)), keys, values, bias, scale=1.0)
        return attention.o(mixed.transpose(1, 2).flatten(2).to(states))

    def _attend_to_post(self, layer: int, attention: Any, states: torch.Tensor) -> torch.Tensor:
        queries = attention.q(states)[:, 0]
        grid = queries.new_zeros(len(self.mask) * self.samples, queries.shape[1]).index_copy(0, self.places, queries)
        by_post = self._heads(grid.unflatten(0, (-1, self.samples)))
        keys, values = self.posts[layer]
        mixed = scaled_dot_product_attention(by_post, keys, values, self.mask, scale=1.0)
        return attention.o(mixed.transpose(1, 2).reshape(grid.shape)[self.places, None].to(states))

    def scores(self, tokens: Sequence[int]) -> torch.Tensor:
        decoder, config = self.t5.decoder, self.t5.config
        states = decoder.embed_tokens(self.places.new_tensor(tokens))[:, None]
        for layer, block in enumerate(decoder.block):
            own, cross, feed_forward = block.layer
            states = states + self._attend_to_reply(layer, own.SelfAttention, own.layer_norm(states))
            states = states + self._attend_to_post(layer, cross.EncDecAttention, cross.layer_norm(states))
            states = feed_forward(states)
        self.step += 1
        scale = config.d_model**-0.5 if config.scale_decoder_outputs else 1
        return self.t5.lm_head(decoder.final_layer_norm(states[:, 0]) * scale).float()

    def keep(self, slots: Sequence[int]) -> list[int]:
        order = fill_gaps(slots)
        for new, old in enumerate(order):
            if new != old:
                seen = slice(self.start + self.step)
                self.cache[:, :, new, :, seen] = self.cache[:, :, old, :, seen]
        self.places = self.places[order]
        return order


def _completions(source: Sequence[int], written: Sequence[int], n: int) -> list[int]:
    """The tokens that would end `written` with `n` tokens in a row of `source`. None if `n` is 0."""
    if not n or len(written) < n - 1:
        return []
    tail = written[len(written) - n + 1 :]
    return [source[at + n - 1] for at in range(len(source) - n + 1) if source[at : at + n - 1] == tail]


@torch.no_grad()
def decode(
    t5: Any,
    input_ids: torch.Tensor,
    attention_mask: torch.Tensor,
    max_new_tokens: int,
    *,
    no_repeat: int = 0,
    no_echo: int = 0,
    shortest: Sequence[int] = (),
    samples: int = 1,
    top_k: int = 1,
    temperature: float = 1.0,
) -> list[Reply]:
    """`samples` replies to each input, in order. `write` explains the options."""
    steps, end = _Steps(t5, input_ids, attention_mask, samples, max_new_tokens), t5.config.eos_token_id
    inputs = [ids[real].tolist() for ids, real in zip(input_ids, attention_mask.bool(), strict=True)]
    replies = [Reply(row, sample) for row in range(len(inputs)) for sample in range(samples)]
    rules = no_repeat, no_echo, shortest, top_k, temperature
    with short_products(t5.decoder, t5.lm_head):
        write(steps, replies, inputs, t5.config.decoder_start_token_id, end, max_new_tokens, *rules)
    return replies


def write(
    steps: Steps,
    writing: Sequence[Reply],
    inputs: Sequence[Sequence[int]],
    first: int,
    end: int,
    max_new_tokens: int,
    no_repeat: int = 0,
    no_echo: int = 0,
    shortest: Sequence[int] = (),
    top_k: int = 1,
    temperature: float = 1.0,
    steer: Steer | None = None,
) -> None:
    """Fill in the replies, from the token `first` to `end`. With `top_k` 1 it is greedy.

    A reply holds no run of `no_repeat` tokens twice, and no run of `no_echo` tokens of its input (0 turns a rule off).
    It does not end before its row's `shortest` number of tokens.
    """
    least = defaultdict(int, enumerate(shortest))
    while writing and len(writing[0].tokens) < max_new_tokens:
        scores = steps.scores([(reply.tokens or [first])[-1] for reply in writing])
        banned = [
            slot * scores.shape[1] + token
            for slot, reply in enumerate(writing)
            for token in _completions(reply.tokens, reply.tokens, no_repeat)
            + _completions(inputs[reply.row], reply.tokens, no_echo)
            + [end] * (len(reply.tokens) < least[reply.row])
        ]
        log_p = scores.log_softmax(-1)
        scores.view(-1)[banned] = -torch.inf
        if steer:
            steer(writing, scores)
        best, tokens = scores.topk(top_k)
        drawn = tokens.gather(1, torch.multinomial((best / temperature).softmax(-1), 1))
        for reply, token, gain in zip(
            writing, drawn[:, 0].tolist(), log_p.gather(1, drawn)[:, 0].tolist(), strict=True
        ):
            reply.tokens.append(token)
            reply.log_probability += gain
        writing = [writing[slot] for slot in steps.keep([i for i, r in enumerate(writing) if r.tokens[-1] != end])]
