"""The contrastive stance encoder of Appendix B (Eq. 14–16)."""

import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from counterspeech.models.adapters import add_adapter, describe_adapter, load_adapter, save_adapter
from counterspeech.models.loading import device, fetching
from counterspeech.settings import Stance

ROLES = ("anchor", "positive", "negative")


def triplets(statements: pd.DataFrame, count: int, seed: int, anchors: str = "train") -> pd.DataFrame:
    """`count` rows of a target, an anchor from the split `anchors`, an ally of it and an opponent."""
    rng = random.Random(seed)
    sides: dict[Any, list[str]] = statements.groupby(["target", "favour"])["text"].agg(list).to_dict()
    usable = [
        (target, favour, text)
        for target, favour, text in statements.loc[
            statements["split"] == anchors, ["target", "favour", "text"]
        ].to_numpy()
        if len(sides[target, favour]) > 1 and (target, not favour) in sides
    ]
    # The root keeps SemEval's five large targets from drowning VAST's hundreds of small ones.
    weights = [len(sides[target, favour]) ** -0.25 for target, favour, _ in usable]
    rows = []
    for target, favour, anchor in rng.choices(usable, weights, k=count) if usable else []:
        ally = next(text for text in rng.sample(sides[target, favour], 2) if text != anchor)
        rows.append((target, anchor, ally, rng.choice(sides[target, not favour])))
    return pd.DataFrame(rows, columns=["target", *ROLES])


class StanceEncoder:
    """Eq. 16: z = MLP(encoder([CLS] target [SEP] statement [SEP])).

    The MLP is one linear layer that starts as the identity, so an untrained encoder is the plain sentence encoder.
    """

    def __init__(self, model: str, rank: int, max_tokens: int) -> None:
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.sentence_transformer.modules import Dense

        with fetching(model):
            self.model = SentenceTransformer(model, device=str(device()), model_kwargs={"use_safetensors": True})
        self.model.max_seq_length = max_tokens
        self.model.model_card_data.generate_widget_examples = False
        self.model.requires_grad_(False)
        add_adapter(self.model[0].auto_model, rank)
        width = self.model.get_embedding_dimension()
        identity = {"init_weight": torch.eye(width), "init_bias": torch.zeros(width)}
        self.model.append(Dense(width, width, activation_function=torch.nn.Identity(), **identity).to(device()))

    @classmethod
    def load(cls, folder: Path) -> "StanceEncoder":
        encoder = cls(**describe_adapter(folder))
        load_adapter(encoder.model, folder)
        return encoder

    def join(self, targets: Sequence[str], statements: Sequence[str]) -> list[str]:
        separator = self.model.tokenizer.sep_token
        return [f"{t} {separator} {s.replace(separator, ' ')}" for t, s in zip(targets, statements, strict=True)]

    def embed(self, targets: Sequence[str], statements: Sequence[str]) -> np.ndarray:
        """Unit vectors, so that an inner product is STA (Eq. 1 and 15)."""
        return self.model.encode(self.join(targets, statements), normalize_embeddings=True, show_progress_bar=False)

    def correct(self, rows: pd.DataFrame) -> np.ndarray:
        """For each triplet, whether the anchor lies nearer its ally than its opponent. Chance is one half."""
        anchor, positive, negative = (self.embed(rows["target"].tolist(), rows[role].tolist()) for role in ROLES)
        return (anchor * positive).sum(1) > (anchor * negative).sum(1)


def contrastive_loss(model: Any, temperature: float) -> torch.nn.Module:
    """Eq. 14: each anchor must pick its positive out of the batch's positives and hard negatives."""
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    return MultipleNegativesRankingLoss(model, scale=1 / temperature)


def _distinct_targets(rows: pd.DataFrame, order: list[int], size: int) -> list[int]:
    """Reorder so that a batch repeats a target as rarely as possible: its other positives would count as negatives."""
    targets, batches = rows["target"].tolist(), math.ceil(len(order) / size)
    grouped = sorted(order, key=targets.__getitem__)
    dealt = [grouped[start::batches] for start in range(batches)]
    return [index for batch in random.Random(0).sample(dealt, batches) for index in batch]


def train_stance(train: pd.DataFrame, dev: pd.DataFrame, plan: Stance, seed: int, folder: Path) -> None:
    """Train on `triplets` and save the adapter and the MLP in `folder`."""
    from datasets import Dataset
    from sentence_transformers import SentenceTransformerTrainer, SentenceTransformerTrainingArguments
    from torch.utils.data import BatchSampler, SequentialSampler
    from transformers import set_seed

    from counterspeech.models.training import arguments, fit, lay_out

    set_seed(seed)
    encoder = StanceEncoder(plan.model, plan.rank, plan.max_tokens)

    def dataset(rows: pd.DataFrame) -> Dataset:
        return Dataset.from_dict({role: encoder.join(rows["target"].tolist(), rows[role].tolist()) for role in ROLES})

    def in_order(data: Dataset, batch_size: int, drop_last: bool, **_: Any) -> BatchSampler:
        return BatchSampler(SequentialSampler(data), batch_size, drop_last)

    order = _distinct_targets(train, lay_out([0] * len(train), plan, seed), plan.batch_size)
    trainer = SentenceTransformerTrainer(
        encoder.model,
        SentenceTransformerTrainingArguments(**arguments(folder, plan, seed), batch_sampler=in_order),
        train_dataset=dataset(train.iloc[order]),
        eval_dataset=dataset(dev.head(plan.dev_examples)),
        loss=contrastive_loss(encoder.model, plan.temperature),
    )
    if fit(trainer, folder, plan, "stance encoder"):
        save_adapter(encoder.model, folder, model=plan.model, rank=plan.rank, max_tokens=plan.max_tokens)
