"""The rules about derivatives and memory that hold for every op, each tested as its whole kind."""

import gc

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F
from op_table import each_op, pointwise
from op_table.dtypes import to_numpy, to_tensor
from op_table.smooth import Smooth, is_differentiable, tensors

pytestmark = pytest.mark.any_device


def leaf(values):
    return to_tensor(values, "float64").requires_grad_()


def gradient(function, values):
    x = leaf(values)
    tn.sum(function(x)).backward()
    return x.grad.tolist()


def pull(outputs, inputs, seeds):
    grads = tn.autograd.grad(list(outputs), list(inputs), list(seeds), allow_unused=True)
    return [None if grad is None else to_numpy(grad).tolist() for grad in grads]


@each_op(is_differentiable)
def test_a_gradient_is_right_or_an_error_after_any_write(op, seed):
    """Each operand and result in turn is overwritten, through a view, before backward."""
    for smooth in Smooth.of(op, seed, ["float32", "complex128"], ["small", "small"]):
        seeds = tensors(smooth.cotangents())

        def backward_after_writing(place, smooth=smooth, seeds=seeds):
            operands = smooth.case.tensors()
            inputs = [operands[i].requires_grad_() for i in smooth.inputs]
            results = smooth.case.run_pure(*operands)
            outputs = [results[i] * 1 for i in smooth.outputs]
            if place is not None:
                (*operands, *results)[place].detach()[...] = False
            return pull(outputs, inputs, seeds)

        with smooth.case.named():
            expected = backward_after_writing(None)
            for place in range(len(smooth.case.operands) + 1):
                try:
                    assert backward_after_writing(place) == expected, f"tensor {place}"
                except RuntimeError as error:
                    reasons = "changed", "written", "broadcast", "read-only"
                    assert any(word in str(error) for word in reasons)


def test_the_error_for_a_changed_tensor_names_the_op():
    weights = leaf([[1, 2], [3, 4]])
    x = weights * 1
    y = tn.sum(tn.sin(x))
    with tn.no_grad():
        x.T[0] += 1
    with pytest.raises(RuntimeError, match="sin"):
        y.backward()


def test_assignments_are_differentiated():
    def filled(x):
        out = tn.zeros((3, 2), dtype=tn.float64)
        earlier_view = out[1]
        for i in range(3):
            out[i] = x * x[0] ** i
        out[2] = 0
        out[:, 1] += x[0]
        return earlier_view * 10 + out[0]

    # (10 a^2 + a) + (10 (a b + a) + b + a)
    assert gradient(filled, [2, 3]) == [82, 21]


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[0], lambda x: x.T])
def test_changing_a_leaf_needs_no_grad(view):
    x = leaf([[1, 2]])
    with pytest.raises(RuntimeError, match="no_grad"):
        view(x)[...] = 0
    assert x.tolist() == [[1, 2]]
    with tn.no_grad():
        view(x)[...] = 0
    assert x.tolist() == [[0, 0]]


@pytest.mark.main_memory
def test_numpy_cannot_write_what_autograd_tracks():
    x = leaf([1, 2])
    for tracked in (x, x * 2, x[1:]):
        assert not np.asarray(tracked).flags.writeable


@pytest.mark.parametrize(
    "take",
    [
        lambda x, i: x[i],
        lambda x, i: tn.take(x, i, axis=0),
        lambda x, i: tn.take_along_axis(x, i, axis=0),
        lambda x, i: tn.gather(x, 0, i),
        lambda x, i: F.embedding(i, x[:, None])[:, 0],
    ],
)
def test_repeated_indices_add_their_gradients(take):
    upstream = to_tensor([0.25, 0.5], "float64")
    assert gradient(lambda x: take(x, tn.asarray([0, 0])) * upstream, [1, 2]) == [0.75, 0]
    many = tn.zeros((200_000,), dtype=tn.int64)
    assert gradient(lambda x: take(x, many), [1, 2]) == [200_000, 0]


@pytest.mark.parametrize(("name", "sign"), [("max", 1), ("min", -1)])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_ties_share_the_gradient(name, sign, axis):
    values = np.array([[3, 1, 3, 3], [3, 2, 0, 1]])
    winners = values == values.max(axis, keepdims=True)
    got = gradient(lambda x: getattr(tn, name)(x, axis=axis), sign * values)
    np.testing.assert_allclose(got, winners / winners.sum(axis, keepdims=True), rtol=1e-15)


@each_op(lambda op: op in pointwise.ROWS and is_differentiable(op))
def test_a_zero_gradient_or_tangent_stays_zero_where_the_derivative_is_not_finite(op, seed):
    singular = [0, 1, -1, -4, np.inf, -np.inf, np.nan, 1e38]
    for smooth in Smooth.of(op, seed, ["float32", "float64", "complex64"], ["vectors"]):
        point = [x.holding(smooth.case.draw.rng.choice(singular, x.shape)) for x in smooth.point]
        with smooth.case.named():
            outputs, pull_back = tn.vjp(smooth, *tensors(point))
            pulled = pull_back(tuple(map(tn.zeros_like, outputs)))
            _, pushed = tn.jvp(smooth, tensors(point), tuple(map(tn.zeros_like, tensors(point))))
            assert not any(to_numpy(t).any() for t in (*pulled, *pushed))


def test_where_hides_a_branch_that_has_no_derivative():
    assert gradient(lambda x: tn.where(x > 0, tn.sqrt(x), x), [-1, -4]) == [1, 1]


def test_the_deviation_of_equal_values_has_a_zero_gradient():
    assert gradient(tn.std, [2, 2, 2]) == [0, 0, 0]


def test_a_zero_upstream_gradient_is_still_differentiated():
    assert tn.grad(tn.grad(lambda x: tn.sin(x) ** 2))(tn.asarray(0.0)).item() == 2


def test_complex_gradients_are_pytorchs():
    z = to_tensor(1 + 2j, "complex128").requires_grad_()
    with pytest.raises((RuntimeError, ValueError, TypeError), match=r"seed|gradient"):
        (z * z).backward()
    (z * z).backward(to_tensor(3j, "complex128"))
    assert z.grad.item() == 3j * np.conj(2 * (1 + 2j))


@pytest.mark.main_memory
def test_a_long_chain_is_differentiated_and_freed():
    def chain(x):
        for _ in range(1_000_000):
            x = -x
        return x

    assert gradient(chain, [1]) == [1]


@each_op()
@pytest.mark.main_memory
def test_memory_returns_to_its_level(op, seed):
    def work():
        for case in op.cases(seed, op.dtypes[::5], ["vectors"]):
            case.run(*case.tensors())
        for smooth in Smooth.of(op, seed, ["float32"] * op.differentiable, ["vectors"]):
            inputs = [x.requires_grad_() for x in tensors(smooth.point)]
            for y in smooth(*inputs):
                if y.requires_grad:
                    y.backward(y, create_graph=True)

    # Without the collector, nothing else frees tensors meanwhile, and a cycle shows as a leak.
    gc.disable()
    try:
        before = tn.memory_stats()["live_bytes"]
        work()
        assert tn.memory_stats()["live_bytes"] == before
    finally:
        gc.enable()


@pytest.mark.main_memory
def test_the_cache_is_bounded_and_can_be_emptied():
    limit = tn.memory_stats()["cache_limit"]
    tn.set_cache_limit(8 << 20)
    try:
        for size in range(1, 12):
            tn.empty((size << 20,), dtype=tn.uint8)
            assert tn.memory_stats()["cached_bytes"] <= 8 << 20
        tn.empty_cache()
        assert tn.memory_stats()["cached_bytes"] == 0
    finally:
        tn.set_cache_limit(limit)


@pytest.mark.main_memory
def test_the_library_works_after_running_out_of_memory():
    vast = tn.broadcast_to(tn.ones(()), (2**25, 2**25))
    for make in (tn.exp, tn.copy, tn.sort, tn.zeros_like, lambda x: x[:, :1] @ x[:1]):
        with pytest.raises(MemoryError):
            make(vast)
        assert gradient(tn.square, [3]) == [6]


def test_gradients_that_name_each_other_are_freed():
    before = tn.memory_stats()["live_bytes"]
    a, b = tn.zeros(100_000), tn.ones(100_000)
    view = a[:]
    with pytest.raises(ValueError, match="its own gradient"):
        view.grad = view
    a.grad, b.grad = b, view
    assert (a.grad[0].item(), b.grad[0].item()) == (1, 0)
    del a, b, view
    assert tn.memory_stats()["live_bytes"] <= before
