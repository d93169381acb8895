"""bf16 against fp32, for GPT-2. A CPU without bf16 emulates it, so these run anywhere."""

import pytest
import torch

from counterspeech.baselines.writer import Writer
from counterspeech.models.adapters import trainable
from counterspeech.raucg.chains import Chains, starting_logits
from counterspeech.raucg.energy import Energy, Models
from counterspeech.raucg.fitness import LanguageModel
from counterspeech.settings import Generation, load_settings

GPT2 = "distilbert/distilgpt2"
POST, REPLY = "Refugees never work.", "Many of them pay taxes, start businesses and care for the sick, as others do."


def divergence(exact, rough):
    exact, rough = exact.log_softmax(-1), rough.float().log_softmax(-1)
    return (exact.exp() * (exact - rough)).sum(-1).mean().item()


@pytest.fixture(scope="module")
def halved(models):
    return LanguageModel(GPT2, models.writer.prompt, torch.bfloat16)


@pytest.mark.parametrize("autocast", [False, True])
def test_gpt2_in_bf16_predicts_what_it_does_in_fp32(models, halved, autocast):
    ids = torch.tensor([halved.tokens(f"{POST} {REPLY}")], device=halved.model.device)
    exact = models.writer.model(ids).logits
    with torch.autocast(ids.device.type, torch.bfloat16, enabled=autocast):
        rough = halved.model(ids).logits
    assert divergence(exact, rough) < divergence(exact, exact.bfloat16()) / 2


def test_chains_read_gpt2_in_bf16(models, halved):
    weights, found = load_settings("demo").energy, []
    start = starting_logits([Energy(models, weights, POST, REPLY)], 8)
    for own in (models, Models(halved, halved.model, models.guide)):
        chains = Chains([Energy(own, weights, POST, REPLY)], start, vocabulary=200)
        chains.refresh(chains.start)
        found.append(chains.behind)
    torch.testing.assert_close(*found, atol=0.05, rtol=0)


@pytest.mark.parametrize("tuning", [{"rank": 2}, {"tokens": 2}])
def test_a_writer_in_bf16_trains_the_same_weights_and_writes(tuning):
    found = []
    for dtype in (torch.float32, torch.bfloat16):
        torch.manual_seed(0)
        writer = Writer(GPT2, dtype=dtype, **tuning)
        batch = writer.collate(writer.examples([POST], [REPLY], 32))
        loss = writer(**{name: ids.to(writer.body.device) for name, ids in batch.items()})["loss"]
        loss.backward()
        found.append((loss.item(), {name for name, weight in trainable(writer).items() if weight.grad is not None}))
    assert found[1] == (pytest.approx(found[0][0], abs=0.05), set(trainable(writer)))
    assert len(writer.continuations(writer.encode([POST]), Generation(max_new_tokens=3), 3, num_beams=2)[0]) == 3
