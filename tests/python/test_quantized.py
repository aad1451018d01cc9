"""Quantizing, and products with quantized weights. The gguf package and NumPy are the reference."""

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F
from op_table.quantized import BLOCK_BYTES, round_runs
from tenon import nn

gguf = pytest.importorskip("gguf")
Type = gguf.GGMLQuantizationType

pytestmark = pytest.mark.any_device


def random_weight(name, out, width, rng):
    """Blocks whose every bit is random but for the size of the scales, and their values."""
    size = BLOCK_BYTES[name]
    blocks = rng.integers(0, 256, (out, width // gguf.GGML_QUANT_SIZES[Type[name]][0], size), "u1")
    blocks[..., [-1] if name == "Q6_K" else [1, 3] if name[-1] in "1K" else [1]] &= 0x8F
    blocks = blocks.reshape(out, -1)
    return tn.Quantized(tn.asarray(blocks), name), gguf.dequantize(blocks, Type[name]).astype("f8")


def floats(rng, *shape):
    return rng.standard_normal(shape, "f4")


@pytest.mark.parametrize("name", ["Q8_0", "Q4_0"])
def test_quantizing_gives_the_bytes_of_gguf(name):
    rng = np.random.default_rng(0)
    x = floats(rng, 3000, 64) * 2.0 ** rng.integers(-120, 25, (3000, 1)).astype("f4")
    x[:500] = rng.integers(-8, 9, (500, 64))  # ties for the largest, of either sign
    x[500:1000] = rng.integers(-254, 255, (500, 64)) / 2  # halves
    x[500:1000, ::32] = 127
    x[1000:1100] = np.nextafter(x[500:600], np.float32(0))
    x[0], x[1] = 0.0, -0.0
    with np.errstate(over="ignore"):
        expected = gguf.quantize(x, Type[name])
    np.testing.assert_array_equal(tn.quantize(tn.asarray(x), name), expected, strict=True)


@pytest.mark.parametrize("name", ["Q8_0", "Q4_0"])
def test_a_block_that_is_not_finite_stays_so(name):
    x = np.ones((3, 32), "f4")
    x[:2, 5] = np.nan, np.inf
    back = np.asarray(tn.Quantized.from_values(tn.asarray(x), name).dequantize())
    assert np.isfinite(back).sum(1).tolist() == [0, 0, 32]


@pytest.mark.parametrize("name", BLOCK_BYTES)
def test_the_error_is_that_of_rounding_to_8_bits(name):
    rng = np.random.default_rng(1)
    weight, values = random_weight(name, 75, 1024, rng)
    x, bias = floats(rng, 200, 1024), floats(rng, 75)
    got = np.asarray(F.quantized_linear(tn.asarray(x), *weight, tn.asarray(bias)))
    terms = np.abs(x) @ np.abs(values).T + np.abs(bias)
    running_sum = 1024 / 32 * 2.0**-24  # a rounding for each run
    assert (np.abs(got - (round_runs(x) @ values.T + bias)) <= running_sum * terms).all()

    error = got - (x @ values.T + bias)
    largest = np.abs(x).reshape(200, -1, 32).max(2).repeat(32, 1)
    assert (np.abs(error) <= largest / 254 @ np.abs(values).T).all()
    assert np.linalg.norm(error) < 0.006 * np.linalg.norm(x @ values.T)
    for rows in 1, 2, 7:
        few = F.quantized_linear(tn.asarray(x[:rows]), *weight, tn.asarray(bias))
        np.testing.assert_array_equal(few, got[:rows])


def test_rows_of_any_size_and_rows_that_are_not_finite():
    rng = np.random.default_rng(2)
    weight, values = random_weight("Q8_0", 5, 64, rng)
    x = floats(rng, 6, 64) * np.array([[0], [1e-30], [1e35], [1e-42], [1], [1]], "f4")
    x[4:, 3] = np.nan, np.inf
    got = np.asarray(F.quantized_linear(tn.asarray(x), *weight))
    np.testing.assert_allclose(got[:4], round_runs(x[:4]) @ values.T, rtol=1e-4)
    assert np.isnan(got[4:]).all()


@pytest.mark.parametrize(("dtype", "tolerance"), [(tn.float32, 1e-6), (tn.bfloat16, 2e-2)])
def test_derivatives_are_those_of_the_exact_product(dtype, tolerance):
    rng = np.random.default_rng(3)
    weight, values = random_weight("Q4_K", 9, 256, rng)
    x, bias, seed, along = (
        tn.asarray(floats(rng, *shape)).astype(dtype)
        for shape in [(2, 3, 256), (9,), (2, 3, 9), (2, 3, 256)]
    )

    def layer(x, bias):
        return F.quantized_linear(x, *weight, bias)

    def wide(t):
        return np.asarray(t.astype(tn.float32), "f8")

    got = [*tn.vjp(layer, x, bias)[1](seed), tn.jvp(layer, (x, bias), (along, bias))[1]]
    expected = wide(seed) @ values, wide(seed).sum((0, 1)), wide(along) @ values.T + wide(bias)
    for result, right in zip(got, expected, strict=True):
        assert result.dtype == dtype
        np.testing.assert_allclose(wide(result), right, atol=tolerance * np.abs(right).max())


@pytest.mark.parametrize("size", [0, 3])
def test_vmap_over_weights(size):
    rng = np.random.default_rng(4)
    weight, values = random_weight("Q5_0", 12, 32, rng)
    x = floats(rng, 2, 32)
    each = tn.vmap(lambda blocks: F.quantized_linear(tn.asarray(x), blocks, "Q5_0"))
    expected = round_runs(x) @ values.reshape(3, 4, 32)[:size].mT
    np.testing.assert_allclose(each(weight.blocks.reshape(3, 4, -1)[:size]), expected, atol=1e-6)


def test_lora_learns_through_quantized_layers():
    tn.manual_seed(0)
    first, second = (
        nn.QuantizedLinear(tn.Quantized.from_values(tn.randn((32, 32)) / 6, name), tn.zeros(32))
        for name in ("Q4_0", "Q8_0")
    )
    table = nn.QuantizedEmbedding(tn.Quantized.from_values(tn.randn((50, 32)), "Q8_0"))
    frozen = nn.Sequential(table, first, second).requires_grad_(False)
    assert list(frozen.state_dict()) == ["0.weight", "1.bias", "1.weight", "2.bias", "2.weight"]
    down, up = nn.Parameter(tn.randn((32, 2)) / 6), nn.Parameter(tn.zeros((2, 32)))
    tokens = tn.arange(50)
    target = second(first(table(tokens)) + table(tokens) @ tn.randn((32, 1)) / 6)
    optimizer = tn.optim.Adam([down, up], lr=0.05)

    @tn.compile
    def step():
        optimizer.zero_grad()
        x = table(tokens)
        loss = F.mse_loss(second(first(x) + x @ down @ up), target)
        loss.backward()
        optimizer.step()
        return loss.detach()

    losses = [step().item() for _ in range(150)]
    assert losses[-1] < losses[0] / 200


def test_autocast():
    weight = tn.Quantized.from_values(tn.ones((3, 32)), "Q4_0")
    with tn.autocast(dtype=tn.bfloat16):
        y = nn.QuantizedLinear(weight, tn.ones(3))(tn.ones(32))
    assert (y.dtype, y.tolist()) == (tn.bfloat16, [33, 33, 33])


def test_errors():
    blocks = tn.zeros((4, 68), dtype=tn.uint8)
    with pytest.raises(ValueError, match=r"\[2, 32\] does not end in 64, as a Q8_0 weight of"):
        F.quantized_linear(tn.ones((2, 32)), blocks, "Q8_0")
    with pytest.raises(ValueError, match=r"needs a bias of shape \[4\], not \[3\]"):
        F.quantized_linear(tn.ones(64), blocks, "Q8_0", tn.ones(3))
    with pytest.raises(ValueError, match="multiple of 18"):
        F.quantized_linear(tn.ones(64), blocks, "Q4_0")
    with pytest.raises(ValueError, match="must be Q8_0 or Q4_0, not Q4_K"):
        tn.quantize(tn.ones(256), "Q4_K")
    with pytest.raises(ValueError, match="multiple of 32"):
        tn.quantize(tn.ones(33), "Q8_0")
    with pytest.raises(TypeError, match="from_values"):
        nn.QuantizedLinear(blocks)
