"""Phase 2: trl's trainer on the loss of `orpo`. A person's reply is chosen, and phase 1's own reply is rejected."""

import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from datasets import Dataset, disable_progress_bars
from torch.nn.functional import logsigmoid

from counterspeech.hippro import orpo
from counterspeech.hippro.orpo import PreferenceLoss
from counterspeech.hippro.replying import replier
from counterspeech.hippro.training import examples, length_key
from counterspeech.models.generation import generate
from counterspeech.models.prefixes import Prefixed
from counterspeech.models.training import arguments, fit, lay_out
from counterspeech.settings import Generation, Training

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "You are importing from 'trl.experimental'")
    from trl.experimental.orpo import ORPOConfig, ORPOTrainer

# Not `hippro.generation.batch_size`: a decoding setting must not be able to change what ORPO learns from.
REJECTED_BATCH_SIZE = 128


class PrefixORPO(ORPOTrainer):
    """trl's trainer, with our scores, minimising the mean of `preference_loss`.

    Its own Eq. 6 is infinite at π = 1, and its own forward pass encodes each post twice and scores padding.
    """

    preference_loss: PreferenceLoss

    @staticmethod
    def tokenize_row(feature: dict[str, Any]) -> dict[str, Any]:
        return {}  # the rows are tokens already: trl would not cut a long post

    def concatenated_forward(self, model: Any, batch: dict[str, torch.Tensor]) -> tuple[torch.Tensor, ...]:
        names = ["prompt_input_ids", "prompt_attention_mask", "chosen_labels", "rejected_labels"]
        if model.training and self.beta == 0 and self.preference_loss is orpo.orpo_loss:
            names = names[:-1]  # Eq. 5 then ignores the rejected replies, which are half of the work
        result = model(*(batch[name].to(self.accelerator.device) for name in names))
        scores = result["replies"], result.get("rivals", result["replies"])
        # The second pair stands in for logits, of which trl only logs a mean. It adds the last value to the loss.
        return *scores, *scores, torch.zeros_like(result["loss"])

    def odds_ratio_loss(self, chosen: torch.Tensor, rejected: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """trl subtracts the mean of the first value from the loss, and only logs the others."""
        log_ratio = orpo.log_odds(chosen) - orpo.log_odds(rejected)
        logged = self.beta * chosen, self.beta * rejected, logsigmoid(log_ratio), log_ratio
        return -self.preference_loss(chosen, rejected, self.beta), *(value.detach() for value in logged)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        super().log(logs, start_time)  # this adds trl's figures to `logs`
        if "eval_loss" in logs:  # under this name, the log of Eq. 4 reaches `history.csv`
            logs["eval_dev_margin"] = logs["eval_log_odds_chosen"]

    def _send_telemetry(self) -> None:
        """Training reports nothing to anyone."""


def write_rejected(model: Prefixed, train: pd.DataFrame, dev: pd.DataFrame, folder: Path) -> None:
    """Save the rows in `folder`, each with its `split` and with the model's greedy `reply`."""
    rows = pd.concat([train.assign(split="train"), dev.assign(split="dev")])
    system = replier(model, Generation(max_new_tokens=model.max_reply_tokens))
    generate(system, rows, folder, batch_size=REJECTED_BATCH_SIZE, label="rejected replies")


def _preferences(model: Prefixed, pairs: pd.DataFrame) -> tuple[list[dict[str, list[int]]], list[int]]:
    """The pairs as tokens, under trl's names, and a key to sort each by length."""
    chosen, rejected = examples(model, pairs), model.encode_replies(pairs["reply"].tolist())
    rows = [
        {
            "prompt_input_ids": row["input_ids"],
            "prompt_attention_mask": [1] * len(row["input_ids"]),
            "chosen_labels": row["labels"],
            "rejected_labels": labels,
        }
        for row, labels in zip(chosen, rejected, strict=True)
    ]
    return rows, [length_key(row["rejected_labels"], row["chosen_labels"]) for row in rows]


def preference_trainer(
    model: Prefixed,
    pairs: pd.DataFrame,
    epsilon: float,
    plan: Training,
    seed: int,
    folder: Path,
    loss: PreferenceLoss | None = None,
) -> PrefixORPO:
    """A trainer for all four tables, on rows such as `write_rejected` saves: `reference` is preferred to `reply`."""
    model.tables.requires_grad_(True)
    train, lengths = _preferences(model, pairs[pairs["split"] == "train"])
    dev, dev_lengths = _preferences(model, pairs[pairs["split"] == "dev"])
    config = ORPOConfig(
        **arguments(folder, plan, seed),
        beta=epsilon,
        max_completion_length=model.max_reply_tokens,
        activation_checkpointing=False,
        prediction_loss_only=True,
    )
    disable_progress_bars()
    trainer = PrefixORPO(
        model,
        config,
        train_dataset=Dataset.from_list([train[i] for i in lay_out(lengths, plan, seed)]),
        eval_dataset=Dataset.from_list([dev[i] for i in sorted(range(len(dev)), key=dev_lengths.__getitem__)]),
        processing_class=model.tokenizer,
    )
    trainer.preference_loss = loss or orpo.orpo_loss
    return trainer


def train_orpo(
    model: Prefixed,
    pairs: pd.DataFrame,
    epsilon: float,
    plan: Training,
    seed: int,
    folder: Path,
    loss: PreferenceLoss | None = None,
) -> None:
    """Minimise `loss`, or else Eq. 5; save the tables that do best on the development pairs in `folder`."""
    if fit(preference_trainer(model, pairs, epsilon, plan, seed, folder, loss), folder, plan, "the prefixes with ORPO"):
        model.save(folder)
