"""The baselines' stages, in the order of notebook 08. A recipe that serves several takes the stage's name."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from pathlib import Path

import pandas as pd
import torch

from counterspeech import launch
from counterspeech.baselines import coarl, gps, prompts
from counterspeech.baselines.systems import TUNED_PROMPTS, Baselines
from counterspeech.baselines.tuning import new_writer, tune
from counterspeech.baselines.vae import train_vae
from counterspeech.baselines.writer import Writer
from counterspeech.data.corpora import Corpora
from counterspeech.files import write_json
from counterspeech.hippro.replying import replier
from counterspeech.models.classifier import Classifier
from counterspeech.models.generation import System, generate
from counterspeech.models.prefixes import Prefixed
from counterspeech.models.similarity import SentenceEncoder
from counterspeech.recipes import corpora_of, posts_to_answer, rates, wordings
from counterspeech.results.records import with_shipped
from counterspeech.runs.baselines import Tuned, baseline_named
from counterspeech.runs.stages import study_of, system_of
from counterspeech.runs.store import Run

RAUCG_REPLY_TOKENS = 64  # where its rivals' training replies are cut: twice the length of its own replies


def pairs(run: Run, study: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """For training, and for development."""
    baselines = Baselines(run, corpora_of(run))
    return baselines.pairs(study, "train"), baselines.pairs(study, "dev")


def case(run: Run) -> pd.DataFrame:
    """The post of the sample that every baseline also answers."""
    rows = Corpora("sample").hippro_posts().query("strategy == 'denouncing'")
    return corpora_of(run).relabelled(rows.head(1).reset_index(drop=True))


def replies(run: Run, stage: str, out: Path, build: Callable[[], System] | None = None, batch_size: int = 0) -> None:
    """A baseline's replies or, with `build`, those of the system that it returns."""
    baselines, study, name, seed = Baselines(run, corpora_of(run)), study_of(stage), system_of(stage), run.settings.seed
    rules = baselines.rules[study]
    if name == "hipo-dpo":
        system = replier(Prefixed.load(run.need("tuned/hippro/hipo-dpo")), rules)
    elif build:
        system = build()
    elif "baselines.wordings" in run.stages[stage].reads:
        worded = partial(baselines.system, study, name)
        system = worded(wordings.search_wording(run, worded, out))
    else:
        system = baselines.system(study, name)
    generate(system, posts_to_answer(run, study), out, batch_size=batch_size or rules.batch_size, seed=seed, label=name)
    if launch.rank() == 0:
        torch.manual_seed(seed)
        write_json(out / "case.json", list(system(case(run))))


def tuned(run: Run, stage: str, out: Path) -> None:
    baseline, seed = baseline_named(run.settings, study_of(stage), system_of(stage)), run.settings.seed
    assert isinstance(baseline, Tuned)

    def train(run: Run, out: Path) -> None:
        plan = attrgetter(baseline.plan)(run.settings)
        plan = plan.model_copy(update={"model": baseline.model or plan.model})
        longest = run.settings.baselines.max_reply_tokens if baseline.study == "hippro" else RAUCG_REPLY_TOKENS
        tune(
            new_writer(plan, seed), TUNED_PROMPTS[baseline.study], *pairs(run, baseline.study), plan, seed, out, longest
        )

    rates.search_rate(run, baseline.plan, train, out)


def gps_autoencoder(run: Run, study: str, out: Path) -> None:
    train, dev = (rows["reference"].tolist() for rows in pairs(run, study))
    train_vae(train, dev, run.settings.baselines.gps.vae, run.settings.seed, out)


def gps_selection(run: Run, study: str, out: Path) -> None:
    encoder = SentenceEncoder(run.settings.retrieval.encoder)

    def train(run: Run, out: Path) -> None:
        gps.train_matcher(encoder, *pairs(run, study), run.settings.baselines.gps.selection, run.settings.seed, out)

    rates.search_rate(run, "baselines.gps.selection", train, out)


def coarl_explain(run: Run, out: Path) -> None:
    plan, seed = run.settings.baselines.coarl.explain, run.settings.seed
    train, dev = map(coarl.explanations, pairs(run, "hippro"))
    writer, longest = new_writer(plan, seed), coarl.EXPLANATION_TOKENS
    tune(writer, lambda rows: rows["prompt"].tolist(), train, dev, plan, seed, out, longest)


def coarl_answer(run: Run, out: Path) -> None:
    def train(run: Run, out: Path) -> None:
        writer, plan = Writer.load(run.need("tuned/hippro/coarl-explain")), run.settings.baselines.coarl.answer
        seed, longest = run.settings.seed, run.settings.baselines.max_reply_tokens
        tune(writer, prompts.labelled, *pairs(run, "hippro"), plan, seed, out, longest)

    rates.search_rate(run, "baselines.coarl.answer", train, out)


def coarl_reinforce(run: Run, out: Path) -> None:
    guide, screen = (Classifier.load(run.need(name)) for name in ("guide", "screen"))
    reward = coarl.reward_of(guide, screen, SentenceEncoder(run.settings.retrieval.encoder))
    writer, plan = Writer.load(run.need("tuned/hippro/coarl-answer")), run.settings.baselines.coarl.reinforce
    coarl.reinforce(writer, reward, *pairs(run, "hippro"), plan, run.settings.seed, out)


def trials(run: Run, file: str) -> pd.DataFrame:
    """The candidates that each baseline tried, in this run or as published: `rates.TRIALS` or `wordings.TRIALS`."""
    found = {name: folder / file for name, folder in run.finished().items() if run.stages[name].notebook == "08"}
    return with_shipped(run, file, {name: pd.read_csv(path) for name, path in found.items() if path.is_file()})
