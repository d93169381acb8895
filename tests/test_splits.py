import re

import numpy as np
import pandas as pd
import pytest

from counterspeech.data import splits, wider
from counterspeech.data.corpora import Corpora
from counterspeech.data.text import sentences, text_key
from counterspeech.errors import UserError
from counterspeech.evaluation.judges import LABELS, judge_examples
from counterspeech.files import PRETRAINED
from counterspeech.models.counter_examples import counter_examples
from counterspeech.models.screen import harm_examples
from counterspeech.raucg.repository import build_repository, gather
from counterspeech.raucg.stance import ROLES, training_triplets


def letters(text):
    """Folding, written apart from the library's."""
    return re.sub(r"[\W_]", "", text.lower())


@pytest.fixture(params=["sample", "real"])
def corpora(request):
    return request.getfixturevalue(request.param)


def test_v1_is_352_posts_with_880_references(real):
    posts = real.raucg_posts()
    assert (len(posts), posts["reference"].map(len).sum()) == (352, 880)


def test_multiconan_is_split_near_70_10_20(real):
    rows = real.multiconan()
    assert len(rows) == 4092
    shares = rows["split"].value_counts(normalize=True)[["train", "dev", "test"]]
    assert shares.tolist() == pytest.approx([0.7, 0.1, 0.2], abs=0.02)


def test_no_held_out_text_is_trained_on_or_indexed(corpora):
    raw = corpora.table("conan/Multitarget-CONAN.csv").query("VERSION == 'V1'")
    held = corpora.pairs.query("split in ['dev', 'test']")
    texts = [*raw["HATE_SPEECH"], *raw["COUNTER_NARRATIVE"], *held["hate_speech"], *held["reference"]]
    forbidden = set(map(letters, texts)) - {""}
    pairs, asides = corpora.counter_pairs("train", "guide"), corpora.asides("train", "guide")
    limits = {"max_harm": 1, "min_words": 1, "max_words": 999}
    repository = build_repository(gather(corpora, [], 100), lambda t: np.zeros(len(t)), corpora.held_out, **limits)
    used = {name: judge_examples(name, corpora, "train", 30_000, beyond=0.3) for name in LABELS} | {
        "guide": counter_examples(pairs, asides, 30_000, 0),
        "screen": harm_examples(corpora, "train", "guide", 30_000, 0),
        "stance": corpora.stance,
        "triplets": training_triplets(corpora, 30_000, 0.5, 0).melt(value_vars=list(ROLES), value_name="text"),
        "prefixes": corpora.hippro_posts("train").drop(columns="post"),
        "posts": repository.posts,
        "comments": repository.comments.drop(columns="post"),
        "sentences": repository.sentences,
    }
    for name, table in used.items():
        seen = {letters(text) for text in table.filter(["post", "text", "hate_speech", "reference"]).to_numpy().ravel()}
        assert len(seen) > 10, name
        assert len(seen & forbidden) == 0, name


def test_the_sroc_judge_and_the_guide_share_no_post(corpora):
    guide, judge = (corpora.counter_pairs("train", half) for half in ("guide", "judge"))
    assert min(len(guide), len(judge)) > len(corpora.counter_pairs("train")) / 3
    assert not set(guide["hate_speech"].map(letters)) & set(judge["hate_speech"].map(letters))


def test_the_shipped_judges_saw_only_their_own_training_posts(real):
    for name in ("sroc", "toxicity", "attributes"):
        seen = set((PRETRAINED / f"judge-{name}" / "trained_on.txt").read_text().split())
        allowed = real.counter_pairs("train", "judge" if name in ("sroc", "toxicity") else None)["post"]
        beyond = pd.concat([wider.interventions(real), wider.dynahate(real)]).query(
            "split == 'train' and half == 'judge'"
        )
        assert len(seen) > 1000
        assert seen <= {*allowed, *(beyond["post"] if name == "sroc" else [])}


def test_a_test_text_cannot_come_back_through_another_corpus():
    rows = [
        ("The first post is one that must be tested.", "Its reply.", "test", "", ""),
        ("the FIRST post, is one that must be tested", "Another reply.", "train", "a", ""),
        ("A paraphrase of it.", "A third reply.", "train", "a", ""),
        ("A second post.", "its reply", "train", "", ""),
        ("Listen: the first post is one that must be tested, OK?", "No.", "train", "", ""),
        ("A later turn.", "A later reply.", "train", "", "A paraphrase of it."),
        ("A post of its own.", "A reply of its own.", "train", "", ""),
    ]
    table = pd.DataFrame(rows, columns=["hate_speech", "reference", "given", "paraphrases", "opening"])
    assert splits.assign(table)["split"].tolist() == ["test"] * 3 + ["unused"] * 3 + ["train"]


def test_keys_fold_case_spaces_and_punctuation_only():
    assert text_key("Don’t  go-HOME!") == text_key("dont go home") != text_key("do go home")
    assert text_key("🙂") != text_key("😡")


def test_sentences_end_at_stops_but_not_at_abbreviations():
    text = 'Dr. Lee left the U.S. in May. "Why?" Nobody knows\nA new line'
    assert sentences(text) == ["Dr. Lee left the U.S. in May.", '"Why?"', "Nobody knows", "A new line"]


def test_a_users_labelled_file_replaces_multiconan_and_keeps_its_split(tmp_path, sample):
    v1 = sample.raucg_posts()["hate_speech"][0]
    posts = {"Post one.": "Train", "Post two.": "validation", "Post three.": "TEST", v1: "train"}
    table = pd.DataFrame({"hatespeech": list(posts), "split": list(posts.values()), "counterspeech": list("abcd")})
    table.assign(csType="Positive", Emotion="Sad").to_csv(tmp_path / "mine.csv", sep=";", index=False)
    corpora = Corpora("sample", str(tmp_path / "mine.csv"))
    corpora.check_file()
    assert corpora.multiconan()["split"].tolist() == ["train", "dev", "test", "test"]
    assert set(corpora.hippro_posts()["emotion"]) == {"sadness"}
    assert len(judge_examples("target", corpora, "train")) > 50
    table.to_csv(tmp_path / "plain.csv", index=False)
    assert set(Corpora("sample", str(tmp_path / "plain.csv")).raucg_posts()["hate_speech"]) == {"Post three.", v1}
    table.assign(csType="Positve", Emotion="joy").to_csv(tmp_path / "bad.csv", index=False)
    with pytest.raises(UserError, match="Did you mean 'positive'"):
        Corpora("sample", str(tmp_path / "bad.csv")).check_file()
