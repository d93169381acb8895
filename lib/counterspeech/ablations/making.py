"""An arm's replies, through the same stages and functions as notebooks 01 to 08, without their lessons."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import pandas as pd

from counterspeech.baselines.systems import TUNED_PROMPTS, Baselines
from counterspeech.baselines.tuning import new_writer, tune
from counterspeech.data.corpora import Corpora
from counterspeech.data.splits import first_rows
from counterspeech.hippro.dpo import train_dpo
from counterspeech.hippro.preference import train_orpo, write_rejected
from counterspeech.hippro.replying import replier
from counterspeech.hippro.training import new_prefix, stacked_prefix, train_prefix, with_rare_pairs
from counterspeech.models.classifier import Classifier, train_classifier
from counterspeech.models.counter_examples import LABELS, counter_examples
from counterspeech.models.generation import System, generate, read_rows
from counterspeech.models.prefixes import Prefixed
from counterspeech.models.similarity import SentenceEncoder
from counterspeech.raucg.energy import Models
from counterspeech.raucg.failures import decoder_failures
from counterspeech.raucg.fitness import LanguageModel
from counterspeech.raucg.repository import Repository, build_repository
from counterspeech.raucg.retrieval import Retriever, embed_repository, load_vectors, save_vectors
from counterspeech.raucg.reverse import load_reverse
from counterspeech.raucg.search import search_system
from counterspeech.raucg.sources import debates_of
from counterspeech.raucg.stance import StanceEncoder
from counterspeech.raucg.tuned import sampler
from counterspeech.runs import Variant
from counterspeech.settings import Tuning


class Maker:
    """Makes a stage of `run`, after those of the variant's own that it needs. `corpora` has the variant's data."""

    def __init__(self, run: Variant, corpora: Corpora) -> None:
        self.run, self.settings, self.corpora, self.seed = run, run.settings, corpora, run.settings.seed
        self.baselines, plans = Baselines(run, corpora), self.settings.baselines
        self.builders: dict[str, Callable[[Path], object]] = {
            "repository": self._repository,
            "index": lambda out: save_vectors(embed_repository(self._knowledge, *self._encoders), out),
            "evidence": self._evidence,
            "guide": self._guide,
            "replies/raucg/raucg-langevin": partial(self._decode, self._langevin),
            "replies/raucg/raucg-search": partial(self._decode, self._search),
            "prefix-strategy": self._first_prefix,
            "prefix-emotion": self._second_prefix,
            "rejected": self._rejected,
            "prefix-orpo": partial(self._prefer, partial(train_orpo, epsilon=self.settings.hippro.epsilon), "orpo"),
            "tuned/hippro/hipo-dpo": partial(self._prefer, train_dpo, "dpo"),
            "replies/hippro/hipo": partial(self._answer, "prefix-emotion"),
            "replies/hippro/hippro": partial(self._answer, "prefix-orpo"),
            "replies/hippro/hipo-dpo": partial(self._answer, "tuned/hippro/hipo-dpo"),
        }
        for system, plan in (("gpt2-ft", plans.gpt2_ft), ("dialogpt-ft", plans.dialogpt_ft)):
            self.builders[f"tuned/raucg/{system}"] = partial(self._tune, plan)
            self.builders[f"replies/raucg/{system}"] = partial(self._continue, system)

    def make(self, name: str) -> Path:
        if name in self.run.inherited:
            return self.run.need(name)
        for need in self.run.stages[name].needs:
            self.make(need)
        return self.run.make(name, self.builders[name])

    def _classifier(self, name: str) -> Classifier:
        return Classifier.load(self.run.need(name))

    @cached_property
    def _posts(self) -> pd.DataFrame:
        return first_rows(self.corpora.raucg_posts(), self.settings.raucg.posts)

    @cached_property
    def _knowledge(self) -> Repository:
        return Repository.load(self.run.need("repository"))

    @cached_property
    def _encoders(self) -> tuple[StanceEncoder, SentenceEncoder]:
        encoder, share = SentenceEncoder(self.settings.retrieval.encoder), self.settings.retrieval.topic_share
        return StanceEncoder.load(self.run.need("stance")).keep_topic(encoder, share), encoder

    def _repository(self, out: Path) -> None:
        plan, screen = self.settings.knowledge, self._classifier("screen")
        build_repository(
            debates_of(self.corpora, plan),
            lambda texts: screen.probabilities(texts)["harmful"].to_numpy(),
            self.corpora.held_out,
            **plan.model_dump(include={"max_harm", "min_words", "max_words"}),
        ).save(out)

    def _evidence(self, out: Path) -> None:
        plan = self.settings.retrieval
        retriever = Retriever(self._knowledge, load_vectors(self.run.need("index")), *self._encoders, plan)
        fitness = partial(LanguageModel(plan.fitness_model, self.settings.raucg.prompt).fitness, score=plan.fitness)

        def retrieve(batch: pd.DataFrame) -> list[dict[str, object]]:
            return [{"knowledge": retriever.retrieve(post, fitness).to_dict("records")} for post in batch.hate_speech]

        generate(retrieve, self._posts, out, label="retrieving")

    def _guide(self, out: Path) -> None:
        plan, seed = self.settings.guide, self.seed
        pairs = {split: self.corpora.counter_pairs(split, "guide") for split in ("train", "dev")}
        train, dev = (
            counter_examples(pairs[split], self.corpora.asides(split, "guide"), count, seed)
            for split, count in (("train", plan.examples), ("dev", 2 * plan.dev_examples))
        )
        failures = decoder_failures(pairs["train"], plan.failures_model, plan.failures, seed)
        train_classifier(pd.concat([train, failures], ignore_index=True), dev, LABELS, plan, seed, out)

    def _langevin(self, writer: LanguageModel, guide: Classifier, screen: Classifier) -> System:
        models = Models(writer, load_reverse(self.run.need("reverse")), guide)
        return sampler(models, self.settings.energy, self.settings.langevin, self.settings.search, screen)

    def _search(self, writer: LanguageModel, guide: Classifier, screen: Classifier) -> System:
        return search_system(writer, guide, self.settings.search, screen)

    def _decode(self, solver: Callable[..., System], out: Path) -> None:
        plan = self.settings.raucg
        writer = LanguageModel(plan.model, plan.prompt).with_examples(plan.examples)
        system = solver(writer, self._classifier("guide"), self._classifier("screen"))
        generate(system, read_rows(self.run.need("evidence")), out, batch_size=plan.batch_size, seed=self.seed)

    def _tune(self, plan: Tuning, out: Path) -> None:
        train, dev = (self.baselines.pairs("raucg", split) for split in ("train", "dev"))
        tune(new_writer(plan, self.seed), TUNED_PROMPTS["raucg"], train, dev, plan, self.seed, out)

    def _continue(self, name: str, out: Path) -> None:
        system, size = self.baselines.system("raucg", name), self.settings.baselines.generation.batch_size
        generate(system, self._posts, out, batch_size=size, seed=self.seed)

    def _rows(self, split: str, limit: int = 0) -> pd.DataFrame:
        return first_rows(self.corpora.hippro_posts(split), limit)

    def _first_prefix(self, out: Path) -> None:
        plan = self.settings.hippro
        train = self._rows("train", plan.train_rows)
        sizes = plan.prefix_tokens, plan.max_input_tokens, plan.max_reply_tokens
        shape = plan.model_dump(include={"hierarchy", "encoder_prefix"})
        model = new_prefix(plan.model, *sizes, train, self.seed, labels=self.corpora.labels, **shape)
        train_prefix(model, train, self._rows("dev"), plan.strategy, self.seed, out)

    def _second_prefix(self, out: Path) -> None:
        plan, model = self.settings.hippro, stacked_prefix(self.run.need("prefix-strategy"))
        rows = with_rare_pairs(self._rows("train", plan.train_rows), plan.pair_rows)
        train_prefix(model, rows, self._rows("dev"), plan.emotion, self.seed, out)

    def _rejected(self, out: Path) -> None:
        plan, model = self.settings.hippro, Prefixed.load(self.run.need("prefix-emotion"))
        write_rejected(model, self._rows("train", plan.preference_rows), self._rows("dev", plan.orpo.dev_examples), out)

    def _prefer(self, train: Callable[..., None], plan: str, out: Path) -> None:
        model, pairs = Prefixed.load(self.run.need("prefix-emotion")), read_rows(self.run.need("rejected"))
        train(model, pairs, plan=getattr(self.settings.hippro, plan), seed=self.seed, folder=out)

    def _answer(self, weights: str, out: Path) -> None:
        rules, test = self.settings.hippro.generation, self._rows("test", self.settings.hippro.test_rows)
        generate(replier(Prefixed.load(self.run.need(weights)), rules), test, out, batch_size=rules.batch_size)
