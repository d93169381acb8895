"""The classifier behind the guide, the safety screen and every judge: an adapted encoder and a linear layer."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from counterspeech.errors import unknown
from counterspeech.models import eight_bit, parts
from counterspeech.models.adapters import add_adapter, describe_adapter, load_adapter, save_adapter
from counterspeech.models.batching import equal_length_batches, similar_length_batches
from counterspeech.models.deberta import skip_unused_distances
from counterspeech.models.loading import device, load_model, load_tokenizer
from counterspeech.models.skipping import few
from counterspeech.settings import Adapter, Attributes, Quick

# The labels to choose from or, where one encoder answers several questions, those of each question.
Labels = Sequence[str] | Mapping[str, Sequence[str]]


class Classifier(torch.nn.Module):
    """Reads a text, or a post and its reply joined as in RAUCG's Eq. 8: [BOS] post [EOS] reply [EOS].

    Eq. 7 reads the state at [BOS]. A left-to-right model has seen nothing there, so we average the reply's states.
    """

    def __init__(
        self,
        model: str,
        labels: Labels,
        rank: int,
        max_tokens: int,
        temperature: float | Sequence[float] = 1,
        skip: int = 0,
    ) -> None:
        super().__init__()
        self.name, self.max_tokens = model, max_tokens
        self.questions = dict(labels) if isinstance(labels, Mapping) else {"label": labels}
        self.labels = [label for choices in self.questions.values() for label in choices]
        self.sizes = [len(choices) for choices in self.questions.values()]
        scale = np.broadcast_to(temperature, len(self.sizes)).repeat(self.sizes)
        self.temperature = torch.nn.Buffer(torch.tensor(scale, dtype=torch.float32, device=device()), persistent=False)
        self.loss_weights = dict.fromkeys(self.questions, 1.0)
        self.tokenizer = tokenizer = load_tokenizer(model)
        self.bos = tokenizer.bos_token_id if tokenizer.cls_token_id is None else tokenizer.cls_token_id
        self.eos = tokenizer.eos_token_id if tokenizer.sep_token_id is None else tokenizer.sep_token_id
        self.body = load_model(model)
        self.body.config.use_cache = False
        skip_unused_distances(self.body)
        add_adapter(self.body, rank, skip)
        self.head = torch.nn.Linear(self.body.config.hidden_size, len(self.labels), device=device())
        torch.nn.init.zeros_(self.head.weight)

    @classmethod
    def load(cls, folder: Path) -> "Classifier":
        classifier = cls(**describe_adapter(folder))
        load_adapter(classifier, folder)
        return classifier

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's tokens, uncut. A leading space makes the first word's token the one it has mid-sentence."""
        spaced = [" " + " ".join(text.split()) for text in texts]
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self.tokenizer(spaced, **options)["input_ids"] if spaced else []

    def contexts(self, posts: Sequence[str]) -> list[list[int]]:
        """[BOS] post [EOS]: what stands before each reply."""
        return [[self.bos, *ids[: self.max_tokens], self.eos] for ids in self.tokens(posts)]

    def encode(self, texts: Sequence[str], posts: Sequence[str] | None = None) -> list[dict[str, Any]]:
        contexts = [[self.bos]] * len(texts) if posts is None else self.contexts(posts)
        return [
            {"input_ids": [*context, *ids[: self.max_tokens], self.eos], "start": len(context)}
            for context, ids in zip(contexts, self.tokens(texts), strict=True)
        ]

    def collate(self, rows: Sequence[dict[str, Any]]) -> dict[str, torch.Tensor]:
        ids = [torch.tensor(row["input_ids"]) for row in rows]
        batch = {
            "input_ids": pad_sequence(ids, batch_first=True, padding_value=self.tokenizer.pad_token_id),
            "attention_mask": pad_sequence([torch.ones_like(row) for row in ids], batch_first=True),
        }
        return batch | {key: torch.tensor([row[key] for row in rows]) for key in ("start", "labels") if key in rows[0]}

    def sees(self, attention_mask: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """What each token may attend to. Given only `attention_mask`, transformers waits for the device to read it."""
        seen = attention_mask.bool()[:, None, None].expand(-1, -1, attention_mask.shape[1], -1)
        if any(getattr(module, "is_causal", False) for module in self.body.modules()):
            seen = seen.tril()
        return torch.zeros_like(seen, dtype=dtype).masked_fill(~seen, torch.finfo(dtype).min)

    def forward(
        self, attention_mask: torch.Tensor, start: torch.Tensor, labels: torch.Tensor | None = None, **tokens: Any
    ) -> dict[str, torch.Tensor]:
        """Eq. 7. `tokens` is `input_ids` (batch, length), or `inputs_embeds` for soft tokens and perhaps `sees`."""
        states = self.body(attention_mask=tokens.pop("sees", attention_mask), **tokens).last_hidden_state.float()
        reply = attention_mask * (torch.arange(states.shape[1], device=states.device) >= start[:, None])
        logits = self.head((states * reply[..., None]).sum(1) / reply.sum(1, keepdim=True)).float() / self.temperature
        if labels is None:
            return {"logits": logits}
        truths = labels.split(self.sizes, -1)
        answers = zip(self.loss_weights.values(), logits.split(self.sizes, -1), truths, strict=True)
        loss = sum(weight * cross_entropy(scores, truth, reduction="sum") for weight, scores, truth in answers)
        return {"loss": torch.as_tensor(loss / (len(labels) * len(truths))), "logits": logits}

    @torch.no_grad()
    def probabilities(
        self, texts: Sequence[str], posts: Sequence[str] | None = None, batch_size: int = 32, padded: bool = False
    ) -> pd.DataFrame:
        """A row for each text, a column for each label. A long text is read in parts: see `parts`.

        Other texts, and posts, are cut to `max_tokens`. `padded` fills batches with texts of unequal length, which is
        faster for a few texts.
        """
        asked = parts.split(list(texts), self.tokens, self.max_tokens, harm="harmful" in self.labels)
        rows = self.encode(
            asked["text"].tolist(), None if posts is None else pd.Series(posts).take(asked["row"]).tolist()
        )
        result = np.zeros((len(rows), len(self.labels)))
        ids = [row["input_ids"] for row in rows]
        for batch in few(
            similar_length_batches(ids, batch_size) if padded else equal_length_batches(ids, batch_size, "classifying")
        ):
            inputs = {key: value.to(device()) for key, value in self.collate([rows[i] for i in batch]).items()}
            answers = self(**inputs)["logits"].split(self.sizes, -1)
            result[batch] = torch.cat([scores.softmax(-1) for scores in answers], -1).cpu().numpy()
        return parts.join(asked, pd.DataFrame(result, columns=self.labels))

    def predict(self, examples: pd.DataFrame, question: str = "label") -> pd.DataFrame:
        """The examples (`text`, and `post` for pairs) with the `predicted` label and its `confidence`."""
        odds = self.probabilities(examples["text"], examples.get("post"))[list(self.questions[question])]
        return examples.assign(predicted=odds.idxmax(axis=1).to_numpy(), confidence=odds.max(axis=1).to_numpy())


def shares(answer: str | float, choices: Sequence[str]) -> list[float]:
    """What a classifier should give each label. A number is the share of the second of two, and "" is no answer."""
    if not isinstance(answer, str):
        return [1.0 - answer, answer]
    if answer and answer not in choices:
        raise unknown("label", answer, choices)
    return [float(answer == choice) for choice in choices]


def calibrate(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """The temperature with the least cross-entropy, that cross-entropy, and the accuracy. `labels` are `shares`."""
    from scipy.optimize import minimize_scalar

    scores, truth = torch.as_tensor(logits).double(), torch.as_tensor(labels).double()
    best = minimize_scalar(lambda t: cross_entropy(scores / t, truth).item(), bounds=(0.5, 5), method="bounded")
    accuracy = float((logits.argmax(-1) == labels.argmax(-1)).mean())
    return {"temperature": float(best.x), "calibrated_loss": float(best.fun), "accuracy": accuracy}


def train_classifier(
    train: pd.DataFrame,
    dev: pd.DataFrame,
    labels: Labels,
    plan: Adapter,
    seed: int,
    folder: Path,
    strictness: float = 1,
) -> None:
    """Train on `text`, `label` and, for pairs, `post`; calibrate on `dev`; save in `folder`.

    With several questions, each has a column in place of `label`, which is empty where a row has no answer (`shares`).
    `strictness` multiplies the calibrated odds of the first label.
    `trained_on.txt` lists the hashes in the columns `key` and `quoted`, so that overlap can be counted later.
    """
    from transformers import Trainer, TrainingArguments, set_seed

    from counterspeech.models.training import HISTORY, arguments, fit, lay_out

    set_seed(seed)
    shortcut = {"skip": plan.skip} if isinstance(plan, Quick) and plan.skip else {}
    model = Classifier(plan.model, labels, plan.rank, plan.max_tokens, **shortcut)
    if isinstance(plan, Quick) and plan.eight_bit and eight_bit.pays_here(model):
        eight_bit.round_frozen_layers(model.body)
    if isinstance(plan, Attributes):  # several passes over few labels, of which emotion is the hardest to learn
        model.loss_weights["emotion"] = plan.emotion_weight
        for name, layer in model.body.named_modules():
            if isinstance(layer, torch.nn.Dropout) and "attention.self" not in name:
                layer.p = plan.dropout

    def encoded(examples: pd.DataFrame) -> list[dict[str, Any]]:
        rows = model.encode(examples["text"].tolist(), examples["post"].tolist() if "post" in examples else None)
        answers = [
            np.array([shares(answer, choices) for answer in examples[question]])
            for question, choices in model.questions.items()
        ]
        return [row | {"labels": truth} for row, truth in zip(rows, np.hstack(answers).tolist(), strict=True)]

    def check(result: Any) -> dict[str, float]:
        ends = np.cumsum(model.sizes)[:-1]
        logits, truths = np.split(result.predictions, ends, axis=1), np.split(result.label_ids, ends, axis=1)
        found = {
            question: calibrate(scores[truth.any(1)], truth[truth.any(1)])
            for question, scores, truth in zip(model.questions, logits, truths, strict=True)
            if truth.any()
        }
        figures = {f"dev_{q}_{name}": found[q][name] for q in found for name in ("accuracy", "temperature")}
        return figures | {"calibrated_loss": float(np.mean([answer["calibrated_loss"] for answer in found.values()]))}

    rows = encoded(train)
    order = lay_out([len(row["input_ids"]) for row in rows], plan, seed)
    checks = encoded(dev.sample(min(len(dev), plan.dev_examples), random_state=seed))
    trainer = Trainer(
        model,
        TrainingArguments(**arguments(folder, plan, seed), label_names=["labels"]),
        data_collator=model.collate,
        train_dataset=[rows[i] for i in order],
        eval_dataset=sorted(checks, key=lambda row: len(row["input_ids"])),
        compute_metrics=check,
    )
    trainer.model_accepts_loss_kwargs = False
    if fit(trainer, folder, plan, plan.model, metric="calibrated_loss"):
        best = pd.read_csv(folder / HISTORY).sort_values("dev_loss").iloc[0]
        temperatures = [round(float(best.get(f"dev_{question}_temperature", 1)), 3) for question in model.questions]
        model.head.bias.data[0] += temperatures[0] * math.log(strictness)
        description = {"model": plan.model, "labels": labels, "rank": plan.rank, "max_tokens": plan.max_tokens}
        save_adapter(model, folder, **description, **shortcut, temperature=temperatures)
        keys = sorted(set(train.filter(["key", "quoted"]).iloc[order].to_numpy().ravel()) - {""})
        (folder / "trained_on.txt").write_text("\n".join(keys) + "\n", encoding="utf-8")
