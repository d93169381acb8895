import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from counterspeech.models import grouped_heads
from counterspeech.models.grouped_heads import FEW_TOKENS, NAME, grouping_heads


@pytest.mark.parametrize("tokens", [1, 3, FEW_TOKENS + 1])
@pytest.mark.parametrize("padding", [0, 2])
@pytest.mark.parametrize("whole", [False, True])
def test_new_tokens_get_the_logits_of_plain_attention(tokens, padding, whole, monkeypatch):
    asked = []  # the products pay only in bf16, and are checked here in fp32
    monkeypatch.setattr(grouped_heads, "products_pay", lambda _: not asked.append(True))
    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 50}
    config = LlamaConfig(num_attention_heads=6, num_key_value_heads=2, initializer_range=0.3, **sizes)
    model = LlamaForCausalLM(config).eval().requires_grad_(False)
    ids, mask = torch.randint(50, (2, 5 + tokens)), torch.ones(2, 5 + tokens, dtype=torch.long)
    mask[0, :padding] = 0
    model.set_attn_implementation("eager")
    expected = model(ids, attention_mask=mask).logits[:, 5:]
    model.set_attn_implementation("sdpa")
    assert grouping_heads(model).config._attn_implementation == NAME
    cache = model(ids[:, :5], attention_mask=mask[:, :5], use_cache=True).cache
    logits = model(ids[:, 5:], attention_mask=mask, cache=cache, whole_scores=whole).logits
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
    assert bool(asked) == whole
