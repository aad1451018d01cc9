"""A compiled function that is differentiated from outside has the eager function's derivatives."""

import concurrent.futures
import gc

import pytest

import tenon as tn
import tenon.nn.functional as F
from compile_support import BATCH, X, assert_close, counts, network
from tenon import nn
from tenon.autograd import checkpoint

pytestmark = pytest.mark.filterwarnings("error")


def assert_alike(use, make, calls=3, eager=False):
    """`make` gives a function and its leaves; `use` calls it, and gives tensors to compare."""
    outcomes = []
    for wrap in (lambda function: function, tn.compile):
        tn.manual_seed(0)
        function, leaves = make()
        function, found = wrap(function), []
        for call in range(calls):
            found += [*(use(function, leaves, X + call) or []), *(leaf.grad for leaf in leaves)]
            found = [None if t is None else t.detach().clone() for t in found]
        outcomes.append(found)
    for expected, actual in zip(*outcomes, strict=True):
        assert (actual is None) == (expected is None)
        if expected is not None:
            assert_close(actual, expected)
    assert bool(function.stats().eager_calls) == eager
    assert eager or function.stats().replays >= calls - 1


def with_weights(body, count=2):
    def make():
        leaves = [tn.randn((2, 2), requires_grad=True) for _ in range(count)]
        return lambda x: body(x, *leaves), leaves

    return make


def model():
    net = network(dropout=0.25)
    return net, list(net.parameters())


def smooth(x, a, b):
    return tn.tanh(tn.sin(x @ a) @ b + x) * x


def backward(f, _, x):
    (f(x) ** 2).sum().backward()


def test_training_a_compiled_module():
    def use(net, leaves, x):
        F.cross_entropy(net(BATCH[0] * x), BATCH[1]).backward()
        with tn.no_grad():
            for leaf in leaves:
                leaf -= 0.1 * leaf.grad

    assert_alike(use, model, calls=5)


def test_backward_is_compiled_too():
    def chain(x):
        for _ in range(8):
            x = tn.sin(x)
        return x

    def launches(function):
        x = X.clone().requires_grad_()
        function(x).backward(X)
        x.grad, y = None, function(x)
        with tn.Profile() as profile:
            y.backward(X)
        return sum(int(row.split()[2]) for row in profile.table().splitlines() if "program" in row)

    assert (launches(chain), launches(tn.compile(chain))) == (8, 1)


def test_arguments_with_a_history():
    def use(f, leaves, x):
        x = x.requires_grad_()
        y = f(f(x * 2)[:] @ leaves[0])
        (y.sum() + f(x).sum()).backward()
        return [x.grad]

    assert_alike(use, with_weights(smooth))


def test_one_argument_in_the_history_of_another():
    def use(f, leaves, x):
        first = x @ leaves[0]
        f(first, tn.exp(first), first).sum().backward()

    def make():
        weight = tn.randn((2, 2), requires_grad=True)
        return lambda a, b, c: (a * b + c) @ weight, [weight]

    assert_alike(use, make)


def test_second_and_third_derivatives():
    def use(f, leaves, x):
        x = x.requires_grad_()
        (slope,) = tn.autograd.grad(f(x * 0.5).sum(), [x], create_graph=True)
        bends = tn.autograd.grad((slope**2).sum(), [x, *leaves], create_graph=True)
        sum((bend**2).sum() for bend in bends).backward()
        return [slope, *bends, x.grad]

    assert_alike(use, with_weights(smooth))


def test_a_gradient_penalty_sees_the_same_dropout():
    def use(net, _, x):
        x = x.requires_grad_()
        (slope,) = tn.autograd.grad(tn.tanh(net(x)).sum(), [x], create_graph=True)
        (slope**2).sum().backward()

    assert_alike(use, model)


def test_seeds_that_are_mapped_or_have_a_tangent():
    def use(f, leaves, x):
        y = f(x)

        def pull(seed):
            return tn.autograd.grad(y, leaves, [seed], retain_graph=True)[0]

        return [tn.vmap(pull)(tn.eye(2)), *tn.jvp(pull, (x,), (2 * x,))]

    assert_alike(use, with_weights(smooth))


def test_any_choice_of_gradients():
    def use(f, leaves, x):
        y = f(x).sum()
        choices = [[t for i, t in enumerate(leaves) if k >> i & 1] for k in range(1, 16)]
        return [g for each in choices for g in tn.autograd.grad(y, each, retain_graph=True)]

    assert_alike(use, with_weights(lambda x, a, b, c, d: smooth(smooth(x, a, b), c, d), 4))


def heads(x, trunk, first, second):
    h = tn.tanh(x @ trunk)
    return {"first": (h + x) @ first, "second": tn.exp(h @ second), "h": h, "sign": h > 0}


@pytest.mark.parametrize("used", [["first"], ["second"], ["h"], ["first", "second", "h"]])
def test_a_head_that_is_not_used_leaves_no_gradient(used):
    def use(f, _, x):
        results = f(x)
        sum(results[name].sum() for name in used).backward()

    assert_alike(use, with_weights(heads, 3))


def test_separate_results_are_freed_separately():
    def use(f, _, x):
        first, second = f(x)
        first.sum().backward()
        second.sum().backward()
        with pytest.raises(RuntimeError, match="retain_graph"):
            first.sum().backward()

    assert_alike(use, with_weights(lambda x, a, b: (tn.sin(x @ a), tn.sin(x @ b))))


@pytest.mark.parametrize(
    "share", [lambda y: (y[0], y[:, 1]), lambda y: (y, y), lambda y: (y.T, y, y[1], y.detach())]
)
def test_a_write_into_one_result_reaches_those_that_share_its_base(share):
    def use(f, _, x):
        results = f(x)
        results[0].mul_(x)
        sum((t**2).sum() for t in results).backward()

    assert_alike(use, with_weights(lambda x, a, b: share(a @ b + x)))


def halves(x, a, b):
    mean, spread = (x @ a + b)[0], tn.sin(x * b)
    rows = spread[:1], spread[1:]
    return *rows, rows[0][0], mean * tn.exp(rows[0]) * rows[1]


def test_a_view_among_the_results_has_the_gradient_of_its_uses_inside():
    def use(f, _, x):
        *views, sample = f(x)
        loss = sample.sum() + sum((view**2).sum() for view in views)
        found = tn.autograd.grad(loss, views, retain_graph=True)
        views[0].register_hook(lambda grad: 5 * grad)
        views[1].retain_grad()
        loss.backward()
        return [*found, views[1].grad]

    assert_alike(use, with_weights(halves))


def test_a_write_into_a_view_made_under_no_grad_reaches_its_base():
    def body(x, a, b):
        whole = a * x + b
        with tn.no_grad():
            return whole[0], whole

    def use(f, _, x):
        row, whole = f(x)
        assert not row.requires_grad
        row.mul_(3 * x)
        (whole**2).sum().backward()

    assert_alike(use, with_weights(body))


def test_a_view_that_is_returned_twice_is_one_tensor():
    def use(f, _, x):
        first, second = f(x)
        first.mul_(x)
        return tn.autograd.grad((first + second**2).sum(), [first])

    assert_alike(use, with_weights(lambda x, a, b: [(a @ b + x)[0]] * 2))


def test_a_function_that_differentiates_by_a_leaf_of_its_own():
    def residual(x, a, b):
        x = x.detach().requires_grad_()
        return tn.autograd.grad(smooth(x, a, b).sum(), [x], create_graph=True)[0]

    assert_alike(backward, with_weights(residual))


def test_changing_a_weight_before_backward_is_an_error():
    net = tn.compile(network())
    for _ in range(2):
        y = net(X).sum()
        with tn.no_grad():
            net[3].weight.mul_(2)
        with pytest.raises(RuntimeError, match="changed in place"):
            y.backward()


def hooked(x, a, b):
    h = x @ a
    h.register_hook(lambda grad: 3 * grad)
    return h @ b


def writes_into_its_argument(x, a, b):
    x += a[0]
    return b[0] * 1


@pytest.mark.parametrize(
    "body", [hooked, writes_into_its_argument, lambda x, a, b: checkpoint(smooth, x, a, b)]
)
def test_what_no_replay_could_do_runs_eagerly(body):
    def use(f, leaves, x):
        whole = tn.stack([x, x]) @ leaves[1]
        (f(whole[0]).sum() + (whole**2).sum()).backward()

    with pytest.warns(RuntimeWarning, match="history"):
        assert_alike(use, with_weights(body), calls=5, eager=True)


def test_a_kept_activation_stays_in_the_history():
    class Keeps(nn.Linear):
        def forward(self, x):
            self.kept = super().forward(x)
            return 3 * self.kept

    net = tn.compile(Keeps(2, 2))
    with pytest.warns(RuntimeWarning):
        for _ in range(5):
            assert tn.autograd.grad(net(X).sum(), [net.kept])[0].tolist() == [3, 3]


def test_threads_differentiate_at_once():
    function, leaves = with_weights(smooth)()
    compiled = tn.compile(function)
    compiled(X)

    def gradient(f, k):
        return tn.autograd.grad(f(X * k).sum(), leaves)[0]

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for k, found in enumerate(pool.map(gradient, [compiled] * 12, range(12))):
            assert_close(found, gradient(function, k))


def test_a_history_outlives_its_plan_and_then_frees_all():
    gc.collect()
    function, leaves = with_weights(smooth)()
    before, compiled = tn.memory_stats()["live_bytes"], tn.compile(function)
    results = [compiled(X).sum() for _ in range(2)]
    assert counts(compiled) == (1, 1, 0)
    del compiled
    tn.empty_cache()
    expected = tn.autograd.grad(function(X).sum(), leaves)[0]
    while results:
        assert_close(tn.autograd.grad(results.pop(), leaves)[0], expected)
    del expected
    gc.collect()
    assert tn.memory_stats()["live_bytes"] == before
