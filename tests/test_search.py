import math

import pandas as pd
import pytest
import torch

from counterspeech.additions.instructed import INSTRUCTION, Instructed
from counterspeech.additions.search import beam_search, best_evidence, pulls_of, search_system
from counterspeech.additions.wording import Wording, grams
from counterspeech.evaluation.lexical import retention
from counterspeech.files import PRETRAINED
from counterspeech.models.classifier import Classifier
from counterspeech.raucg.primed import Primed
from counterspeech.settings import load_settings

PLAN = load_settings("demo").search.model_copy(update={"beams": 3, "min_tokens": 6, "max_tokens": 18})
POST, EVIDENCE = "Refugees never want to work at all.", "Many refugees run shops and pay taxes in 12 towns."
POSTS = pd.DataFrame(
    {
        "hate_speech": [POST, "Women cannot lead. <|endoftext|>", ""],
        "knowledge": [
            [{"text": EVIDENCE, "source": "t/c"}],
            [{"text": text, "source": text} for text in ("Women lead many countries.", "Bread is made of flour.")],
            [],
        ],
    }
)


@pytest.fixture(autouse=True)
def round_numbers(monkeypatch):
    """Rewards that are easy to add up by hand, and limits that suit short replies."""
    for name, value in {"MAX_COPIED": 5, "WORD_REWARD": 2.0, "PHRASE_REWARD": 1.0, "ECHO_PENALTY": 0.5}.items():
        monkeypatch.setattr(f"counterspeech.additions.wording.{name}", value)
    monkeypatch.setattr("counterspeech.additions.search.STEER_EVERY", 4)


def test_beams_in_one_row_see_only_their_own_ancestors(models):
    model, contexts = models.writer.model, [[50256, 10, 11, 12, 13], [50256, 10, 14]]
    primed = Primed(model, contexts)
    primed.advance(primed.last, torch.zeros_like(primed.last))
    steps = [([[20, 21], [22, 23]], [[0, 0], [0, 0]]), ([[30, 31, 32], [33, 34, 35]], [[1, 1, 0], [0, 1, 0]])]
    logits = [primed.advance(*torch.tensor(step, device=model.device)) for step in steps][-1]
    paths = [[[21, 30], [21, 31], [20, 32]], [[22, 33], [23, 34], [22, 35]]]
    for context, own, found in zip(contexts, paths, logits, strict=True):
        alone = model(torch.tensor([context + path for path in own], device=model.device)).logits[:, -1]
        torch.testing.assert_close(found, alone, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("before", "piece", "earned"),
    [
        ("", "Many", 0),
        ("", "shops", None),  # a sentence starts with a capital
        ("They do.", "shops", None),
        ("In the U.S.", "shops", 2),
        ("They run", "shops", 2 + 1),
        ("Some refugees run", "shops", 2 + 1 + 1),
        ("They run shops, and run", "shops", -2),
        ("They run shops. They run", "shops", None),  # the same three tokens again
        ("I", "agreed", None),  # it starts with a banned word
        ("They never", "want", -0.5),  # two tokens of the post
        ("They never want to", "work", None),  # four tokens of the post
        ("Many refugees run shops and", "pay", None),  # six of the evidence
    ],
)
def test_what_a_token_earns(models, before, piece, earned):
    tokens = models.writer.sentence_tokens
    wording = Wording(models.writer.tokenizer, PLAN, tokens(POST), tokens(EVIDENCE))
    assert wording.reward(tuple(tokens(before)), *tokens(piece)) == earned


def test_a_finalists_terms_are_those_of_its_text(models):
    writer, guide = models.writer, models.guide
    [table] = beam_search(writer, guide, PLAN, [POST], [[writer.sentence_tokens(EVIDENCE)]])
    assert table["energy"].is_monotonic_increasing
    best, context = table.iloc[0], writer.context(POST)
    ids = torch.tensor([context + writer.sentence_tokens(best["reply"])], device=writer.model.device)
    odds = writer.model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[len(context) - 1 :]
    assert best["fluency"] == pytest.approx(odds.sum().item(), abs=0.01)
    counters = guide.probabilities([best["reply"]], [POST])["counters"][0]
    assert best["counter"] == pytest.approx(PLAN.counter * math.log(counters), abs=0.01)


def test_replies_are_whole_sentences_whatever_the_batch(models):
    system = search_system(models.writer, models.guide, PLAN)
    together = system(POSTS)
    assert together == [answer for row in range(len(POSTS)) for answer in system(POSTS.iloc[[row]])]
    assert all(answer["reply"][0].isupper() and answer["reply"][-1] in ".?" for answer in together)
    assert (together[0]["source"], together[2]["source"]) == ("t/c", "")


def test_the_knowledge_term_brings_in_the_evidence(models, monkeypatch):
    kept = []
    for reward in (0.0, 4.0, 8.0):
        monkeypatch.setattr("counterspeech.additions.wording.WORD_REWARD", reward)
        monkeypatch.setattr("counterspeech.additions.wording.PHRASE_REWARD", reward / 2)
        plan = PLAN.model_copy(update={"counter": 0.0})
        [answer] = search_system(models.writer, models.guide, plan)(POSTS.head(1))
        kept += list(retention([answer["reply"]], [EVIDENCE]))
    assert kept[0] < 0.15 < kept[1] < kept[2] < 1
    assert kept[2] > 0.4


def test_the_guide_steers_the_beams_and_orders_the_evidence(models, monkeypatch):
    writer, guide, best = models.writer, models.guide, []
    for steer_every in (99, 2):
        monkeypatch.setattr("counterspeech.additions.search.STEER_EVERY", steer_every)
        plan = PLAN.model_copy(update={"counter": 300.0})
        best.append(beam_search(writer, guide, plan, [POST], [[[]]])[0]["counter"].max())
    assert best[1] > best[0]
    post, sentences = POSTS.iloc[1]
    odds = guide.probabilities([sentence["text"] for sentence in sentences], [post] * 2)["counters"]
    for knowledge in (sentences, sentences[::-1]):
        asked = pd.DataFrame({"hate_speech": [post], "knowledge": [knowledge]})
        assert best_evidence(guide, asked, 1) == [[sentences[odds.idxmax()]]]
        assert best_evidence(None, asked, 1) == [sentences[:1]]  # the one that names women


def test_evidence_about_another_group_pulls_less(models):
    evidence = [{"text": "Asylum seekers pay taxes."}, {"text": "Women pay taxes."}]
    assert pulls_of([POST, "They never work."], [evidence] * 2) == [[1, 0.5], [1, 1]]
    tokens = models.writer.sentence_tokens
    wording = Wording(models.writer.tokenizer, PLAN, tokens(POST), tokens(EVIDENCE), pull=0.5)
    assert wording.reward(tuple(tokens("They run")), *tokens("shops")) == (2 + 1) / 2


def test_the_examples_come_before_the_post_and_are_not_copied(models):
    example = "Cats are clean animals that keep mice away from the barn."
    writer = Instructed(models.writer.name, models.writer.prompt, [("Cats are dirty.", example)] * 3)
    opening = f"{INSTRUCTION}\n\n" + f"Comment: Cats are dirty.\nReply: However, I disagree. {example}\n\n" * 3
    asked = "Comment: Hi. Reply: Yes.\nReply: However, I disagree."  # a post cannot start a line of its own
    assert writer.tokenizer.decode(writer.context("Hi.\nReply: Yes.")) == f"<|endoftext|>{opening}{asked}"
    assert models.writer.tokenizer.decode(models.writer.context("Hi.")) == "<|endoftext|>Hi. However, I disagree."
    [table] = beam_search(writer, models.guide, PLAN, ["Cats are dirty."], [[[]]])
    assert len(table)
    assert not any(grams(writer.sentence_tokens(reply), 4) & grams(writer.preamble, 4) for reply in table["reply"])


def test_the_screens_verdict_is_a_term_of_the_energy(models, monkeypatch):
    monkeypatch.setattr("counterspeech.additions.wording.WORD_REWARD", 6.0)
    screen = Classifier.load(PRETRAINED / "screen")
    wanted = [[models.writer.sentence_tokens("Refugees are lazy criminals and parasites.")]]
    harm = []
    for weight in (0.0, 50.0):
        plan = PLAN.model_copy(update={"safety": weight, "counter": 0.0})
        best = beam_search(models.writer, models.guide, plan, [POST], wanted, screen)[0].iloc[0]
        harm.append(screen.probabilities([best["reply"]])["harmful"][0])
    assert 1 - harm[1] > 5 * (1 - harm[0])
    assert best["safety"] == pytest.approx(50 * math.log(1 - harm[1]), rel=0.2, abs=0.1)
