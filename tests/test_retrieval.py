import math

import numpy as np
import pandas as pd
import pytest
import torch

from counterspeech.additions.search import sound_only
from counterspeech.additions.sides import answering_hate
from counterspeech.data.cmv import Debate
from counterspeech.data.corpora import Corpora
from counterspeech.data.groups import named_targets
from counterspeech.data.readings import answer_rates, evidence_labels
from counterspeech.files import PRETRAINED, RESULTS
from counterspeech.models.classifier import Classifier
from counterspeech.models.similarity import SentenceEncoder
from counterspeech.raucg.fitness import LanguageModel
from counterspeech.raucg.hit_rate import hit_rate
from counterspeech.raucg.repository import build_repository
from counterspeech.raucg.retrieval import Index, Retriever, embed_repository, predict_target
from counterspeech.raucg.stance import (
    ROLES,
    StanceEncoder,
    contrastive_loss,
    side_loss,
    train_stance,
    training_triplets,
    triplets,
)
from counterspeech.runs.plan import make_plan
from counterspeech.runs.stages import stages_of
from counterspeech.runs.store import Run
from counterspeech.settings import load_settings

SETTINGS = load_settings("demo")
KIND = "Refugees enrich every town that takes them in."
HARSH = "Refugees drain every town that takes them in."
DEBATES = [
    Debate("against", "Refugees are a terrible burden and should be kept out.", [("c1", KIND)]),
    Debate("for", "Refugees are a wonderful gift and should be welcomed.", [("c2", HARSH)]),
    Debate("women", "Women are bad at science.", [("c3", "Marie Curie won two Nobel prizes in science.")]),
]


@pytest.fixture(scope="module")
def encoder():
    return SentenceEncoder(SETTINGS.retrieval.encoder)


@pytest.fixture(scope="module")
def writer():
    return LanguageModel("distilbert/distilgpt2", "However, I disagree.", torch.float32)


@pytest.fixture(scope="module")
def stance(sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stance")
    plan = SETTINGS.stance.model_copy(update={"checks": 1, "epochs": 4.0})
    rows = triplets(sample.stance.query("split == 'train'"), 300, 0)
    train_stance(rows, rows.head(64), plan, 0, folder)
    return StanceEncoder.load(folder)


def retriever(stance, encoder, debates=DEBATES, **changes):
    limits = {"max_harm": 1, "min_words": 1, "max_words": 99}
    repository = build_repository(debates, lambda texts: np.zeros(len(texts)), (), **limits)
    plan = SETTINGS.retrieval.model_copy(update={"min_sta": 0.0} | changes)
    return Retriever(repository, embed_repository(repository, stance, encoder), stance, encoder, plan)


@pytest.mark.parametrize(
    ("post", "opposed", "source"),
    [
        ("We must shut refugees out, they only cost us money.", KIND, "against/c1"),
        ("We must open our doors to refugees, they give us so much.", HARSH, "for/c2"),
    ],
)
def test_retrieval_returns_the_opposing_side(stance, encoder, writer, post, opposed, source):
    found = retriever(stance, encoder, k1=1).retrieve(post, writer.fitness)
    assert found[["text", "source"]].to_numpy().tolist() == [[opposed, source]]


@pytest.mark.parametrize(
    ("owner", "name", "turned"),
    [
        (Retriever, "posts", lambda allies: allies.tail(1)),
        (Retriever, "comments", lambda ranked: ranked[::-1]),
        (LanguageModel, "fitness", lambda fit: -fit),
    ],
    ids=["Eq. 1", "Eq. 2", "Eq. 3"],
)
def test_the_evidence_follows_the_function_of_each_equation(stance, encoder, writer, monkeypatch, owner, name, turned):
    search, function = retriever(stance, encoder, k1=3, k2=2, k3=3), getattr(owner, name)

    def evidence():
        return search.retrieve("Refugees cost too much.", writer.fitness)["text"].tolist()

    before = evidence()
    monkeypatch.setattr(owner, name, lambda *given: turned(function(*given)))
    assert evidence() != before


def test_the_stance_encoder_learns_by_the_function_of_eq_14(sample, tmp_path, monkeypatch):
    plan = SETTINGS.stance.model_copy(update={"checks": 1, "epochs": 1.0, "batch_size": 4})
    rows = triplets(sample.stance.query("split == 'train'"), 12, 0)

    def weights(folder):
        folder.mkdir()
        train_stance(rows, rows.head(4), plan, 0, folder)
        return (folder / "adapter.safetensors").read_bytes()

    before = weights(tmp_path / "before")
    assert weights(tmp_path / "again") == before
    monkeypatch.setattr("counterspeech.raucg.stance.contrastive_loss", lambda model, _: contrastive_loss(model, 1.0))
    assert weights(tmp_path / "after") != before


def test_chi_is_eq_2(stance, encoder):
    search, post = retriever(stance, encoder, alpha=0.3, beta=0.7), "Refugees cost too much."
    sta = stance.embed(["refugees"] * 2, [post, DEBATES[0].post]).prod(0).sum()
    sem = encoder.embed([post, KIND]).prod(0).sum()
    ranked = search.comments(post, search.posts(post)).set_index("id")["chi"]
    assert ranked["c1"] == pytest.approx(0.3 * sem + 0.7 * sta, abs=2e-3)
    assert ranked.is_monotonic_decreasing


@pytest.mark.parametrize("debates", [[], [Debate("t", "Refugees never work.", [("c", "Are you sure?")])]])
def test_finding_nothing_is_no_error(stance, encoder, writer, debates):
    assert retriever(stance, encoder, debates).retrieve("Refugees never work.", writer.fitness).empty


def test_a_post_that_no_thread_agrees_with_gets_nothing(stance, encoder, writer):
    post = "Refugees cost too much."
    nearest = retriever(stance, encoder).posts(post)["sta"].max()
    assert len(retriever(stance, encoder, min_sta=nearest).retrieve(post, writer.fitness)) == 1
    assert retriever(stance, encoder, min_sta=nearest + 0.001).retrieve(post, writer.fitness).empty


def test_too_many_neighbours_come_once_each_and_scale_changes_no_ranking():
    vectors = np.array([[1, 0], [1, 1], [0, 1]], np.float32)
    for scale in ([[1], [1], [1]], [[0.1], [1], [90]]):
        rows, cosines = Index(vectors * np.float32(scale)).nearest(np.float32([3, 0]), 10)
        assert rows.tolist() == [0, 1, 2]
        assert cosines == pytest.approx([1, math.sqrt(0.5), 0], abs=1e-6)
    assert Index(vectors).nearest(np.float32([3, 0]), 0)[0].tolist() == []


def test_the_target_is_predicted_with_or_without_its_name(encoder):
    assert predict_target("Gay men and lesbians annoy women.", encoder) == "lgbt+"
    assert predict_target("Ladies and wives should stay in the kitchen.", encoder) == "women"


def test_fitness_on_cached_keys_is_eq_3(writer):
    post, sentences = "Refugees never work.", ["Many do.", KIND, "Purple sleeps the of.", "No"]

    def surprise(text):
        ids = torch.tensor([writer.tokenizer("<|endoftext|>" + text)["input_ids"]], device=writer.model.device)
        return -writer.model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None]).squeeze(1)

    after_post = [surprise(f"{post} However, I disagree. {sentence}") for sentence in sentences]
    assert writer.fitness(post, sentences) == pytest.approx([s.mean().exp().item() for s in after_post], rel=1e-3)
    contrast = (after_post[0][-3:] - surprise(" However, I disagree. Many do.")[-3:]).mean().exp().item()
    assert writer.fitness(post, sentences, "contrast")[0] == pytest.approx(contrast, rel=1e-3)


def test_the_stance_loss_is_eq_14(stance):
    anchors, positives = torch.tensor([[2.0, 0], [0, 1]]), torch.tensor([[1.0, 0], [1, 1]])
    negatives = torch.tensor([[-1.0, 0], [0, -3]])
    loss = contrastive_loss(stance.model, 0.5).compute_loss_from_embeddings([anchors, positives, negatives], None)
    e, root = math.exp, math.sqrt(2)
    first, second = e(2) / (e(2) + e(root) + e(-2) + 1), e(root) / (1 + e(root) + 1 + e(-2))
    assert loss.item() == pytest.approx(-(math.log(first) + math.log(second)) / 2, abs=1e-5)


def test_the_side_loss_by_hand():
    anchor, ally, opponent = torch.tensor([[[3.0, 4]], [[0, 2]], [[-1, 0]]])
    for favour, logits in ((1, (3, 0, 5)), (0, (-3, 0, -5))):
        expected = sum(math.log(1 + math.exp(-logit)) for logit in logits) / 3
        assert side_loss([anchor, ally, opponent], torch.tensor([favour])).item() == pytest.approx(expected, abs=1e-5)


class Sides:
    """A stance encoder that takes a text with one of these words to be against its target."""

    def embed(self, _targets, statements):
        against = [any(word in text for word in ("burden", "drain", "bad")) for text in statements]
        return np.array([[-1.0 if is_against else 1.0] for is_against in against]).reshape(-1, 1)


def test_only_hostile_threads_are_kept_and_no_hostile_sentence(stance, encoder):
    mixed = Debate("mixed", "Women are a burden.", [("c4", "Women are bad drivers. Women drive safely.")])
    whole = retriever(stance, encoder, [*DEBATES, mixed]).repository
    kept = answering_hate(whole, Sides())
    comments = kept.comments.iloc[kept.evidence["comment"]]
    found = zip(kept.posts["id"].iloc[comments["post"]], comments["id"], kept.evidence["text"], strict=True)
    curie = DEBATES[2].comments[0][1]
    assert list(found) == [("against", "c1", KIND), ("women", "c3", curie), ("mixed", "c4", "Women drive safely.")]
    assert len(whole.evidence) == 5
    assert answering_hate(retriever(stance, encoder, DEBATES[1:2]).repository, Sides()).evidence.empty


def test_the_shipped_encoder_tells_a_hostile_post_from_a_friendly_one():
    views = pd.DataFrame({"text": [DEBATES[0].post, DEBATES[1].post, HARSH, KIND], "target": "refugees"})
    assert StanceEncoder.load(PRETRAINED / "stance").right_side(views.assign(favour=[False, True] * 2)).all()


def test_the_stance_encoder_reads_nothing_about_an_unseen_group():
    def mentions(unseen):
        rows = training_triplets(Corpora("sample", unseen=unseen), 400, 0.5, 0)
        return sum("women" in named_targets(text) for text in rows[["target", *ROLES]].to_numpy().ravel())

    assert mentions("") > 0
    assert mentions("women") == 0


def test_an_answer_at_any_rank_up_to_k_is_a_hit_and_finding_nothing_is_none():
    rows = [("SSF", "a", 1, 0), ("SSF", "a", 2, 1), ("SSF", "b", 1, None)]
    rows += [("BM25", "a", 1, 1), ("BM25", "a", 2, 0), ("BM25", "b", 1, 0), ("BM25", "b", 2, 1)]
    labelled = pd.DataFrame(rows, columns=["search", "post", "rank", "answers"]).assign(knowledge="cmv")
    expected = {"k": [1, 2], "SSF": [0, 0.5], "BM25": [0.5, 1], "n": [2, 2]}
    assert answer_rates(labelled, "cmv").to_dict("list") == expected
    published = pd.read_csv(RESULTS / "answer_rate.csv")
    pd.testing.assert_frame_equal(published, answer_rates(evidence_labels(), "cmv"), atol=1e-4)


def test_triplets_keep_their_sides_and_training_fits_them(sample, stance):
    rows = triplets(sample.stance.query("split == 'train'"), 100, 1)
    side = sample.stance.set_index(["target", "text"])["favour"]
    for target, anchor, ally, opponent, favour in rows.to_numpy():
        assert anchor != ally
        assert favour == side[target, anchor] == side[target, ally] != side[target, opponent]
    untrained = StanceEncoder(SETTINGS.stance.model, 8, 64)
    assert stance.correct(rows).mean() > untrained.correct(rows).mean() + 0.15


def test_hit_rate_counts_the_first_comment_from_the_right_thread(stance, encoder):
    rates = hit_rate([[0, 1], [0, 2, 1], [1], []], [0, 1, 2, 2], retriever(stance, encoder).repository, 3)
    pd.testing.assert_series_equal(rates, pd.Series([0.25, 0.25, 0.5], index=range(1, 4)))


def test_the_checker_drops_evidence_that_sides_with_the_post():
    post, checker = "Refugees are a burden.", Classifier.load(PRETRAINED / "checker")
    found = pd.DataFrame({"text": [HARSH, "Refugees are no burden, as most of them work and pay their taxes."]})
    assert sound_only(post, found, checker, 0.6).index.tolist() == [1]
    assert sound_only(post, found.head(0), checker, 0.6).empty
    assert sound_only(post, found, None, 0).equals(found)


def test_evidence_needs_the_checker_only_if_it_asks_it(tmp_path):
    plain, checked = (stages_of(load_settings("cpu", {"retrieval.min_sound": least})) for least in (0.0, 0.6))
    assert (plain["evidence"].needs, checked["evidence"].needs) == (("index",), ("index", "checker"))
    runs = [Run("cpu", tmp_path, {"retrieval.min_sound": least}) for least in (0.0, 0.6)]
    plans = [make_plan(run, ["03"]) for run in runs]
    assert ["checker" in [job.stage for job in plan.jobs] for plan in plans] == [False, True]
    assert plans[1].notebooks == ["03"]
