"""The layouts of results, and the paths that particular layouts take."""

import itertools

import numpy as np
import pytest

import tenon as tn
from tenon import autograd

pytestmark = pytest.mark.any_device

ORDERS = list(itertools.permutations(range(3)))


def in_order(shape, order, dtype="float32"):
    """An array and a tensor of distinct values, whose axes lie in that order from the slowest."""
    stored = np.arange(1, 1 + np.prod(shape)).reshape([shape[axis] for axis in order]).astype(dtype)
    back = tuple(map(int, np.argsort(order)))
    return stored.transpose(back), tn.permute_dims(tn.tensor(stored), back)


def values(x):
    return np.array(x.detach().cpu())


def order_of(x):
    return tuple(np.argsort(x.stride())[::-1])


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: xp.concat([x, x], axis=0),
        lambda xp, x: xp.concat([x[..., :1], x], axis=2),
        lambda xp, x: xp.tile(x, (2, 3)),
        lambda xp, x: xp.repeat(x, 3, axis=1),
        lambda xp, x: xp.pad(x, ((1, 0), (0, 2), (1, 1))),
        lambda xp, x: xp.pad(x, 1, mode="reflect"),
    ],
)
def test_joins_and_repeats_keep_the_memory_order(function, order):
    array, x = in_order((3, 4, 5), order)
    result = function(tn, x)
    np.testing.assert_array_equal(values(result), function(np, array))
    assert order_of(result) == order


@pytest.mark.parametrize("order", ORDERS)
def test_a_new_axis_keeps_its_place_in_memory(order):
    array, x = in_order((3, 4, 5), order)
    for axis in range(4):
        result = tn.stack([x, -x], axis=axis)
        np.testing.assert_array_equal(values(result), np.stack([array, -array], axis))
        assert order_of(result)[axis] == axis and order_of(tn.select(result, axis, 0)) == order
    tiled = tn.tile(x, (2, 1, 3, 2))
    np.testing.assert_array_equal(values(tiled), np.tile(array, (2, 1, 3, 2)))
    assert order_of(tiled) == (0, *(axis + 1 for axis in order))


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 1, 0)])
@pytest.mark.parametrize("shape", [(2, 13, 211), (2, 211, 13), (2, 67, 71)])
@pytest.mark.parametrize("name", ["tril", "triu"])
def test_triangles_of_wide_and_tall_matrices(name, shape, order):
    array, x = in_order(shape, order)
    seed = in_order(shape, (0, 1, 2))
    x.requires_grad_()
    for k in (-300, -211, -205, -70, -13, -1, 0, 1, 12, 70, 205, 210, 300):
        y = getattr(tn, name)(x, k=k)
        np.testing.assert_array_equal(values(y), getattr(np, name)(array, k))
        [gradient] = autograd.grad([y], [x], [seed[1]])
        np.testing.assert_array_equal(values(gradient), getattr(np, name)(seed[0], k))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64", "complex64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_taking_rows_that_are_broadcast(axis, dtype):
    array, x = in_order((5, 7, 1), (0, 1, 2), dtype)
    array, x = np.broadcast_to(array, (5, 7, 37)), tn.broadcast_to(x, (5, 7, 37))
    indices = np.array([4, -1, 0, 2, 2, -5])
    taken = tn.take(x, tn.tensor(indices), axis=axis)
    np.testing.assert_array_equal(values(taken), np.take(array, indices, axis))
    with pytest.raises(IndexError):
        values(tn.take(x, tn.tensor([0, 7]), axis=axis))


@pytest.mark.parametrize("mode", ["reflect", "edge", "constant"])
def test_margins_that_threads_share(mode):
    array, x = in_order((3137, 23), (0, 1), "int32")
    widths = ((2, 0), (1, 3))
    np.testing.assert_array_equal(values(tn.pad(x, widths, mode=mode)), np.pad(array, widths, mode))


@pytest.mark.parametrize("dtype", [tn.float16, tn.bfloat16])
def test_the_gradient_of_a_long_16_bit_relu(dtype):
    array, seed = np.arange(5003) % 7 - 3.0, np.arange(5003) % 11 - 5.0
    x = tn.tensor(array, dtype=dtype, requires_grad=True)
    [gradient] = autograd.grad([tn.relu(1 - x)], [x], [tn.tensor(seed, dtype=dtype)])
    np.testing.assert_array_equal(values(gradient.float()), np.where(array < 1, -seed, 0))


def row_sums_gradient(x, seed):
    return autograd.grad([x.sum(1)], [x], [seed])[0]


@pytest.mark.parametrize(
    "gradient_of",
    [row_sums_gradient, lambda x, seed: tn.vjp(lambda x: x.sum(1), x.detach())[1](seed)[0]],
)
def test_a_broadcast_gradient_shares_nothing_and_cannot_be_written(gradient_of):
    seed = tn.tensor([1.0, 2.0])
    gradient = gradient_of(tn.ones(2, 3, requires_grad=True), seed)
    assert gradient.stride()[1] == 0
    seed.zero_()
    for view in (gradient, gradient[:, 0], gradient[1, 1]):
        with pytest.raises(RuntimeError, match="write into a copy"):
            view.zero_()
    assert gradient.tolist() == [[1, 1, 1], [2, 2, 2]]


def test_a_zero_gradient_is_a_broadcast():
    x = tn.ones(4, 3, requires_grad=True)
    [gradient] = autograd.grad([tn.sign(x)], [x], [tn.ones(4, 3)])
    assert gradient.stride() == (0, 0) and gradient.tolist() == [[0] * 3] * 4


def test_a_broadcast_gradient_trains_and_compiles():
    x = tn.zeros(2, 2, requires_grad=True)
    gradient = row_sums_gradient(x, tn.tensor([1.0, 7.0]))
    doubled = tn.compile(lambda g: 2 * g)
    compiled = tn.compile(lambda x, w: tn.grad(lambda x: x.sum(1) @ w)(x))
    for w in (1.0, 2.0, 3.0):
        assert doubled(gradient).tolist() == [[2, 2], [14, 14]]
        assert compiled(x.detach(), tn.tensor([w, 5.0])).tolist() == [[w, w], [5, 5]]
    x.grad = gradient
    assert tn.nn.utils.clip_grad_norm_([x], 5.0).item() == pytest.approx(10)
    tn.optim.SGD([x], lr=2.0).step()
    np.testing.assert_allclose(values(x), [[-1, -1], [-7, -7]], rtol=1e-5)
    assert gradient.tolist() == [[1, 1], [7, 7]]


@pytest.mark.main_memory
def test_a_broadcast_gradient_is_exported():
    gradient = tn.grad(tn.sum)(tn.zeros(2, 3))
    for array in (np.asarray(gradient), np.from_dlpack(gradient), gradient.numpy()):
        assert array.tolist() == [[1] * 3] * 2 and not array.flags.writeable
    assert pytest.importorskip("torch").from_dlpack(gradient).tolist() == [[1] * 3] * 2


def test_each_element_of_a_broadcast_seed_keeps_its_own_derivative():
    x = tn.ones(3, requires_grad=True)
    seed = tn.broadcast_to(tn.ones(1), (3,)).requires_grad_()
    [gradient] = autograd.grad([x + 1], [x], [seed], create_graph=True)
    assert autograd.grad([gradient], [seed], [tn.tensor([1.0, 2.0, 3.0])])[0].tolist() == [1, 2, 3]
