"""What only a GPU machine meets, with its cards mocked."""

import re
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModel, TrainingArguments

from counterspeech.baselines.prompting import prompted
from counterspeech.baselines.writer import Writer
from counterspeech.cli import main
from counterspeech.errors import UserError
from counterspeech.files import ROOT
from counterspeech.models import batching, decoding, loading, prefixes, small_weights, training
from counterspeech.models.hub import catalogue
from counterspeech.models.similarity import SentenceEncoder
from counterspeech.runs.costs import Cost, peak_memory
from counterspeech.settings import Generation, Training, load_settings

PLAN = Training(epochs=1.0, learning_rate=0.1, batch_size=2, checks=1, dev_examples=2)
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


class Line(torch.nn.Linear):
    def forward(self, labels):
        self.batches.append(len(labels))
        return {"loss": super().forward(labels).square().mean()}


def test_one_process_that_sees_four_cards_keeps_its_batch_and_its_model(tmp_path, monkeypatch):
    set_up = TrainingArguments.__post_init__
    monkeypatch.setattr(TrainingArguments, "__post_init__", lambda self: set_up(self) or setattr(self, "_n_gpu", 4))
    monkeypatch.setattr(torch.nn.DataParallel, "__init__", lambda *_, **__: pytest.fail("the model was copied"))
    model, rows = Line(1, 1), [[1.0]] * 8
    model.batches = []
    training.train_module(
        model, lambda some: {"labels": torch.tensor(some)}, rows, rows, len, PLAN, 0, tmp_path, "line"
    )
    assert set(model.batches) == {2}
    assert pd.read_csv(tmp_path / "history.csv")["step"].tolist() == [0, 4]


@pytest.fixture
def cards(monkeypatch):
    def install(count, name="", capability=(0, 0)):
        facts = {"is_available": count > 0, "device_count": count, "get_arch_list": CUDA_13}
        for call, value in (facts | {"get_device_name": name, "get_device_capability": capability}).items():
            monkeypatch.setattr(torch.cuda, call, lambda *_, value=value: value)
        loading._card.cache_clear()

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yield install
    loading._card.cache_clear()


def test_no_model_asks_the_hub_for_kernels(shrunk, monkeypatch):
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    assert AutoModel.from_pretrained(shrunk["llama"]).use_kernels  # as transformers would have it
    assert not loading.load_model(shrunk["llama"]).use_kernels
    monkeypatch.delenv("USE_HUB_KERNELS")
    assert not SentenceEncoder(shrunk["bert"]).model[0].auto_model.use_kernels


def test_a_card_does_not_use_cudnns_attention(cards):
    torch.backends.cuda.enable_cudnn_sdp(True)
    cards(1, "H100", (9, 0))
    loading.device()
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_t5s_decoding_gives_the_fused_kernel_masks_that_cuda_takes(shrunk, monkeypatch):
    strides, attend = [], decoding.scaled_dot_product_attention

    def watched(*given, **named):
        strides.append(given[3].stride(-1))
        return attend(*given, **named)

    monkeypatch.setattr(decoding, "scaled_dot_product_attention", watched)
    ids = torch.tensor([[5, 6, 1]])
    decoding.decode(loading.load_model(shrunk["t5"], "AutoModelForSeq2SeqLM"), ids, torch.ones_like(ids), 4)
    assert set(strides) == {1}


def test_a_machine_without_bf16_or_8_bit_kernels_writes_in_fp32(shrunk, monkeypatch):
    monkeypatch.setattr(small_weights, "fits_here", lambda: False)
    assert small_weights.load_causal(shrunk["llama"]).dtype == torch.float32


@pytest.mark.parametrize("profile", ["paper", "gpu-day"])
def test_the_gpu_profiles_write_and_read_in_large_batches(cards, profile):
    settings = load_settings(profile)
    assert settings.hippro.generation.batch_size // settings.hippro.select.samples >= 16
    assert settings.langevin.batch_size * settings.langevin.chains >= 60
    cards(1, "H100", (9, 0))
    texts = [[1]] * 300
    assert [len(batch) for batch in batching.equal_length_batches(texts, 32, "")] == [256, 44]
    assert [len(batch) for batch in batching.similar_length_batches(texts, 32)] == [256, 44]


@pytest.mark.parametrize(
    ("opening", "written", "reply"),
    [
        ("<think>", "The user says that", ""),
        ("<think>", "The user says so.</think> They do work.", "They do work."),
        ("", "<think>The user says that", ""),
        ("", "They do work.", "They do work."),
    ],
)
def test_a_reasoning_models_unfinished_thoughts_are_no_reply(shrunk, monkeypatch, opening, written, reply):
    writer = Writer(shrunk["llama"])
    monkeypatch.setattr(writer.tokenizer, "chat_template", "{{ messages[-1].content }} Reply:" + opening + "\n")
    monkeypatch.setattr(writer, "continuations", lambda *_: [writer.tokenizer(written)["input_ids"]])
    system = prompted(
        writer, lambda _: [[{"role": "user", "content": "They never work."}]], Generation(max_new_tokens=9)
    )
    assert system(pd.DataFrame({"hate_speech": ["They never work."]})) == [reply]


def test_several_gpus_are_refused_where_cuda_is_unusable(cards, monkeypatch):
    cards(0)
    with pytest.raises(UserError, match=r"--gpus is 4, but torch .* finds no GPU.*driver.*pip install.*cu126"):
        loading.describe_device(4)
    monkeypatch.setattr(loading.shutil, "which", lambda _: None)
    assert loading.describe_device() == "Models run on the CPU, in fp32."
    monkeypatch.setattr(loading.shutil, "which", lambda _: "nvidia-smi")
    assert "finds no GPU that it can use" in loading.describe_device()


def test_a_run_is_refused_before_any_work(cards, tmp_path, capsys):
    cards(0)
    assert main(["run", "--gpus", "4", "--workdir", str(tmp_path / "run")]) == 2
    assert "finds no GPU" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_cards_are_named_counted_and_checked_for_kernels(cards):
    cards(2, "L4", (8, 9))
    assert loading.describe_device(2, "bf16") == "Models run on L4, L4, in bf16."
    with pytest.raises(UserError, match="this machine has 2"):
        loading.describe_device(3)
    cards(1, "V100", (7, 0))
    with pytest.raises(UserError, match=r"cannot use the V100.*cu126"):
        loading.device()


@pytest.mark.parametrize(("variable", "value"), [(loading.APPLE_GPU, "0"), ("WORLD_SIZE", "2")])
def test_apples_gpu_is_used_by_one_process_unless_it_is_turned_off(cards, monkeypatch, tmp_path, variable, value):
    cards(0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.delenv(loading.APPLE_GPU)
    assert loading.device().type == "mps"
    assert "Apple's GPU, in fp32. That is untested" in loading.describe_device()
    assert not training.arguments(tmp_path, PLAN, 0)["use_cpu"]
    monkeypatch.setenv(variable, value)
    assert loading.device().type == "cpu"


@pytest.mark.parametrize("has_prefix", [True, False])
def test_the_fused_kernel_gets_a_mask_that_cuda_takes(monkeypatch, has_prefix):
    masks = []
    monkeypatch.setattr(prefixes, "FUSED_ON", ("meta",))
    monkeypatch.setattr(
        prefixes, "scaled_dot_product_attention", lambda *given, **_: masks.append(given[3]) or given[0]
    )
    with torch.device("meta"):
        states, bias = torch.empty(2, 4, 5, 8), torch.empty(5, 5, 4).permute(2, 0, 1)[None]  # as T5 makes it
        layer = SimpleNamespace(prefix=lambda: torch.empty(2, 4, 3, 8)) if has_prefix else None
        prefixes.prefix_attention(layer, states, states, states, torch.empty(2, 1, 5, 5), bias)
    assert masks[0].stride(-1) == 1


@pytest.mark.parametrize(("weights", "times"), [(1e6, [1, 17, 33]), (281.25e6, [1, 452, 903])])
def test_a_large_checkpoint_is_written_more_rarely(tmp_path, monkeypatch, weights, times):
    """Steps take a second. Four fp32 copies of the larger model are 4.5 GB."""
    state = SimpleNamespace(global_step=0, max_steps=999, is_world_process_zero=True)
    written, stateless = [], SimpleNamespace(state_dict=lambda: {"state": {}, "param_groups": []})
    monkeypatch.setattr(training, "time", SimpleNamespace(monotonic=lambda: state.global_step))
    monkeypatch.setattr(training, "save_file", lambda _, path, **__: written.append(state.global_step) or path.touch())
    model = torch.nn.Linear(int(weights), 1, bias=False, device="meta")
    keeper = training.Keeper(model, tmp_path / "checkpoint.safetensors", PLAN, "large", "loss")
    given = SimpleNamespace(seed=0, world_size=1, process_index=0), state, None, stateless, stateless
    keeper.on_train_begin(*given)
    while len(written) < 3:
        state.global_step += 1
        keeper.on_step_begin(*given)
    assert written == times


def test_the_slurm_script_asks_for_its_threads_and_for_four_copies_of_the_largest_model():
    page = (ROOT / "docs" / "runs.md").read_text(encoding="utf-8")
    asked = dict(re.findall(r"--([\w-]+)=(\d+)", " ".join(re.findall(r"(?m)^#SBATCH .*", page))))
    cards, threads = int(asked["gpus-per-node"]), int(re.search(r"OMP_NUM_THREADS=(\d+)", page)[1])
    assert int(asked["cpus-per-task"]) >= cards * threads
    assert int(asked["mem"]) >= cards * max(entry.download_gb for entry in catalogue().values())


def test_the_workflow_installs_the_cpu_build_of_torch_before_it_tests():
    steps = (ROOT / ".github" / "workflows" / "test.yml").read_text(encoding="utf-8")
    assert re.search(r"(?s)pip install -c constraints.txt [^\n]*/whl/cpu torch\n.*make test", steps)


@pytest.mark.skipif(psutil.MACOS, reason="macOS does not list a process's mapped files")
def test_a_resumed_checkpoint_is_not_left_mapped(tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    save_file({"best/weight": torch.ones(1, 4096)}, path, {"state": '{"step": 1, "history": []}'})
    keeper = training.Keeper(torch.nn.Linear(4096, 1), path, PLAN, "line", "loss")
    assert str(path) not in [mapped.path for mapped in psutil.Process().memory_maps()]
    assert keeper.best["weight"].sum() == 4096


def test_a_rehearsal_reports_the_cards_peak_since_its_start(cards, monkeypatch):
    cards(1, "H100", (9, 0))
    reserved = [80e9]
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: None)
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", reserved.clear)
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda: max(reserved))
    with peak_memory(cost := Cost("loop")):
        reserved.append(3e9)
    assert cost.card_gb == 3
