"""A GPU's primitives against the CPU's, at sizes that take several groups, passes and tiles."""

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F

pytestmark = pytest.mark.only_on("cuda", "opencl")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw(rng, shape, dtype="float32"):
    if np.dtype(dtype).kind in "iu":
        info = np.iinfo(dtype)
        return rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def run(function, arrays, device):
    with tn.device(device):
        results = function(*(tn.asarray(array.copy(), device=device) for array in arrays))
    results = results if isinstance(results, (tuple, list)) else [results]
    return [np.asarray(result.detach()) for result in results]


def check(function, *arrays, error=0.0):
    """The device gives the CPU's results, within `error` of the largest, and repeats its bits."""
    device = tn.empty(()).device
    expected, found, again = (run(function, arrays, d) for d in ("cpu", device, device))
    for want, got, repeat in zip(expected, found, again, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert got.tobytes() == repeat.tobytes()
        if error:
            assert np.isfinite(want).all()
            np.testing.assert_allclose(got, want, rtol=0, atol=error * np.abs(want).max())
        else:
            np.testing.assert_array_equal(got, want)


def with_gradients(function, count):
    """The result, and the gradients of the first `count` inputs under an uneven seed."""

    def both(*inputs):
        for x in inputs[:count]:
            x.requires_grad = True
        y = function(*inputs)
        seed = np.sin(np.arange(y.size) % 1009).reshape(y.shape)
        y.backward(tn.asarray(seed, dtype=y.dtype, device=y.device))
        return [y, *(x.grad for x in inputs[:count])]

    return both


@pytest.mark.parametrize(
    ("rows", "width", "count", "dtype"),
    [
        (65, 36, 9001, "float32"),
        (5003, 301, 2500, "float32"),
        (1, 3, 7000, "float64"),
        (300, 5, 33, "complex64"),
    ],
)
def test_take_and_its_gradient(rng, rows, width, count, dtype):
    index = rng.integers(-rows, rows, count)
    take = with_gradients(lambda table, index: tn.take(table, index, axis=0), 1)
    check(take, draw(rng, (rows, width), dtype), index, error=1e-5)


@pytest.mark.parametrize("shape", [(3, 4100), (8200, 40), (700, 1)])
def test_lookup_along_rows(rng, shape):
    index = rng.integers(0, 11, shape).astype("int16")
    take = with_gradients(lambda x, index: tn.take_along_axis(x, index, axis=1), 1)
    check(take, draw(rng, (shape[0], 11)), index, error=1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "complex128"])
def test_the_last_of_colliding_writes_stays(rng, dtype):
    def write(x, i, j, values):
        view = x[::-1, :, ::2]
        view[i, :, j] = values
        return x, view[i, :, j]

    i, j = rng.integers(-9, 9, 3001), rng.integers(0, 4, 3001).astype("uint8")
    check(write, draw(rng, (9, 7, 8), dtype), i, j, draw(rng, (3001, 7), dtype))


@pytest.mark.parametrize("count", [20, 5000])
def test_a_bad_index_leaves_the_table_alone(rng, device, count):
    x, index = tn.zeros((50, 3)), rng.integers(0, 50, count)
    index[-7] = 50
    with pytest.raises(IndexError, match="index 50 is out of range for axis 0 of size 50"):
        x[tn.asarray(index)] = tn.ones((count, 3))
        tn.synchronize(device)
    assert not np.asarray(x).any()


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((70001,), 0, "float32"),
        ((3, 6200), 1, "int8"),
        ((2049, 5), 0, "float64"),
        ((1000, 19), 1, "float16"),
        ((2, 5000), 1, "uint64"),
    ],
)
def test_sort(rng, shape, axis, dtype):
    x = draw(rng, shape, dtype)
    if x.dtype.kind == "f":
        x.flat[::7] = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], x.flat[::7].size)
    check(lambda x: (tn.sort(x, axis=axis), tn.argsort(x, axis=axis, descending=True)), x)


@pytest.mark.parametrize("k", [1, 50, 513, 2100])
def test_topk(rng, k):
    check(lambda x: tuple(tn.topk(x, k)), rng.integers(0, 3000, (2, 20011)).astype("float32"))


def test_search(rng):
    row, values = np.sort(draw(rng, 5001, "int16")), draw(rng, (3, 999), "int16")
    check(lambda *x: [tn.searchsorted(*x, side=side) for side in ("left", "right")], row, values)


@pytest.mark.parametrize(
    ("shape", "axis"), [((100003,), 0), ((37, 3001), 1), ((3001, 37), 0), ((900, 5, 3), 1)]
)
@pytest.mark.parametrize(
    ("dtype", "error"), [("float32", 2e-7), ("int16", 0), ("complex128", 1e-12)]
)
def test_running_sums(rng, shape, axis, dtype, error):
    check(lambda x: tn.cumulative_sum(x, axis=axis), draw(rng, shape, dtype), error=error)


@pytest.mark.parametrize(("shape", "axis"), [((3, 5001), 1), ((301, 70), 0), ((1100, 40), 1)])
def test_running_products(rng, shape, axis):
    x = 1 + draw(rng, shape, "float64") / 100
    check(with_gradients(lambda x: tn.cumulative_prod(x, axis=axis), 1), x, error=1e-12)


@pytest.mark.parametrize("start", [0, 3])
def test_nonzero(rng, start):
    mask = rng.random(start + 7 * 129 * 401) < 0.1
    check(lambda mask: tn.nonzero(mask[start:].reshape((7, 1, 129, 401))), mask)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((131, 75), (75, 67)),
        ((3, 1, 33, 50), (5, 50, 41)),
        ((9, 7001), (7001, 20)),
        ((1, 301), (301, 2003)),
        ((1, 40001), (40001, 2)),
        ((500, 3, 4), (500, 4, 5)),
    ],
)
@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-5), ("int16", 0), ("complex64", 1e-5)])
def test_products(rng, a, b, dtype, error):
    def products(a, b):
        return a @ b, tn.conj(b.mT) @ tn.flip(a.mT, axis=-1)

    check(products, draw(rng, a, dtype), draw(rng, b, dtype), error=error)


@pytest.mark.parametrize(
    ("x", "weight", "options"),
    [
        ((3, 18, 23, 19), (21, 18, 3, 3), {"padding": 1}),
        (
            (2, 32, 30, 31),
            (40, 16, 4, 3),
            {"stride": (2, 3), "padding": 2, "dilation": (1, 3), "groups": 2},
        ),
        ((4, 12, 41, 40), (12, 1, 3, 3), {"padding": 1, "groups": 12}),
    ],
)
def test_convolution(rng, x, weight, options):
    convolve = with_gradients(lambda *inputs: F.conv2d(*inputs, **options), 3)
    check(convolve, draw(rng, x), draw(rng, weight), draw(rng, weight[0]), error=2e-5)


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: F.max_pool2d(x, 2),
        lambda x: F.max_pool2d(x, (3, 4), stride=(2, 1), padding=1, dilation=2, ceil_mode=True),
        lambda x: F.max_pool2d(x, 12, stride=5),
        lambda x: F.avg_pool2d(x, 3, stride=2, padding=1, ceil_mode=True, count_include_pad=False),
    ],
)
@pytest.mark.parametrize("shape", [(3, 5, 38, 29), (8, 37, 62, 59)])
def test_pooling(rng, pool, shape):
    check(with_gradients(pool, 1), draw(rng, shape).round(1), error=1e-6)


@pytest.mark.parametrize(
    ("queries", "keys", "sizes", "dtype", "mask", "options"),
    [
        (150, 150, (24, 24), "float32", None, {"is_causal": True}),
        (70, 193, (80, 133), "float32", "bool", {"dropout_p": 0.25}),
        (131, 65, (133, 7), "float32", "float32", {}),
        (45, 100, (20, 40), "float64", None, {"is_causal": True}),
    ],
)
def test_attention(rng, queries, keys, sizes, dtype, mask, options):
    def attend(*inputs):
        tn.manual_seed(1)
        return F.scaled_dot_product_attention(*inputs, **options)

    shapes = [(queries, sizes[0]), (keys, sizes[0]), (keys, sizes[1])]
    arrays = [draw(rng, (2, 3, *shape), dtype) for shape in shapes]
    if mask:
        seen = rng.random((2, 1, queries, keys)) < 0.7
        seen[0, 0, 2] = False
        arrays.append(seen if mask == "bool" else np.where(seen, draw(rng, keys), -np.inf))
    check(with_gradients(attend, 3), *arrays, error=1e-5 if dtype == "float32" else 1e-13)


@pytest.mark.parametrize("tokens", [1, 3, 70])
def test_cached_attention(rng, tokens):
    position = np.array([0, 131, 301 - tokens])
    new = [draw(rng, (3, heads, tokens, size)) for heads, size in [(4, 40), (2, 40), (2, 150)]]
    cache = [draw(rng, (3, 2, 301, size)) for size in (40, 150)]
    for held in cache:
        for sample, end in enumerate(position):
            held[sample, :, end:] = np.nan
    check(F.cached_attention, *new, *cache, position, error=1e-5)
