"""Attention and training in 16-bit floats, at sizes that reach a GPU's tensor cores."""

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F

pytestmark = pytest.mark.any_device

# Of the norm. Tensor cores round the weights and their gradients, as well as the results.
TOLERANCES = {tn.bfloat16: 2**-7, tn.float16: 2**-10}


def exact(t):
    return np.asarray(tn.astype(t.detach(), tn.float32).to("cpu"), dtype=np.float64)


def draw(rng, shape, dtype):
    return tn.astype(tn.asarray(rng.standard_normal(shape, np.float32)), dtype)


def assert_near(actual, expected, tolerance):
    assert actual.shape == expected.shape
    assert np.linalg.norm(exact(actual) - expected) <= tolerance * np.linalg.norm(expected)


def attention_and_gradients(q, k, v, seed, seen):
    scale = q.shape[-1] ** -0.5
    powers = np.exp(q @ k.mT * scale) * seen
    weights = powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300)
    slopes = seed @ v.mT
    slopes = weights * (slopes - (weights * slopes).sum(-1, keepdims=True)) * scale
    return weights @ v, slopes @ k, slopes.mT @ q, weights.mT @ seed


LAYOUTS = {
    "dense": lambda x: x,
    "heads within rows": lambda x: tn.swapaxes(tn.swapaxes(x, -2, -3).contiguous(), -2, -3),
    "transposed": lambda x: x.mT.contiguous().mT,
    "unaligned": lambda x: tn.concat([x[..., :1], x], axis=-1)[..., 1:],
}


@pytest.mark.parametrize(
    ("dtype", "leading", "sizes", "causal", "mask", "layout"),
    [
        (tn.bfloat16, (2, 2), (128, 128, 64, 64), True, None, "heads within rows"),
        (tn.float16, (3,), (33, 140, 16, 40), True, None, "dense"),
        (tn.bfloat16, (), (70, 35, 13, 5), False, None, "transposed"),
        (tn.float16, (2, 2, 2), (40, 40, 32, 32), False, None, "unaligned"),
        (tn.bfloat16, (2, 3), (50, 77, 32, 32), False, (2, 1, 1, 77), "dense"),
        (tn.bfloat16, (2, 3), (50, 77, 32, 32), True, (3, 50, 77), "dense"),
    ],
)
def test_attention(dtype, leading, sizes, causal, mask, layout):
    rng, (queries, keys, size, value_size) = np.random.default_rng(0), sizes
    shapes = [(queries, size), (keys, size), (keys, value_size), (queries, value_size)]
    *operands, seed = (LAYOUTS[layout](draw(rng, leading + shape, dtype)) for shape in shapes)
    seen = np.tri(queries, keys, dtype=bool) if causal else np.ones((queries, keys), bool)
    if mask:
        mask = rng.random(mask) < 0.7
        mask[0, 0] = False  # so that some queries see nothing
        seen, mask = seen & mask, tn.asarray(mask)
    operands = [x.detach().requires_grad_() for x in operands]
    mixed = F.scaled_dot_product_attention(*operands, attn_mask=mask, is_causal=causal)
    actual = [mixed, *tn.autograd.grad(mixed, operands, seed)]
    expected = attention_and_gradients(*map(exact, [*operands, seed]), seen)
    for got, wanted in zip(actual, expected):
        assert got.dtype == dtype
        assert_near(got, wanted, TOLERANCES[dtype])


def test_heads_that_share_a_key():
    rng = np.random.default_rng(0)
    q, k, v, seed = (draw(rng, (2, heads, 48, 16), tn.bfloat16) for heads in (4, 2, 2, 4))
    operands = [x.requires_grad_() for x in (q, k, v)]
    mixed = F.scaled_dot_product_attention(*operands, enable_gqa=True)
    repeated = [exact(x).repeat(4 // x.shape[1], axis=1) for x in (q, k, v, seed)]
    expected = attention_and_gradients(*repeated, True)
    for got, wanted in zip([mixed, *tn.autograd.grad(mixed, operands, seed)], expected):
        shared = wanted.reshape(2, got.shape[1], -1, 48, 16).sum(2)
        assert_near(got, shared, TOLERANCES[tn.bfloat16])


@pytest.mark.parametrize(
    "sizes", [(99, 101, 1001), (1024, 1029, 1024), (1027, 1029, 1031), (70, 130, 120003)]
)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.only_on("cuda")  # only cuBLASLt is given aligned copies
def test_products_of_odd_sizes(sizes, transposed):
    """Small whole numbers keep the sums exact, so the result must be rounded just once."""
    rng, (m, n, k) = np.random.default_rng(0), sizes
    a, b, bias = (rng.integers(-3, 4, shape).astype("f4") for shape in [(m, k), (n, k), (n,)])

    def with_aligned_rows(x):
        padded = np.pad(x, [(0, 0), (0, -x.shape[1] % 8)], constant_values=np.nan)
        return tn.astype(tn.asarray(padded), tn.bfloat16)[:, : x.shape[1]]

    expected = exact(tn.astype(tn.asarray(a @ b.T + bias), tn.bfloat16))
    for place in (with_aligned_rows, lambda x: with_aligned_rows(x).contiguous()):
        factors = (place(x.T).T if transposed else place(x) for x in (a, b))
        np.testing.assert_array_equal(exact(F.linear(*factors, place(bias[None])[0])), expected)


def language_model_gradients(table, projection, tokens, labels):
    """Of one layer, whose odd vocabulary makes rows that are not aligned."""

    def loss(table, projection):
        table, projection = (tn.astype(w, tn.bfloat16) for w in (table, projection))
        qkv = F.linear(F.embedding(tokens, table), projection)
        q, k, v = (tn.swapaxes(tn.reshape(x, (2, 24, 2, 16)), 1, 2) for x in qkv.chunk(3, -1))
        mixed = tn.swapaxes(F.scaled_dot_product_attention(q, k, v, is_causal=True), 1, 2)
        logits = F.linear(tn.reshape(mixed, (48, 32)), table)
        return F.cross_entropy(tn.astype(logits, tn.float32), labels)

    return tn.grad(loss, (0, 1))(table, projection)


def test_a_compiled_model_has_the_eager_gradients(device):
    rng = np.random.default_rng(0)
    weights = [draw(rng, shape, tn.float32) * 0.3 for shape in [(203, 32), (96, 32)]]
    batch = [tn.asarray(rng.integers(203, size=shape)) for shape in [(2, 24), (48,)]]
    compiled = tn.compile(language_model_gradients)
    expected = language_model_gradients(*weights, *batch)
    for _ in range(2):
        for got, wanted in zip(compiled(*weights, *batch), expected):
            assert_near(got, exact(wanted), TOLERANCES[tn.bfloat16])
    if device != "cpu":
        plan = compiled.dump()
        assert "f32[48, 203] <-" not in plan, "the logits are stored in f32"
        assert "bf16[48, 203] by [256, 1] <- result" in plan, "their rows are not padded"
        assert "by [2304, 16, 96, 1] from 64 <- result" in plan, "attention's gradient is copied"
