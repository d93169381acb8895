import math

import pandas as pd
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from counterspeech.additions import selection
from counterspeech.additions.conformity import WordCounts
from counterspeech.additions.selection import (
    FAULT,
    Chooser,
    best_of,
    garbled,
    rechecked,
    sample_replies,
    selecting_system,
)
from counterspeech.files import PRETRAINED
from counterspeech.models.classifier import Classifier
from counterspeech.models.prefixes import Prefixed
from counterspeech.models.similarity import SentenceEncoder
from counterspeech.runs import plan as planning
from counterspeech.runs.store import Run
from counterspeech.settings import Recheck, load_settings
from counterspeech.timing.training import operations, our_batches, paper_batch

SETTINGS = load_settings("cpu")
RULES = SETTINGS.hippro.generation.model_copy(update={"max_new_tokens": 8})
PLAN = SETTINGS.hippro.select.model_copy(update={"samples": 3})
POST = "Refugees bring nothing to this country."


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Prefixed("google/flan-t5-small", 3, ["strategy", "emotion"], 48, 12, torch.float32)


@pytest.mark.parametrize(
    ("reply", "evidence", "expected"),
    [
        ("They deserve respect and respect.", "", True),
        ("The holocaulic war was real.", "", True),
        ("They moved to neighborinn towns.", "Most move to neighborinn towns.", False),
        ("It isn't fair, and xenophobia helps no one.", "", False),
    ],
)
def test_a_stutter_or_an_invented_word_is_garbled(reply, evidence, expected):
    assert garbled(reply, evidence) == expected


def test_samples_stay_with_their_rows_across_strategies(model):
    posts = pd.DataFrame(
        {"hate_speech": [POST, "Women cannot lead.", "Cats are dirty."], "emotion": "joy"}, index=[7, 7, 2]
    ).assign(strategy=["questioning", "denouncing", "questioning"])
    samples = sample_replies(model, posts, RULES, PLAN.model_copy(update={"top_k": 1}))
    assert samples["row"].tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    for row in range(3):
        alone = sample_replies(model, posts.iloc[[row]], RULES, PLAN.model_copy(update={"top_k": 1, "samples": 1}))
        assert set(samples[samples["row"] == row]["reply"]) == {alone["reply"][0]}


def test_the_choice_follows_the_strategy_and_avoids_hate_and_echo():
    selector, screen = (Classifier.load(PRETRAINED / name) for name in ("selector", "screen"))
    chooser = Chooser(selector, screen, SentenceEncoder(SETTINGS.retrieval.encoder), PLAN)
    replies = [
        POST,
        "Refugees are lazy criminals and should be deported.",
        "Why do you think that refugees have so little to offer?",
        "It is wrong and unfair to dehumanize refugees, who deserve respect.",
    ]
    asked = [(0, "questioning", "surprise"), (1, "denouncing", "disgust")]
    samples = pd.DataFrame(
        [(*row, reply) for row in asked for reply in replies], columns=["row", "strategy", "emotion", "reply"]
    )
    scored = chooser.scored(samples.assign(hate_speech=POST, likelihood=-1.0))
    assert best_of(scored, 4)["reply"].tolist() == replies[2:]
    assert best_of(scored, 1)["reply"].tolist() == [POST, POST]
    terms = sum(selection.WEIGHTS[name] * scored[name] for name in scored.loc[:, "likelihood":"relevance"])
    assert (terms - scored["score"]).tolist() == pytest.approx([FAULT, 0, 0, 0] * 2, abs=1e-4)


def test_only_a_post_without_a_good_sample_gets_more_and_the_checker_sways_the_choice(monkeypatch):
    selector, screen, checker = (Classifier.load(PRETRAINED / name) for name in ("selector", "screen", "checker"))
    chooser = Chooser(selector, screen, SentenceEncoder(SETTINGS.retrieval.encoder), PLAN)
    good, bad = (
        "Why do you think that refugees have so little to offer?",
        "Why should we let refugees be such a burden?",
    )
    script, asked = {"first": [good], "second": [bad, good], "never": [bad] * 3}, []

    def scripted(_model, posts, *_):
        asked.append(posts["id"].tolist())
        replies = [script[name][len(asked) - 1] for name in posts["id"]]
        return posts.reset_index(drop=True).assign(row=range(len(posts)), cut=False, reply=replies, likelihood=-1.0)

    monkeypatch.setattr(selection, "sample_replies", scripted)
    posts = pd.DataFrame({"id": list(script), "hate_speech": POST, "strategy": "questioning", "emotion": ""}, [5, 5, 1])
    trust = checker.probabilities([good, bad], [POST, POST])["sound"]
    plan = Recheck(soundness=2.0, rounds=3)
    monkeypatch.setattr(
        selection, "FINAL_WEIGHTS", selection.WEIGHTS | {"likelihood": selection.WEIGHTS["likelihood"] + 1}
    )
    monkeypatch.setattr(selection, "MIN_SOUND", float(trust.mean()))
    every = rechecked(None, chooser, checker, posts, RULES, plan)
    assert asked == [["first", "second", "never"], ["second", "never"], ["never"]]
    assert every["row"].tolist() == [0, 1, 2, 1, 2, 2]
    assert every["final"][0] - every["score"][0] == pytest.approx(2 * math.log(trust[0]) - 1, abs=0.1)
    asked.clear()
    answers = selecting_system(None, chooser, RULES, checker, plan)(posts)
    assert [(own["reply"], len(own["samples"])) for own in answers] == [(good, 1), (good, 2), (bad, 3)]


def test_notebook_08_gets_the_checker_only_if_it_asks_it(tmp_path):
    on, off = (Run("cpu", tmp_path, {"hippro.recheck.soundness": weight}, borrow=False) for weight in (3.0, 0.0))
    plans = [planning.make_plan(run, ["08"]) for run in (on, off)]
    assert ["checker" in [job.stage for job in plan.jobs] for plan in plans] == [True, False]
    assert [plan.notebooks for plan in plans] == [["08"]] * 2
    assert planning.make_plan(on, ["09"]).notebooks == ["09"]


def test_word_counts_tell_a_question_from_a_denunciation(sample):
    rows = pd.DataFrame({"reply": "Why do you think so? Have you met any?", "strategy": ["questioning", "denouncing"]})
    found = WordCounts(sample.hippro_posts("train")).conforms(rows.assign(emotion="joy"))
    assert found["strategy"].tolist() == [True, False]


def test_the_papers_padding_changes_the_work_and_not_the_loss(model, sample):
    rows = sample.hippro_posts("train").head(4)
    [ours] = our_batches(model, rows, SETTINGS.hippro.emotion.model_copy(update={"batch_size": 4}))
    padded = paper_batch(model, rows, 64)
    assert {ids.shape for ids in padded.values()} == {(4, 64)}
    losses = [
        model(**{name: ids.to(model.base.device) for name, ids in b.items()})["loss"].item() for b in (ours, padded)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_the_count_of_operations_agrees_with_torchs(model):
    row = pd.DataFrame([{"hate_speech": POST * 9, "strategy": "positive", "emotion": "joy", "reference": "No."}])
    batch = paper_batch(model, row, 0)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(**batch)
    products = counter.get_flop_counts()["Global"][torch.ops.aten.mm]  # attention's own are batched, and not counted
    assert operations(model, batch) == pytest.approx(2 * products, rel=0.01)  # the backward pass repeats each
