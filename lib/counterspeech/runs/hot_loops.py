"""`run --rehearse --random-weights`: each kind of heavy loop, on stand-ins for the profile's models at their full size.

It needs no network, no corpus, and none of the libraries for data, metrics or notebooks.
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from counterspeech import launch
from counterspeech.baselines import prompts
from counterspeech.baselines.prompting import options
from counterspeech.baselines.tuning import tune
from counterspeech.baselines.writer import Writer
from counterspeech.hippro.orpo import orpo_loss
from counterspeech.hippro.replying import write
from counterspeech.hippro.training import examples, new_prefix, train_prefix
from counterspeech.models.chat import LocalChat
from counterspeech.models.classifier import Classifier, shares
from counterspeech.models.loading import load_model, use_precision
from counterspeech.models.prefixes import Prefixed
from counterspeech.models.skipping import Clock
from counterspeech.models.stand_ins import config_of, write_stand_in
from counterspeech.models.training import train_module
from counterspeech.raucg.energy import Models
from counterspeech.raucg.fitness import LanguageModel
from counterspeech.raucg.langevin import langevin_system
from counterspeech.runs.costs import Cost, duration, line, naming, peak_memory
from counterspeech.settings import Adapter, Generation, Settings, Training, Tuning

STEPS = 5  # of training and of Eq. 4. The first warms up, and is not timed.
POST, REPLY = "post " * 8, "a reply. " * 7  # a stand-in reads a token for each character
LABELS = ("fails", "counters")
now = Clock(time.perf_counter).now


def _rows(count: int) -> pd.DataFrame:
    """No two posts begin alike, as shared beginnings would be read only once."""
    posts = [f"{number:03} {POST}" for number in range(count)]
    return pd.DataFrame({"hate_speech": posts, "reference": REPLY, "strategy": "positive", "emotion": "joy"})


def _brief(plan: Training) -> tuple[pd.DataFrame, pd.DataFrame, Any]:
    """Training rows, development rows and a plan for `STEPS` batches of the plan's size."""
    rows = _rows(STEPS * plan.batch_size)
    return rows, rows.head(plan.batch_size), plan.model_copy(update={"epochs": 1.0, "checks": 1})


def _seconds(work: Callable[[], object]) -> float:
    started = now()
    work()
    return now() - started


def _step_seconds(work: Callable[[], object]) -> float:
    """The median time from one step of an optimiser to the next."""
    ends: list[float] = []
    with register_optimizer_step_post_hook(lambda *_: ends.append(now())):
        work()
    return statistics.median(later - earlier for earlier, later in pairwise(ends))


def _rate(seconds: float, unit: str) -> str:
    return f"{1000 * seconds:,.1f} ms for {unit}"


class _Preferring(torch.nn.Module):
    """ORPO's passes and loss, without the library trl."""

    def __init__(self, model: Prefixed) -> None:
        super().__init__()
        self.model = model

    def forward(self, labels: torch.Tensor, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        scores = self.model(**inputs, labels=labels, rival_labels=labels.flip(1))
        return {"loss": orpo_loss(scores["replies"], scores["rivals"], epsilon=0.1).mean()}


class HotLoops:
    """Each method runs one loop as the settings size it, and says how fast that went."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self.settings, self.folder = settings, folder
        self.stand_in = cache(lambda name: write_stand_in(config_of(name), self._scratch()))

    def _scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def _prefixed(self) -> Prefixed:
        plan = self.settings.hippro
        sizes = plan.prefix_tokens, plan.max_input_tokens, plan.max_reply_tokens
        return new_prefix(self.stand_in(plan.model), *sizes, _rows(2), seed=0)

    def langevin(self) -> str:
        settings, plan = self.settings, self.settings.langevin
        writer = LanguageModel(self.stand_in(settings.raucg.model), settings.raucg.prompt)
        backward = load_model(self.stand_in(settings.reverse.model), "AutoModelForCausalLM")
        guide = Classifier(self.stand_in(settings.guide.model), LABELS, 1, settings.guide.max_tokens)
        models = Models(writer, backward, guide.eval().requires_grad_(False), stop_words=())
        system = langevin_system(models, settings.energy, plan.model_copy(update={"steps": STEPS}))
        knowledge = [{"text": f"{number} {REPLY[:25]}", "source": ""} for number in range(plan.chains)]
        seconds = _step_seconds(partial(system, _rows(plan.batch_size).assign(knowledge=[knowledge] * plan.batch_size)))
        chains = plan.batch_size * plan.chains
        return _rate(seconds / chains, f"a step of one chain, among {chains}")

    def fitness(self) -> str:
        model = LanguageModel(self.stand_in(self.settings.retrieval.fitness_model), self.settings.raucg.prompt)
        return _rate(min(_seconds(partial(model.fitness, POST, [REPLY[:25]] * 16)) for _ in range(2)), "16 sentences")

    def classifier(self, plan: Adapter) -> str:
        model = Classifier(self.stand_in(plan.model), LABELS, plan.rank, plan.max_tokens, skip=getattr(plan, "skip", 0))
        train, _, brief = _brief(plan)
        texts, posts = train["reference"].tolist(), train["hate_speech"].tolist()
        rows = [row | {"labels": shares(place % 2, LABELS)} for place, row in enumerate(model.encode(texts, posts))]
        data = model.collate, rows, rows[: plan.batch_size], len
        step = _step_seconds(partial(train_module, model, *data, brief, 0, self._scratch(), "a classifier"))
        reading = _seconds(partial(model.probabilities, texts, posts)) / len(texts)
        return f"{_rate(step, 'a step')}, {_rate(reading, 'a verdict')}"

    def prefixes(self) -> str:
        train = partial(train_prefix, self._prefixed(), *_brief(self.settings.hippro.strategy), 0, self._scratch())
        return _rate(_step_seconds(train), "a step")

    def orpo(self) -> str:
        model, (train, dev, plan) = self._prefixed(), _brief(self.settings.hippro.orpo)
        model.stack(["strategy", "emotion"])
        model.tables.requires_grad_(True)
        data = model.collate, examples(model, train), examples(model, dev), len
        work = partial(train_module, _Preferring(model), *data, plan, 0, self._scratch(), "ORPO")
        return _rate(_step_seconds(work), "a step")

    def hippro_replies(self) -> str:
        """`hippro-select`'s samples, which fill a batch as large as the greedy one."""
        rules, select = self.settings.hippro.generation, self.settings.hippro.select
        posts = _rows(max(1, rules.batch_size // select.samples))
        way = select.model_dump(include={"samples", "top_k"})
        seconds = _seconds(partial(write, self._prefixed(), posts, rules, **way))
        return _rate(seconds / (len(posts) * select.samples), f"a reply of up to {rules.max_new_tokens} tokens")

    def tuning(self, plan: Tuning, name: str) -> str:
        writer = Writer(self.stand_in(name), plan.rank, plan.tokens)
        longest = self.settings.baselines.max_reply_tokens
        work = partial(tune, writer, prompts.labelled, *_brief(plan), 0, self._scratch(), longest)
        return _rate(_step_seconds(work), "a step")

    def prompting(self, name: str, rules: Generation, way: str) -> str:
        writer = Writer(self.stand_in(name))
        inputs = writer.encode(_rows(rules.batch_size)["hate_speech"].tolist())
        seconds = _seconds(partial(writer.continuations, inputs, rules, **options(way, self.settings.baselines.ways)))
        return _rate(seconds / len(inputs), f"a reply of up to {rules.max_new_tokens} tokens")

    def chat(self) -> str:
        plan, head = self.settings.instruct, [{"role": "system", "content": REPLY}]
        chat = LocalChat(self.stand_in(plan.model), eight_bit=False)
        posts = _rows(plan.batch_size)["hate_speech"].tolist()
        return _rate(_seconds(partial(chat.replies, head, posts, "", plan.max_new_tokens)) / len(posts), "a reply")

    def every(self) -> Iterator[tuple[str, str, Callable[[], str]]]:
        """Each loop's name, its largest model, and the loop."""
        settings, plans = self.settings, self.settings.baselines
        classifiers = dict[str, Adapter]()
        classifiers |= {"the judge of sound": settings.judges.sound, "the SROC judge": settings.judges.sroc}
        if "raucg" in settings.run.studies:
            classifiers["the guide"] = settings.guide
            yield "Langevin sampling", settings.raucg.model, self.langevin
            yield "fitness", settings.retrieval.fitness_model, self.fitness
            yield "fine-tuning", plans.gpt2_ft.model, partial(self.tuning, plans.gpt2_ft, plans.gpt2_ft.model)
            for name, model in {"beam": plans.t0_model, "topp": plans.gpt2_model}.items():
                yield f"{name} decoding", model, partial(self.prompting, model, plans.generation, name)
        if "hippro" in settings.run.studies:
            yield "HiPPrO's prefixes", settings.hippro.model, self.prefixes
            yield "ORPO", settings.hippro.model, self.orpo
            yield "HiPPrO's replies", settings.hippro.model, self.hippro_replies
            coarl = plans.coarl.explain
            yield "an adapter", coarl.model, partial(self.tuning, coarl, coarl.model)
            flat = [(plan, plan.model) for plan in (plans.prefix_t5, plans.prefix_bart, plans.prefix_causal)]
            for plan, model in [*flat, *((plans.prefix_causal, model) for model in plans.more_causal_models)]:
                yield "a flat prefix", model, partial(self.tuning, plan, model)
            greedy = partial(self.prompting, plans.chat.model, settings.hippro.generation, "greedy")
            yield "a chat model's replies", plans.chat.model, greedy
        for name, classifier in classifiers.items():
            yield name, classifier.model, partial(self.classifier, classifier)
        if settings.run.slow:
            yield "drafts", settings.instruct.model, self.chat


def try_hot_loops(settings: Settings) -> None:
    """Print each loop's speed and its peak of memory."""
    use_precision(settings.run.precision)
    launch.keep_freed_memory()
    print("Each loop runs on random weights at full size, in the profile's batches.")
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="counterspeech-") as folder:
        for name, model, loop in HotLoops(settings, Path(folder)).every():
            cost = Cost(f"{name} ({Path(model).name})")
            with naming(cost.name), peak_memory(cost):
                cost.note = loop()
            print(line(cost), flush=True)
    print(f"Every loop ran, in {duration(time.monotonic() - started)}.")
