"""The right-to-left language model of Eq. 11: an adapter that teaches a GPT-2 to read tokens backwards."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from counterspeech.models.adapters import add_adapter, describe_adapter, load_adapter, save_adapter
from counterspeech.models.grouped_heads import grouping_heads
from counterspeech.models.loading import load_model, load_tokenizer
from counterspeech.models.tokens import start_token
from counterspeech.settings import Adapter


def _adapted(model: str, rank: int, dtype: torch.dtype | None = None) -> Any:
    backward = load_model(model, "AutoModelForCausalLM", dtype=dtype)
    backward.loss_type = "ForCausalLM"
    add_adapter(backward, rank)
    return backward


def load_reverse(folder: Path, dtype: torch.dtype | None = None) -> Any:
    model = _adapted(**describe_adapter(folder), dtype=dtype)
    load_adapter(model, folder)
    return grouping_heads(model)


def train_reverse(train: Sequence[str], dev: Sequence[str], plan: Adapter, seed: int, folder: Path) -> None:
    """Train on sentences whose tokens are reversed after the start token, and save the adapter in `folder`."""
    from transformers import DataCollatorForSeq2Seq, Trainer, TrainingArguments, set_seed

    from counterspeech.models.training import arguments, fit, lay_out

    set_seed(seed)
    tokenizer, model = load_tokenizer(plan.model), _adapted(plan.model, plan.rank)
    start = tokenizer.convert_tokens_to_ids(start_token(tokenizer))

    def backwards(sentence: str) -> dict[str, list[int]]:
        ids = tokenizer(f" {sentence}", split_special_tokens=True)["input_ids"][: plan.max_tokens]
        return dict.fromkeys(("input_ids", "labels"), [start, *reversed(ids)])  # noqa: RUF024

    rows = [backwards(sentence) for sentence in train]
    trainer = Trainer(
        model,
        TrainingArguments(**arguments(folder, plan, seed), prediction_loss_only=True),
        data_collator=DataCollatorForSeq2Seq(tokenizer),
        train_dataset=[rows[i] for i in lay_out([len(row["labels"]) for row in rows], plan, seed)],
        eval_dataset=[backwards(sentence) for sentence in dev[: plan.dev_examples]],
    )
    if fit(trainer, folder, plan, "right-to-left model"):
        save_adapter(model, folder, model=plan.model, rank=plan.rank)
