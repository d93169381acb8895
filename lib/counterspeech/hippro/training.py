"""Phase 1: the strategy prefix (Eq. 1), then the emotion prefix on top of it (Eq. 2)."""

from pathlib import Path

import pandas as pd
from transformers import Trainer, TrainingArguments, set_seed

from counterspeech.data.labels import ATTRIBUTES, LabelSets
from counterspeech.models.prefixes import Prefixed
from counterspeech.models.training import arguments, fit, lay_out
from counterspeech.settings import Training

MEASURED_EXAMPLES = 32


def examples(model: Prefixed, rows: pd.DataFrame) -> list[dict[str, list[int]]]:
    """Each row's `input_ids`, and its `reference` as `labels`."""
    inputs, replies = model.encode_posts(rows)[0], model.encode_replies(rows["reference"].tolist())
    return [{"input_ids": ids, "labels": labels} for ids, labels in zip(inputs, replies, strict=True)]


def length_key(input_ids: list[int], labels: list[int]) -> int:
    """Orders by the reply's length, in bands of eight tokens, and then by the input's: both sides pad little."""
    return len(labels) // 8 * 10_000 + len(input_ids)


def new_prefix(
    model: str,
    tokens: int,
    max_input_tokens: int,
    max_reply_tokens: int,
    train: pd.DataFrame,
    seed: int,
    *,
    hierarchy: bool = True,
    encoder_prefix: bool = True,
    labels: LabelSets = ATTRIBUTES,
) -> Prefixed:
    """Eq. 1's starting point: random α and β, in units measured on some training rows.

    It reads the strategy. Without `hierarchy` it is the only prefix, and reads the emotion too.
    """
    set_seed(seed)
    attributes = ["strategy"] if hierarchy else ["strategy", "emotion"]
    sides = ["encoder", "decoder"] if encoder_prefix else ["decoder"]
    prefixed = Prefixed(model, tokens, attributes, max_input_tokens, max_reply_tokens, sides=sides, labels=labels)
    if len(train):  # training says what is wrong with an empty table
        prefixed.measure_deviations(examples(prefixed, train.head(MEASURED_EXAMPLES)))
    return prefixed


def stacked_prefix(strategy_folder: Path, stack: bool = True) -> Prefixed:
    """Eq. 2's starting point: the trained α and β, frozen, and γ and δ as their copies. It reads the emotion too.

    A flat prefix reads it already, and simply goes on training. Without `stack`, so do α and β.
    """
    prefixed = Prefixed.load(strategy_folder)
    if stack and "emotion" not in prefixed.attributes:
        prefixed.stack(["strategy", "emotion"])
    else:
        prefixed.attributes = ["strategy", "emotion"]
        prefixed.tables.requires_grad_(True)
    return prefixed


def train_prefix(
    model: Prefixed, train: pd.DataFrame, dev: pd.DataFrame, plan: Training, seed: int, folder: Path
) -> None:
    """Train the tables that are not frozen to write each `reference`; save those that do best on `dev` in `folder`."""
    rows = examples(model, train)
    order = lay_out([length_key(**row) for row in rows], plan, seed)
    trainer = Trainer(
        model,
        TrainingArguments(**arguments(folder, plan, seed), label_names=["labels"], prediction_loss_only=True),
        data_collator=model.collate,
        train_dataset=[rows[i] for i in order],
        eval_dataset=sorted(examples(model, dev.head(plan.dev_examples)), key=lambda row: length_key(**row)),
    )
    if fit(trainer, folder, plan, f"the {model.attributes[-1]} prefix"):
        model.save(folder)
