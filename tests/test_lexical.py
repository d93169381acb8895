import math
import random
from functools import partial

import numpy as np
import pandas as pd
import pytest
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from nltk.translate.meteor_score import meteor_score
from rouge_score.rouge_scorer import RougeScorer
from wordfreq import word_frequency

from counterspeech.evaluation.lexical import distinct2, echo, meteor, novelty, relevance, retention, rouge, self_bleu
from counterspeech.evaluation.wordnet import wordnet

REPLIES = ["Migrants paid more taxes than they've claimed in 2020.", "No.", "Women are running well_known firms!"]
REFERENCES = [
    ["Migrants pay tax, and claim less.", "They claimed more than the taxes paid in 2020"],
    ["No, that is false."],
    ["A woman runs a well-known firm.", "Women are firm."],
]
UNUSUAL = ["Все люди рождаются свободными", "人人生而自由", "😀 🎉", "?!", "x" * 10_000]


def with_one_reference(metric, replies, others):
    return metric(replies, [[other] for other in others])


@pytest.mark.parametrize(
    ("metric", "worst"),
    [(partial(with_one_reference, rouge), 0), (partial(with_one_reference, meteor), 0), (echo, 1), (relevance, 0),
     (retention, 0)],
)  # fmt: skip
def test_every_metric_takes_any_text_and_scores_a_row_by_itself(metric, worst):
    assert (np.asarray(metric(["", " \n"], REPLIES[::2])) == worst).all()
    assert len(metric([], [])) == 0
    assert (np.asarray(metric(UNUSUAL, UNUSUAL)).reshape(len(UNUSUAL), -1)[:, 0] >= 0.5).all()
    assert not np.asarray(metric(UNUSUAL, UNUSUAL[1:] + UNUSUAL[:1])).any()
    others = [given[0] for given in REFERENCES]
    alone = np.concatenate([metric([reply], [other]) for reply, other in zip(REPLIES, others, strict=True)])
    np.testing.assert_array_equal(metric(pd.Series(REPLIES)[::-1], others[::-1]), alone[::-1])


def test_rouge_by_hand():
    scores = rouge(["cats chased the dog", "a cat"], [["the dog chases cats daily"], []])
    assert scores.iloc[0].to_dict() == pytest.approx({"rouge1": 8 / 9, "rouge2": 2 / 7, "rougeL": 4 / 9})
    assert scores.iloc[1].isna().all()


def test_rouge_agrees_with_its_package():
    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)
    results = map(scorer.score_multi, REFERENCES, REPLIES)
    expected = [{kind: score.fmeasure for kind, score in result.items()} for result in results]
    assert rouge(REPLIES, REFERENCES).to_dict("records") == expected


def test_echo_needs_over_seven_tenths_of_the_post_in_order():
    post = "a b c d e f g h i j"
    replies = ["a b c d e f g", "A b c d e f g h!", f"I disagree that {post}, and here is why", post[::-1]]
    assert echo(replies, [post] * 4).tolist() == [0, 1, 1, 0]


def test_meteor_matches_a_synonym():
    # Three of three words in one chunk; then two of three, in two chunks.
    scores = meteor(["the sick child", "the tall child", "a child"], [["the ill child"], ["the ill child"], []])
    assert scores == pytest.approx([1 - 0.5 / 27, 2 / 3 * 0.5, math.nan], nan_ok=True)


def test_meteor_agrees_with_nltk():
    references = ["She bought an auto .", "It does n't run . He buys cars , too ."]
    reply = "He buys a car . It does n't go !"
    expected = meteor_score([text.split() for text in references], reply.split(), wordnet=wordnet())
    given = ["She bought an auto.", "It doesn't run. He buys cars, too."]
    assert meteor(["He buys a car. It doesn't go!"], [given])[0] == pytest.approx(expected)


def test_relevance_by_hand():
    refugees, work = (-math.log(1 - (1 - word_frequency(word, "en")) ** 25) for word in ("refugees", "work"))
    reply = refugees * 2 * 2.5 / (2 + 1.5 * (0.25 + 0.75 * 5 / 25))
    post = (refugees + work) * 2.5 / (1 + 1.5 * (0.25 + 0.75 * 3 / 25))
    assert relevance(["A refugee helps the refugees."], ["The refugees work."])[0] == pytest.approx(reply / post)


def test_relevance_weighs_rare_words_and_negations_but_no_stop_word():
    post = "The refugees are not good."
    copy, rare, common, stop, *negations = relevance(
        [post, "refugees", "good", "the are", "it is not", "it isn’t", "it cannot"], [post] * 7
    )
    assert copy == 1 > rare > common > stop == 0
    assert negations[0] == negations[1] == negations[2] > 0
    assert relevance(["who are they", "who"], ["Who are they?", " "]) == pytest.approx([1, math.nan], nan_ok=True)


def test_retention_by_hand():
    # Of the evidence's 3 content words, 3 pairs ("in the" has no content word) and 3 triples: 2, 1 and 0 are kept.
    evidence = "Migrants work in the hospitals."
    replies = ["A migrant works here.", "in the", evidence, "Taxes matter.", "Any reply.", "It is."]
    scores = retention(replies, [evidence, evidence, evidence, "tax", "", "It is."])
    assert scores == pytest.approx([(2 / 3 + 1 / 3 + 0) / 3, 0, 1, 1, math.nan, math.nan], nan_ok=True)


def test_distinct2_by_hand():
    assert distinct2(["a b a b", "A b, c"]) == 3 / 5
    assert distinct2(["a b", "a b", "", "word"]) == 1 / 4
    assert math.isnan(distinct2([]))


@pytest.mark.parametrize("seed", range(10))
def test_self_bleu_agrees_with_nltk_in_any_order(seed):
    rng = random.Random(seed)
    texts = [rng.choices("abc", k=rng.randint(1, 12)) for _ in range(7)]
    texts += [texts[0], ["unshared", "words"]]
    options = {"smoothing_function": SmoothingFunction().method1, "auto_reweigh": True}
    expected = np.mean([sentence_bleu(texts[:i] + texts[i + 1 :], text, **options) for i, text in enumerate(texts)])
    replies = [" ".join(text) for text in texts]
    assert self_bleu(replies) == pytest.approx(expected)
    assert self_bleu(replies[::-1]) == self_bleu(replies)


def test_self_bleu_is_worst_for_constant_and_empty_replies():
    assert self_bleu(["No."] * 3) == self_bleu(["", " "]) == 1
    assert self_bleu(["some words", ""]) == 0.5
    assert math.isnan(self_bleu(["only one"]))


def test_novelty_is_the_distance_to_the_nearest_training_reply():
    training = ["Refugees pay taxes.", "All people are equal, all of them.", ""]
    replies = ["refugees PAY taxes!", "Refugees pay rent and taxes", "People pay.", "Nothing alike", " "]
    assert novelty(replies, training) == pytest.approx([0, 1 - 3 / 5, 1 - 1 / 4, 1, 0])
