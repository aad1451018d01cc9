"""A GPU's programs, reductions, draws and norms, at the layouts that choose their kernels.

The CPU, which has its own tests, gives the expected values.
"""

import itertools

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F
from op_table.dtypes import ANY, COMPLEX, EPSILON, SMALLEST, name_of, real_part, to_numpy, to_tensor

pytestmark = pytest.mark.only_on("cuda", "opencl")


@pytest.fixture
def built(monkeypatch):
    """Even a small launch gets a kernel of its own."""
    monkeypatch.setenv("TENON_GPU_GENERAL_LIMIT", "0")


def drawn(*shape, dtype="float32", seed=0):
    random = np.random.default_rng([seed, *shape])
    values = random.normal(size=shape)
    if dtype in COMPLEX:
        values = values + 1j * random.normal(size=shape)
    return to_tensor(
        values if dtype in EPSILON or dtype in COMPLEX else 40 * values % 100, dtype, "cpu"
    )


def check(function, *inputs, ulps=8):
    """Errors count in ULP of the largest value."""
    moved = [x.to(tn.get_default_device()) for x in inputs]
    with tn.device("cpu"):
        expected = function(*[tn.copy(x) for x in inputs])
    got = function(*moved)
    for a, b in zip(
        *[r if isinstance(r, tuple | list) else [r] for r in (got, expected)], strict=True
    ):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        part, a, b = real_part(name_of(a)), to_numpy(a), to_numpy(b)
        if part not in EPSILON:
            np.testing.assert_array_equal(a, b)
            continue
        error = max(ulps * min(EPSILON[part], EPSILON["float32"]), EPSILON[part])
        scale = np.abs(b[np.isfinite(b)]).max(initial=0)
        np.testing.assert_allclose(a, b, rtol=0, atol=error * scale)


def with_gradients(function):
    def run(*inputs):
        *leaves, seed = inputs
        y = function(*[leaf.requires_grad_() for leaf in leaves])
        return y, *tn.autograd.grad([y], leaves, [seed])

    return run


UNARY = """sqrt rsqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh
    acosh atanh abs sign reciprocal round""".split()  # noqa: SIM905
REAL_UNARY = [tn.erf, tn.sigmoid, tn.floor, F.softplus, F.silu, F.gelu]
BINARY = "pow divide remainder floor_divide atan2 hypot nextafter maximum logaddexp".split()  # noqa: SIM905


def awkward(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 1e-20, 0.3, 1, 2, 3, 7.5, 88.9, 710, 1e20]
    sizes += [limits.max, np.inf]
    return np.array([*sizes, *[-size for size in map(float, sizes)], np.nan], float)


def wrong_among(got, expected, dtype, ulps, scale):
    with np.errstate(invalid="ignore", over="ignore"):
        near = np.abs(got - expected) <= ulps * (EPSILON[dtype] * scale + SMALLEST[dtype])
    return ~(near | (got == expected) | (np.isnan(got) & np.isnan(expected)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_real_functions_over_their_whole_range(dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    powers = random.uniform(limits.minexp - limits.nmant, limits.maxexp - 1, 3000)
    spread = np.concatenate([2**powers * random.choice([-1, 1], 3000), random.normal(0, 3, 3000)])
    pairs = np.array(list(itertools.product(awkward(dtype), repeat=2))).T
    columns = [np.concatenate([pair, random.permutation(spread)]) for pair in pairs]
    inputs = [to_tensor(column, dtype) for column in columns]
    cases = [(f, 1) for f in [*[getattr(tn, name) for name in UNARY], *REAL_UNARY]]
    faults = []
    for function, arity in cases + [(getattr(tn, name), 2) for name in BINARY]:
        got = to_numpy(function(*inputs[:arity]))
        expected = to_numpy(function(*[x.cpu() for x in inputs[:arity]]))
        scale = np.where(np.isfinite(expected), np.abs(expected), 0)
        scale = np.maximum(scale, 1) if function is tn.logaddexp else scale
        wrong = wrong_among(got, expected, dtype, 5, scale)
        wrong |= (got == 0) & (expected == 0) & (np.signbit(got) != np.signbit(expected))
        for i in np.flatnonzero(wrong)[:3]:
            faults.append((function.__name__, [c[i] for c in columns[:arity]], got[i], expected[i]))
    assert not faults, "\n".join(map(str, faults))


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_functions_at_special_values(dtype):
    part = real_part(dtype)
    values = np.array([complex(*pair) for pair in itertools.product(awkward(part), repeat=2)])
    x, faults = to_tensor(values, dtype), []
    for name in UNARY:
        got, expected = (to_numpy(getattr(tn, name)(t)) + 0j for t in (x, x.cpu()))
        parts = np.abs([expected.real, expected.imag])
        scale = np.where(np.isfinite(parts), parts, 0).max(axis=0)
        # The standard leaves the sign of an infinity open where the other part is NaN.
        signed = np.where(np.isnan(expected), np.nan, 1)
        wrong = np.zeros(len(values), bool)
        for a, b in ((got.real, expected.real), (got.imag, expected.imag)):
            a, b = (np.where(np.isnan(signed), np.abs(c), c) for c in (a, b))
            wrong |= wrong_among(a, b, part, 12, scale)
        faults += [(name, values[i], got[i], expected[i]) for i in np.flatnonzero(wrong)[:3]]
    assert not faults, "\n".join(map(str, faults))


def test_every_cast():
    whole = [0, 1, -1, 127, 128, 255, 257, 2049, 65520, 2**31, 2**32 + 2**24 + 1, 2**62 + 2**54 + 1]
    floats = [
        *awkward("float32"),
        *whole,
        1 + 2**-8 + 2**-40,
        1 + 2**-11 + 2**-40,
        2.0**63,
        2.0**64,
    ]
    for seed in (to_tensor(whole, "int64", "cpu"), to_tensor(floats, "float64", "cpu")):
        for source, target in itertools.product(ANY, repeat=2):
            x, dtype = tn.astype(seed, getattr(tn, source)), getattr(tn, target)
            if source not in COMPLEX or target in (*COMPLEX, "bool"):
                got = tn.astype(x.to(tn.get_default_device()), dtype)
                np.testing.assert_array_equal(to_numpy(got), to_numpy(tn.astype(x, dtype)), source)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_one_row_at_any_length_and_alignment(built, dtype):
    def add_in_place(x, z, start, end):
        x[start:end] += z[start:end]
        return x

    x, z = drawn(2100, dtype=dtype), drawn(2100, dtype=dtype, seed=1)
    for start, end in [(0, 2100), (0, 2048), (1, 3), (3, 2099), (7, 24)]:
        check(lambda a, b, start=start, end=end: add_in_place(a, b, start, end), x, z)


ELEMENTWISE = {
    "out of step": (lambda x: x[1:] - x[:-1], drawn(1500)),
    "reversed": (lambda x: tn.flip(x) * 1.7, drawn(1500, dtype="float64")),
    "broadcast": (lambda x: tn.where(x[:, :1] > 0, x, x[0]), drawn(70, 24, dtype="float16")),
    "short rows": (lambda x: x // x[0], drawn(500, 3, dtype="int8")),
    "ragged rows": (lambda x: x + x[:, :1], drawn(600, 259, dtype="bfloat16")),
    "transposed": (lambda x: x[0] + x[1].mT, drawn(2, 3, 45, 45)),
    "turned bytes": (
        lambda x: tn.permute_dims(x, (2, 1, 0)).contiguous(),
        drawn(70, 3, 90, dtype="uint8"),
    ),
    "conjugated": (lambda x: tn.conj(x) * (2 + 1j), drawn(300, dtype="complex64")),
    "many axes": (
        lambda x: tn.permute_dims(x, tuple(range(11, -1, -1))).contiguous(),
        drawn(*[2] * 12),
    ),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_layouts(built, name):
    check(*ELEMENTWISE[name])


def test_more_axes_than_a_kernel_takes(built):
    names = [f"x{i}" for i in range(14)]
    total = tn.Formula(f"{', '.join(names)}: {' + '.join(names)}")
    orders = [np.random.default_rng(i).permutation(20).tolist() for i in range(14)]
    check(lambda x: total(*[tn.permute_dims(x, axes) for axes in orders]), drawn(*[2] * 20))


def test_a_bad_index_stops_writes_to_older_tensors(built, device):
    state, index = tn.ones(2100), tn.asarray([2100])
    with pytest.raises(IndexError, match="2100"):
        picked = state[index]
        state += picked + 1
        tn.synchronize(device)
    assert (to_numpy(state) == 1).all()


@pytest.mark.only_on("cuda")
def test_sizes_past_32_bits():
    count = 2**32 + 24
    x = tn.ones(count, dtype=tn.uint8)
    x[-3] = 7
    x += x
    assert (tn.sum(x).item(), tn.argmax(x).item()) == (2 * count + 12, count - 3)
    turned = x.reshape(-1, 40).T.contiguous()
    assert turned[-4:, -1].tolist() == [2, 14, 2, 2]
    assert tn.max(turned, axis=0)[-2:].tolist() == [2, 14]


@pytest.mark.parametrize(
    ("rows", "length", "dtype"),
    [(37, 10, "float32"), (5, 777, "bfloat16"), (3, 20011, "float32"), (1, 140000, "float64")],
)
def test_softmax_by_row_length(built, rows, length, dtype):
    x = drawn(rows, length, dtype=dtype) * 5
    x[0, : length // 2] = -np.inf
    if rows > 1:
        x[1] = -np.inf
        x[2, -1] = np.nan
    check(lambda x: tn.softmax(x, -1), x)


def test_rows_that_are_cut_into_stages_on_any_device():
    shape = (1, 2**22 + 3)
    x, seed = drawn(*shape), drawn(*shape, seed=1)
    check(with_gradients(lambda x: tn.softmax(x, -1)), x, seed)
    check(lambda x: F.layer_norm(x, shape[1:]), x)


def test_cross_entropy_of_a_vocabulary(built):
    labels = to_tensor([0, 50256, 7], "int64", "cpu")
    loss = with_gradients(lambda x: F.cross_entropy(x, labels.to(x.device), reduction="none"))
    check(loss, drawn(3, 50257, dtype="bfloat16"), drawn(3, dtype="bfloat16"))


def test_layer_norm(built):
    shapes = [(300, 96), (96,), (96,), (300, 96)]
    inputs = [drawn(*shape, seed=i) for i, shape in enumerate(shapes)]
    check(with_gradients(lambda x, w, b: F.layer_norm(x, (96,), w, b)), *inputs, ulps=16)


REDUCTIONS = {
    "all": (tn.sum, drawn(300000) + 1),
    "rows": (lambda x: tn.mean(x, axis=1), drawn(70, 264, dtype="bfloat16") + 1),
    "columns": (lambda x: tn.sum(x, axis=0), drawn(5000, 40, dtype="bfloat16") + 1),
    "outer axes": (lambda x: tn.max(x[:, :, 1:], axis=(0, 2)), drawn(9, 7, 30, dtype="int16")),
    "variance": (lambda x: tn.var(x, axis=0), drawn(9000, 12) + 1000),
    "first place": (tn.argmax, drawn(200001, dtype="uint8")),
    "product": (lambda x: tn.prod(tn.conj(x), axis=0), drawn(6, 50, dtype="complex128")),
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions(built, name):
    function, x = REDUCTIONS[name]
    check(function, x)
    x = x.to(tn.get_default_device())
    np.testing.assert_array_equal(to_numpy(function(x)), to_numpy(function(x)))


def test_draws_are_those_of_the_cpu():
    def draw():
        tn.manual_seed(3)
        return tn.rand((1001,)), tn.rand((5,), dtype=tn.float64), tn.randint(-5, 3 * 2**61, (999,))

    with tn.device("cpu"):
        expected = draw()
    for got, wanted in zip(draw(), expected):
        np.testing.assert_array_equal(to_numpy(got), to_numpy(wanted))
