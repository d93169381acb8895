"""A chat model that answers many requests after one shared opening, such as an instruction with examples.

The opening's keys and values are computed once and never copied. Requests are read back to back with no padding, and a
request's samples share that reading. The loop that draws the tokens is that of `decoding`.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from typing import Any

import torch
from transformers import AttentionInterface

from counterspeech import launch
from counterspeech.errors import UserError
from counterspeech.models.decoding import Reply, Steer, fill_gaps, write
from counterspeech.models.endpoint import Chat
from counterspeech.models.loading import device, load_tokenizer
from counterspeech.models.small_weights import load_causal
from counterspeech.models.tokens import plain_tokens

PASS_TOKENS = 256  # read in one pass: more are no faster on a CPU, and take memory
CACHED_TOKENS = {"cpu": 2500}  # of requests and replies at once. SmolLM3-3B needs 0.15 MB for each
_PLACE = "\N{OBJECT REPLACEMENT CHARACTER}"


class Threads:
    """Texts that go on from `shared`, each in a slot of the cache, with `room` for that many tokens."""

    def __init__(self, model: Any, slots: int, room: int, shared: "Threads | None" = None) -> None:
        self.model, self.shared, self.lengths, self.size = model, shared, [0] * slots, (slots, room)
        self.cache: dict[int, torch.Tensor] = {}  # layer -> (keys and values, slot, head, token, width)

    def attend(self, layer: int, *states: torch.Tensor, scale: float) -> torch.Tensor:
        """Each token attends to the shared text and to its own slot. Heads that share keys are multiplied together."""
        queries, keys, values = (part[0].transpose(0, 1) for part in states)
        (slots, room), (_, heads, width) = self.size, keys.shape
        if layer not in self.cache:
            self.cache[layer] = keys.new_zeros(2, slots, heads, room, width)
        cache, queries = self.cache[layer][:, self.window], queries.unflatten(1, (heads, -1)) * scale
        cache[0, self.slots, :, self.places], cache[1, self.slots, :, self.places] = keys, values
        own_keys, own_values = cache[..., : self.future.shape[-1], :]

        def by_slot(rows: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
            grid = rows.new_zeros(len(matrices), heads, self.widest, *rows.shape[2:])
            grid[self.slots, :, self.offsets] = rows
            return (grid.flatten(2, 3) @ matrices).unflatten(2, (self.widest, -1))[self.slots, :, self.offsets]

        scores = by_slot(queries, own_keys.mT).masked_fill_(self.future, -torch.inf)
        if self.shared is None:
            return by_slot(scores.softmax(-1), own_values).flatten(1, 2)[None]
        keys, values = self.shared.cache[layer][:, 0]
        before = torch.einsum("thgw,hpw->htgp", queries, keys)
        early, late = torch.cat([before, scores.transpose(0, 1)], -1).softmax(-1).tensor_split([keys.shape[1]], -1)
        mixed = torch.einsum("htgp,hpw->thgw", early, values) + by_slot(late.transpose(0, 1), own_values)
        return mixed.flatten(1, 2)[None]

    def states(self, texts: Sequence[Sequence[int]], first: int = 0) -> torch.Tensor:
        """Add a text to each slot from `first` on, in one pass. Returns the state after each token."""
        rows = [
            (token, slot, offset, self.lengths[first + slot] + offset)
            for slot, text in enumerate(texts)
            for offset, token in enumerate(text)
        ]
        tokens, self.slots, self.offsets, self.places = torch.tensor(rows, device=device()).T
        self.window, self.widest = slice(first, first + len(texts)), max(map(len, texts))
        self.future = torch.arange(max(row[3] for row in rows) + 1, device=device()) > self.places[:, None, None, None]
        positions = self.places[None] + (self.shared.lengths[0] if self.shared else 0)
        self.lengths[self.window] = [old + len(new) for old, new in zip(self.lengths[self.window], texts, strict=True)]
        return self.model.base_model(tokens[None], position_ids=positions, use_cache=False, threads=self)[0][0]

    @torch.inference_mode()
    def read(self, texts: Sequence[Sequence[int]]) -> torch.Tensor:
        """Add a text to each of the first slots. Returns the state after each."""
        ends = list(accumulate(map(len, texts)))
        passes = [list(slots) for _, slots in groupby(range(len(texts)), lambda slot: ends[slot] // PASS_TOKENS)]
        states = torch.cat([self.states([texts[slot] for slot in slots], slots[0]) for slots in passes])
        return states[[end - 1 for end in ends]]

    @torch.inference_mode()
    def copy(self, sources: Sequence[int]) -> None:
        """Slot i takes the text of slot `sources[i]`."""
        if moved := [new for new, old in enumerate(sources) if new != old]:
            old = [sources[new] for new in moved]
            seen = max(self.lengths[slot] for slot in old)
            for cache in self.cache.values():
                cache[:, moved, :, :seen] = cache[:, old, :, :seen]
        self.lengths = [self.lengths[slot] for slot in sources]

    def scores(self, tokens: Sequence[int]) -> torch.Tensor:
        return self.model.get_output_embeddings()(self.read([[token] for token in tokens])).float()

    def keep(self, slots: Sequence[int]) -> list[int]:
        self.copy(order := fill_gaps(slots))
        return order


def _attention(layer: Any, *inputs: Any, scaling: float, threads: Threads, **_: Any) -> tuple[torch.Tensor, None]:
    return threads.attend(layer.layer_idx, *inputs[:3], scale=scaling), None


AttentionInterface.register("threads", _attention)


class LocalChat:
    """`head` is the chat that all requests follow, and `start` the words that every answer is made to begin with."""

    def __init__(self, name: str, eight_bit: bool = True) -> None:
        self.tokenizer = load_tokenizer(name)
        if not self.tokenizer.chat_template:
            raise UserError(f"{name} is no chat model: its tokenizer has no chat template.")
        self.model = load_causal(name, eight_bit, attn_implementation="threads")
        self.heads: dict[tuple[int, ...], Threads] = {}

    def prompts(self, head: Chat, requests: Sequence[str], start: str) -> tuple[list[int], list[list[int]]]:
        """The tokens that all requests share, and each one's own."""
        turns = [dict(turn) for turn in head]
        if "/system_override" in self.tokenizer.chat_template:  # or SmolLM3's template adds today's date
            turns[0]["content"] += " /system_override"
        options = {"add_generation_prompt": True, "enable_thinking": False, "tokenize": False}
        text = self.tokenizer.apply_chat_template([*turns, {"role": "user", "content": _PLACE}], **options)
        before, after = self.tokenizer((text + start).split(_PLACE), add_special_tokens=False)["input_ids"]
        return before, [own + after for own in plain_tokens(self.tokenizer, requests)]

    def _head(self, tokens: list[int]) -> Threads:
        if (key := tuple(tokens)) not in self.heads:
            head = Threads(self.model, 1, len(tokens))
            for at in range(0, len(tokens), PASS_TOKENS):
                head.read([tokens[at : at + PASS_TOKENS]])
            self.heads[key] = head
        return self.heads[key]

    @staticmethod
    def _batches(texts: Sequence[list[int]], copies: int, more: int) -> list[list[int]]:
        """Rows of like length, as many at once as the cache holds."""
        batches: list[list[int]] = []
        for row in sorted(range(len(texts)), key=lambda row: -len(texts[row])):
            room = len(texts[batches[-1][0]]) + more if batches else torch.inf
            if not batches or (len(batches[-1]) + 1) * copies * room > CACHED_TOKENS.get(device().type, 20_000):
                batches.append([])
            batches[-1].append(row)
        return batches

    @torch.inference_mode()
    def choices(self, head: Chat, requests: Sequence[str], words: Sequence[str]) -> torch.Tensor:
        """(requests, words): the probability that the answer begins with each word, given that it begins with one."""
        shared, texts = self.prompts(head, requests, "")
        firsts, logits = [ids[0] for ids in plain_tokens(self.tokenizer, words)], torch.empty(len(texts), len(words))
        for rows in self._batches(texts, 1, 0):
            threads = Threads(self.model, len(rows), len(texts[rows[0]]), self._head(shared))
            states = threads.read([texts[row] for row in rows])
            logits[rows] = self.model.get_output_embeddings()(states)[:, firsts].float().cpu()
        return logits.softmax(-1)

    @torch.inference_mode()
    def replies(
        self, head: Chat, requests: Sequence[str], start: str, max_new_tokens: int, samples: int = 1, **way: Any
    ) -> list[Reply]:
        """`samples` replies to each request, in order. `way` has the options of `decoding.write`."""
        shared, texts = self.prompts(head, requests, start)
        replies = [[Reply(row, sample) for sample in range(samples)] for row in range(len(texts))]
        for rows in self._batches(texts, samples, max_new_tokens):
            threads = Threads(self.model, len(rows) * samples, len(texts[rows[0]]) + max_new_tokens, self._head(shared))
            threads.read([texts[row][:-1] for row in rows])
            threads.copy([*range(len(rows))] * samples)
            writing = [replies[row][sample] for sample in range(samples) for row in rows]
            write(threads, writing, texts, texts[0][-1], self.tokenizer.eos_token_id, max_new_tokens, **way)
            del threads
            launch.return_freed_memory()  # each batch's cache has another size, and would leave gaps that add up
        return [reply for own in replies for reply in own]

    def text(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def answers(
        self, head: Chat, requests: Sequence[str], start: str, steering: Callable[..., Steer] | None = None, **way: Any
    ) -> list[str]:
        """The text of `replies`, with its `start`. `steering` makes their `Steer` from this model."""
        replies = self.replies(head, requests, start, steer=steering(self) if steering else None, **way)
        return [start + self.text(reply.tokens) for reply in replies]


@lru_cache(maxsize=1)
def local_chat(name: str, eight_bit: bool = True) -> LocalChat:
    """The last model stays loaded, so a second call of `respond` starts at once."""
    return LocalChat(name, eight_bit)
