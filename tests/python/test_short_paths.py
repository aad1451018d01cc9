"""The short ways through a call give what the full ones do: single numbers, a few elements, views
that nothing tracks, and arguments that need no conversion."""

import inspect
import itertools
import pickle

import numpy as np
import pytest

import tenon as tn

DTYPES = ["bool", "int8", "float16", "float32", "int64", "complex128"]


def same(tensor, expected):
    np.testing.assert_array_equal(np.asarray(tensor), expected, strict=True)


def test_each_16_bit_float_is_read_and_written_exactly():
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    numbers = tn.asarray(values).tolist()
    same(numbers, values.astype(np.float64))
    same(tn.asarray(numbers, tn.float16), values)
    upper = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
    upper = upper[~np.isnan(upper)]
    same(tn.asarray(upper.tolist(), tn.bfloat16).tolist(), upper.astype(np.float64))


def test_numbers_round_to_float16_once_and_ties_to_even():
    steps = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (steps + np.append(steps[1:], 65536.0)) / 2
    values = np.concatenate(
        [ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [5e-324, 1e300]]
    )
    values = np.concatenate([values, -values])
    with np.errstate(over="ignore"):
        same(
            np.asarray(tn.asarray(values.tolist(), tn.float16)).view("u2"),
            values.astype("f2").view("u2"),
        )


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("dtype", "digits"), [(tn.bfloat16, 8), (tn.float32, 24)])
def test_a_long_integer_is_rounded_once(sign, dtype, digits):
    tie = 2**62 + 2 ** (62 - digits)
    found = tn.asarray([sign * tie, sign * (tie + 1)], dtype).tolist()
    assert found == [sign * 2**62, sign * (2**62 + 2 ** (63 - digits))]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_an_integer_dtype_holds_its_limits_and_no_more(dtype):
    limits = np.iinfo(dtype)
    assert tn.asarray([limits.min, limits.max], dtype).tolist() == [limits.min, limits.max]
    for value in (limits.min - 1, limits.max + 1, float(limits.max + 1), 0.5, np.nan):
        with pytest.raises(OverflowError):
            tn.full((), value, dtype=dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [1, 3, 10, 11])  # 6 x 11 elements need a launch
def test_small_writes_in_any_layout(dtype, length):
    rng = np.random.default_rng(length)
    layouts = [
        np.s_[:2, :3, :length],
        np.s_[::-2, 1:, : 2 * length : 2],
        np.s_[1, ::-1, 3],
        (1, 1, 1, ...),
    ]
    for into, flips in itertools.product(layouts, [False, True]):
        expected = rng.integers(0, 3, (4, 4, 24)).astype(dtype)
        whole = tn.tensor(expected)
        target, wanted = (
            (whole[into].T, expected[into].T) if flips else (whole[into], expected[into])
        )
        for shape in (wanted.shape, wanted.shape[1:], (*wanted.shape[:-1], 1)[: wanted.ndim], ()):
            source = np.asarray(rng.integers(0, 3, shape[::-1])).astype(dtype).T
            target.copy_(tn.asarray(source))
            wanted[...] = source
            same(whole, expected)
        target.fill_(True)
        wanted.fill(True)
        same(whole, expected)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.__setitem__((1, -1), 5.0),
        lambda x: x.fill_(5),
        lambda x: x.copy_(tn.ones(3)),
        lambda x: x.set_value(tn.ones(2, 3)),
    ],
)
def test_a_small_write_is_seen_and_checked_like_any_other(write):
    x, weight = tn.ones(2, 3), tn.ones(3, requires_grad=True)
    loss = (x * weight).sum()
    write(x)
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()
    with pytest.raises(Exception, match="broadcast"):
        write(tn.ones(3).expand(2, 3))
    frozen = np.ones((2, 3), np.float32)
    frozen.flags.writeable = False
    with pytest.raises(Exception, match="read-only"):
        write(tn.asarray(frozen))


def test_writing_one_element():
    x = tn.zeros(2, 3, dtype=tn.int8)
    x[-1, 0], x[0, 2], x.T[1, 0] = -7, 2.9, True
    same(x, np.int8([[0, 1, 2], [-7, 0, 0]]))
    for place in [(2, 0), (0, -4), (0, 2**40)]:
        with pytest.raises(IndexError):
            x[place] = 1
    with pytest.raises(OverflowError):
        x[0, 0] = 128
    leaf = tn.ones(3, requires_grad=True)
    y = leaf * 2
    y[1] = 0.0
    y.sum().backward()
    same(leaf.grad, np.float32([2, 0, 2]))


def test_a_real_tensor_is_its_own_real_part_and_conjugate():
    x = tn.ones(3, requires_grad=True)
    assert x.real is x and x.conj() is x and tn.real(x) is x and x.contiguous() is x
    same(tn.real([1, 2]), np.int64([1, 2]))


@pytest.mark.parametrize(
    "view", [lambda z: z.T, lambda z: z.real, lambda z: z.imag, tn.ravel, lambda z: z[1]]
)
def test_an_untracked_view_follows_a_later_write_into_its_base(view):
    base, leaf = tn.zeros(2, 3, dtype=tn.complex64), tn.ones(2, 3, requires_grad=True)
    earlier = view(base)
    base.copy_(leaf * (3 + 4j))
    found, expected = (
        tn.autograd.grad(abs(y).sum(), leaf, retain_graph=True)[0]
        for y in (earlier, view(leaf * (3 + 4j)))
    )
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert found.any()


@pytest.mark.parametrize("part", [np.s_[:, :2], np.s_[:, 1:3], np.s_[:, ::2], np.s_[::-1, 2:]])
@pytest.mark.parametrize("width", [4, 5])
def test_the_gradient_of_real_pairs_from_a_seed_of_any_layout(part, width):
    values = np.arange(3.0 * width).reshape(3, width)[:, :4]
    whole = tn.arange(3.0 * width, dtype=tn.float64).reshape(3, width)[:, :4]
    z = tn.zeros(3, dtype=tn.complex128, requires_grad=True)
    for _ in range(2):
        tn.view_as_real(z).backward(whole[part])
    same(z.grad, 2 * (values[part] @ [1, 1j]))
    same(whole, values)


def test_empty_like_keeps_the_order_and_the_device():
    x = tn.ones(2, 3, 4).permute(2, 0, 1)
    assert tn.empty_like(x, dtype=tn.int8).strides == x.strides
    assert tn.empty_like(x, device="meta").is_meta and tn.empty_like(x.to("meta")).is_meta
    same(tn.vmap(lambda row: tn.empty_like(row).copy_(row))(x), np.asarray(x))


@pytest.mark.parametrize("count", [7, 8, 9])
def test_lists_of_operands_and_results_around_the_room_for_them(count):
    values = np.arange(2 * count).reshape(count, 2)
    rows = tn.unstack(tn.asarray(values))
    same(tn.stack(iter(rows)), values)
    same(tn.stack([*rows[:-1], rows[-1].float()]), values.astype(np.float32))


def test_functions_methods_and_properties_look_like_pythons_own():
    assert pickle.loads(pickle.dumps(tn.linalg.det)) is tn.linalg.det
    assert pickle.loads(pickle.dumps(tn.Tensor.sum)) is tn.Tensor.sum
    assert str(inspect.signature(tn.narrow)) == "(x, /, axis, start, length)"
    assert (tn.cat.__name__, tn.Tensor.sum.__qualname__) == ("cat", "Tensor.sum")
    x = tn.ones(2, 61)
    assert (x.size, x[0].size, x[:0].size, x.size) == (122, 61, 0, 122)
    with pytest.raises(AttributeError):
        del x.grad
    with pytest.raises(AttributeError):
        x.ndim = 3
