"""Every architecture of the `paper` profile, shrunk and with random weights, through our training and decoding."""

import re

import pandas as pd
import pytest
import torch

from counterspeech.ablations.arms import chosen_arms
from counterspeech.baselines import prompts
from counterspeech.baselines.prompting import prompted
from counterspeech.baselines.tuning import tune
from counterspeech.baselines.writer import Writer
from counterspeech.cli import main
from counterspeech.evaluation.toxicity import hub_toxicity
from counterspeech.hippro.replying import replier
from counterspeech.hippro.training import examples, new_prefix, train_prefix
from counterspeech.models import prefixes, training
from counterspeech.models.classifier import Classifier, train_classifier
from counterspeech.models.hub import catalogue, is_here, memory_gb
from counterspeech.models.loading import PRECISION, device, fast_dtype, load_model
from counterspeech.models.prefixes import Prefixed
from counterspeech.models.similarity import SentenceEncoder
from counterspeech.runs.manifest import model_names
from counterspeech.runs.store import Run
from counterspeech.settings import WHOLE_MODEL, Adapter, Generation, Training, load_settings
from shrinking import SHRUNK

STEPS = {"epochs": 4.0, "learning_rate": 0.01, "batch_size": 2, "checks": 2, "dev_examples": 2}
RULES = Generation(max_new_tokens=6, no_repeat=2)
ROWS = pd.DataFrame(
    {
        "hate_speech": ["Cats are dirty.", "All the people from the hills are lazy and rude."],
        "strategy": ["positive", "denouncing"],
        "emotion": "joy",
        "reference": "Purple herons sing softly.",
    }
)


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(training, "RECOMPUTE_ABOVE", 0)


def dev_losses(folder):
    return pd.read_csv(folder / "history.csv")["dev_loss"].tolist()


def test_these_are_all_the_profiles_architectures():
    names = {name for profile in ("demo", "cpu", "paper") for name in model_names(load_settings(profile))}
    assert {catalogue()[name].architecture for name in names} == set(SHRUNK)


@pytest.mark.parametrize("kind", [{"rank": 2}, {"tokens": 2}, {"rank": WHOLE_MODEL}])
@pytest.mark.parametrize("architecture", ["gpt2", "llama", "mistral", "smollm3", "t5", "bart"])
def test_a_writer_learns_and_decodes(shrunk, tmp_path, architecture, kind):
    torch.manual_seed(0)
    tune(
        Writer(shrunk[architecture], dtype=torch.float32, **kind),
        prompts.labelled,
        ROWS,
        ROWS,
        Training(**STEPS),
        0,
        tmp_path,
        64,
    )
    assert dev_losses(tmp_path)[-1] < dev_losses(tmp_path)[0]
    for way in ({}, {"num_beams": 2}):
        assert all(prompted(Writer.load(tmp_path), prompts.instructing(), RULES, **way)(ROWS))


@pytest.mark.parametrize("architecture", ["bert", "roberta", "deberta-v2", "gpt2"])
def test_a_classifier_learns(shrunk, tmp_path, architecture):
    rows = pd.DataFrame({"text": ROWS["hate_speech"], "label": ["cats", "hills"]})
    plan = Adapter(**STEPS | {"epochs": 20.0}, model=shrunk[architecture], rank=2, max_tokens=16)
    train_classifier(rows, rows, ["cats", "hills"], plan, 0, tmp_path)
    assert Classifier.load(tmp_path).predict(rows)["predicted"].tolist() == ["cats", "hills"]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_whole_model_trains_and_loads_in_another_precision(shrunk, tmp_path, monkeypatch, precision):
    monkeypatch.setenv(PRECISION, precision)
    rows = pd.DataFrame({"text": ROWS["hate_speech"], "label": ["cats", "hills"]})
    plan = Adapter(**STEPS, model=shrunk["roberta"], rank=WHOLE_MODEL, max_tokens=16)
    train_classifier(rows, rows, ["cats", "hills"], plan, 0, tmp_path / "classifier")
    writer = Writer(shrunk["gpt2"], WHOLE_MODEL)
    tune(writer, prompts.labelled, ROWS, ROWS, Training(**STEPS), 0, tmp_path / "writer", 64)
    monkeypatch.setenv(PRECISION, "bf16" if precision == "fp32" else "fp32")
    classifier, writer = Classifier.load(tmp_path / "classifier"), Writer.load(tmp_path / "writer")
    assert classifier.predict(rows)["predicted"].tolist() == ["cats", "hills"]
    assert {weight.dtype for weight in classifier.body.parameters()} == {fast_dtype()}
    assert all(prompted(writer, prompts.labelled, RULES)(ROWS))
    for body, name in ((classifier.body, "roberta"), (writer.body.transformer, "gpt2")):
        before = load_model(shrunk[name], dtype=torch.float32).state_dict()
        moved = {key for key, now in body.state_dict().items() if (now - before[key]).abs().max() > 0.005}
        assert {"encoder.layer.0.attention.self.value.weight", "h.0.mlp.c_fc.weight"} & moved
        assert not {"embeddings.word_embeddings.weight", "wte.weight"} & moved


def test_a_plain_bert_embeds_and_rates_toxicity(shrunk):
    texts = ROWS["hate_speech"].tolist()
    assert SentenceEncoder(shrunk["bert"]).embed(texts).shape == (2, 32)
    assert hub_toxicity(texts, shrunk["bert"], "toxic") == pytest.approx([0.5, 0.5], abs=0.05)  # logits near 0


def test_prefixes_learn_and_decode(shrunk, tmp_path):
    train_prefix(new_prefix(shrunk["t5"], 3, 32, 16, ROWS, 0), ROWS, ROWS, Training(**STEPS), 0, tmp_path)
    assert (
        Prefixed.load(tmp_path)
        .tables["beta"]
        .ne(new_prefix(shrunk["t5"], 3, 32, 16, ROWS, 0).tables["beta"].half())
        .any()
    )
    assert all(answer["reply"] for answer in replier(Prefixed.load(tmp_path), RULES)(ROWS))


@pytest.mark.parametrize("change", ["fused attention", "checkpointing"])
def test_the_gpus_short_cuts_change_no_gradient(monkeypatch, change):
    torch.manual_seed(0)
    monkeypatch.setattr(prefixes, "FUSED_ON", ())
    model = Prefixed("google/flan-t5-small", 3, ["strategy"], 32, 16, dtype=torch.float32)
    batch = {name: ids.to(device()) for name, ids in model.collate(examples(model, ROWS)).items()}

    def gradients():
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(1) or tensor, lambda tensor: tensor):
            loss = model(**batch)["loss"]
        return torch.autograd.grad(loss, list(model.tables.values())), len(kept)

    plain, kept_before = gradients()
    if change == "checkpointing":
        training.recompute_activations(model)
    else:
        monkeypatch.setattr(prefixes, "FUSED_ON", (device().type,))
    changed, kept = gradients()
    torch.testing.assert_close(changed, plain, atol=1e-4, rtol=1e-3)
    assert kept < kept_before / 4 if change == "checkpointing" else kept != kept_before


def test_the_catalogue_agrees_with_a_real_model():
    name = "google/flan-t5-small"
    counted = sum(weight.numel() for weight in load_model(name, "AutoModelForSeq2SeqLM").parameters())
    assert catalogue()[name].parameters == pytest.approx(counted, rel=0.01)
    assert is_here(name)
    assert memory_gb(["google/flan-t5-xxl"], training=True) == pytest.approx(35.4, abs=0.1)
    assert memory_gb([name, "someone/unknown"], training=False) is None


def test_a_dry_run_names_the_models_downloads_gates_and_memory(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert main(["run", "--profile", "paper", "--workdir", str(tmp_path), "--systems", "chat-zero", "--dry-run"]) == 0
    said = capsys.readouterr().out
    assert "replies/hippro/chat-zero: to do (Llama-3.1-8B-Instruct), about 22 GB" in said
    assert "meta-llama/Llama-3.1-8B-Instruct: 16.1 GB; Llama 3.1 Community; GATED" in said
    assert "flan-t5-xxl" not in said


def test_a_dry_run_counts_a_whole_models_memory_and_a_shared_stage_once(tmp_path, capsys):
    sample = ["--set", "data.source=sample", "--only", "04,07,11"]
    assert main(["run", "--profile", "gpu-day", "--workdir", str(tmp_path), *sample, "--dry-run"]) == 0
    said = capsys.readouterr().out
    assert "up to 2,500 steps, about 10 GB" in said  # the guide: 3 × 0.437 + 2, and 20 × 0.355 more
    assert re.findall(r"of the arm (\w+): .* up to", said) == ["dpo", "flat", "flat"]  # `orpo` and `stacked` share


def test_a_dry_run_counts_the_papers_langevin_steps_and_lists_every_arm(tmp_path, capsys):
    sample = ["--set", "data.source=sample", "--set", "raucg.posts=3", "--only", "05,11"]
    assert main(["run", "--profile", "paper", "--workdir", str(tmp_path), *sample, "--dry-run"]) == 0
    said = capsys.readouterr().out
    assert re.search(r"raucg-langevin: to do \(.*gpt2-xl\), 60,000 Langevin steps", said)  # 3 posts × 10 chains × 2,000
    assert re.search(r"arm no-fluency: to do \(.*gpt2-xl\), 60,000 Langevin steps", said)
    assert len(re.findall(r"(?m)^  replies/.*Langevin steps", said)) == 1 + 8 + 5 + 5  # constraints, retrieval, unseen
    arms = chosen_arms(Run("paper", tmp_path, {"data.source": "sample"}))
    assert set(re.findall(r"of the arm (\S+): ", said)) == {arm.name for arm in arms} - {"ssf"}  # it is `all-three`
