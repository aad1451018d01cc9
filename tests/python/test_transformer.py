"""The layers of a transformer, against PyTorch's."""

import pytest

import tenon as tn
from tenon import nn


def model_in(layers):
    class Model(layers.Module):
        def __init__(self):
            super().__init__()
            self.tokens = layers.Embedding(11, 24)
            self.norm = layers.LayerNorm(24)
            self.qkv = layers.Linear(24, 48, bias=False)
            self.last = layers.LayerNorm([24], eps=0.1, bias=False)

        def forward(self, tokens, mask):
            x = self.tokens(tokens)
            heads = self.qkv(self.norm(x)).reshape(*tokens.shape, 8, 6).swapaxes(1, 2)
            mixed = layers.functional.scaled_dot_product_attention(
                heads[:, :4], heads[:, 4:6], heads[:, 6:], mask, 0, mask is None, enable_gqa=True
            )
            x = layers.functional.gelu(x + mixed.swapaxes(1, 2).reshape(x.shape))
            logits = layers.functional.linear(self.last(x), self.tokens.weight)
            return layers.functional.cross_entropy(logits.reshape(-1, 11), tokens.reshape(-1) // 2)

    return Model()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("padded", [False, True])
def test_a_model_has_pytorchs_loss_and_gradients(padded, compiled):
    torch = pytest.importorskip("torch")
    tn.manual_seed(0)
    ours, theirs = model_in(nn), model_in(torch.nn)
    theirs.load_state_dict({k: torch.from_dlpack(v) for k, v in ours.state_dict().items()})
    tokens = tn.randint(0, 11, (3, 70))
    mask = tn.arange(70) < tn.asarray([70, 0, 33]).reshape(3, 1, 1, 1) if padded else None

    def step(model, tokens, mask):
        loss = model(tokens, mask)
        loss.backward()
        return loss.detach()

    expected = step(theirs, torch.from_dlpack(tokens), torch.from_dlpack(mask) if padded else None)
    loss = (tn.compile(step) if compiled else step)(ours, tokens, mask)
    torch.testing.assert_close(torch.from_dlpack(loss), expected)
    for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(torch.from_dlpack(mine.grad), other.grad)


def test_layer_norm_starts_and_resets_as_the_identity():
    layer = nn.LayerNorm((1, 2), dtype=tn.float64)
    assert repr(layer) == "LayerNorm((1, 2), eps=1e-05, elementwise_affine=True)"
    for _ in range(2):
        assert (layer.weight.tolist(), layer.bias.tolist()) == ([[1, 1]], [[0, 0]])
        layer.load_state_dict({"weight": tn.zeros((1, 2)), "bias": tn.ones((1, 2))})
        layer.reset_parameters()
    plain = nn.LayerNorm(2, eps=0, elementwise_affine=False)
    assert plain.weight is None and not list(plain.parameters())
    assert plain(tn.asarray([3.0, 7.0])).tolist() == [-1, 1]


def test_an_embedding_draws_its_weight_from_the_seed():
    tn.manual_seed(1)
    layer = nn.Embedding(5, 3)
    first = layer.weight.tolist()
    layer.reset_parameters()
    assert layer.weight.tolist() != first
    tn.manual_seed(1)
    layer.reset_parameters()
    assert layer(tn.arange(5)).tolist() == first


def test_compiled_attention_draws_a_fresh_dropout_each_call():
    def attend(x):
        return nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)

    x, compiled = tn.randn((8, 4, 40, 16)), tn.compile(attend)
    tn.manual_seed(0)
    expected = [attend(x).tolist() for _ in range(3)]
    tn.manual_seed(0)
    assert [compiled(x).tolist() for _ in range(3)] == expected
    assert expected[0] != expected[1]
