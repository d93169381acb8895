import pandas as pd
import pytest
import torch

from counterspeech.models.decoding import Reply, decode, write
from counterspeech.models.loading import load_model
from counterspeech.models.prefixes import Prefixed

POSTS = ["Say no.", "Translate to German: the old house by the river is very small.", "Repeat: a a a a a a", "Why?"]


@pytest.fixture(scope="module")
def prefixed():
    torch.manual_seed(0)
    return Prefixed("google/flan-t5-small", 3, [], 48, 16, torch.float32)


@pytest.fixture(scope="module")
def batch(prefixed):
    inputs = prefixed.encode_posts(pd.DataFrame({"hate_speech": POSTS}))[0]
    return {k: v.to(prefixed.base.device) for k, v in prefixed.collate([{"input_ids": i} for i in inputs]).items()}


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(("no_repeat", "no_echo", "least"), [(0, 0, 0), (2, 2, 7)])
def test_greedy_replies_are_those_of_transformers(prefixed, batch, plain, no_repeat, no_echo, least):
    t5 = load_model(prefixed.name, "AutoModelForSeq2SeqLM", dtype=torch.float32) if plain else prefixed.base
    rules = {"no_repeat_ngram_size": no_repeat, "encoder_no_repeat_ngram_size": no_echo, "min_new_tokens": least}
    theirs = [[t for t in row if t] for row in t5.generate(**batch, **rules, max_new_tokens=16).tolist()]
    ours = decode(t5, **batch, max_new_tokens=16, no_repeat=no_repeat, no_echo=no_echo, shortest=[least] * 4, samples=2)
    assert len({len(row) for row in theirs}) > 1  # some leave the batch early
    assert [reply.tokens for reply in ours] == [row for row in theirs for _ in range(2)]


def test_a_samples_likelihood_is_its_score_in_one_whole_pass(prefixed, batch):
    torch.manual_seed(0)
    replies = decode(prefixed.base, **batch, max_new_tokens=12, no_echo=2, samples=3, top_k=20, temperature=1.5)
    assert len({tuple(reply.tokens) for reply in replies}) > 8
    for reply in replies:
        own = {name: ids[reply.row, None] for name, ids in batch.items()}
        loss = prefixed.base(**own, labels=own["input_ids"].new_tensor([reply.tokens])).loss
        assert reply.likelihood == pytest.approx(-loss.item(), abs=1e-3)


def test_draws_follow_the_tempered_top_k():
    class Fixed:
        def scores(self, tokens):
            return torch.tensor([1e-9] * 5 + [0.6, 0.3, 0.1]).log().repeat(len(tokens), 1)

        def keep(self, slots):
            return list(slots)

    torch.manual_seed(0)
    replies = [Reply(0, sample) for sample in range(1000)]
    write(Fixed(), replies, [[]], first=0, end=1, max_new_tokens=1, top_k=2, temperature=0.5)
    shares = pd.Series([reply.tokens[0] for reply in replies]).value_counts(normalize=True)
    assert shares.to_dict() == pytest.approx({5: 0.8, 6: 0.2}, abs=0.04)  # .36 to .09
