"""Notebook 09's stages: the judges, the checker, and the checks of them. A check saves its verdicts as `FOUND`."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from counterspeech.baselines.controls import CONSTANT
from counterspeech.data.readings import QUESTIONS
from counterspeech.evaluation import trust
from counterspeech.evaluation.judges import LABELS, STRICTNESS, judge_examples, recipe
from counterspeech.evaluation.llm_judge import LLM_METRICS
from counterspeech.evaluation.metrics import WITHOUT_CORPORA, soundness
from counterspeech.evaluation.scoring import Scorer
from counterspeech.files import write_frame
from counterspeech.models.classifier import Classifier, train_classifier
from counterspeech.recipes import corpora_of
from counterspeech.runs.stages import CARDS
from counterspeech.runs.store import Run

FOUND = "predictions.json"
ROW = ["source", "hate_speech", "reply"]  # what tells one rated reply from another
# stage -> its metrics. They are apart so that a new judge does not make the others score again.
RATED = {
    "rated-sound": QUESTIONS,
    "rated-sroc": ("sroc",),
    "rated-others": (
        *("rouge1", "rouge2", "rougeL", "meteor", "bertscore", "cosim"),
        *("tc", "toxicity", "relevance", "gruen", "echo"),
    ),
}


def train_judge(name: str, run: Run, out: Path) -> None:
    """The recipe of the stage `judge-<name>`, or of the `checker`, which may select replies and never scores them."""
    plan, train, dev = recipe(name, corpora := corpora_of(run), run.settings)
    labels = corpora.labels if name == "attributes" else LABELS[name]
    train_classifier(train, dev, labels, plan, run.settings.seed, out, STRICTNESS.get(name, 1))


def card(name: str, run: Run, out: Path) -> None:
    """One judge's verdicts on its own kind of examples, from the test part."""
    corpora, settings = corpora_of(run), run.settings
    examples = judge_examples(name, corpora, "test", settings.judges.test_examples, settings.seed)
    judge = Classifier.load(run.need(f"judge-{CARDS[name]}", quiet=True))
    write_frame(out / FOUND, judge.predict(examples, name if name in corpora.labels else "label"))


def check_sroc(run: Run, out: Path) -> None:
    corpora, settings = corpora_of(run), run.settings
    examples = trust.sroc_checks(corpora, CONSTANT, settings.judges.test_examples, settings.seed)
    write_frame(out / FOUND, Classifier.load(run.need("judge-sroc", quiet=True)).predict(examples))


def score_controls(run: Run, out: Path) -> None:
    """The run's metrics, but for `novelty` and the LLM judge's, on a human reply and the controls."""
    corpora, scorer = corpora_of(run), Scorer(run)
    posts = trust.control_posts(corpora, run.settings.metrics.control_posts)
    controls = trust.control_replies(posts, corpora.asides("test"), CONSTANT, run.settings.seed)
    # With the human reply as the evidence, retention shows how much of it each control keeps.
    controls["evidence"] = controls["id"].map(posts.set_index("id")["reply"])
    every = set(WITHOUT_CORPORA) - set(LLM_METRICS)
    scores = scorer.scores(controls, scorer.choose(controls, among=every & set(run.settings.run.metrics) or every))
    write_frame(out / FOUND, controls[["system", "reply"]].join(scores))


def check_soundness(weights: str, run: Run, out: Path) -> None:
    """The controls and the labelled test replies, with the probabilities of the stage `weights` as `p_<question>`."""
    corpora, settings = corpora_of(run), run.settings
    table = trust.sound_checks(corpora, CONSTANT, settings.judges.checked_posts, settings.seed)
    model = Classifier.load(run.need(weights, quiet=True))
    found = soundness(model.probabilities, table["reply"].tolist(), table["hate_speech"].tolist())
    write_frame(out / FOUND, table.join(found.add_prefix("p_")))


def _score(chasm: pd.DataFrame, others: pd.DataFrame, metrics: Sequence[str], run: Run, out: Path) -> None:
    table = pd.concat([chasm.assign(source="CHASM"), others.assign(source="Zubiaga")], ignore_index=True)
    scores = Scorer(run).scores(table, metrics)
    write_frame(out / FOUND, table[[*ROW, "good"]].join(scores))


def score_rated(metrics: Sequence[str], run: Run, out: Path) -> None:
    """Score every reply that people rated."""
    corpora = corpora_of(run)
    _score(trust.chasm_replies(corpora), trust.rated_replies(corpora)[0], metrics, run, out)


def ask_llm(run: Run, out: Path) -> None:
    """The LLM judge is slow, so it rates `metrics.llm_rows` replies from each set of ratings."""
    corpora, count = corpora_of(run), run.settings.metrics.llm_rows
    tables = trust.chasm_replies(corpora), trust.rated_replies(corpora)[2]
    chasm, others = (rows.sample(frac=1, random_state=run.settings.seed).head(count) for rows in tables)
    _score(chasm, others, LLM_METRICS, run, out)
