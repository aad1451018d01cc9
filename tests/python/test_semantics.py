"""The rules about values that hold for every op, each tested as its whole kind.

Layouts, empty and 0-d shapes are in test_op_values.py, which runs every op on them.
"""

import operator
from itertools import product

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F
from op_table import OPS, each_op
from op_table.dtypes import (
    ANY,
    COMPLEX,
    FLOAT,
    INTEGER,
    SIGNED,
    name_of,
    rounded,
    to_numpy,
    to_tensor,
)  # fmt: skip
from op_table.row import EXACT, ROUNDED, assert_near

NAN, INF = np.nan, np.inf
ROW = {op.name: op for op in OPS}

pytestmark = [pytest.mark.any_device, pytest.mark.usefixtures("seed")]


def assert_same(tensor, expected):
    np.testing.assert_array_equal(to_numpy(tensor), expected)


# Writes

OVERLAPS = {
    "transposed": (np.s_[:, :], lambda x: x.T),
    "shifted forward": (np.s_[1:, :], lambda x: x[:-1, :]),
    "shifted back": (np.s_[:, :-1], lambda x: x[:, 1:]),
    "shifted by one element": (np.s_[:, 1:], lambda x: x[:, :-1]),
    "reversed": (np.s_[:, :], lambda x: x[::-1, ::-1]),
    "its own row": (np.s_[:, :], lambda x: x[0]),
    "its own element": (np.s_[:, :], lambda x: x[0, 1]),
    "itself": (np.s_[:, :], lambda x: x),
}
WRITES = {
    "+=": operator.iadd,
    "*=": operator.imul,
    "assignment": lambda target, source: operator.setitem(target, ..., source),
    "by index": lambda target, source: operator.setitem(
        target, [*range(len(target))][::-1], source
    ),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("overlap", OVERLAPS)
def test_a_write_that_overlaps_its_input_acts_on_a_copy(overlap, write):
    key, source_of = OVERLAPS[overlap]
    for side in (2, 37, 500):
        expected = np.arange(side * side, dtype=np.float64).reshape(side, side)
        x = to_tensor(expected, "float64")
        WRITES[write](x[key], source_of(x))
        WRITES[write](expected[key], source_of(expected).copy())
        assert_same(x, expected)


@pytest.mark.parametrize("write", WRITES)
def test_a_write_into_a_view_that_repeats_elements_is_an_error(write):
    x = tn.ones((4,))
    for view in (tn.broadcast_to(x, (3, 4)), tn.sliding_window_view(x, 2, axis=0)):
        with pytest.raises(RuntimeError):
            WRITES[write](view, tn.zeros(view.shape))
    assert_same(x, [1, 1, 1, 1])


# Sizes


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin", "median"])
def test_a_reduction_with_no_identity_refuses_an_empty_axis(name):
    with pytest.raises(ValueError, match=name):
        getattr(tn, name)(tn.zeros((3, 0)), axis=1)
    assert getattr(tn, name)(tn.zeros((3, 0)), axis=0).shape == (0,)


@pytest.mark.only_on("cpu", "cuda")  # OpenCL limits the size of a buffer
def test_elements_past_2_to_the_31_are_reached():
    # Pages that nothing touches cost nothing.
    x = tn.empty((2**16 + 1, 2**16), dtype=tn.uint8)
    flat, corners = tn.reshape(x, (-1,)), x[:: 2**15, :: 2**16 - 1]
    corners[...] = tn.asarray([[1, 2], [3, 4], [5, 6]], dtype=tn.uint8)
    corners += 10
    places = tn.asarray([2**31, 2**32, -1])
    assert_same(tn.take(flat, places, axis=0), [13, 15, 16])
    flat[places] = 7
    assert_same(corners, [[11, 12], [7, 14], [7, 7]])
    assert_same(tn.sum(corners, axis=0), [25, 33])
    assert_same(tn.sort(corners.T, axis=1), [[7, 7, 11], [7, 12, 14]])
    assert_same(tn.cumulative_sum(corners[::-1], axis=0), [[7, 7], [14, 21], [25, 33]])
    assert_same(corners.T @ tn.ones((3,), dtype=tn.uint8), [25, 33])


@pytest.mark.only_on("cpu", "cuda")  # OpenCL limits the size of a buffer
def test_more_than_2_to_the_31_elements_are_counted():
    row = tn.zeros((2**16,), dtype=tn.uint8)
    row[1:] = 1
    x = tn.broadcast_to(row, (2**15 + 1, 2**16))
    assert tn.sum(x).item() == (2**15 + 1) * (2**16 - 1) > 2**31


@pytest.mark.only_on("cpu", "cuda")  # OpenCL limits the size of a buffer
def test_one_op_computes_more_than_2_to_the_31_elements():
    column = tn.astype(tn.arange(2**15 + 1) % 100, tn.uint8)
    x = column[:, None] + tn.ones((2**16,), dtype=tn.uint8)
    assert_same(x[:, -1], np.arange(2**15 + 1) % 100 + 1)
    x[-1, 5] = 200
    assert tn.argmax(x).item() == 2**31 + 5


def huge():
    return tn.broadcast_to(tn.zeros((1,)), (2**31, 2**29))


@pytest.mark.parametrize(
    "make",
    [
        lambda: tn.zeros((2**32, 2**32)),
        lambda: tn.empty((2**62,), dtype=tn.float64),
        lambda: tn.broadcast_to(tn.zeros(()), (2**40, 2**40)),
        lambda: tn.reshape(tn.zeros((0,)), (2**32, 2**32)),
        lambda: huge()[:, None, :] + huge()[:, :1],
        lambda: tn.concat([huge()] * 16),
        lambda: tn.stack([huge()] * 16),
        lambda: tn.tile(huge(), (16, 1)),
        lambda: tn.repeat(tn.zeros((4,)), 2**62),
        lambda: tn.pad(tn.zeros((4,)), 2**62),
        lambda: tn.eye(2**32),
        lambda: (
            tn.broadcast_to(tn.zeros(()), (2**40, 1)) @ tn.broadcast_to(tn.zeros(()), (1, 2**40))
        ),
    ],
)
def test_a_size_that_overflows_is_an_error(make):
    with pytest.raises((OverflowError, ValueError)):
        make()


# Accuracy

SUMS = {
    "sum": lambda x, axis: tn.sum(x, axis=axis),
    "mean": lambda x, axis: tn.mean(x, axis=axis) * x.shape[axis],
    "cumulative_sum": lambda x, axis: tn.max(tn.cumulative_sum(x, axis=axis), axis=axis),
}


@pytest.mark.parametrize("name", SUMS)
def test_long_sums_keep_their_accuracy_along_any_axis(name):
    count = 2**21
    for shape, axis in [((count, 3), 0), ((3, count), 1)]:
        total = SUMS[name](tn.full(shape, 0.1, dtype=tn.float32), axis)
        np.testing.assert_allclose(to_numpy(total), count * float(np.float32(0.1)), rtol=1e-6)


@pytest.mark.parametrize("dtype", [tn.float32, tn.complex64])
@pytest.mark.parametrize("m, n", [(1, 1), (4, 1), (1, 260), (7, 5)])
def test_long_products_are_as_accurate_as_short_ones(dtype, m, n):
    k = 10**7 // max(m, n) + 3
    a, b = tn.full((k, m), 0.1, dtype=dtype), tn.ones((k, n), dtype=dtype)
    got = to_numpy(F.linear(a.T, b.T, tn.full((n,), 1000, dtype=dtype)))
    np.testing.assert_allclose(got, 1000 + k * float(np.float32(0.1)), rtol=5e-6)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64", "complex128"])
@pytest.mark.parametrize("batch", [1, 2, 3])
def test_long_products_count_each_term_once(dtype, batch):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, (batch, n, 70001)).astype(dtype) for n in (5, 19))
    a = a * (1 + 2j) if dtype == "complex128" else a
    assert_same(tn.asarray(a) @ tn.asarray(b).mT, a @ b.mT)


def test_a_long_product_keeps_its_infinity():
    a = tn.ones((2, 200_000))
    a[0, 0] = a[1, 50_000] = np.inf
    assert_same(a @ tn.ones((200_000,)), np.inf)


@pytest.mark.parametrize("channels, groups", [(1, 1), (16, 1), (4, 4), (4, 2)])
def test_the_gradient_of_filters_sums_many_windows(channels, groups):
    x = np.random.default_rng(0).random((260, channels, 42, 42), np.float32)
    weight = tn.zeros((channels, channels // groups, 3, 3), requires_grad=True)
    F.conv2d(tn.asarray(x), weight, groups=groups).sum().backward()
    windows = np.lib.stride_tricks.sliding_window_view(x.sum(0, np.float64), (40, 40), (1, 2))
    sums = windows.sum((3, 4)).reshape(groups, -1, 3, 3).repeat(channels // groups, 0)
    np.testing.assert_allclose(to_numpy(weight.grad), sums, rtol=1e-6)


@pytest.mark.parametrize("dtype", [tn.float32, tn.complex64])
@pytest.mark.parametrize("width", [1, 3, 333])
def test_many_values_added_at_one_index_keep_their_accuracy(dtype, width):
    count = 3_000_000 // width // 3 * 3
    row = (0.1 * np.arange(1, width + 1)).astype(np.float32)
    values = tn.broadcast_to(tn.asarray(row).to(dtype), (count, width))
    for table in tn.ones((3, width), dtype=dtype), tn.conj(tn.ones((width, 3), dtype=dtype)).T:
        sums = tn.index_add(table, 0, tn.arange(count) % 3 - 3, values)
        np.testing.assert_allclose(to_numpy(sums), [1 + count / 3 * row.astype(float)] * 3, 1e-7)


ACCUMULATIONS = SUMS | {
    "matmul": lambda x, axis: tn.moveaxis(x, axis, -1) @ tn.ones((4096,), dtype=x.dtype),
    "vecdot": lambda x, axis: tn.vecdot(x, x, axis=axis - 2),
    "conv2d": lambda x, axis: F.conv2d(*[tn.reshape(x, (-1,))[:4096].reshape((1, 64, 8, 8))] * 2),
    "avg_pool2d": lambda x, axis: F.avg_pool2d(tn.reshape(x, (3, 64, 64)), 64) * 4096,
    "softmax": lambda x, axis: 1 / F.softmax(x, dim=axis),
    "scatter_add": lambda x, axis: tn.max(
        tn.scatter_add(tn.zeros_like(x), axis, tn.zeros_like(x, dtype=tn.int64), x), axis=axis
    ),
}


@pytest.mark.parametrize("name", ACCUMULATIONS)
@pytest.mark.parametrize("dtype", [tn.float16, tn.bfloat16])
def test_16_bit_floats_accumulate_in_f32(dtype, name):
    for shape, axis in [((4096, 3), 0), ((3, 4096), 1)]:
        assert_same(ACCUMULATIONS[name](tn.ones(shape, dtype=dtype), axis), 4096)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (F.softplus, [20, 50, 100, 1e30, -100], [20, 50, 100, 1e30, np.exp(-100)]),
        (tn.sigmoid, [-1e30, -100, -80, 100, 1e30], [0, np.exp(-100), np.exp(-80), 1, 1]),
        (tn.logsumexp, [-INF, -INF], -INF),
        (tn.logsumexp, [INF, 1, INF], INF),
        (tn.logsumexp, [1000, 1000], 1000 + np.log(2)),
        (tn.logsumexp, [-1000, -1000], -1000 + np.log(2)),
        (lambda x: tn.logaddexp(x, x), [-INF, INF, 1000], [-INF, INF, 1000 + np.log(2)]),
        (lambda x: F.softmax(x, dim=0), [1e30, 1e30, -1e30, -INF], [0.5, 0.5, 0, 0]),
        (lambda x: F.log_softmax(x, dim=0), [1000, 0, -INF], [0, -1000, -INF]),
        (lambda x: F.cross_entropy(x, tn.asarray(1)), [1000, 0, -INF], 1000),
        (tn.var, [1e7, 1e7 + 1, 1e7 + 2], 2 / 3),
        (tn.std, [1e7, 1e7 + 2] * 5000, 1),
        (lambda x: tn.hypot(x, x), [1e30, 1e-30], [2**0.5 * 1e30, 2**0.5 * 1e-30]),
    ],
)
def test_formulas_are_the_stable_ones(function, x, expected):
    assert_near(function(to_tensor(x, "float32")), np.array(expected, float), ROUNDED)


@pytest.mark.parametrize(("dtype", "scale"), list(zip(COMPLEX * 2, [1e30, 1e300, 1e-30, 1e-300])))
def test_complex_division_and_magnitude_do_not_overflow(dtype, scale):
    x, y = (to_tensor([z * scale], dtype) for z in (3 + 4j, 4 - 3j))
    assert_near(x / y, np.array([1j]), ROUNDED)
    assert_near(tn.reciprocal(x), np.array([(3 - 4j) / 25 / scale]), ROUNDED)
    assert_near(tn.abs(x), np.array([5 * scale]), ROUNDED)
    assert_near(tn.sign(x), np.array([0.6 + 0.8j]), ROUNDED)


SPECIAL = [0, -0.0, INF, -INF, NAN, 1, -1, 0.5, 2, -2, 3, -3, 1e-45, -1e-45, 1e-39, 3.4e38, -3.4e38]
UNARY_MATH = """sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh
    cosh tanh asinh acosh atanh erf sigmoid F.softplus floor ceil trunc round abs square""".split()  # noqa: SIM905
BINARY_MATH = "add subtract multiply divide remainder pow atan2 hypot copysign".split()  # noqa: SIM905


def f32_sample(count, rng):
    """Any bit pattern, and as many values of everyday size."""
    anywhere = rng.integers(2**32, size=count, dtype=np.uint32).view(np.float32)
    everyday = rng.standard_normal(count) * 10 ** rng.uniform(-2, 2, count)
    return rounded(rng.permutation(np.concatenate([anywhere, everyday])), "float32")


def assert_within_4_ulp(name, *operands):
    op = ROW[name]
    got = to_numpy(op.function()(*(to_tensor(x, "float32") for x in operands)))
    exact = (op.reference or getattr(np, name))(*operands)
    nearest = exact.astype(np.float32)
    right = (got == nearest) | (np.abs(got - exact) <= 4 * np.spacing(np.abs(nearest)))
    right &= (exact != 0) | (np.signbit(got) == np.signbit(exact))
    right |= np.isnan(got) & np.isnan(exact)
    assert right.all(), np.stack([*operands, got, exact], axis=1)[~right][:5]


@pytest.mark.parametrize("name", UNARY_MATH)
def test_f32_functions_are_within_4_ulp_everywhere(name, seed):
    x = f32_sample(50_000, np.random.default_rng(seed))
    assert_within_4_ulp(name, np.concatenate([rounded(SPECIAL, "float32"), x]))


@pytest.mark.parametrize("name", BINARY_MATH)
def test_f32_functions_of_two_are_within_4_ulp_everywhere(name, seed):
    rng = np.random.default_rng(seed)
    specials = rounded(list(product(SPECIAL, SPECIAL)), "float32").T
    assert_within_4_ulp(name, *(np.concatenate([x, f32_sample(20_000, rng)]) for x in specials))


# NaN

SPREAD_NAN = ["maximum", "minimum", "clip", "F.relu", "max", "min", "median", "scatter_max"]
ORDER_NAN = ["F.max_pool2d", "argmax", "argmin", "sort", "argsort", "topk", "unique_all", "isin"]


@pytest.mark.parametrize("name", SPREAD_NAN + ORDER_NAN)
def test_nan_spreads_wins_and_sorts_last(name, seed):
    for case in ROW[name].cases(seed, FLOAT, ["small", "vectors", "vectors", "tiles"]):

        def with_nan(x, rng=case.draw.rng):
            if x.dtype not in FLOAT or 0 in x.steps:
                return x
            nan = np.copysign(NAN, rng.standard_normal(x.shape))
            return x.holding(np.where(rng.random(x.shape) < 2 / x.values.size**0.7, nan, x.values))

        case.operands = [with_nan(operand) for operand in case.operands]
        with case.named():
            case.check(case.run(*case.tensors()), case.expect(*case.values()))


# Integers


def edges(dtype):
    least, most, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
    values = [least, least + 1, -2, -1, 0, 1, 2, 3, bits - 1, bits, 100, most - 1, most]
    return [value for value in values if value >= least]


def shift_count(count, bits):
    return count if 0 <= count < bits else bits


EXACT_ARITHMETIC = {
    "add": lambda x, y, bits: x + y,
    "subtract": lambda x, y, bits: x - y,
    "multiply": lambda x, y, bits: x * y,
    "floor_divide": lambda x, y, bits: x // y if y else 0,
    "remainder": lambda x, y, bits: x % y if y else 0,
    "pow": lambda x, y, bits: pow(x, y, 2**bits) if y >= 0 else x ** (y % 2) * (abs(x) == 1),
    "bitwise_left_shift": lambda x, y, bits: x << shift_count(y, bits),
    "bitwise_right_shift": lambda x, y, bits: x >> shift_count(y, bits),
}


@pytest.mark.parametrize("name", EXACT_ARITHMETIC)
@pytest.mark.parametrize("dtype", INTEGER)
def test_integers_wrap_and_never_trap(dtype, name):
    values, limits = edges(dtype), np.iinfo(dtype)
    x = to_tensor(values, dtype)
    exact = [[EXACT_ARITHMETIC[name](a, b, limits.bits) for b in values] for a in values]
    wrapped = [
        [(value - limits.min) % 2**limits.bits + limits.min for value in row] for row in exact
    ]
    assert getattr(tn, name)(x[:, None], x).tolist() == wrapped


@pytest.mark.parametrize("target", INTEGER)
@pytest.mark.parametrize("source", FLOAT)
def test_floats_saturate_into_integers(source, target):
    limits = np.iinfo(target)
    near = [end + step for end in (limits.min, limits.max) for step in (-1.5, -0.5, 0, 0.5, 1.5)]
    values = rounded([NAN, INF, -INF, 1e30, -1e30, -0.9, 2.7, -2.7, *near], source).tolist()
    expected = [0 if v != v else int(min(max(v, limits.min), limits.max)) for v in values]
    assert tn.astype(to_tensor(values, source), getattr(tn, target)).tolist() == expected


@pytest.mark.parametrize(("dtype", "big"), [(tn.int64, 2**62 + 1), (tn.uint64, 2**64 - 3)])
def test_64_bit_integers_never_pass_through_a_double(dtype, big):
    zero = tn.zeros((1,), dtype=dtype)
    written, filled = tn.copy(zero), tn.copy(zero)
    written[0] = big
    filled.fill_(big)
    made = [
        tn.asarray([big], dtype=dtype),
        tn.full((1,), big, dtype=dtype),
        tn.full_like(zero, big),
        tn.arange(big, big + 1, dtype=dtype),
        zero + big,
        tn.clip(zero, min=big),
        tn.where(zero == 0, big, zero),
        tn.masked_fill(zero, zero == 0, big),
        tn.pad(zero, 1, constant_values=big)[:1],
        written,
        filled,
    ]
    assert [t.tolist() for t in made] == [[big]] * len(made)
    assert (written.item(), int(written[0]), bool(written[0] == big - 1)) == (big, big, False)


# Indices

INDEXED = """take F.embedding index_add take_along_axis gather scatter scatter_add scatter_max
    F.nll_loss F.cross_entropy""".split()  # noqa: SIM905


@each_op(lambda op: op.name in INDEXED or op.name.endswith("item__ arrays"))
@pytest.mark.parametrize("bad", [10**6, -(10**6), 2**32, -(2**63), 2**64 - 1])
def test_every_index_is_checked(op, bad, seed, device):
    for case in op.cases(seed, ["float32"], ["small", "vectors", "tiles"]):
        place = next(i for i, operand in enumerate(case.operands) if operand.dtype in INTEGER)
        dtype, tensors = "uint64" if bad >= 2**63 else "int64", case.tensors()
        indices = np.maximum(case.operands[place].values, 0).astype(dtype).ravel()
        if case.expect(*case.values())[0].size and indices.size:
            indices[case.draw.integer(0, indices.size - 1)] = bad
            tensors[place] = to_tensor(indices.reshape(case.operands[place].shape), dtype)
            with case.named():
                with pytest.raises(IndexError, match=str(bad)):
                    case.run(*tensors)
                    tn.synchronize(device)
                if op.writes:
                    assert_same(tensors[0], case.operands[0].values)


@pytest.mark.parametrize("loss", [F.nll_loss, F.cross_entropy])
def test_a_label_does_not_count_from_the_end(loss):
    with pytest.raises(IndexError, match="-1"):
        loss(tn.zeros((2, 3)), tn.asarray([0, -1])).item()


# Dtypes


def promoted(a, b):
    """As the Array API standard says, which is NumPy's rule within a kind; None for an error."""
    a, b = sorted((a, b), key=ANY.index)
    if a == b or a == "bool" or (a in INTEGER and b not in INTEGER):
        return b
    if a in SIGNED and b == "uint64":
        return None
    return np.result_type(*("float32" if t == "bfloat16" else t for t in (a, b))).name


def test_python_promotes_as_the_standard_says():
    for a, b in product(ANY, ANY):
        x, y = to_tensor([1], a), to_tensor([1], b)
        for function in (tn.add, tn.multiply, lambda x, y: tn.concat([x, y])):
            if promoted(a, b):
                assert name_of(function(x, y)) == promoted(a, b), (a, b)
            else:
                with pytest.raises(TypeError, match="astype"):
                    function(x, y)


@pytest.mark.parametrize("dtype", INTEGER)
def test_a_plain_number_takes_the_tensors_dtype_or_is_an_error(dtype):
    x, limits = to_tensor([0], dtype), np.iinfo(dtype)
    assert (name_of(x + limits.max), (x + limits.min).tolist()) == (dtype, [limits.min])
    assert name_of(x + 0.5) == "float32"
    for number in (limits.max + 1, limits.min - 1):
        with pytest.raises(OverflowError):
            x + number


def test_default_dtypes():
    def defaults():
        floats = [tn.asarray(1.0), tn.zeros((1,)), tn.randn((1,)), tn.linspace(0, 1, 2), tn.eye(1)]
        floats += [tn.arange(1.0), tn.full((1,), 1.0), tn.mean(tn.arange(2)), tn.arange(2) * 0.5]
        assert {name_of(t) for t in (tn.asarray(1), tn.arange(2), tn.full((1,), 1))} == {"int64"}
        return {name_of(t) for t in floats}

    assert defaults() == {"float32"}
    tn.set_default_dtype(tn.float64)
    try:
        assert defaults() == {"float64"}
    finally:
        tn.set_default_dtype(tn.float32)


# Repeatability


@each_op(lambda op: op.error not in (EXACT, ROUNDED) and "float32" in op.dtypes)
def test_a_run_repeats_bit_for_bit(op, seed):
    for case in op.cases(seed, ["float32"], ["threads"]):
        first, second = (
            [to_numpy(t).tobytes() for t in case.run(*case.tensors())] for _ in range(2)
        )
        assert first == second
