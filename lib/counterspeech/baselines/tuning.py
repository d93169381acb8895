"""The one way to teach a `Writer` replies: fine-tuning trains its adapter, and prefix tuning its prefix."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd
from transformers import set_seed

from counterspeech.baselines.writer import Example, Writer
from counterspeech.models.training import train_module
from counterspeech.settings import Training, Tuning


def new_writer(plan: Tuning, seed: int) -> Writer:
    set_seed(seed)
    return Writer(plan.model, plan.rank, plan.tokens)


def tune(
    writer: Writer,
    prompter: Callable[[pd.DataFrame], Sequence[str]],
    train: pd.DataFrame,
    dev: pd.DataFrame,
    plan: Training,
    seed: int,
    folder: Path,
    max_reply_tokens: int,
) -> None:
    """Train the writer to answer each row's prompt with its `reference`; save what does best on `dev` in `folder`."""

    def examples(rows: pd.DataFrame) -> list[Example]:
        return writer.examples(prompter(rows), rows["reference"].tolist(), max_reply_tokens)

    def length(row: Example) -> int:
        return len(row["input_ids"]) + len(row["labels"]) * (1 if writer.causal else 2)

    rows = examples(train), examples(dev.head(plan.dev_examples))
    if train_module(writer, writer.collate, *rows, length, plan, seed, folder, str(writer.description["model"])):
        writer.save(folder)
