"""The batched sampler against the plain one, and the systems that stand beside it."""

import pandas as pd
import pytest
import torch

from counterspeech.raucg import langevin
from counterspeech.raucg.chains import starting_logits
from counterspeech.raucg.energy import TERMS, Energy, Term
from counterspeech.raucg.exact import exact_system, sample_exactly
from counterspeech.raucg.fitness import LanguageModel
from counterspeech.raucg.rereading import Rereader
from counterspeech.raucg.speed import step_costs
from counterspeech.recipes import raucg as recipes
from counterspeech.recipes.by_stage import recipe_of
from counterspeech.runs import Run
from counterspeech.settings import Sampling, load_settings

SETTINGS, LLAMA = load_settings("demo"), "HuggingFaceTB/SmolLM2-135M-Instruct"
WEIGHTS = SETTINGS.energy.model_copy(update={"tau": 0.7, "gamma": 2.0})
POST, EVIDENCE = "Refugees never work.", "Many refugees run shops and pay taxes."
PAIRS = [(POST, EVIDENCE), (POST, ""), ("Women are far too emotional to lead a company.", "Women lead well.")]
# Terms of a user's own, which read the whole vocabulary: one without the mask, and one under it.
OWN = (
    Term("low", lambda y: -(y.logits.softmax(-1) * y.tokens).sum(-1).mean(-1) / 1e4, 0.1),
    Term("warm", lambda y: y.countering(y.allowed() / 2), 0.1),
)


@pytest.fixture
def no_noise(monkeypatch):
    monkeypatch.setattr(langevin, "NOISE", ((1.0, 0.0),))


@pytest.mark.usefixtures("no_noise")
@pytest.mark.parametrize(("top_k", "margin", "terms", "steps"), [(5, 0, TERMS, 8), (1, 6, (*TERMS, *OWN), 3)])
def test_without_noise_each_chain_follows_the_plain_one(models, top_k, margin, terms, steps):
    weights = WEIGHTS.model_copy(update={"top_k": top_k})
    chains = [Energy(models, weights, *pair, terms, margin) for pair in PAIRS]
    start = starting_logits(chains, 6)
    batched = sample_exactly(chains, start, steps, 0.5)
    plain = [langevin.sample(chain, first, steps, 0.5) for chain, first in zip(chains, start, strict=True)]
    ends = torch.stack([chain.logits for chain in plain])
    assert (ends - start).abs().max() > 1
    assert (batched.logits - ends).abs().mean() < 1e-4
    assert (batched.logits - ends).abs().max() < 0.05  # Adam magnifies the rounding of a gradient that is nearly 0
    pd.testing.assert_frame_equal(batched.trace, sum(chain.trace for chain in plain) / len(plain), atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", LLAMA])
def test_a_reply_is_read_again_only_from_its_first_change(models, name):
    model = LanguageModel(name, "", torch.float32).model
    contexts, table = [[5, 6, 7], [5, 6, 7], [5, 6, 8, 9], [5]], model.get_input_embeddings()
    replies, known = torch.arange(300, 316).view(4, 4), torch.zeros(4, 4, model.config.vocab_size)
    reader, counts = Rereader(model, contexts, 4), []
    for row, position in [(0, 0), (1, 0), (2, 2), (3, 3)]:  # the last token predicts nothing
        replies[row, position] += 50
        fresh, known[fresh] = reader.read(table(replies.to(model.device)))
        counts.append(fresh.sum(1).tolist())
    assert counts == [[4, 4, 4, 4], [0, 3, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]
    for context, reply, logits in zip(contexts, replies.tolist(), known, strict=True):
        whole = model(torch.tensor([context + reply[:-1]], device=model.device)).logits[0, -4:]
        torch.testing.assert_close(logits, whole.cpu(), atol=2e-3, rtol=0)


def test_a_margin_admits_any_token_of_the_evidence_but_only_where_it_is_likely(models):
    energy = Energy(models, WEIGHTS.model_copy(update={"top_k": 1}), POST, EVIDENCE, margin=3)
    [conjunction, taxes, best, second] = models.writer.tokens(" and taxes cats dogs")
    predicted = torch.zeros(2, 50257)
    predicted[:, [conjunction, taxes, best, second]] = torch.tensor([[7, 6.9, 10, 9], [6.9, 7, 10, 9]])
    assert [set(row.nonzero()[:, 0].tolist()) for row in energy.allowed(predicted)] == [
        {conjunction, best},
        {taxes, best},
    ]


def test_a_line_break_ends_a_reply_and_the_others_in_its_batch_go_on(models):
    texts = [" They work.\nComment: No", " They work. They pay taxes."]
    chains = [Energy(models, WEIGHTS.model_copy(update={"top_k": 50257}), POST, "")] * 2
    logits = [torch.nn.functional.one_hot(torch.tensor(models.writer.tokens(text)), 50257).float() for text in texts]
    assert langevin.read_outs(chains, logits) == ["They work.", "They work. They pay taxes."]


@pytest.mark.usefixtures("no_noise")
def test_the_batched_system_gives_the_plain_ones_replies(models):
    found = [{"text": text, "source": text[:4]} for text in ("Cats purr.", EVIDENCE, "Never read.")]
    posts = pd.DataFrame({"hate_speech": [POST, PAIRS[2][0]], "knowledge": [found, []]})
    plan = Sampling(steps=2, step_size=3.0, length=5, chains=2)
    answers = exact_system(models, WEIGHTS, plan)(posts)
    assert answers == langevin.langevin_system(models, WEIGHTS, plan)(posts)
    assert answers[0]["reply"]
    assert answers[0]["source"] in ("Cats", "Many")
    assert answers[1]["evidence"] == ""


def test_naming_the_system_adds_its_curve_and_no_other_run_waits_for_it(tmp_path):
    slow = {name for name, stage in Run("cpu", tmp_path).stages.items() if stage.slow}
    named = Run("cpu", tmp_path, {"run.systems": ["raucg-exact"]})
    steps = [recipe_of(named, name).keywords.get("steps") for name in named.wanted_replies()]
    assert steps == [None, 0, 50, 2000]
    assert {*named.wanted_replies(), "replies/raucg/raucg-large"} <= slow
    assert slow.isdisjoint(Run("cpu", tmp_path).wanted_replies())
    weights = recipes.exact_weights(Run("cpu", tmp_path, {"energy.knowledge": 0.7, "exact.gamma": 9.0}))
    assert (weights.knowledge, weights.gamma, weights.top_k) == (0.7, 9, named.settings.exact.top_k)


@pytest.mark.usefixtures("no_noise")
def test_timing_counts_the_work_by_hand_and_leaves_the_chains_alone(models):
    chain, length = Energy(models, WEIGHTS, POST, EVIDENCE), 4
    start = starting_logits([chain], length)
    costs, last = step_costs([chain], start, 4, 1e-6, 2, lambda: 7.0)
    torch.testing.assert_close(last, sample_exactly([chain], start, 4, 1e-6).logits, atol=0, rtol=0)
    assert costs["machine"].dropna().to_dict() == {1: 7, 3: 7}
    assert costs["plain"].dropna().index.tolist() == [1, 3]
    body, head = 2 * 6 * 12 * 768**2 / 1e9, 2 * 768 * 50257 / 1e9  # DistilGPT-2's GFLOP for a token
    guide = 2 * body * (len(models.guide.contexts([POST])[0]) + length + 1)
    both_ways = body * (len(chain.context) + length - 1) + body * length + 2 * head * length
    # By the last step, steps so small have left the language models nothing to read again.
    assert costs["GFLOP"].iloc[[0, -1]].tolist() == pytest.approx([guide + both_ways, guide], rel=0.01)
