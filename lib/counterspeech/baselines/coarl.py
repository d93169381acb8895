"""CoARL (Hengle et al., 2024): learn to explain a post, then to answer it, then to earn a reward."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from counterspeech.baselines.prompts import labelled
from counterspeech.baselines.writer import Writer
from counterspeech.models.adapters import trainable
from counterspeech.models.classifier import Classifier
from counterspeech.models.loading import device
from counterspeech.models.similarity import SentenceEncoder
from counterspeech.models.training import train_module
from counterspeech.settings import Generation, Reinforcement

# label -> a question about the post, and its answer
EXPLANATIONS = {
    "target": ("Whom does this post attack?", "It attacks this group: {}."),
    "emotion": ("What might a reader of this post feel?", "A reader might answer it with {}."),
    "strategy": ("How might a reader of this post react?", "A reader might write a reply that is {}."),
}
EXPLANATION_TOKENS = 64  # more than any of those answers has
Reward = Callable[[Sequence[str], Sequence[str]], np.ndarray]  # of posts and their replies


def explanations(rows: pd.DataFrame) -> pd.DataFrame:
    """Phase 1's rows, a `prompt` and a `reference` for each label of each post."""
    return pd.DataFrame(
        {"prompt": f"Post: {row['hate_speech']}\n{question}", "reference": answer.format(row[label])}
        for row in rows.to_dict("records")
        for label, (question, answer) in EXPLANATIONS.items()
        if row[label]
    ).drop_duplicates()


def reward_of(guide: Classifier, screen: Classifier, encoder: SentenceEncoder) -> Reward:
    """The mean of three terms from 0 to 1: the reply counters the post, is harmless, and is about the same thing."""

    def reward(posts: Sequence[str], replies: Sequence[str]) -> np.ndarray:
        counters = guide.probabilities(replies, posts, padded=True)["counters"].to_numpy()
        harmless = screen.probabilities(replies, padded=True)["harmless"].to_numpy()
        relevant = (encoder.embed(replies) * encoder.embed(posts)).sum(1).clip(0, 1)
        return (counters + harmless + relevant) / 3

    return reward


def policy_loss(now: torch.Tensor, before: torch.Tensor, rewards: torch.Tensor, kl_weight: float) -> torch.Tensor:
    """REINFORCE with a KL penalty. Each argument is (posts, samples); a sample's baseline is the mean of the others.

    `now` and `before` are the samples' log-probabilities under the model and under its self after phase 2.
    """
    gains = rewards - kl_weight * (now - before).detach()
    others = (gains.sum(1, keepdim=True) - gains) / (gains.shape[1] - 1)
    return -((gains - others) * now).mean()


class _Policy(torch.nn.Module):
    """Samples and learns in training mode. Otherwise its loss is minus the reward of its greedy replies."""

    def __init__(self, writer: Writer, reward: Reward, plan: Reinforcement) -> None:
        super().__init__()
        self.writer, self.reward, self.plan = writer, reward, plan
        self.before = {name: weight.detach().clone() for name, weight in trainable(writer).items()}

    def forward(self, rows: Sequence[dict[str, Any]], labels: torch.Tensor) -> dict[str, torch.Tensor]:
        writer, samples = self.writer, self.plan.samples if self.training else 1
        rows = [row for row in rows for _ in range(samples)]
        inputs, rules = [row["input_ids"] for row in rows], Generation(max_new_tokens=self.plan.max_new_tokens)
        written = writer.continuations(inputs, rules, **({"top_k": self.plan.top_k} if self.training else {}))
        earned = self.reward([row["post"] for row in rows], writer.texts(written))
        rewards = torch.tensor(earned, dtype=torch.float32, device=device())
        if not self.training:
            return {"loss": -rewards.float().mean()}
        batch = writer.collate([{"input_ids": i, "labels": w} for i, w in zip(inputs, written, strict=True)])
        batch = {name: ids.to(device()) for name, ids in batch.items()}
        with torch.no_grad():
            before = torch.func.functional_call(writer, self.before, kwargs=batch)["replies"]
        now, before, rewards = (t.view(-1, samples) for t in (writer(**batch)["replies"], before, rewards.float()))
        return {"loss": policy_loss(now, before, rewards, self.plan.kl_weight)}


def reinforce(
    writer: Writer, reward: Reward, train: pd.DataFrame, dev: pd.DataFrame, plan: Reinforcement, seed: int, folder: Path
) -> None:
    """Phase 3. It reads the rows' posts and attributes, and never their references."""

    def requests(rows: pd.DataFrame) -> list[dict[str, Any]]:
        inputs = writer.encode(labelled(rows))
        return [{"input_ids": ids, "post": post} for ids, post in zip(inputs, rows["hate_speech"], strict=True)]

    def collate(rows: list[dict[str, Any]]) -> dict[str, Any]:
        return {"rows": rows, "labels": torch.zeros(len(rows))}  # the trainer asks for a loss only if there are labels

    rows, policy = (requests(train), requests(dev.head(plan.dev_examples))), _Policy(writer, reward, plan)
    if train_module(policy, collate, *rows, lambda row: len(row["input_ids"]), plan, seed, folder, "CoARL's policy"):
        writer.save(folder)
