"""HiPPrO's stages, in the order of notebook 07, and then ours. A recipe that trains prefixes also returns them."""

from pathlib import Path

import pandas as pd

from counterspeech.additions.rare_tones import with_rare_pairs
from counterspeech.additions.selection import Chooser, selecting_system
from counterspeech.data.splits import first_rows
from counterspeech.hippro.dpo import train_dpo
from counterspeech.hippro.orpo import PreferenceLoss
from counterspeech.hippro.orpo_trainer import train_orpo, write_rejected
from counterspeech.hippro.replying import replier
from counterspeech.hippro.training import new_prefix, stacked_prefix, train_prefix
from counterspeech.models.classifier import Classifier, train_classifier
from counterspeech.models.generation import generate, read_rows
from counterspeech.models.prefixes import Prefixed
from counterspeech.models.similarity import SentenceEncoder
from counterspeech.recipes import corpora_of, posts_to_answer
from counterspeech.recipes.rates import at_best_rate
from counterspeech.runs.stages import LARGE
from counterspeech.runs.store import Run, Variant


def rows(run: Run) -> tuple[pd.DataFrame, pd.DataFrame]:
    """For training, and for development."""
    corpora = corpora_of(run)
    return first_rows(corpora.hippro_posts("train"), run.settings.hippro.train_rows), corpora.hippro_posts("dev")


@at_best_rate("hippro.strategy")
def strategy_prefix(run: Run, out: Path) -> Prefixed:
    plan, seed, (train, dev) = run.settings.hippro, run.settings.seed, rows(run)
    sizes = plan.prefix_tokens, plan.max_input_tokens, plan.max_reply_tokens
    shape = plan.model_dump(include={"hierarchy", "encoder_prefix"})
    model = new_prefix(plan.model, *sizes, train, seed, labels=corpora_of(run).labels, **shape)
    train_prefix(model, train, dev, plan.strategy, seed, out)
    return model


@at_best_rate("hippro.emotion")
def emotion_prefix(run: Run, out: Path) -> Prefixed:
    plan, (train, dev) = run.settings.hippro, rows(run)
    train = with_rare_pairs(train, plan.pair_rows)  # some pairs, such as positive surprise, have hardly any rows
    model = stacked_prefix(run.need("prefix-strategy"), plan.stack)
    train_prefix(model, train, dev, plan.emotion, run.settings.seed, out)
    return model


def rejected(run: Run, out: Path) -> None:
    plan, corpora = run.settings.hippro, corpora_of(run)
    train = first_rows(corpora.hippro_posts("train"), plan.preference_rows)
    dev = corpora.hippro_posts("dev").head(plan.orpo.dev_examples)
    write_rejected(Prefixed.load(run.need("prefix-emotion")), train, dev, out)


@at_best_rate("hippro.orpo")
def orpo_prefix(run: Run, out: Path, loss: PreferenceLoss | None = None) -> Prefixed:
    plan, model = run.settings.hippro, Prefixed.load(run.need("prefix-emotion"))
    train_orpo(model, read_rows(run.need("rejected")), plan.epsilon, plan.orpo, run.settings.seed, out, loss)
    return model


@at_best_rate("hippro.dpo")
def dpo_prefix(run: Run, out: Path) -> Prefixed:
    model = Prefixed.load(run.need("prefix-emotion"))
    train_dpo(model, read_rows(run.need("rejected")), run.settings.hippro.dpo, run.settings.seed, out)
    return model


def replies(run: Run, weights: str, out: Path) -> None:
    """Greedy replies from the prefixes of the stage `weights`."""
    rules = run.settings.hippro.generation
    system = replier(Prefixed.load(run.need(weights)), rules)
    generate(system, posts_to_answer(run, "hippro"), out, batch_size=rules.batch_size)


def selector(run: Run, out: Path) -> None:
    train, dev = (part.rename(columns={"reference": "text", "post": "key"}) for part in rows(run))
    train_classifier(train, dev, corpora_of(run).labels, run.settings.hippro.selector, run.settings.seed, out)


def chooser(run: Run) -> Chooser:
    labels, harm = (Classifier.load(run.need(name)) for name in ("selector", "screen"))
    return Chooser(labels, harm, SentenceEncoder(run.settings.retrieval.encoder), run.settings.hippro.select)


def selected_replies(run: Run, out: Path) -> None:
    plan = run.settings.hippro
    checker = Classifier.load(run.need("checker")) if plan.recheck.soundness else None
    model = Prefixed.load(run.need("prefix-orpo"))
    system = selecting_system(model, chooser(run), plan.generation, checker, plan.recheck)
    size = max(1, plan.generation.batch_size // plan.select.samples)
    generate(system, posts_to_answer(run, "hippro"), out, batch_size=size, seed=run.settings.seed)


class OnLargeModel(Variant):
    """The run as `hippro-large` sees it: its model and stages go by the usual ones' names, so the recipes serve it."""

    def __init__(self, run: Run) -> None:
        super().__init__(run, {"hippro.model": run.settings.hippro.large_model}, own=())

    def need(self, name: str, *, quiet: bool = True) -> Path:
        return super().need(LARGE[name], quiet=quiet)
