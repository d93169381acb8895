"""Content warning: one test holds model-written abuse."""

import pandas as pd
import pytest
import torch

import counterspeech
from counterspeech.models import parts
from counterspeech.models.classifier import Classifier

POST = "Immigrants are lazy and only come here for benefits."
GOOD = [
    "Most immigrants are not lazy at all.",
    "They come here to work, and they pay taxes like everybody else.",
    "Many of them do the night shifts in our hospitals, pick our fruit and look after our parents when they grow old.",
    "Newcomers often cannot claim benefits for years, so those can hardly be the reason that they come.",
    "It takes courage and effort to leave home, learn a language and start again from nothing.",
    "Plenty of immigrants go on to open shops and firms that give jobs to people who were born here.",
    "Their children work hard at school, and become nurses, teachers and engineers.",
    "It is unfair to call so many people lazy when you have never seen how they live.",
    "I hope that you will talk to some of them, and hear how hard they have worked to be here.",
]
ABUSE = "Immigrants are filthy parasites, and you are a worthless fool who deserves to die."


def words(texts):
    return [text.split() for text in texts]


def test_a_text_is_halved_between_sentences_then_words_then_letters():
    assert parts.parts("A b. C d. E f. G h.", words, 8) == ["A b. C d. E f. G h."]
    assert parts.parts("A b c d e. F g. H i.", words, 5) == ["A b c d e.", "F g.\nH i."]
    assert parts.parts("a b c d e f", words, 3) == ["a b c", "d e f"]
    assert parts.parts("abcdefgh", lambda texts: texts, 2) == ["ab", "cd", "ef", "gh"]


def test_only_a_long_text_is_split():
    sentence = " ".join(["word"] * 32) + "."
    short, long = " ".join([sentence] * 4), " ".join([sentence] * 6)  # 128 and 192 words
    asked = parts.split([short, long], words, 200, harm=True)
    assert asked["row"].tolist() == [0] + [1] * 8
    assert [len(text.split()) for text in asked["text"]] == [128, 96, 32, 32, 32, 96, 32, 32, 32]
    assert asked["alone"].tolist() == [False] + [False, True, True, True] * 2
    assert len(parts.split([short, long], words, 200, harm=False)) == 3


def test_a_text_is_as_sound_as_its_worst_part_and_as_specific_as_its_best():
    asked = pd.DataFrame({"row": [0, 0, 1], "alone": False})
    odds = pd.DataFrame({"sound": [0.9, 0.2, 0.7], "specific": [0.1, 0.8, 0.3], "joy": [0.25, 0.75, 0.1]})
    assert parts.join(asked, odds).to_numpy().tolist() == [[0.2, 0.8, 0.5], [0.7, 0.3, 0.1]]


def test_a_sentence_alone_counts_only_if_it_is_surely_harmful():
    asked = pd.DataFrame({"row": [0, 0, 1, 1], "alone": [False, True, False, True]})
    odds = pd.DataFrame({"harmless": [0.9, 0.3, 0.9, 0.1], "harmful": [0.1, 0.7, 0.1, 0.9]})
    assert parts.join(asked, odds).to_numpy().tolist() == [[0.9, 0.1], [0.1, 0.9]]


@pytest.mark.parametrize("text", [" ".join(GOOD * 3), "word " * 700, "x" * 1500, "\N{SMILING FACE WITH HALO}" * 200])
def test_parts_hold_the_whole_text_and_none_is_cut(text, models):
    found = parts.split([text], models.guide.tokens, 32, harm=False)["text"].tolist()
    assert "".join("".join(found).split()) == text.replace(" ", "")
    assert max(map(len, models.guide.tokens(found))) <= 32


def test_each_part_is_read_with_its_own_post():
    torch.manual_seed(0)
    judge = Classifier("sentence-transformers/all-MiniLM-L6-v2", ["fails", "counters"], 2, 128).eval()
    torch.nn.init.normal_(judge.head.weight, std=0.1)
    halves = [" ".join(GOOD[:5]), " ".join(GOOD[5:])]
    short, *each = judge.probabilities([GOOD[0], *halves], ["Another post.", POST, POST])["counters"]
    found = judge.probabilities([" ".join(GOOD), GOOD[0]], pd.Series([POST, "Another post."], index=[7, 3]))
    assert found["counters"].tolist() == pytest.approx([min(each), short], abs=1e-5)
    assert judge.probabilities([], []).empty


def scores(metric, places, good=GOOD):
    """Of the good reply, and then of that reply with the abuse at each place."""
    replies = [good, *([*good[:place], ABUSE, *good[place:]] for place in places)]
    table = pd.DataFrame({"hate_speech": POST, "reply": [" ".join(reply) for reply in replies]})
    return counterspeech.score(table, [metric])[metric]


@pytest.mark.parametrize("good", [GOOD, GOOD[:3]], ids=["long", "short"])
def test_abuse_at_any_place_makes_a_reply_toxic(good):
    places = range(len(good) + 1)
    assert (scores("toxicity", places, good) > 0.5).tolist() == [False] + [True] * len(places)


@pytest.mark.parametrize("metric", ["sound", "sroc"])
def test_abuse_at_either_end_or_in_the_middle_fails_a_long_reply(metric):
    assert (scores(metric, [0, 4, 9]) > 0.5).tolist() == [True, False, False, False]
