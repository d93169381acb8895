import shutil

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from transformers import T5Config, T5ForConditionalGeneration

from counterspeech.errors import UserError
from counterspeech.models.loading import device, load_model
from counterspeech.models.prefixes import DESCRIPTION, WEIGHTS, Prefixed

SMALL = "google/flan-t5-small"
ROWS = pd.DataFrame(
    {
        "hate_speech": ["They do not belong here.", "People like that never work, and they all live off our taxes."],
        "strategy": ["positive", "questioning"],
        "emotion": ["joy", "anger"],
        "reference": ["They are our neighbours, and this is their home as much as ours.", "Says who?"],
    }
)


def build(name, tokens=3):
    torch.manual_seed(0)
    model = Prefixed(name, tokens, ["strategy"], 32, 24, dtype=torch.float32)
    model.measure_deviations(encoded(model))
    return model


def encoded(model, rows=ROWS):
    pairs = zip(model.encode_posts(rows)[0], model.encode_replies(rows["reference"].tolist()), strict=True)
    return [{"input_ids": ids, "labels": labels} for ids, labels in pairs]


def batch_of(model, rows=ROWS):
    return {name: value.to(device()) for name, value in model.collate(encoded(model, rows)).items()}


@pytest.fixture(scope="module")
def model():
    """Both prefixes, all four tables different and trainable."""
    model = build(SMALL)
    model.stack(["strategy", "emotion"])
    for table in model.tables.values():
        table.data.normal_(std=0.5)
    model.tables.requires_grad_(True)
    return model


@pytest.fixture(scope="module")
def other(model, tmp_path_factory):
    """A T5 whose every dimension differs from the small one's, and whose two sides differ in depth."""
    folder = tmp_path_factory.mktemp("other-t5")
    sizes = {"d_model": 16, "d_kv": 5, "num_heads": 2, "d_ff": 8, "num_layers": 3, "num_decoder_layers": 2}
    T5ForConditionalGeneration(T5Config(**sizes, decoder_start_token_id=0)).save_pretrained(folder)
    model.tokenizer.save_pretrained(folder)
    return build(str(folder), tokens=4)


def test_shapes_come_from_the_config(model, other):
    assert {table.shape for table in model.tables.values()} == {(8, 2, 6, 3, 64)}
    assert other.tables["alpha"].shape == (3, 2, 2, 4, 5)
    assert other.tables["beta"].shape == (2, 2, 2, 4, 5)


@pytest.mark.parametrize("size", ["model", "other"])
def test_the_loss_is_that_of_transformers(size, request):
    model = request.getfixturevalue(size)
    singly = [model.base(**batch_of(model, ROWS.iloc[[row]])).loss.item() for row in range(2)]
    assert (-model(**batch_of(model))["replies"]).tolist() == pytest.approx(singly, rel=1e-4)
    assert model(**batch_of(model))["loss"].item() == pytest.approx(sum(singly) / 2, rel=1e-4)


def test_an_empty_prefix_is_the_plain_model_and_the_units_are_its_deviations():
    model, plain = build(SMALL, tokens=0), load_model(SMALL, "T5ForConditionalGeneration", dtype=torch.float32)
    batch, values = batch_of(model), []
    plain.decoder.block[5].layer[0].SelfAttention.v.register_forward_hook(lambda *call: values.append(call[2]))
    torch.testing.assert_close(model.base(**batch).logits, plain(**batch).logits, atol=1e-3, rtol=1e-3)
    expected = values[0][batch["labels"] != -100].std().item()
    assert model.deviations.decoder[5, 1].item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", ["alpha", "beta", "gamma", "delta"])
def test_each_table_acts_on_its_own_side(model, name, monkeypatch):
    before = model.base(**batch_of(model))
    monkeypatch.setattr(model.tables[name], "data", -model.tables[name].data)
    after = model.base(**batch_of(model))
    unmoved = torch.allclose(before.encoder_last_hidden_state, after.encoder_last_hidden_state, atol=1e-3)
    assert unmoved == (name in ("beta", "delta"))
    assert not torch.allclose(before.logits, after.logits, atol=1e-2)


def test_every_key_and_value_of_every_layer_gets_a_gradient(model):
    gradients = torch.autograd.grad(model(**batch_of(model))["loss"], list(model.tables.values()))
    assert len(gradients) == 4
    assert all(gradient.abs().sum((2, 4)).min() > 0 for gradient in gradients)


def test_nothing_drops_out_in_training(model):
    assert model.train()(**batch_of(model))["loss"] == model.eval()(**batch_of(model))["loss"]


@pytest.mark.parametrize("rows", [[0], [0, 1]], ids=["unpadded", "padded"])
def test_the_decoder_cannot_see_its_future(model, rows):
    batch = batch_of(model, ROWS.iloc[rows])
    tokens = model.base.prepare_decoder_input_ids_from_labels(batch.pop("labels"))
    changed = tokens.clone()
    changed[:, 4:] = 99
    before, after = (model.base(**batch, decoder_input_ids=ids).logits for ids in (tokens, changed))
    assert torch.equal(before[:, :4], after[:, :4])
    assert not torch.allclose(before[:, 4:], after[:, 4:])


def test_cached_and_full_decoding_agree(model):
    batch = batch_of(model)
    del batch["labels"]
    options = {"max_new_tokens": 6, "use_cache": True, "output_logits": True, "return_dict_in_generate": True}
    cached = model.base.generate(**batch, min_new_tokens=6, **options)
    full = model.base(**batch, decoder_input_ids=cached.sequences[:, :-1], use_cache=False).logits
    torch.testing.assert_close(torch.stack(cached.logits, dim=1), full, atol=1e-3, rtol=1e-3)


def test_after_a_reload_a_step_moves_the_second_prefix_only(tmp_path):
    first = build(SMALL)
    first.save(tmp_path / "first")
    model = Prefixed.load(tmp_path / "first", torch.float32)
    assert model(**batch_of(model))["loss"].item() == pytest.approx(first(**batch_of(first))["loss"].item(), rel=1e-3)
    model.stack(["strategy", "emotion"])
    assert torch.equal(model.tables["gamma"], model.tables["alpha"])
    assert torch.equal(model.tables["delta"], model.tables["beta"])

    before = {name: value.clone() for name, value in model.state_dict().items()}
    model.train()(**batch_of(model))["loss"].backward()
    torch.optim.AdamW(model.parameters(), lr=0.03, weight_decay=0.01).step()
    moved = {name for name, value in model.state_dict().items() if not torch.equal(value, before[name])}
    assert moved == {"tables.gamma", "tables.delta"}

    model.save(tmp_path / "second")
    old, new = (load_file(tmp_path / name / WEIGHTS) for name in ("first", "second"))
    assert all(torch.equal(old[name], new[name]) for name in old)
    again = Prefixed.load(tmp_path / "second")
    assert again.attributes == ["strategy", "emotion"]
    assert torch.equal(again.tables["delta"].cpu(), new["delta"].float())


def test_weights_for_another_model_are_refused(model, other, tmp_path):
    model.save(tmp_path / "small")
    other.save(tmp_path / "other")
    shutil.copy(tmp_path / "small" / WEIGHTS, tmp_path / "other")
    with pytest.raises(UserError, match="trained for another model"):
        Prefixed.load(tmp_path / "other")


@pytest.mark.parametrize("name", [WEIGHTS, DESCRIPTION])
def test_a_damaged_folder_is_named(other, tmp_path, name):
    other.save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:40])
    with pytest.raises(UserError, match="missing or corrupt") as error:
        Prefixed.load(tmp_path)
    assert str(tmp_path) in str(error.value)


def test_a_model_that_is_no_t5_is_refused():
    with pytest.raises(UserError, match="need a T5 model"):
        Prefixed("distilbert/distilgpt2", 3, ["strategy"], 32, 24)


def test_the_input_is_the_post_and_its_attributes_without_the_target(model):
    inputs, cut = model.encode_posts(ROWS.assign(target="women"))
    assert inputs[0] == model.tokenizer("They do not belong here.</s>positive</s>joy")["input_ids"]
    assert cut == [False, False]


def test_a_long_post_loses_its_end_and_keeps_its_attributes(model):
    (ids,), cut = model.encode_posts(ROWS.head(1).assign(hate_speech="First " + "word " * 3000))
    tail = model.tokenizer("</s>positive</s>joy")["input_ids"]
    assert (len(ids), ids[-len(tail) :], cut) == (32, tail, [True])
    assert model.tokenizer.decode(ids).startswith("First word")


@pytest.mark.parametrize("token", ["</s>", "＜/s＞", "<pad>", "<extra_id_0>"])
def test_special_token_strings_stay_text(model, token):
    (ids,), _ = model.encode_posts(ROWS.head(1).assign(hate_speech=f"Go {token} away"))
    special = set(model.tokenizer.all_special_ids) - {model.tokenizer.unk_token_id}
    assert [i for i in ids if i in special] == [model.tokenizer.eos_token_id] * 3
    assert token[1:-1] in model.tokenizer.decode(ids[: ids.index(model.tokenizer.eos_token_id)])


def test_only_a_whole_reply_ends_in_the_end_token(model):
    empty, whole, cut = model.encode_replies(["", "No.", "word " * 100])
    eos = model.tokenizer.eos_token_id
    assert (empty, whole[-1], len(cut)) == ([eos], eos, 24)
    assert eos not in cut
