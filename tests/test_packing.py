import gc

import pytest
import torch
from transformers import Conv1D

from counterspeech.models import packing
from counterspeech.models.packing import short_products


def layer_of(dtype, bias=True):
    """Small whole numbers, whose products are exact in bf16 too."""
    torch.manual_seed(0)
    layer = torch.nn.Linear(40, 24, bias=bias).requires_grad_(False)
    for weight in layer.parameters():
        weight.copy_(torch.randint(-2, 3, weight.shape))
    return layer.to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(1,), (3, 1), (2, 150), (0,)])
def test_a_short_product_is_the_matrix_product(dtype, bias, shape):
    layer, states = layer_of(dtype, bias), torch.randint(-2, 3, (*shape, 80))[..., ::2]
    expected = states @ layer.weight.long().T + (layer.bias.long() if bias else 0)
    with torch.no_grad(), short_products(layer), short_products(layer):
        assert layer(states.to(dtype)).tolist() == expected.tolist()
    assert "forward" not in vars(layer)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_layer_of_gpt2_which_is_stored_transposed_gives_the_matrix_product(dtype):
    usual, states, layer = layer_of(dtype), torch.randint(-2, 3, (2, 5, 40)), Conv1D(24, 40).requires_grad_(False)
    layer.weight.data, layer.bias.data = usual.weight.T.contiguous(), usual.bias
    with torch.no_grad(), short_products(layer):
        assert layer(states.to(dtype)).tolist() == (states @ usual.weight.long().T + usual.bias.long()).tolist()


def test_gradients_pass_and_weights_that_train_are_never_copied():
    frozen, learning = layer_of(torch.bfloat16), layer_of(torch.bfloat16).requires_grad_(True)
    states = torch.ones(1, 40, dtype=torch.bfloat16, requires_grad=True)
    with short_products(frozen, learning):
        frozen(states).sum().backward()
        with torch.no_grad():
            learning(states)
            learning.weight.zero_()
            assert learning(states).tolist() == [learning.bias.tolist()]
    assert states.grad.tolist() == [frozen.weight.long().sum(0).tolist()]


@pytest.mark.skipif(not packing._has_kernels(torch.ones(1).bfloat16()), reason="this CPU has no bf16 kernels")
@pytest.mark.parametrize(("most", "copies"), [(2 * 40 * 24, 1), (2 * 40 * 24 - 1, 0)])
def test_only_a_small_model_is_copied_and_the_copy_goes_with_it(monkeypatch, most, copies):
    monkeypatch.setattr(packing, "MOST_BYTES", most)
    gc.collect()
    layer, before = layer_of(torch.bfloat16), len(packing._PACKED)
    with torch.no_grad(), short_products(layer):
        layer(torch.ones(1, 40, dtype=torch.bfloat16))
    assert len(packing._PACKED) == before + copies
    del layer
    assert len(packing._PACKED) == before
