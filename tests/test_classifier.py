import json
import math
import shutil

import numpy as np
import pandas as pd
import pytest

from counterspeech.data.statements import KIND, about_groups
from counterspeech.data.text import text_key
from counterspeech.errors import UserError
from counterspeech.models import cards, training
from counterspeech.models.classifier import Classifier, calibrate, shares, train_classifier
from counterspeech.settings import load_settings

PLAN = load_settings("demo").screen.model_copy(
    update={"epochs": 2.0, "checks": 2, "learning_rate": 0.003, "batch_size": 8}
)
LABELS = ["women", "immigrants"]


@pytest.fixture(scope="module")
def examples():
    rows = about_groups(KIND).query("target in @LABELS").sample(96, random_state=0, ignore_index=True)
    return pd.DataFrame({"text": rows["text"], "label": rows["target"], "key": rows["text"].map(text_key)})


@pytest.fixture(scope="module")
def folder(examples, tmp_path_factory):
    train_classifier(examples[:64], examples[64:], LABELS, PLAN, 0, folder := tmp_path_factory.mktemp("classifier"))
    return folder


def test_it_learns_and_reloads(examples, folder):
    assert cards.correct(Classifier.load(folder).predict(examples[64:])).mean() > 0.9
    assert set((folder / "trained_on.txt").read_text().split()) == set(examples["key"][:64])


def test_one_encoder_answers_two_questions_with_some_answers_missing(examples, tmp_path):
    asks = examples.index % 2 == 0
    rows = examples.assign(text=examples["text"] + np.where(asks, " Is that so?", ""), form=np.where(asks, "q", "s"))
    rows.loc[rows.index % 3 == 0, "form"] = ""
    plan = PLAN.model_copy(update={"epochs": 6.0})
    train_classifier(rows[:64], rows[64:], {"form": ["q", "s"], "label": LABELS}, plan, 0, tmp_path)
    classifier = Classifier.load(tmp_path)
    assert (classifier.predict(rows[64:], "form")["predicted"] == np.where(asks[64:], "q", "s")).mean() > 0.9
    assert cards.correct(classifier.predict(rows[64:])).mean() > 0.9
    assert classifier.probabilities(["Hello."]).sum(axis=1)[0] == pytest.approx(2)


def test_a_question_that_no_row_answers_leaves_the_others_to_learn(examples, tmp_path):
    rows = examples.assign(form="")
    train_classifier(rows[:64], rows[64:], {"form": ["q", "s"], "label": LABELS}, PLAN, 0, tmp_path)
    assert cards.correct(Classifier.load(tmp_path).predict(rows[64:])).mean() > 0.9
    assert json.loads((tmp_path / "adapter.json").read_text())["temperature"][0] == 1


def test_an_answer_is_a_label_a_share_or_nothing():
    assert [shares(answer, ["no", "yes"]) for answer in ("yes", 0.25, "")] == [[0, 1], [0.75, 0.25], [0, 0]]
    with pytest.raises(UserError, match="Unknown label 'maybe'"):
        shares("maybe", ["no", "yes"])


def test_strictness_multiplies_the_odds_of_the_first_label(examples, folder, tmp_path):
    train_classifier(examples[:64], examples[64:], LABELS, PLAN, 0, tmp_path, strictness=3)
    plain, strict = (Classifier.load(one).probabilities(["People are people.", "No."]) for one in (folder, tmp_path))
    ratio = (strict["women"] / strict["immigrants"]) / (plain["women"] / plain["immigrants"])
    assert ratio.tolist() == pytest.approx([3, 3], rel=0.01)


def test_batch_size_and_order_change_no_probability(examples, folder):
    classifier, texts = Classifier.load(folder), [*examples["text"], "", "word " * 2000]
    together = classifier.probabilities(texts).to_numpy()
    assert together == pytest.approx(classifier.probabilities(texts[::-1], batch_size=1).to_numpy()[::-1], abs=1e-5)


def test_padding_changes_no_logit(folder):
    classifier = Classifier.load(folder).cpu().float()
    rows = classifier.encode(["Why?", "A much longer reply than that one."], ["A post.", "Another, longer post."])
    alone, padded = (classifier(**classifier.collate(batch))["logits"][0] for batch in (rows[:1], rows))
    assert alone.tolist() == pytest.approx(padded.tolist(), abs=1e-4)


def test_a_separator_in_a_text_stays_text(folder):
    classifier = Classifier.load(folder)
    assert classifier.encode(["a [SEP] b"], ["c [SEP] d"])[0]["input_ids"].count(classifier.eos) == 2


def test_interrupted_training_ends_with_the_same_weights(examples, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    step_end, steps = training.Keeper.on_step_end, []

    def dies_once(self, args, state, control, **more):
        steps.append(state.global_step)
        if steps == list(range(1, 12)):
            raise KeyboardInterrupt
        step_end(self, args, state, control, **more)

    monkeypatch.setattr(training.Keeper, "on_step_end", dies_once)
    with pytest.raises(KeyboardInterrupt):
        train_classifier(examples[:64], examples[64:], LABELS, PLAN, 0, tmp_path)
    train_classifier(examples[:64], examples[64:], LABELS, PLAN, 0, tmp_path)
    assert steps == [*range(1, 12), *range(11, 17)]
    for name in ("adapter.safetensors", "history.csv"):
        assert (tmp_path / name).read_bytes() == (folder / name).read_bytes()


def test_training_stops_early_and_keeps_the_best_weights(examples, tmp_path):
    opposite = examples[:32].assign(label=examples["label"][:32].map({"women": "immigrants", "immigrants": "women"}))
    plan = PLAN.model_copy(update={"epochs": 10.0, "checks": 10})
    train_classifier(examples[:32], opposite, LABELS, plan, 0, tmp_path)
    history = pd.read_csv(tmp_path / "history.csv")
    assert len(history) == history["dev_loss"].idxmin() + 3 < 10
    odds = Classifier.load(tmp_path).probabilities(opposite["text"])
    loss = -np.mean([math.log(odds[label][row]) for row, label in enumerate(opposite["label"])])
    assert np.abs(history["dev_loss"] - loss).idxmin() == history["dev_loss"].idxmin()


def test_foreign_or_corrupt_weights_are_refused(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    description = json.loads((tmp_path / "adapter.json").read_text())
    (tmp_path / "adapter.json").write_text(json.dumps(description | {"model": "distilbert/distilgpt2"}))
    with pytest.raises(UserError, match="trained for another model"):
        Classifier.load(tmp_path)
    (tmp_path / "adapter.safetensors").write_bytes(b"damaged")
    with pytest.raises(UserError, match="corrupt"):
        Classifier.load(tmp_path)


def test_every_example_is_laid_out_once_an_epoch():
    order = training.lay_out([n % 7 for n in range(64)], PLAN, 0)
    assert sorted(order[:64]) == sorted(order[64:]) == list(range(64))
    assert order[:64] != order[64:]


def test_calibration_by_hand():
    found = calibrate(np.array([[0.0, 2 * math.log(3)]] * 4), np.eye(2)[[1, 1, 1, 0]])
    assert (found["temperature"], found["accuracy"]) == pytest.approx((2, 0.75), abs=1e-3)
    table = pd.DataFrame({"label": list("aaab"), "predicted": list("aaba"), "confidence": [0.95, 0.65, 0.65, 1.0]})
    assert cards.calibration_error(table) == pytest.approx((0.975 - 0.5) / 2 + (0.65 - 0.5) / 2)
    assert cards.confusion(table, ["a", "b", "c"]).to_numpy().tolist() == [[2, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert cards.rate([True] * 10)["low"] == pytest.approx(10 / (10 + 1.96**2), abs=1e-4)
