"""A model behind an OpenAI-compatible endpoint, asked as `chat.LocalChat` is."""

import re
from collections.abc import Sequence
from typing import Any

from counterspeech.models.endpoint import Chat, ask_endpoint

_FIRST_WORD = re.compile(r"\W*(?:(?:label|answer|verdict)\W+)?(\w*)")


class ServedChat:
    """`limits` are options of `ask_endpoint`. No answer is kept on disk, so each call draws new ones."""

    def __init__(self, endpoint: str, model: str, **limits: Any) -> None:
        self.options = {"endpoint": endpoint, "model": model, "cache": None, **limits}

    def _ask(self, head: Chat, requests: Sequence[str], **options: Any) -> list[str]:
        """Some servers refuse a system turn, so the head's instruction opens its first example."""
        instruction, example, *turns = head
        first = {"role": "user", "content": f"{instruction['content']}\n\n{example['content']}"}
        chats = [[first, *turns, {"role": "user", "content": request}] for request in requests]
        return ask_endpoint(chats, **self.options, **options)

    def choices(self, head: Chat, requests: Sequence[str], words: Sequence[str]) -> list[list[float]]:
        """1 for the word that the answer begins with. An answer that begins with none, such as a refusal, has no 1."""
        firsts = [_FIRST_WORD.findall(answer.lower())[0] for answer in self._ask(head, requests)]
        return [[float(first == word) for word in words] for first in firsts]

    def answers(
        self, head: Chat, requests: Sequence[str], start: str, samples: int, temperature: float, **_: Any
    ) -> list[str]:
        """`samples` answers to each request. A server cannot be given their `start`, and learns it from `head`.

        An answer that the limit on tokens cut off is left empty: its end may have turned its meaning round.
        """
        rounds = [self._ask(head, requests, temperature=temperature, whole=True) for _ in range(samples)]
        return [answer for answers in zip(*rounds, strict=True) for answer in answers]
