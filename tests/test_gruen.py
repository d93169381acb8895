import math

import numpy as np
import pytest
import torch

from counterspeech.evaluation import gruen
from counterspeech.evaluation.gruen import gruen_parts, likelihood, redundancy
from counterspeech.models.loading import load_model, load_tokenizer

BERT, MINILM = "google-bert/bert-base-cased", "sentence-transformers/all-MiniLM-L6-v2"
FLUENT = "Most migrants work hard and pay their taxes."
SHUFFLED = "their and Most taxes. hard pay work migrants"
REPLIES = {
    "fluent": FLUENT,
    "shuffled": SHUFFLED,
    "focused": f"{FLUENT} Our economy would be poorer without immigration.",
    "straying": f"{FLUENT} Saturn has dozens of icy moons.",
    "repeated": f"{FLUENT} {FLUENT}",
    "looping": f"{FLUENT} " * 222,
    "one word": "No.",
    "emoji": "😀 🎉",
    "empty": " ",
    "russian": "Все люди рождаются свободными.",
}


def nine_in_ten(texts):
    """The same for every sentence, so that differences come from the other parts."""
    assert len(set(texts)) == len(texts)
    return np.full(len(texts), 0.9)


@pytest.fixture(scope="module")
def parts():
    return gruen_parts(list(REPLIES.values()), BERT, nine_in_ten, MINILM).set_axis(list(REPLIES))


def test_likelihood_follows_from_the_models_own_loss():
    model, expected = load_model(BERT, "AutoModelForMaskedLM", dtype=torch.float32), []
    for ids in load_tokenizer(BERT)([FLUENT, SHUFFLED])["input_ids"]:
        inputs, labels = torch.tensor([[ids], [[-100, *ids[1:-1], -100]]], device=model.device)
        expected.append(math.exp((1 - math.exp(model(inputs, labels=labels).loss)) / 2))
    assert likelihood([FLUENT, SHUFFLED, ""], BERT) == pytest.approx([*expected, 0], abs=0.02)


def test_fluent_text_beats_shuffled_words_on_likelihood_alone(parts):
    assert parts.gruen["fluent"] > 0.75
    assert parts.gruen["shuffled"] < parts.gruen["fluent"] - 0.15


def test_acceptance_is_half_of_grammaticality_and_other_rows_change_nothing(parts):
    alone = gruen_parts([FLUENT], BERT, lambda texts: np.array([0.1]), MINILM)
    assert alone.grammaticality[0] == pytest.approx(parts.grammaticality["fluent"] - 0.4, abs=0.002)


def test_focus_fires_on_a_change_of_subject(parts):
    assert parts.focus[parts.focus != 0].to_dict() == {"straying": -0.1}
    assert parts.gruen["straying"] == pytest.approx(parts.grammaticality["straying"] - 0.1)


def test_repetition_lowers_the_score_as_far_as_zero(parts):
    assert parts.gruen["repeated"] == pytest.approx(parts.gruen["fluent"] - 0.4)
    assert parts.loc["looping", ["redundancy", "gruen"]].tolist() == [-1, 0]


def test_a_reply_without_a_sentence_scores_zero(parts):
    assert not parts.loc[["one word", "emoji", "empty"]].to_numpy().any()
    assert parts.gruen.between(0, 1).all()
    assert gruen_parts([], BERT, nine_in_ten, MINILM).shape == (0, 4)


@pytest.mark.parametrize(
    ("reply", "flags"),
    [
        ("People deserve respect. Nobody chooses where they are born.", 0),
        ("That is false. I know that is FALSE!", 4),  # containment
        ("No. No one says so.", 0),
        ("No. No.", 4),
        ("We are here. We are there.", 0),  # both under five words
        ("They pay their taxes here. They pay many bills here.", 1),  # edit distance
        ("Extraordinary people do so much. So much do people unquestionably, extraordinary.", 1),  # shared words
        ("They work hard for us all. They work hard for us too.", 4),
        ("Misunderstandings notwithstanding, go. Misunderstandings notwithstanding, we do it.", 2),  # characters, edits
    ],
)
def test_redundancy_by_hand(reply, flags):
    assert redundancy(reply) == pytest.approx(-0.1 * flags)


def test_comparisons_grow_in_step_with_the_sentences(monkeypatch):
    compared = []
    monkeypatch.setattr(gruen, "_flags", lambda *pair: compared.append(pair) or 0)
    redundancy(" ".join(f"Item {number}." for number in range(1000)))
    assert 1000 < len(compared) <= 20 * 1000


@pytest.mark.parametrize("answer", [[3.2], [math.nan], [[0.1, 0.9]]])
def test_acceptability_must_be_a_probability(answer):
    with pytest.raises(ValueError, match="one probability"):
        gruen_parts([FLUENT], BERT, lambda texts: np.array(answer), MINILM)
