"""Backward passes, hooks, users' own derivatives, checkpoints and the checks."""

import gc
import threading
import traceback

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F
from tenon import autograd

pytestmark = pytest.mark.any_device


def leaf(*values):
    return tn.asarray(values, dtype=tn.float64, requires_grad=True)


def assert_memory_returns(run):
    run(), gc.collect()
    before = tn.memory_stats()["live_bytes"]
    run(), gc.collect()
    assert tn.memory_stats()["live_bytes"] == before


def test_backward_into_some_leaves():
    x, y = leaf(1, 2), leaf(3, 4)
    for _ in range(2):
        autograd.backward([x * y, x.sum()], [tn.ones_like(x), None], inputs=[x])
    assert x.grad.tolist() == [8, 10] and y.grad is None


def test_grad_options():
    x, unused = leaf(1, 2), leaf(0)
    y = x**3
    with pytest.raises(RuntimeError, match="allow_unused"):
        autograd.grad(y.sum(), [x, unused], retain_graph=True)
    assert autograd.grad(y.sum(), [x, unused], retain_graph=True, allow_unused=True)[1] is None
    assert autograd.grad(y.sum(), unused, retain_graph=True, materialize_grads=True)[0].item() == 0
    seeds = tn.eye(2, dtype=tn.float64)
    (jacobian,) = autograd.grad(y, x, seeds, retain_graph=True, is_grads_batched=True)
    assert jacobian.tolist() == [[3, 0], [0, 12]]
    (slope,) = autograd.grad(y.sum(), x, create_graph=True)
    assert autograd.grad(slope.sum(), x)[0].tolist() == [6, 12] and x.grad is None


def test_a_tensors_own_tangent():
    x = tn.asarray([1.0, 2.0])
    x.tangent = tn.ones(2)
    y = x * x
    assert y.has_tangent and y.tangent.tolist() == [2, 4] and y.detach_tangent().tangent is None
    with pytest.raises(ValueError, match="shape"):
        x.tangent = tn.ones(3)


def test_hooks_run_in_order_until_removed():
    x, seen = leaf(1, 2), []
    y = x * 3
    y.retain_grad()
    handle = y.register_hook(lambda grad: grad * 2)
    y.register_hook(lambda grad: seen.append(grad.tolist()))
    with x.register_hook(lambda grad: grad + 1):
        y.sum().backward(retain_graph=True)
    assert x.grad.tolist() == [7, 7] and y.grad.tolist() == [2, 2]
    handle.remove(), handle.remove()
    y.sum().backward()
    assert x.grad.tolist() == [10, 10] and seen == [[2, 2], [1, 1]]


def test_a_hook_can_remove_itself_and_run_on_any_thread():
    x = leaf(1)
    handle = x.register_hook(lambda grad: handle.remove() or grad * 5)
    for _ in range(2):
        thread = threading.Thread(target=x.sum().backward)
        thread.start(), thread.join()
    assert x.grad.item() == 6


def test_a_failing_hook_changes_no_gradient():
    def broken(grad):
        raise KeyError("mine")

    for hook, kind in [(broken, KeyError), (lambda g: 1.0, TypeError), (tn.sum, ValueError)]:
        x = leaf(1, 2)
        x.register_hook(hook)
        with pytest.raises(kind) as caught:
            x.sum().backward()
        assert x.grad is None
        assert (traceback.extract_tb(caught.tb)[-1].name == "broken") == (hook is broken)


@pytest.mark.parametrize("make", [lambda x: x, lambda x: x * 2, lambda x: x[1:], tn.nn.Parameter])
def test_a_hook_that_refers_to_its_tensor_is_collected(make):
    def run():
        t = make(tn.ones(1000, requires_grad=True))
        t.register_hook(lambda grad: grad * t.detach())
        t.register_hook(t.multiply)
        t.sum().backward()

    assert_memory_returns(run)


def test_a_hook_lives_as_long_as_its_graph():
    def build(x):
        y = x * 2
        y.register_hook(lambda grad: grad * y.detach())
        return y.sum()

    x = leaf(3)
    loss = build(x)
    gc.collect()
    loss.backward()
    assert x.grad.item() == 12


class Scaled(autograd.Function):
    """k * x * exp(y), with a label and a count."""

    @staticmethod
    def forward(ctx, x, k, y):
        growth = y.exp()
        result = k * x * growth
        ctx.save_for_backward(result, None, growth)
        ctx.k = k
        return result, "label", tn.asarray(len(x))

    @staticmethod
    def backward(ctx, grad, label, count):
        result, nothing, growth = ctx.saved_tensors
        assert nothing is None and label is None
        return grad * ctx.k * growth, None, grad * result if ctx.needs_input_grad[2] else None

    @staticmethod
    def jvp(ctx, dx, dk, dy):
        result, _, growth = ctx.saved_tensors
        return dx * ctx.k * growth + dy * result, None, None


class StraightThrough(autograd.Function):
    @staticmethod
    def forward(x):
        return tn.asarray(np.round(np.asarray(x))), x.abs()

    @staticmethod
    def setup_context(ctx, args, output):
        ctx.mark_non_differentiable(output[1])
        ctx.output = output

    @staticmethod
    def backward(ctx, grad, _):
        return grad


def test_a_function_to_second_order_and_forward():
    x, y = leaf(1, 2), leaf(0.5, -1)
    result, label, count = Scaled.apply(x, 3, y)
    assert (result.grad_fn, label, count.item(), count.requires_grad) == (
        "Scaled",
        "label",
        2,
        False,
    )
    assert autograd.gradcheck(Scaled.apply, (x, 3, y), check_forward_ad=True)
    assert autograd.gradcheck(Scaled.apply, (x, 3, y.detach()))
    assert autograd.gradgradcheck(Scaled.apply, (x, 3, y))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: tn.vmap(tn.grad(f, 1)),
        lambda f: tn.vmap(tn.hessian(f, 1)),
        lambda f: tn.grad(lambda x, y: tn.vmap(f)(x, y).sum(), 1),
        lambda f: tn.grad(lambda x, y: tn.grad(f)(x, y).sum(), 1),
        lambda f: tn.compile(tn.grad(f, 1)),
    ],
)
def test_a_function_under_transforms(transform):
    x, y = tn.randn((3, 2)), tn.randn((3, 2))
    actual = transform(lambda x, y: Scaled.apply(x, 3, y)[0].sum())(x, y)
    expected = transform(lambda x, y: (3 * x * y.exp()).sum())(x, y)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_a_function_replaces_the_derivative():
    x = leaf(0.75, -2.25)
    rounded, size = StraightThrough.apply(x)
    (rounded * size).sum().backward()
    assert x.grad.tolist() == [0.75, 2.25] and not size.requires_grad
    with pytest.raises(RuntimeError, match=r"StraightThrough.*jvp"):
        tn.jvp(StraightThrough.apply, (x,), (x,))


def test_writing_a_saved_tensor_is_an_error():
    x = leaf(1)
    result = Scaled.apply(x, 3, x)[0]
    result += 1
    with pytest.raises(RuntimeError, match="Scaled"):
        result.sum().backward()


@pytest.mark.parametrize(
    ("rule", "kind", "words"),
    [
        (None, RuntimeError, "no backward"),
        (lambda ctx, g: (g, g), RuntimeError, "2 derivatives, not 1"),
        (lambda ctx, g: 1.0, TypeError, "float"),
        (lambda ctx, g: tn.ones(3, dtype=g.dtype), ValueError, "shape"),
        (lambda ctx, g: ctx.typo, AttributeError, "typo"),
    ],
)
def test_mistakes_in_backward(rule, kind, words):
    class Broken(autograd.Function):
        forward, backward = staticmethod(lambda ctx, x: x * 2), rule

    x = leaf(1, 2)
    with pytest.raises(kind, match=words):
        Broken.apply(x).sum().backward()


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_context_that_holds_its_output_is_freed(create_graph):
    def run():
        x = tn.ones(1000, requires_grad=True)
        StraightThrough.apply(x)
        y = Scaled.apply(StraightThrough.apply(x)[0], 2, x)[0]
        y.sum().backward(create_graph=create_graph)

    assert_memory_returns(run)


def test_a_checkpoint_repeats_its_draws_and_saves_nothing(device):
    w, runs = tn.randn(1000, requires_grad=True), []

    def block(x, *, scale):
        hidden = F.dropout((x["in"] * w).sin(), 0.5)
        runs.append(scale)
        return {"out": (hidden * hidden).sum() * scale, "scale": scale}

    found = []
    for call in (autograd.checkpoint, lambda f, *args, **kwargs: f(*args, **kwargs)):
        x, w.grad = tn.ones(1000, requires_grad=True), None
        tn.manual_seed(0)
        before = tn.memory_stats(device)["live_bytes"]
        result = call(block, {"in": x}, scale=2)
        held = tn.memory_stats(device)["live_bytes"] - before
        result.pop("out").backward()
        found.append((held < 4000, result, x.grad.tolist(), w.grad.tolist(), tn.rand(()).item()))
    assert len(runs) == 3 and found[0][1:] == found[1][1:] and found[0][0] and not found[1][0]


def test_gradcheck_finds_a_wrong_derivative():
    x = leaf(0.25, 1.25)
    with pytest.raises(RuntimeError, match="finite differences 0"):
        autograd.gradcheck(lambda x: StraightThrough.apply(x)[0], x)
    assert not autograd.gradcheck(lambda x: x * x.detach(), x, raise_exception=False)
    with pytest.raises(TypeError, match="f32"):
        autograd.gradcheck(tn.sin, tn.ones(1, requires_grad=True), raise_exception=False)
    assert autograd.gradgradcheck(tn.exp, tn.asarray([1j], tn.complex128, requires_grad=True))


def test_gradgradcheck_draws_its_seeds_where_the_results_are():
    x = leaf(0.25, 1.25)
    with tn.device("cpu"):
        assert autograd.gradgradcheck(tn.sin, x)


def test_gradgradcheck_finds_a_cut_graph():
    class Square(autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.detach()
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.x

    assert autograd.gradcheck(Square.apply, leaf(1, 2))
    assert not autograd.gradgradcheck(Square.apply, leaf(1, 2), raise_exception=False)


def test_anomalies():
    x = leaf(-1)
    with autograd.detect_anomaly():
        with pytest.raises(Exception, match=r"sqrt.*NaN"):
            x.sqrt()
        with autograd.set_detect_anomaly(False):
            assert x.sqrt().isnan().item()
        assert autograd.is_anomaly_enabled()
    assert not autograd.is_anomaly_enabled()
