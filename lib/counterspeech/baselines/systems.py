"""From a baseline's name to the system that answers posts, for notebook 08, the ablations and `respond` alike."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial

import pandas as pd
import torch

from counterspeech.baselines import gps, prompts
from counterspeech.baselines.prompting import options, prompted, served
from counterspeech.baselines.vae import Vae
from counterspeech.baselines.writer import Writer
from counterspeech.baselines.writer_alone import writer_alone
from counterspeech.data.corpora import Corpora
from counterspeech.data.splits import first_rows
from counterspeech.data.text import sentences, text_key
from counterspeech.models.generation import System
from counterspeech.models.similarity import SentenceEncoder
from counterspeech.runs.baselines import Prompted, baseline_named
from counterspeech.runs.stages import file_name
from counterspeech.runs.store import Run
from counterspeech.settings import Generation

# study -> what its tuned models read
TUNED_PROMPTS: dict[str, Callable[[pd.DataFrame], list[str]]] = {
    "raucg": partial(prompts.labelled, attributes=()),
    "hippro": prompts.labelled,
}


class Baselines:
    """Trained weights come from `run`. `corpora` is read only for examples, and for GPS's candidates."""

    def __init__(self, run: Run, corpora: Corpora) -> None:
        self.run, self.corpora, self.settings, self.plans = run, corpora, run.settings, run.settings.baselines
        self.rules = {"raucg": self.plans.generation, "hippro": self.settings.hippro.generation}
        self._writer = lru_cache(maxsize=1)(Writer)  # a search for a wording asks for one model several times

    @cached_property
    def encoder(self) -> SentenceEncoder:
        return SentenceEncoder(self.settings.retrieval.encoder)

    def pairs(self, study: str, split: str) -> pd.DataFrame:
        """What the study's baselines learn from: a row for each post and reference."""
        if study == "raucg":
            return self.corpora.raucg_posts(split).explode("reference")
        return first_rows(self.corpora.hippro_posts(split), self.settings.hippro.train_rows)

    def system(self, study: str, name: str, wording: int = 0) -> System:
        """`wording` picks the request of a baseline that takes instructions, from `prompts.REQUESTS`."""
        stage = self.run.stages[f"replies/{study}/{file_name(name)}"]
        if name == "gps":
            return self._gps(study, *stage.needs)
        baseline = baseline_named(self.settings, study, name)
        if not isinstance(baseline, Prompted):
            return self._tuned(study, *stage.needs)
        model = self.settings.flat().get(baseline.model, baseline.model)
        if study == "raucg":
            prompt, way = self.settings.raucg.prompt, options(baseline.way, self.plans.ways)
            if baseline.as_raucg:
                return writer_alone(self._writer(model), prompt, self.settings.langevin.length, **way)
            return prompted(Writer(model), prompts.continuing(prompt), self._rules(study), **way)
        prompter = prompts.instructing(self._examples(baseline.shots), wording)
        if baseline.served:
            limits = self.settings.llm.model_dump(include={"timeout", "retries", "concurrency", "max_tokens"})
            return served(self.plans.chat.endpoint, model, prompter, self.run.folder / "llm-cache", **limits)
        unforced = {} if self.plans.force_length else {"long_tokens": 0}
        return prompted(self._writer(model), prompter, self._rules(study).model_copy(update=unforced))

    def _rules(self, study: str) -> Generation:
        return self.rules[study] if self.plans.ban_echo else self.rules[study].model_copy(update={"no_echo": 0})

    def gps_replies(self, study: str) -> list[str]:
        """The training replies among GPS's candidates. With `unjudged`, none has a sentence from the judges' half."""
        replies = self.pairs(study, "train")["reference"].tolist()
        if not self.plans.gps.unjudged:
            return replies
        judged = self.corpora.counter_pairs("train", "judge")["reference"]
        seen = {text_key(sentence) for reply in judged for sentence in sentences(reply)}
        return [reply for reply in replies if seen.isdisjoint(map(text_key, sentences(reply)))]

    def _examples(self, shots: str) -> prompts.Examples | None:
        if shots == "few":
            return prompts.fixed_examples(self.pairs("hippro", "train"), self.plans.examples)
        return self._nearest if shots == "retrieval" else None

    @cached_property
    def _nearest(self) -> prompts.Examples:
        return prompts.nearest_examples(self.pairs("hippro", "train"), self.encoder, self.plans.examples)

    def _tuned(self, study: str, weights: str) -> System:
        way = options("topk", self.plans.ways) if study == "raucg" else {}  # as in each paper: sampled, or greedy
        return prompted(Writer.load(self.run.need(weights)), TUNED_PROMPTS[study], self._rules(study), **way)

    def _gps(self, study: str, vae: str, matcher: str) -> System:
        plan, replies, encoder = self.plans.gps, self.gps_replies(study), self.encoder
        torch.manual_seed(self.settings.seed)
        pool = gps.candidates(Vae.load(self.run.need(vae)), Writer(plan.pruning_model), replies, plan)
        return gps.gps_system(pool, encoder, self.run.need(matcher))
