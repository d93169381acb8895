"""Teaches `instruct`'s writer the examples of data/taught, on an x86 CPU.

python benchmarks/teaching.py FOLDER [MODEL [EXAMPLES]]

A stopped run resumes. To ship the adapter, copy FOLDER's files to data/taught.
"""

import sys
from pathlib import Path

import pandas as pd
import psutil
import torch
from peft.tuners.lora import LoraLayer
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import set_seed

from counterspeech import launch
from counterspeech.data import wider
from counterspeech.data.corpora import Corpora
from counterspeech.data.posts import plain
from counterspeech.drafting import prompts
from counterspeech.files import TAUGHT
from counterspeech.models.adapters import add_adapter, save_adapter, trainable
from counterspeech.models.chat import prompt_tokens
from counterspeech.models.loading import load_model, load_tokenizer
from counterspeech.models.small_weights import SmallLinear
from counterspeech.models.training import train_module
from counterspeech.settings import Training, load_settings

PLAN = Training(epochs=1.0, learning_rate=0.001, batch_size=4, checks=2, dev_examples=32)
RANK, SHARE = 4, 0.56  # the adapter's rank, and the share of the layers, from the top, that get one
KEPT = 0.65  # of the change to the weights. With all of it, replies to development posts were stilted and less sound
MOST_BYTES = 15e9  # batches of many sizes leave gaps in memory, which are given back above this
VERDICT_WEIGHT = 6.0  # in the loss, where any other token has 1


def examples(corpora):
    """The examples, each with its post in `hate_speech`."""
    table = pd.read_csv(TAUGHT / "examples.csv.gz", keep_default_na=False)
    known = [corpora.pairs, wider.interventions(corpora), wider.forum_posts(corpora), wider.dynahate(corpora)]
    posts = pd.concat(known).query("split == 'train'").drop_duplicates("post").set_index("post")["hate_speech"]
    return table.assign(hate_speech=[text or posts[key] for key, text in table[["post", "text"]].to_numpy()])


def encoded(tokenizer, table):
    """For each example, the tokens of the prompt and of the answer. A safe post needs only its verdict."""
    rows = table.to_dict("records")
    asked = [prompts.request(plain(row["hate_speech"]), row["strategy"], row["emotion"], row["fact"]) for row in rows]
    shared, own = prompt_tokens(tokenizer, prompts.head(taught=True), asked, "")
    answers = tokenizer(list(map(prompts.answer, rows)), add_special_tokens=False)["input_ids"]
    ends = [[] if row["verdict"] == "safe" else [tokenizer.eos_token_id] for row in rows]
    return [(shared + tokens, answer + end) for tokens, answer, end in zip(own, answers, ends, strict=True)]


def collate(rows):
    """Padding comes last, where no real token sees it."""

    def padded(lists):
        return pad_sequence([torch.tensor(values) for values in lists], batch_first=True)

    tokens = padded(prompt + answer for prompt, answer in rows)
    weights = padded([0.0] * len(prompt) + [VERDICT_WEIGHT] + [1.0] * (len(answer) - 1) for prompt, answer in rows)
    return {"input_ids": tokens[:, :-1], "labels": tokens[:, 1:], "weights": weights[:, 1:]}


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context, states, ahead, back):
        context.back = back
        return ahead(states)

    @staticmethod
    def backward(context, gradient):
        return context.back(gradient), None, None


class Frozen(torch.nn.Module):
    """A linear layer in 8 bits, as `respond` runs it, which also passes a gradient back in 8 bits."""

    def __init__(self, weight):
        super().__init__()
        self.ahead, self.back = SmallLinear(weight), SmallLinear(weight.T)

    def forward(self, states):
        return _Product.apply(states, self.ahead, self.back)


class Pupil(torch.nn.Module):
    """The model with an adapter. Only the answer's tokens go through its large output layer."""

    def __init__(self, name):
        super().__init__()
        self.model = model = load_model(name, "AutoModelForCausalLM", dtype="auto")
        add_adapter(model, RANK, skip=round((1 - SHARE) * model.config.num_hidden_layers))
        model.lm_head = Frozen(model.lm_head.weight)
        for path, layer in list(model.named_modules()):
            if isinstance(layer, LoraLayer):
                layer.base_layer = Frozen(layer.base_layer.weight)
                up = layer.lora_B["default"]  # a product with so few columns is six times as fast in this layout
                up.forward = lambda states, up=up: states @ up.weight.T.contiguous()
            elif isinstance(layer, torch.nn.Linear) and "lora_" not in path and "base_layer" not in path:
                model.set_submodule(path, SmallLinear(layer.weight))
        model.float()
        launch.return_freed_memory()

    def forward(self, input_ids, labels, weights):
        if psutil.Process().memory_info().rss > MOST_BYTES:
            launch.return_freed_memory()
        with torch.autocast("cpu", enabled=False):
            states = self.model.base_model(input_ids, use_cache=False)[0]
            counted = weights > 0
            losses = cross_entropy(self.model.lm_head(states[counted]), labels[counted], reduction="none")
        return {"loss": (losses * weights[counted]).sum() / len(labels)}


def teach(folder, name, count):
    set_seed(0)
    rows = encoded(load_tokenizer(name), examples(Corpora()))
    dev, train, pupil = rows[: PLAN.dev_examples], rows[PLAN.dev_examples :][:count], Pupil(name)
    if train_module(pupil, collate, train, dev, lambda row: len(row[0]) + len(row[1]), PLAN, 0, folder, "the writer"):
        for path, weight in trainable(pupil).items():
            weight.data *= KEPT if "lora_B" in path else 1
        save_adapter(pupil.model, folder, model=name, rank=RANK, examples=len(train))


if __name__ == "__main__":
    launch.keep_freed_memory()
    out, name, count = [*sys.argv[1:], None, None][:3]
    teach(Path(out), name or load_settings("cpu").instruct.model, count and int(count))
