"""The contrastive stance encoder of Appendix B (Eq. 14–16)."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import normalize, softplus

from counterspeech.data.corpora import Corpora
from counterspeech.data.groups import named_targets
from counterspeech.data.statements import KIND, about_groups
from counterspeech.models.adapters import add_adapter, describe_adapter, load_adapter, save_adapter
from counterspeech.models.deberta import skip_unused_distances
from counterspeech.models.loading import device, fast_dtype, pretrained
from counterspeech.models.similarity import mixed_precision
from counterspeech.settings import Stance

ROLES = ("anchor", "positive", "negative")
SIDE_SCALE = 5.0  # turns a unit vector's first coordinate into the log-odds of "in favour"


def triplets(statements: pd.DataFrame, count: int, seed: int, anchors: str = "train") -> pd.DataFrame:
    """`count` rows: a target, an anchor from the split `anchors`, its ally, its opponent, and the anchor's side."""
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
        rows.append((target, anchor, ally, rng.choice(sides[target, not favour]), favour))
    return pd.DataFrame(rows, columns=["target", *ROLES, "favour"])


def group_statements(corpora: Corpora, split: str) -> pd.DataFrame:
    """Hateful posts, which are against their target group, and the sentences of replies, which are in its favour."""
    friendly = corpora.reply_sentences(split, "guide")
    friendly = friendly[[target in named_targets(text) for text, target in friendly.to_numpy()]]
    if split == "train":
        friendly = pd.concat([friendly, about_groups(KIND)])
    hostile = corpora.counter_pairs(split, "guide").rename(columns={"hate_speech": "text"})
    both = pd.concat([friendly.assign(favour=True), hostile.assign(favour=False)])[["text", "target", "favour"]]
    return both[both["target"] != ""].drop_duplicates(["text", "target"]).assign(split=split)


def _without(group: str, statements: pd.DataFrame) -> pd.DataFrame:
    texts = statements["target"] + "\n" + statements["text"]
    return statements[[group not in named_targets(text) for text in texts]]


def training_triplets(corpora: Corpora, count: int, group_share: float, seed: int) -> pd.DataFrame:
    """Triplets from VAST and SemEval and, for `group_share` of them, from `group_statements`."""
    debates, groups = corpora.stance.query("split == 'train'"), group_statements(corpora, "train")
    if corpora.unseen:
        debates, groups = (_without(corpora.unseen_target, statements) for statements in (debates, groups))
    about_a_group = round(count * group_share)
    parts = triplets(debates, count - about_a_group, seed), triplets(groups, about_a_group, seed)
    return pd.concat(parts, ignore_index=True)


class StanceEncoder:
    """Eq. 16: z = MLP(encoder([CLS] target [SEP] statement [SEP])).

    The MLP is one linear layer that starts as the identity. `side_loss` trains z's first coordinate to be the side.
    """

    def __init__(self, model: str, rank: int, max_tokens: int) -> None:
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.sentence_transformer.modules import Dense

        options = {"device": str(device()), "model_kwargs": {"dtype": fast_dtype()}}
        self.model = pretrained(SentenceTransformer, model, **options)
        self.model.max_seq_length = max_tokens
        self.model.model_card_data.generate_widget_examples = False
        self.model.requires_grad_(False)
        skip_unused_distances(self.model)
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
        if not len(statements):
            return np.zeros((0, self.model.get_embedding_dimension()), np.float32)
        with mixed_precision():
            z = self.model.encode(self.join(targets, statements), batch_size=16, show_progress_bar=False)
        return z / np.linalg.norm(z, axis=1, keepdims=True)

    def right_side(self, statements: pd.DataFrame) -> np.ndarray:
        """For each statement, whether the encoder finds it in `favour` of its `target` just where it is."""
        vectors = self.embed(statements["target"].tolist(), statements["text"].tolist())
        return (in_favour(vectors) > 0.5) == statements["favour"].to_numpy()

    def correct(self, rows: pd.DataFrame) -> np.ndarray:
        """For each triplet, whether the anchor lies nearer its ally than its opponent. Chance is one half."""
        asked = pd.MultiIndex.from_frame(rows.melt("target", list(ROLES), value_name="text")[["target", "text"]])
        places, distinct = asked.factorize()  # triplets share statements, and each is read once
        vectors = self.embed(*(distinct.get_level_values(level).tolist() for level in (0, 1)))
        anchor, positive, negative = np.split(vectors[places], len(ROLES))
        return (anchor * positive).sum(1) > (anchor * negative).sum(1)


def in_favour(vectors: np.ndarray) -> np.ndarray:
    """From each stance vector, the probability that its statement is in favour of the target."""
    return 1 / (1 + np.exp(-SIDE_SCALE * vectors[:, 0]))


def contrastive_loss(model: Any, temperature: float) -> torch.nn.Module:
    """Eq. 14: each anchor must pick its positive out of the batch's positives and hard negatives."""
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    return MultipleNegativesRankingLoss(model, scale=1 / temperature)


def side_loss(vectors: Sequence[torch.Tensor], favour: torch.Tensor) -> torch.Tensor:
    """Logistic loss on the first coordinate of the anchors, allies and opponents, as the sign of "in favour".

    Eq. 14 only says which statements agree. A small encoder then settles for the target's name and never finds a side.
    """
    sign = 2 * favour.float() - 1
    anchor, ally, opponent = (SIDE_SCALE * normalize(z.float(), dim=-1)[:, 0] * sign for z in vectors)
    return softplus(torch.cat([-anchor, -ally, opponent])).mean()


class StanceLoss(torch.nn.Module):
    """Eq. 14 plus `side_weight` times `side_loss`, in the shape that sentence-transformers' trainer calls."""

    def __init__(self, model: Any, plan: Stance) -> None:
        super().__init__()
        self.model, self.side_weight = model, plan.side_weight
        self.contrast: Any = contrastive_loss(model, plan.temperature)

    def forward(self, columns: Sequence[dict[str, torch.Tensor]], favour: torch.Tensor) -> torch.Tensor:
        vectors = [self.model(column)["sentence_embedding"] for column in columns]
        return self.contrast.compute_loss_from_embeddings(vectors, None) + self.side_weight * side_loss(vectors, favour)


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
        texts = {role: encoder.join(rows["target"].tolist(), rows[role].tolist()) for role in ROLES}
        return Dataset.from_dict(texts | {"label": rows["favour"].astype(int).tolist()})

    def in_order(data: Dataset, batch_size: int, drop_last: bool, **_: Any) -> BatchSampler:
        return BatchSampler(SequentialSampler(data), batch_size, drop_last)

    order = lay_out(train[list(ROLES)].map(len).max(axis=1).tolist(), plan, seed)
    trainer = SentenceTransformerTrainer(
        encoder.model,
        SentenceTransformerTrainingArguments(**arguments(folder, plan, seed), batch_sampler=in_order),
        train_dataset=dataset(train.iloc[order]),
        eval_dataset=dataset(dev.head(plan.dev_examples)),
        loss=StanceLoss(encoder.model, plan),
    )
    if fit(trainer, folder, plan, "stance encoder"):
        save_adapter(encoder.model, folder, model=plan.model, rank=plan.rank, max_tokens=plan.max_tokens)
