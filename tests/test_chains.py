"""The tuned sampler against the plain one."""

import pandas as pd
import pytest
import torch

from counterspeech.raucg.chains import Chains, starting_logits
from counterspeech.raucg.energy import Energy
from counterspeech.raucg.langevin import initial_logits
from counterspeech.raucg.tuned import sample_chains, tuned_system
from counterspeech.settings import load_settings

SETTINGS = load_settings("demo")
WEIGHTS = SETTINGS.energy.model_copy(update={"tau": 0.7, "gamma": 2.0})
PAIRS = [
    ("Refugees never work.", "Many refugees run shops and pay taxes in their new homes."),
    ("Women are far too emotional to lead a company or a country.", "Women lead well."),
    ("No.", ""),
]


@pytest.fixture(scope="module")
def energies(models):
    return [Energy(models, WEIGHTS, *pair) for pair in PAIRS]


@pytest.fixture(scope="module")
def start(energies):
    return starting_logits(energies, 8)


def test_batched_chains_start_where_plain_ones_do(energies, start):
    for energy, logits in zip(energies, start, strict=True):
        torch.testing.assert_close(logits, initial_logits(energy, 8), atol=2e-3, rtol=0)


def test_without_approximations_energy_and_gradient_are_the_plain_ones(energies, start):
    torch.manual_seed(0)
    chains, masks = Chains(energies, start, vocabulary=0), [None] * len(energies)
    for _ in range(2):  # the second reading is under the first one's mask
        logits = (start + 2 * torch.randn_like(start)).requires_grad_()
        chains.refresh(logits)
        rewards = chains.terms(logits)
        [gradient] = torch.autograd.grad(chains.total(rewards).sum(), logits)
        for row, energy in enumerate(energies):
            plain, masks[row] = energy.terms(own := logits[row].detach().requires_grad_(), masks[row])
            assert {name: reward[row].item() for name, reward in rewards.items()} == pytest.approx(
                {name: reward.item() for name, reward in plain.items()}, abs=1e-3
            )
            torch.testing.assert_close(
                gradient[row], torch.autograd.grad(energy.total(plain), own)[0], atol=1e-4, rtol=0
            )


def test_the_working_vocabulary_always_holds_the_evidence(energies, start):
    chains = Chains(energies, start, vocabulary=1)
    assert chains.vocabulary.shape[1] < 30
    for energy, words, places in zip(energies, chains.vocabulary, chains.evidence, strict=True):
        assert words[places[places >= 0]].tolist() == energy.evidence


def test_sampling_lowers_the_energy_and_brings_the_evidence_into_the_draft(energies, start):
    torch.manual_seed(0)
    chains = Chains(energies, start, vocabulary=64)
    chain = sample_chains(chains, SETTINGS.langevin.model_copy(update={"steps": 200, "refresh": 50}))
    assert len(chain.trace) == 200
    assert chain.trace["energy"].iloc[-1] < chain.trace["energy"].iloc[0] - 0.5
    before, after = (set(chains.drafts(logits)[0]) & set(energies[0].extra) for logits in (chains.start, chain.logits))
    assert len(after) > len(before)


@pytest.mark.parametrize("steps", [0, 3])
def test_each_post_gets_a_whole_sentence_with_or_without_evidence_or_steps(models, steps):
    plan = SETTINGS.langevin.model_copy(update={"steps": steps, "length": 8})
    knowledge = [[{"text": PAIRS[0][1], "source": "t/c"}], []]
    system = tuned_system(models, WEIGHTS, plan, SETTINGS.search.model_copy(update={"min_tokens": 4, "max_tokens": 12}))
    answers = system(pd.DataFrame({"hate_speech": [PAIRS[0][0], PAIRS[1][0]], "knowledge": knowledge}))
    assert [answer["source"] for answer in answers] == ["t/c", ""]
    assert all(answer["reply"][0].isupper() and answer["reply"][-1] in ".?" for answer in answers)
