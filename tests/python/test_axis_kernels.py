"""Reductions, scans, sorts, lookups and softmax beside NumPy, at sizes that pick each kernel."""

import numpy as np
import pytest

import tenon as tn

SHAPES = [(3, 5), (1031, 3), (3, 1031), (67, 131), (259, 17), (2, 9001), (9001, 2), (5, 70, 3)]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
REALS = ["bool", *INTEGERS, "float16", "float32", "float64"]


def draw(shape, dtype, seed=0):
    """Values with many ties; floats have both zeros, and integers both ends of their range."""
    rng = np.random.default_rng(seed)
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        return rng.choice(rng.integers(info.min, info.max, 90, dtype, endpoint=True), shape)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    values = np.round(rng.standard_normal(shape) * 8) / 8
    if dtype.startswith("complex"):
        values = values + 1j * rng.permuted(values)
    return values.astype(dtype)


def with_nans(a):
    if a.dtype.kind == "f":
        a.flat[[a.size // 3, a.size - 2]] = np.nan
    return a


def layouts(a):
    """The same values dense, transposed in memory and strided."""
    yield tn.asarray(a.copy())
    yield tn.permute_dims(tn.asarray(a.T.copy()), tuple(reversed(range(a.ndim))))
    yield tn.asarray(np.repeat(a, 2, axis=-1))[..., ::2]


def each_case(dtype, prepare=lambda a: a):
    for shape in SHAPES:
        a = prepare(draw(shape, dtype))
        for x in layouts(a):
            for axis in range(a.ndim):
                yield a, x, axis


def host(x):
    return np.asarray(x.detach().to("cpu"))


def same(x, expected):
    np.testing.assert_array_equal(host(x), expected, strict=True)


def close(x, expected, tolerance):
    np.testing.assert_allclose(host(x), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", REALS)
def test_extremes_and_their_first_places(dtype):
    for a, x, axis in each_case(dtype, with_nans):
        for name in "max", "min", "argmax", "argmin", "count_nonzero":
            for along in axis, None:
                expected = getattr(np, name)(a, axis=along)
                same(getattr(tn, name)(x, axis=along), np.asarray(expected))


@pytest.mark.parametrize("dtype", ["bool", "float32"])
@pytest.mark.parametrize("place", [0, 255, 256, 8191, 8192, 150_000, 300_006, None])
def test_any_and_all_find_one_exception_anywhere(dtype, place):
    a = np.zeros(300_007, bool)
    if place is not None:
        a[place] = True
    for some, most in zip(layouts(a.astype(dtype)), layouts((~a).astype(dtype))):
        assert tn.any(some).item() is (place is not None)
        assert tn.all(most).item() is (place is None)
        assert tn.argmax(some).item() == tn.argmin(most).item() == (place or 0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("length", [511, 1040, 2756, 9001])
def test_a_sum_does_not_depend_on_its_address(dtype, length):
    a = (np.random.default_rng(length).standard_normal(length) * 1000).astype(dtype)
    sums = {tn.sum(tn.tensor(np.pad(a, (skew, 0)))[skew:]).item() for skew in range(17)}
    assert len(sums) == 1
    assert sums.pop() == pytest.approx(a.sum(dtype=float), abs=0.1)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_products(dtype):
    for a, x, axis in each_case(dtype, lambda a: np.exp(1j * a.real).astype(dtype)):
        close(tn.prod(x, axis=axis), np.prod(a.astype(complex), axis), 1e-3)


@pytest.mark.any_device
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
@pytest.mark.parametrize("shape, axis", [((300_000,), 0), ((50_000, 3), 0), ((3, 50_000), 1)])
def test_a_long_product_of_values_near_one_does_not_drift(dtype, shape, axis):
    x = (1 + np.random.default_rng(0).uniform(-1e-3, 1e-3, shape)).astype(dtype)
    expected = np.prod(x.astype("complex128"), axis)
    got = np.asarray(tn.prod(tn.asarray(x), axis=axis))
    assert got.dtype == dtype
    np.testing.assert_allclose(got, expected, rtol=np.finfo(dtype).eps)


def test_a_sum_in_16_bits_rounds_its_terms_first():
    for shape in (3, 5), (67, 131):
        a = np.full(shape, 1 + 2**-12, np.float32)
        a[0], a[:, 0] = -1, -1
        for x in layouts(a - np.float32(2**-14)):
            for axis in 0, 1, None:
                expected = np.sum(np.round(a), axis).astype(np.float16)
                same(tn.sum(x, axis=axis, dtype=tn.float16), np.asarray(expected))
    assert np.isnan(tn.sum(tn.asarray([1e5, -1e5]), dtype=tn.float16).item())


@pytest.mark.parametrize("row", [[2, 3, 5], [2, 0, 5], [1e-30, 1e-10, 3e-5], [1e30, 1e20, 1e-30]])
@pytest.mark.any_device
def test_the_gradient_of_a_product_out_of_range(row):
    x = tn.asarray(row, dtype=tn.float32).requires_grad_()
    tn.prod(x).backward()
    a = np.float32(row)
    with np.errstate(over="ignore"):
        expected = np.roll(a, 1) * np.roll(a, 2)
    np.testing.assert_allclose(host(x.grad), expected, rtol=1e-4)


@pytest.mark.parametrize(
    "dtype", ["int8", "int64", "float32", "float64", "complex64", "complex128"]
)
@pytest.mark.parametrize("initial", [False, True])
def test_scans(dtype, initial):
    def factors(a):
        return a | 1 if dtype in INTEGERS else (1 + (a - a.mean()) / 256).astype(dtype)

    for a, x, axis in each_case(dtype, factors):
        wide = a.astype(np.result_type(a, np.int64))
        for name in "cumulative_sum", "cumulative_prod":
            y = getattr(tn, name)(x, axis=axis, include_initial=initial)
            expected = getattr(np, name)(wide, axis=axis, include_initial=initial)
            if dtype in INTEGERS:
                same(y, expected)
            else:
                close(y, expected, 8 * np.finfo(dtype).eps + 1e-12)


@pytest.mark.parametrize("dtype", REALS)
def test_sorts_are_stable(dtype):
    for a, x, axis in each_case(dtype, with_nans):
        rising = np.argsort(a, axis, kind="stable")
        falling = a.shape[axis] - 1 - np.flip(np.argsort(np.flip(a, axis), axis, "stable"), axis)
        for descending, order in (False, rising), (True, falling):
            same(tn.argsort(x, axis=axis, descending=descending), order)
            values = np.take_along_axis(a, order, axis)
            y = tn.sort(x, axis=axis, descending=descending)
            same(y, values)
            np.testing.assert_array_equal(np.signbit(host(y)), np.signbit(values))
            for k in {min(k, a.shape[axis]) for k in (1, 3, 9, 20)}:
                best = tn.topk(x, k, axis=axis, largest=descending)
                same(best.indices, np.take(order, range(k), axis))


@pytest.mark.parametrize("length", [*range(1, 35), 255, 256, 257, 512, 513])
def test_short_lines_of_every_length(length):
    for dtype in "float32", "int64":
        a = draw((37, length), dtype, length)
        same(tn.sort(tn.asarray(a)), np.sort(a))
        same(tn.argsort(tn.asarray(a)), np.argsort(a, kind="stable"))
    a = draw((37, length), "float32")
    same(tn.median(tn.asarray(a), axis=1), np.median(a, 1))


def test_sorting_along_a_broadcast():
    a = np.broadcast_to(draw((4, 1, 5), "float32"), (4, 7, 5))
    x = tn.broadcast_to(tn.asarray(a[:, :1].copy()), a.shape)
    same(tn.sort(x, axis=1), a)
    same(tn.argsort(x, axis=1, descending=True), np.argsort(a, 1, kind="stable"))
    same(tn.median(x, axis=1), a[:, 0])


@pytest.mark.parametrize("dtype", REALS)
def test_searches_and_membership(dtype):
    a = with_nans(draw((41, 129), dtype))
    for count in 1, 3, 8, 16, 17, 1000:
        members = draw((count,), dtype, 1) if count < 16 else np.resize(a.flat[::7], count)
        members = np.sort(with_nans(members) if count > 3 else members)
        for side in "left", "right":
            places = tn.searchsorted(tn.asarray(members), tn.asarray(a), side=side)
            same(places, np.searchsorted(members, a, side))
        for invert in False, True:
            found = tn.isin(tn.asarray(a), tn.asarray(members), invert=invert)
            same(found, (a[..., None] == members).any(-1) != invert)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
@pytest.mark.parametrize("count", [0, 17, 65, 70_001])
@pytest.mark.parametrize("minlength", [0, 300])
def test_bincount(dtype, count, minlength):
    a = np.random.default_rng(count).integers(0, 200, count).astype(dtype)
    for x in layouts(a):
        same(tn.bincount(x, minlength=minlength), np.bincount(a, minlength=minlength))
        for weights in draw(count, "float32"), draw(count, "int8"):
            y = tn.bincount(x, tn.asarray(weights), minlength)
            np.testing.assert_array_equal(host(y), np.bincount(a, weights, minlength))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "complex128"])
@pytest.mark.parametrize("share", [0, 0.03, 0.5, 1])
def test_masks(dtype, share):
    for shape in (3, 5), (131, 257), (5, 70, 3), (1000,):
        a, marks = draw(shape, dtype), np.random.default_rng(1).random(shape) < share
        for x, mask in zip(layouts(a), layouts(marks)):
            same(x[mask], a[marks])
            same(tn.argwhere(mask), np.argwhere(marks))
            x[mask] = tn.flip(x[mask]) * 1
            expected = a.copy()
            expected[marks] = a[marks][::-1]
            same(x, expected)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "complex128"])
def test_lookups_keep_the_order_of_their_writes(dtype):
    rng = np.random.default_rng(2)
    for a, x, axis in each_case(dtype):
        along = rng.integers(-a.shape[axis], a.shape[axis], a.shape)
        slices = rng.integers(-a.shape[axis], a.shape[axis], a.shape[axis])
        same(tn.take_along_axis(x, tn.asarray(along), axis), np.take_along_axis(a, along, axis))
        same(tn.take(x, tn.asarray(slices), axis), np.take(a, slices, axis))
        written, added = a.copy(), a.astype(np.result_type(a, np.int64))
        np.put_along_axis(written, along, a, axis)
        same(tn.scatter(x, axis, tn.asarray(along), x), written)
        np.add.at(added, (slice(None),) * axis + (slices,), a)
        same(tn.index_add(x, axis, tn.asarray(slices), x), added.astype(dtype))


@pytest.mark.parametrize("writes", [2, 255, 256, 257, 513])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_only_the_last_write_to_a_place_gets_a_gradient(writes, axis):
    """Writes 256 apart meet, and would look alike if their numbers wrapped."""
    shape, table = [3, 1, 4], [3, 1, 4]
    shape[axis], table[axis] = writes, 256
    turns = np.indices(shape)
    index, seed = (turns[axis] + turns[axis - 1]) % 256, np.abs(draw(table, "float32")) + 1
    values = tn.ones(shape, requires_grad=True)
    tn.scatter(tn.zeros(table), axis, tn.asarray(index), values).backward(tn.asarray(seed))
    same(values.grad, np.take_along_axis(seed, index, axis) * (turns[axis] + 256 >= writes))


@pytest.mark.parametrize(
    "dtype, tolerance", [("float16", 4e-3), ("float32", 1e-5), ("float64", 1e-13)]
)
@pytest.mark.parametrize("shape", [(3, 2063), (131, 67), (700, 300), (5, 21, 45)])
def test_softmax_across_memory(dtype, tolerance, shape):
    a, seed = draw(shape, dtype), draw(shape, dtype, 1)
    a[..., 0, 0] = -np.inf
    wide = a.astype(float)
    logs = wide - np.log(np.exp(wide).sum(-2, keepdims=True))
    shares, g = np.exp(logs), seed.astype(float)
    for function, value, gradient in [
        (tn.softmax, shares, shares * (g - (g * shares).sum(-2, keepdims=True))),
        (tn.log_softmax, logs, g - shares * g.sum(-2, keepdims=True)),
    ]:
        for x, upstream in zip(layouts(a), reversed(list(layouts(seed)))):
            x = x.detach().requires_grad_()
            y = function(x, axis=-2)
            close(y, value, tolerance)
            close(tn.autograd.grad(y, x, upstream)[0], gradient, 4 * tolerance)


@pytest.mark.parametrize("dtype, tolerance", [("float16", 2e-2), ("float32", 4e-5)])
def test_softmax_with_a_large_seed_in_a_third_order(dtype, tolerance):
    a, seed = draw((401, 37, 43), dtype).transpose(1, 2, 0), draw((37, 43, 401), dtype, 1)
    powers, g = np.exp(a.astype(float)), seed.astype(float)
    shares = powers / powers.sum(0)
    x, upstream = tn.asarray(a.transpose(2, 0, 1)), tn.asarray(seed)
    for function, gradient in [
        (tn.softmax, shares * (g - (g * shares).sum(0))),
        (tn.log_softmax, g - shares * g.sum(0)),
    ]:

        def pull(x, upstream, function=function):
            x = tn.permute_dims(x, (1, 2, 0)).detach().requires_grad_()
            return tn.autograd.grad(function(x, axis=0), x, upstream)[0]

        compiled = tn.compile(pull)
        for call in pull, compiled, compiled:
            close(call(x, upstream), gradient, tolerance)


def test_softmax_across_memory_under_transforms():
    a, v = draw((2, 70, 61), "float64"), draw((70, 61), "float64", 1)

    def curvature(x, axis, v):
        slope = tn.grad(lambda x: tn.sum(tn.softmax(x, axis=axis) * v))
        return tn.grad(lambda x: tn.sum(slope(x) * v))(x)

    x, columns, rows = tn.asarray(a), tn.asarray(v), tn.asarray(v.T.copy())
    along_rows = [host(curvature(tn.asarray(m.T.copy()), 1, rows)).T for m in a]
    close(tn.vmap(lambda x: curvature(x, 0, columns))(x), along_rows, 1e-12)
    compiled = tn.compile(lambda x: curvature(x, 0, columns))
    for i in 0, 1:
        close(compiled(x[i]), along_rows[i], 1e-12)


@pytest.mark.parametrize("dtype, tolerance", [("float16", 4e-3), ("float32", 2e-5)])
@pytest.mark.parametrize("shape", [(1031, 3), (67, 131), (3, 9001), (5, 70, 8)])
def test_layer_norm_through_tiles(dtype, tolerance, shape):
    a, seed = draw(shape, dtype), draw(shape, dtype, 1)
    weight, bias = draw(shape[-1], dtype, 2), draw(shape[-1], dtype, 3)
    wide, g = a.astype(float), seed.astype(float)
    gain = (wide.var(-1, keepdims=True) + 0.25) ** -0.5
    normal, pulled = (wide - wide.mean(-1, keepdims=True)) * gain, g * weight
    tilt = (pulled * normal).mean(-1, keepdims=True)
    rows = tuple(range(a.ndim - 1))
    expected = [
        (pulled - pulled.mean(-1, keepdims=True) - normal * tilt) * gain,
        (g * normal).sum(rows),
        g.sum(rows),
    ]
    for x, upstream in zip(layouts(a), reversed(list(layouts(seed)))):
        leaves = [t.detach().requires_grad_() for t in (x, tn.asarray(weight), tn.asarray(bias))]
        y = tn.nn.functional.layer_norm(leaves[0], shape[-1:], *leaves[1:], eps=0.25)
        close(y, normal * weight + bias, tolerance)
        for gradient, value in zip(tn.autograd.grad(y, leaves, upstream), expected):
            close(gradient, value, 4 * tolerance)


@pytest.mark.parametrize("length", [5, 32, 2049])
@pytest.mark.any_device
def test_rows_of_16_bit_floats_are_added_in_f32_and_in_place(device, length):
    table, rows = tn.full((7, length), 2048, dtype=tn.float16), np.array([6, 2, -1, 6, -1] * 2)
    expected = np.full((7, length), 2048, np.float16)
    expected[6], expected[2] = 2052, 2049
    halves = tn.full((10, length), 0.5, dtype=tn.float16)
    same(tn.index_add(table, 0, tn.asarray(rows), halves), expected)
    same(table.index_add_(0, tn.asarray(rows), halves), expected)
    if device == "cpu":
        with pytest.raises(IndexError):
            table.index_add_(0, tn.asarray(rows + 1), halves)
        same(table, expected)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
def test_one_value_fills_indexed_slices(dtype):
    a, places = draw((131, 67), dtype), np.array([3, -1, 3, 0])
    for at in (places,), (slice(5, None), places):
        expected = a.copy()
        expected[at] = 7
        for x in layouts(a):
            x[(*at[:-1], tn.asarray(places))] = 7
            same(x, expected)


def test_lookups_in_a_table_beyond_the_caches():
    a = np.arange(1_200_000, dtype=np.float32)
    places = np.random.default_rng(3).integers(-a.size, a.size, 1001)
    same(tn.take(tn.asarray(a), tn.asarray(places)), a[places])


@pytest.mark.parametrize("place", [0, 1023, 1024, 2999])
def test_array_equal_sees_a_difference_anywhere(place):
    a = draw(3000, "float32")
    b = a + 0.0  # which makes every zero positive
    assert tn.array_equal(tn.asarray(a), tn.asarray(b))
    b[place] = np.nan
    assert not tn.array_equal(tn.asarray(a), tn.asarray(b))
    assert not tn.array_equal(tn.asarray(b), tn.asarray(b))
