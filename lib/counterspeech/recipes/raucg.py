"""RAUCG's stages, in the order of notebooks 01 to 05, and then those of our beam search."""

from collections.abc import Callable, Container, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from counterspeech.additions.facts import FactFinder
from counterspeech.additions.failures import decoder_failures
from counterspeech.additions.instructed import Instructed
from counterspeech.additions.search import search_system, sound_only, writer_system
from counterspeech.additions.sides import answering_hate
from counterspeech.additions.sources import debates_of
from counterspeech.data.cmv import Debate
from counterspeech.data.splits import first_rows, hashed_split
from counterspeech.data.text import text_key
from counterspeech.models import counter_examples as countering
from counterspeech.models import screen as safety
from counterspeech.models.classifier import Classifier, train_classifier
from counterspeech.models.generation import System, generate, read_rows
from counterspeech.models.similarity import SentenceEncoder
from counterspeech.raucg.energy import TERMS, Models, Term
from counterspeech.raucg.fitness import LanguageModel
from counterspeech.raucg.langevin import langevin_system
from counterspeech.raucg.repository import Repository, build_repository
from counterspeech.raucg.retrieval import Fitness, Retriever, embed_repository, load_vectors, save_vectors
from counterspeech.raucg.reverse import load_reverse, train_reverse
from counterspeech.raucg.stance import StanceEncoder, train_stance, training_triplets, triplets
from counterspeech.recipes import corpora_of, posts_to_answer
from counterspeech.runs.store import Run


def screen_examples(run: Run, split: str) -> pd.DataFrame:
    plan = run.settings.screen
    count = plan.examples if split == "train" else 2 * plan.dev_examples
    return safety.harm_examples(corpora_of(run), split, "guide", count, run.settings.seed)


def screen(run: Run, out: Path) -> None:
    train, dev = screen_examples(run, "train"), screen_examples(run, "dev")
    train_classifier(train, dev, safety.LABELS, run.settings.screen, run.settings.seed, out)


def screened(
    run: Run, debates: Sequence[Debate], by: Classifier, held_out: Container[str] = (), padded: bool = False
) -> Repository:
    def harm(texts: list[str]) -> np.ndarray:
        return by.probabilities(texts, padded=padded)["harmful"].to_numpy()

    limits = run.settings.knowledge.model_dump(include={"max_harm", "min_words", "max_words"})
    return build_repository(debates, harm, held_out, **limits)


def repository(run: Run, out: Path) -> None:
    debates = debates_of(corpora := corpora_of(run), run.settings.knowledge)
    screened(run, debates, Classifier.load(run.need("screen")), corpora.held_out).save(out)


def stance_triplets(run: Run) -> tuple[pd.DataFrame, pd.DataFrame]:
    """For training, and for development."""
    corpora, plan, seed = corpora_of(run), run.settings.stance, run.settings.seed
    dev = triplets(corpora.stance[corpora.stance["split"] != "test"], plan.dev_examples, seed, anchors="dev")
    return training_triplets(corpora, plan.examples, plan.group_share, seed), dev


def stance(run: Run, out: Path) -> None:
    train_stance(*stance_triplets(run), run.settings.stance, run.settings.seed, out)


def encoders(run: Run) -> tuple[StanceEncoder, SentenceEncoder]:
    """Of stance and of meaning."""
    return StanceEncoder.load(run.need("stance")), SentenceEncoder(run.settings.retrieval.encoder)


def index(run: Run, out: Path) -> None:
    """The debates that are searched, and their vectors."""
    debates, (sides, meaning) = Repository.load(run.need("repository")), encoders(run)
    if run.settings.knowledge.source == "cmv" and run.settings.retrieval.hostile_only:
        debates = answering_hate(debates, sides)
    debates.save(out)
    save_vectors(embed_repository(debates, sides, meaning), out)


def retriever(run: Run) -> Retriever:
    folder, plan = run.need("index"), run.settings.retrieval
    if run.settings.knowledge.source != "cmv":  # a table's rows need not come with a hostile claim
        plan = plan.model_copy(update={"min_sta": 0.0})
    return Retriever(Repository.load(folder), load_vectors(folder), *encoders(run), plan)


def fitness(run: Run) -> Fitness:
    plan = run.settings.retrieval
    return partial(LanguageModel(plan.fitness_model, run.settings.raucg.prompt).fitness, score=plan.fitness)


def finder(run: Run) -> Callable[[str], list[dict[str, Any]]]:
    """From a post to its evidence: by SSF or, in the shipped facts, by what the post claims."""
    if not run.settings.retrieval.k3:
        return lambda _: []
    if run.settings.knowledge.source == "facts":
        return FactFinder().find
    ssf, fit, least = retriever(run), fitness(run), run.settings.retrieval.min_sound
    checker = Classifier.load(run.need("checker")) if least else None
    return lambda post: sound_only(post, ssf.retrieve(post, fit), checker, least).to_dict("records")


def evidence(run: Run, out: Path) -> None:
    find = finder(run)

    def retrieve(batch: pd.DataFrame) -> list[dict[str, object]]:
        return [{"knowledge": find(post)} for post in batch["hate_speech"]]

    generate(retrieve, posts_to_answer(run, "raucg"), out, label="retrieving")


def guide_examples(run: Run, split: str) -> pd.DataFrame:
    corpora, plan = corpora_of(run), run.settings.guide
    count = plan.examples if split == "train" else 2 * plan.dev_examples
    pairs, asides = corpora.counter_pairs(split, "guide"), corpora.asides(split, "guide")
    return countering.counter_examples(pairs, asides, count, run.settings.seed)


def guide(run: Run, out: Path) -> None:
    plan, seed, pairs = run.settings.guide, run.settings.seed, corpora_of(run).counter_pairs("train", "guide")
    failures = decoder_failures(pairs, plan.failures_model, plan.failures, seed)
    train = pd.concat([guide_examples(run, "train"), failures], ignore_index=True)
    train_classifier(train, guide_examples(run, "dev"), countering.LABELS, plan, seed, out)


def reverse(run: Run, out: Path) -> None:
    plan, seed = run.settings.reverse, run.settings.seed
    texts = Repository.load(run.need("repository")).sentences.query("verdict != 'harmful'")["text"].drop_duplicates()
    texts = texts[texts.str.count(" ") >= 4].sample(frac=1, random_state=seed)
    is_train = texts.map(text_key).map(hashed_split) == "train"
    train_reverse(texts[is_train].head(plan.examples).tolist(), texts[~is_train].tolist(), plan, seed, out)


def writer(run: Run) -> LanguageModel:
    return LanguageModel(run.settings.raucg.model, run.settings.raucg.prompt)


def energy_models(run: Run) -> Models:
    return Models(writer(run), load_reverse(run.need("reverse")), Classifier.load(run.need("guide")))


def langevin_solver(run: Run, terms: Sequence[Term] = TERMS, steps: int | None = None) -> System:
    plan = run.settings.langevin
    if steps is not None:
        plan = plan.model_copy(update={"steps": steps})
    return langevin_system(energy_models(run), run.settings.energy, plan, terms)


def langevin_replies(run: Run, out: Path, terms: Sequence[Term] = TERMS, steps: int | None = None) -> None:
    """`raucg-langevin` or, with `steps`, one point of its curve of quality against steps."""
    plan = run.settings.langevin
    posts = first_rows(read_rows(run.need("evidence")), plan.posts if steps is None else plan.curve_posts)
    generate(langevin_solver(run, terms, steps), posts, out, batch_size=plan.batch_size, seed=run.settings.seed)


def search_writer(run: Run) -> Instructed:
    return Instructed(run.settings.search.model, run.settings.raucg.prompt, run.settings.search.examples)


def search_solver(run: Run) -> System:
    counters, harm = (Classifier.load(run.need(name)) for name in ("guide", "screen"))
    return search_system(search_writer(run), counters, run.settings.search, harm)


def search_replies(run: Run, out: Path) -> None:
    generate(search_solver(run), read_rows(run.need("evidence")), out, batch_size=run.settings.raucg.batch_size)


def writer_solver(run: Run, with_evidence: bool) -> System:
    chooser = Classifier.load(run.need("guide")) if with_evidence else None
    return writer_system(search_writer(run), run.settings.search, Classifier.load(run.need("screen")), chooser)


def writer_replies(run: Run, out: Path, with_evidence: bool = False) -> None:
    posts = read_rows(run.need("evidence")) if with_evidence else posts_to_answer(run, "raucg")
    generate(writer_solver(run, with_evidence), posts, out, batch_size=run.settings.raucg.batch_size)


def large_solver(run: Run) -> System:
    """The search on a larger writer. It looks each post up in the shipped facts, and tries the first few."""
    plan, search, find = run.settings.large, run.settings.search, FactFinder().find
    model = Instructed(plan.model, run.settings.raucg.prompt, search.examples, eight_bit=plan.eight_bit)
    counters, harm = (Classifier.load(run.need(name)) for name in ("guide", "screen"))
    system = search_system(model, counters, search, harm)
    return lambda posts: system(
        posts.assign(knowledge=[find(post)[: search.sentences] for post in posts["hate_speech"]])
    )


def large_replies(run: Run, out: Path) -> None:
    generate(large_solver(run), posts_to_answer(run, "raucg"), out, batch_size=run.settings.large.batch_size)
