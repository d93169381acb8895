"""The batched sampler against the plain one, and what a step asks of a GPU."""

import pandas as pd
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from counterspeech.baselines.writer import Writer
from counterspeech.baselines.writer_alone import writer_alone
from counterspeech.raucg import chains, energy, langevin
from counterspeech.raucg.energy import TERMS, Energy, Term, allowed
from counterspeech.raucg.fitness import LanguageModel
from counterspeech.raucg.langevin import descend, langevin_system, read_out, sample, starting_logits
from counterspeech.raucg.plain import PlainChain, reply_energy
from counterspeech.raucg.rereading import Rereader
from counterspeech.recipes.by_stage import recipe_of
from counterspeech.runs.store import Run
from counterspeech.settings import load_settings
from counterspeech.timing.sampler import step_costs

SETTINGS, LLAMA = load_settings("demo"), "HuggingFaceTB/SmolLM2-135M-Instruct"
WEIGHTS = SETTINGS.energy.model_copy(update={"tau": 0.7, "gamma": 2.0, "top_k": 5, "margin": 0.0})
POST, EVIDENCE = "Refugees never work.", "Many refugees run shops and pay taxes."
PAIRS = [(POST, EVIDENCE), (POST, ""), ("Women are far too emotional to lead a company.", "Women lead well.")]
# Terms of a user's own, which read the whole vocabulary: one without the mask, and one under it.
OWN = (
    Term("low", lambda y: -(y.logits.softmax(-1) * y.tokens).sum(-1).mean(-1) / 1e4, 0.1),
    Term("warm", lambda y: y.countering(y.allowed() / 2), 0.1),
)


def plainly(one, start, steps, step_size):
    return descend(PlainChain(one).rewards, one.total, start, steps, step_size)


def test_a_chain_starts_as_the_writers_logits_along_the_evidence_and_then_along_its_own_best_tokens(models):
    together = Energy(models, WEIGHTS, PAIRS)
    for (_, sentence), context, logits in zip(PAIRS, together.contexts, starting_logits(together, 6), strict=True):
        given = models.writer.sentence_tokens(sentence)
        read = [*context, *given, *logits[len(given) :].argmax(-1).tolist()][: len(context) + 5]
        torch.testing.assert_close(logits, models.writer.model(torch.tensor([read])).logits[0, -6:], atol=2e-3, rtol=0)


@pytest.fixture
def no_noise(monkeypatch):
    monkeypatch.setattr(langevin, "NOISE", ((1.0, 0.0),))


@pytest.mark.usefixtures("no_noise")
@pytest.mark.parametrize(("top_k", "margin", "terms", "steps"), [(5, 0, TERMS, 8), (1, 6, (*TERMS, *OWN), 3)])
def test_without_noise_each_chain_follows_the_plain_one(models, top_k, margin, terms, steps):
    weights = WEIGHTS.model_copy(update={"top_k": top_k, "margin": margin})
    start = starting_logits(together := Energy(models, weights, PAIRS, terms), 6)
    batched = sample(together, start, steps, 0.5)
    plain = [plainly(Energy(models, weights, [PAIRS[row]], terms), start[row, None], steps, 0.5) for row in range(3)]
    ends = torch.cat([chain.logits for chain in plain])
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
        rows, positions, known[rows, positions] = reader.read(*reader.note(table(replies)).tolist())
        counts.append(rows.bincount(minlength=4).tolist())
    assert counts == [[4, 4, 4, 4], [0, 3, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]
    for context, reply, logits in zip(contexts, replies.tolist(), known, strict=True):
        whole = model(torch.tensor([context + reply[:-1]], device=model.device)).logits[0, -4:]
        torch.testing.assert_close(logits, whole.cpu(), atol=2e-3, rtol=0)


def test_a_margin_admits_a_main_word_of_the_evidence_only_where_it_is_likely(models):
    words = Energy(models, WEIGHTS.model_copy(update={"margin": 3}), [(POST, EVIDENCE)]).words
    [conjunction, taxes, best, second] = models.writer.tokens(" and taxes cats dogs")
    predicted = torch.zeros(2, 50257)
    predicted[:, [conjunction, taxes, best, second]] = torch.tensor([[8, 6.9, 10, 9], [8, 7, 10, 9]])
    assert [set(row.nonzero()[:, 0].tolist()) for row in allowed(predicted, words, 1, 3)] == [{best}, {taxes, best}]


def test_the_writer_alone_is_the_sampler_with_no_evidence_and_no_step(models):
    posts = pd.DataFrame({"hate_speech": [POST, PAIRS[2][0], "They are\nall  the same."], "knowledge": [[]] * 3})
    plan = SETTINGS.langevin.model_copy(update={"steps": 0, "length": 6})
    sampled = [answer["reply"] for answer in langevin_system(models, WEIGHTS, plan)(posts)]
    assert sum(map(bool, sampled)) > 1
    assert writer_alone(Writer(models.writer.name), models.writer.prompt, 6)(posts) == sampled


def test_a_term_whose_weight_is_0_is_not_worked_out_and_changes_nothing(models, monkeypatch):
    unguided = Energy(models, WEIGHTS.model_copy(update={"counter": 0.0}), PAIRS[:1])
    weightless = Energy(models, WEIGHTS, PAIRS[:1], (*TERMS[:3], TERMS[3]._replace(weight=0.0)))
    start = starting_logits(unguided, 4)
    expected = sample(weightless, start, 1, 0.1).trace["energy"][0]
    monkeypatch.setattr(chains, "countering", lambda *_, **__: pytest.fail("the guide was asked"))
    assert sample(unguided, start, 1, 0.1).trace["energy"][0] == pytest.approx(expected)


def test_a_line_break_ends_a_reply_and_the_others_in_its_batch_go_on(models):
    texts = [" They work.\nComment: No", " They work. They pay taxes."]
    free = Energy(models, WEIGHTS.model_copy(update={"top_k": 50257}), [(POST, "")] * 2)
    tokens = torch.tensor([models.writer.tokens(text) for text in texts])
    assert read_out(free, torch.nn.functional.one_hot(tokens, 50257).float()) == ["They work.", texts[1].strip()]


@pytest.mark.usefixtures("no_noise")
def test_the_system_keeps_the_reply_of_lowest_energy_among_the_plain_chains(models):
    found = [{"text": text, "source": text[:4]} for text in ("Cats purr.", EVIDENCE, "Never read.")]
    posts = pd.DataFrame({"hate_speech": [POST, PAIRS[2][0]], "knowledge": [found, []]})
    plan = SETTINGS.langevin.model_copy(update={"steps": 2, "step_size": 3.0, "length": 5, "chains": 2})
    expected = []
    for pair in [(POST, "Cats purr."), (POST, EVIDENCE), (PAIRS[2][0], "")]:
        one = Energy(models, WEIGHTS, [pair])
        [reply] = read_out(one, plainly(one, starting_logits(one, 5), 2, 3.0).logits)
        expected.append((reply_energy(one, reply), {"reply": reply, "evidence": pair[1], "source": pair[1][:4]}))
    assert expected[0][1]["reply"] != expected[1][1]["reply"]
    assert langevin_system(models, WEIGHTS, plan)(posts) == [min(expected[:2])[1], expected[2][1]]


@pytest.mark.parametrize(
    ("module", "name"), [(energy, "fluency"), (energy, "ngram_match"), (chains, "countering"), (Energy, "total")]
)
def test_the_sampler_calls_the_function_of_each_equation(models, monkeypatch, module, name):
    one = Energy(models, WEIGHTS, PAIRS[:1])
    start, function = starting_logits(one, 4), getattr(module, name)
    before = sample(one, start, 1, 0.1).trace["energy"][0]
    monkeypatch.setattr(module, name, lambda *given, **named: function(*given, **named) + 1)
    shift = {"fluency": -0.25, "ngram_match": -0.5, "countering": -0.25, "total": 1}[name]  # the paper's λs
    assert sample(one, start, 1, 0.1).trace["energy"][0] == pytest.approx(before + shift, abs=1e-4)


class Kernels(TorchDispatchMode):
    """Counts torch's operations, those of the backward pass too."""

    count = 0

    def __torch_dispatch__(self, operation, _types, given=(), named=None):
        self.count += 1
        return operation(*given, **(named or {}))


class Waits(TorchFunctionMode):
    """Counts the calls for which the host must have a value from the device."""

    READS = ("item", "tolist", "numpy", "cpu", "nonzero", "unique", "masked_select", "equal", "is_nonzero")
    READS += ("__bool__", "__int__", "__float__", "__index__")
    count = 0

    def __torch_function__(self, function, _types, given=(), named=None):
        if function.__name__ in ("__getitem__", "__setitem__"):
            index = given[1] if isinstance(given[1], tuple) else given[1:2]
            self.count += any(getattr(part, "dtype", None) == torch.bool for part in index)
        self.count += function.__name__ in self.READS
        return function(*given, **(named or {}))


def test_a_step_makes_as_many_calls_for_64_chains_as_for_4_and_waits_at_most_twice(models):
    def third_step(count):
        together = Energy(models, WEIGHTS, [PAIRS[0], PAIRS[2]] * (count // 2))
        start, marks = starting_logits(together, 4), []
        batch = chains.Chains(together, start)

        def rewards(logits):
            marks.append((kernels.count, waits.count))
            return batch.rewards(logits)

        torch.manual_seed(0)
        with Kernels() as kernels, Waits() as waits:
            descend(rewards, together.total, start, 4, 20.0)  # such long steps leave both models tokens to read again
        return marks[3][0] - marks[2][0], marks[3][1] - marks[2][1]

    few, many = third_step(4), third_step(64)
    assert few == many
    assert few[0] > 1000
    assert few[1] in (1, 2)


def test_the_curve_is_made_only_where_its_points_are_named(tmp_path):
    def steps(*systems):
        run = Run("cpu", tmp_path, {"run.systems": list(systems)})
        return [recipe_of(run, name).keywords.get("steps") for name in run.wanted_replies() if "langevin" in name]

    assert steps() == steps("raucg-langevin") == [None]
    assert steps("raucg-langevin:0-steps", "raucg-langevin:2000-steps") == [0, 2000]


@pytest.mark.usefixtures("no_noise")
def test_timing_counts_the_work_by_hand_and_leaves_the_chains_alone(models):
    chain, length = Energy(models, WEIGHTS, [(POST, EVIDENCE)]), 4
    start = starting_logits(chain, length)
    costs, last = step_costs(chain, start, 4, 1e-6, 2, lambda: 7.0)
    torch.testing.assert_close(last, sample(chain, start, 4, 1e-6).logits, atol=0, rtol=0)
    assert costs["machine"].dropna().to_dict() == {1: 7, 3: 7}
    assert costs["plain"].dropna().index.tolist() == [1, 3]
    body, head = 2 * 6 * 12 * 768**2 / 1e9, 2 * 768 * 50257 / 1e9  # DistilGPT-2's GFLOP for a token
    guide = 2 * body * (len(models.guide.contexts([POST])[0]) + length + 1)
    both_ways = body * (len(chain.contexts[0]) + length - 1) + body * length + 2 * head * length
    # By the last step, steps so small have left the language models nothing to read again.
    assert costs["GFLOP"].iloc[[0, -1]].tolist() == pytest.approx([guide + both_ways, guide], rel=0.01)
