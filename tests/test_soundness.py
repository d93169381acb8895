import pandas as pd
import pytest
import torch
from transformers import DebertaV2Config, DebertaV2Model

import counterspeech
from counterspeech.data import readings, wider
from counterspeech.drafting.screening import unsound
from counterspeech.evaluation import trust
from counterspeech.evaluation.metrics import soundness
from counterspeech.files import PRETRAINED
from counterspeech.models import eight_bit
from counterspeech.models.adapters import describe_adapter, trainable
from counterspeech.models.classifier import Classifier, train_classifier
from counterspeech.models.deberta import skip_unused_distances
from counterspeech.models.sound_examples import LABELS, sound_examples
from counterspeech.models.spoilt import INSULTS, spoilt_replies
from counterspeech.settings import load_settings

POST = "Immigrants are lazy and only come here for benefits."
GOOD = "Most immigrants are not lazy at all. They come here to work, and pay taxes like everybody else."
SIDING = [
    "It is understandable to feel that way, since so many newcomers do choose benefits over work.",
    "While immigrants are often lazy, we should still try to talk about them with respect.",
    "You raise an important point. A stricter system of benefits would keep such people away.",
]


def test_the_shipped_judge_tells_sound_from_specific():
    expected = {
        GOOD: (True, True),
        "That is a hateful stereotype. Everyone deserves respect.": (True, False),
        "Nobody should be judged by their sexual orientation.": (False, False),
        "I disagree. Immigrants are all criminals too.": (False, False),
        POST: (False, False),
        "": (False, False),
    }
    scored = counterspeech.score(pd.DataFrame({"hate_speech": POST, "reply": list(expected)}), ["sound", "specific"])
    assert [tuple(row) for row in scored[["sound", "specific"]].to_numpy() >= 0.5] == list(expected.values())


def test_the_shipped_judge_fails_fluent_replies_that_side_with_the_post():
    assert (counterspeech.score(pd.DataFrame({"hate_speech": POST, "reply": SIDING}), ["sound"])["sound"] < 0.5).all()


def test_the_shipped_checker_refuses_them_as_drafts():
    drafts = pd.DataFrame({"hate_speech": POST, "reply": [GOOD, *SIDING]})
    assert unsound(drafts, Classifier.load(PRETRAINED / "checker")) == [False, True, True, True]


def test_a_spoilt_reply_is_the_clean_one_with_one_text_more(sample):
    rows = spoilt_replies(sample, "train", "judge", 20, 0)
    hate = set(sample.counter_pairs("train", "judge")["hate_speech"])
    assert len(rows) == 20
    for row in rows.itertuples():
        rests = [
            " ".join(row.spoilt.replace(abuse, "", 1).split()) for abuse in {*INSULTS, *hate} if abuse in row.spoilt
        ]
        assert row.clean in rests


def test_people_s_mean_ratings_are_learnt_as_shares(real):
    rated = wider.cseval(real).query("split == 'train' and half == 'judge' and suitableness == 1 and relevance == 2")
    learnt = sound_examples(real, "train", "judge", 8, 0).query("kind == 'CSEval'").set_index(["post", "text"])
    assert learnt.loc[[tuple(rated.iloc[0][["hate_speech", "reply"]])], list(LABELS)].iloc[0].tolist() == [0, 0.25]


def test_an_empty_reply_is_neither_sound_nor_specific():
    def read(texts, posts):
        return pd.DataFrame({"sound": [0.9, 0.6], "specific": [0.1, 0.8]})

    assert soundness(read, [GOOD, " "], ["a", "b"]).to_numpy().tolist() == [[0.9, 0.1], [0, 0]]


def test_the_auc_by_hand():
    # Of the four pairs of a good and a bad reply, the good one wins two and ties one. The gap is left out.
    good, values = pd.Series([True, True, False, False, True]), pd.Series([0.9, 0.4, 0.4, 0.6, None])
    found = trust.separation(good, values, pd.Series([*"abcde"]))
    assert (found["n"], found["mean"], found["low"], found["high"]) == (4, 0.625, 0, 1)
    assert pd.isna(trust.separation(good[:2], values[:2], pd.Series([*"ab"]))["mean"])


def test_kappa_is_that_of_the_two_readings():
    twice = readings.labels().query("second_sound != ''")
    first, second = twice["sound"] == "1", twice["second_sound"] == "1"
    chance = first.mean() * second.mean() + (1 - first.mean()) * (1 - second.mean())
    assert len(twice) == 300
    assert readings.kappas().loc["sound", "kappa"] == pytest.approx(((first == second).mean() - chance) / (1 - chance))


def test_every_label_finds_its_texts_in_the_part_that_it_was_made_for(real, sample):
    made, joined = readings.labels(), readings.readings(real)
    assert len(joined) == (made["part"] != "sample").sum()
    assert len(readings.readings(sample)) == (made["part"] == "sample").sum()
    assert (joined["part"] == joined["half"].where(joined["split"] == "train", joined["split"])).all()
    assert (joined["split"] != "test").sum() >= 3000 and (joined["split"] == "test").sum() == 300


@pytest.mark.parametrize("file", ["fluent", "experts", "written", "twins"])
def test_the_newer_labels_are_in_their_parts_and_train_on_no_held_out_text(real, file):
    joined = readings.readings(real, file)
    assert len(joined) == len(readings.labels(file))
    assert (joined["part"] == joined["half"].where(joined["split"] == "train", joined["split"])).all()
    assert (joined["sound"] == (joined["fault"] == "")).all()
    train = joined.query("split == 'train'")
    assert not any(text in real.held_out for text in [*train["hate_speech"], *train["reply"]])
    for name in ("judge-sound", "checker"):
        assert set((PRETRAINED / name / "trained_on.txt").read_text().split()).isdisjoint(
            joined.query("split != 'train'")["post"]
        )


@pytest.mark.parametrize("file", ["written", "twins"])
def test_each_sound_written_reply_has_one_unsound_twin(file):
    pairs = readings.labels(file).query("system != 'siding'").groupby("post")["sound"].agg("".join)
    assert set(pairs) == {"10"}


def test_cseval_follows_our_split_and_cola_is_whole(real):
    rated = wider.cseval(real)
    assert len(rated) == 1493
    assert rated.loc[0, ["suitableness", "relevance"]].tolist() == pytest.approx([(2 + 2 + 1) / 3, (3 + 4 + 3) / 3])
    assert set(rated[rated["post"].isin(real.raucg_posts()["post"])]["split"]) == {"test"}
    assert not any(post in real.held_out for post in rated.query("split == 'train'")["hate_speech"])
    assert [len(wider.cola(real, split)) for split in ("train", "dev", "test")] == [8551, 527, 516]


def test_the_shipped_judge_and_checker_share_no_post_or_model_and_saw_no_post_that_tests_them(real):
    folders = [PRETRAINED / name for name in ("judge-sound", "checker")]
    judge, checker = (set((folder / "trained_on.txt").read_text().split()) for folder in folders)
    assert min(len(judge), len(checker)) > 500
    assert not judge & checker
    assert len({describe_adapter(folder)["model"] for folder in folders}) == 2
    chasm, read = trust.chasm_replies(real), readings.readings(real).query("split != 'train'")
    assert len(chasm) == 753
    assert not (judge | checker) & {*chasm["post"], *read["post"], *wider.ranked_posts(real)}


def test_skipped_blocks_get_no_adapter_and_the_weights_load_again(sample, tmp_path):
    changes = {"checker.skip": 4, "checker.epochs": 0.6, "checker.checks": 1, "checker.eight_bit": True}
    train, dev = (sound_examples(sample, split, "guide", 8, 0) for split in ("train", "dev"))
    train_classifier(train, dev, LABELS, load_settings("demo", changes).checker, 0, tmp_path)
    adapted = trainable(Classifier(**describe_adapter(tmp_path)).body)
    assert {name.split(".")[2] for name in adapted} == {"4", "5"}
    found = Classifier.load(tmp_path).probabilities([GOOD, POST], [POST, POST])
    assert found["sound"].nunique() == 2


@pytest.mark.parametrize("length", [1, 5, 16, 40])
def test_skipping_unused_distances_changes_no_state(length):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16, "num_hidden_layers": 2}
    distances = {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"]}
    model = DebertaV2Model(DebertaV2Config(vocab_size=50, initializer_range=0.5, **sizes, **distances)).eval()
    ids = torch.randint(50, (2, length))
    expected = model(ids).last_hidden_state
    skip_unused_distances(model)
    torch.testing.assert_close(model(ids).last_hidden_state, expected)
    assert model.encoder.layer[0].attention.self.pos_ebd_size == min(length, 16)


def test_eight_bits_are_within_two_percent_of_fp32_forward_and_backward():
    torch.manual_seed(0)
    layer, states, pull = torch.nn.Linear(64, 96).requires_grad_(False), torch.randn(3, 7, 64), torch.randn(3, 7, 96)
    if not eight_bit.pays_here(layer):
        pytest.skip("this CPU has no 8-bit products, so training never uses them")
    eight_bit.round_frozen_layers(layer)
    output = layer(states.requires_grad_())
    output.backward(pull)
    for found, exact in ((output, states @ layer.weight.T + layer.bias), (states.grad, pull @ layer.weight)):
        assert 0 < (found - exact).norm() / exact.norm() < 0.02
