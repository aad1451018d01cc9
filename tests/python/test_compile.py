"""A compiled function does what the function does, and is never silently stale."""

import collections
import copy
import ctypes
import dataclasses
import functools
import gc
import math
import os
import pickle
import queue
import random
import sys
import threading
import time
import traceback
import types
import weakref

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F
from tenon import nn

pytestmark = pytest.mark.filterwarnings("error")

X = tn.asarray([1.0, 2.0])
SCALE = 2
COUNT = 0
Pair = collections.namedtuple("Pair", "first second")


def counts(compiled):
    """Recordings, replays and eager calls."""
    return compiled.stats()[:3]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.detach(), expected.detach(), rtol=1e-5, atol=1e-6)


def assert_notices(function, change):
    """Replays before and after the change, and gives what the function does."""
    compiled, before = tn.compile(function), function(X).tolist()
    assert [compiled(X).tolist() for _ in range(2)] == [before] * 2
    assert counts(compiled) == (1, 1, 0)
    change()
    after = function(X).tolist()
    assert after != before
    assert [compiled(X).tolist() for _ in range(2)] == [after] * 2
    assert counts(compiled) == (2, 2, 0)


def network(dropout=0.0):
    tn.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Dropout(dropout), nn.Linear(8, 3))


def trainer():
    net = network()
    opt = tn.optim.AdamW(net.parameters(), lr=0.01)

    def step(x, y, lr=None):
        if lr is not None:
            for group in opt.param_groups:
                group["lr"] = lr * 0.5
        opt.zero_grad()
        loss = F.cross_entropy(net(x), y)
        loss.backward()
        opt.step()
        return loss.detach()

    return net, opt, step


BATCH = tn.asarray([[0.5, -1.0], [2.0, 0.25], [-0.5, 1.0]]), tn.asarray([0, 2, 1])


# Arguments and results


def test_trees_and_other_results():
    @tn.compile
    def f(batch, *, name):
        return {"sum": batch["a"] + batch["b"][0], name: Pair(len(batch["a"]), [None, 0.5])}

    for size in (2, 3, 2, 3):
        result = f({"a": tn.ones(size), "b": [tn.ones(size)]}, name="n")
        assert result["sum"].tolist() == [2] * size
        assert result["n"] == Pair(size, [None, 0.5]) and type(result["n"]) is Pair
    assert counts(f) == (2, 2, 0)
    assert "add" in f.dump() and f.dump("graphviz").startswith("digraph")


def test_other_arguments_are_keys():
    f = tn.compile(lambda x, k: x * k if type(k) is int else -x)
    assert [f(X, k)[0].item() for k in (1, True, 1000, int("1000"), 1)] == [1, -1, 1000, 1000, 1]
    assert counts(f) == (3, 2, 0)


def test_the_cache_is_bounded():
    f = tn.compile(lambda x, k: x * k)
    with pytest.warns(RuntimeWarning, match="keeps changing") as caught:
        assert [f(X, k)[0].item() for k in range(200)] == list(range(200))
    assert len(caught) == 1 and caught[0].filename == __file__
    assert f.stats().plans <= 32 and f.stats().recordings < 40 and sum(counts(f)) == 200
    f.reset()
    assert f.stats().plans == 0


def test_a_parameter_argument_is_itself():
    first, second = with_k(nn.Parameter(X.clone())), nn.Parameter(X.clone())
    rates = {first: 3, second: 5}
    f = tn.compile(lambda p: (p.detach() * rates.get(p, 1) * getattr(p, "k", 1), p))
    for p, expected in [(first, [6, 12]), (second, [5, 10])] * 2:
        scaled, returned = f(p)
        assert scaled.tolist() == expected and returned is p
    assert counts(f) == (2, 2, 0)


def test_a_new_object_is_never_returned_twice():
    f = tn.compile(lambda x, a: types.SimpleNamespace(x=x, a=a))
    with pytest.warns(RuntimeWarning, match="returns a new SimpleNamespace"):
        results = [f(X * k, float(k)) for k in range(6)]
    assert [(r.x[0].item(), r.a) for r in results] == [(k, k) for k in range(6)]


def test_results_that_hold_nothing_are_replayed():
    f = tn.compile(lambda x: (x.shape, x.dtype, x.device, slice(1), np.float32(2), Plain))
    assert f(X) == f(X) and counts(f) == (1, 1, 0)


def test_work_on_another_thread():
    weight = X.clone()

    @tn.compile
    def f():
        made = []
        thread = threading.Thread(target=lambda: made.append(weight * 2))
        thread.start()
        thread.join()
        return made[0] + 1

    with pytest.warns(RuntimeWarning, match="starts a thread"):
        for k in range(2, 8):
            weight.add_(1)
            assert f()[0].item() == 2 * k + 1


def test_an_object_argument_is_watched():
    options, array = types.SimpleNamespace(k=2), np.ones(2, np.float32)
    f = tn.compile(lambda x, options, array: x * options.k * float(array.sum()))
    assert f(X, options, array).tolist() == [4, 8]
    options.k = 3
    assert f(X, options, array).tolist() == [6, 12]
    array[0] = 0
    assert f(X, options, array).tolist() == [3, 6]


def test_an_exception_comes_out_as_itself():
    error = KeyError("mine")

    def broken(x):
        raise error

    with pytest.raises(KeyError) as caught:
        tn.compile(broken)(X)
    assert caught.value is error and traceback.extract_tb(caught.tb)[-1].name == "broken"
    assert sys.getprofile() is None and (X + 1).tolist() == [2, 3]
    with pytest.raises((RuntimeError, ValueError), match="item"):
        tn.compile(lambda x: (x + 1).sum().item())(X)


# Floats


@pytest.mark.parametrize("dtype", [tn.float16, tn.float32, tn.float64, tn.int32, tn.complex64])
def test_a_float_is_an_input(dtype):
    def f(x, a):
        b = -(a * 0.5 + 1) / 2
        return x * a, b - x, tn.multiply(x, abs(b) ** 2), tn.where(x == 1, x, 1 / a), b

    compiled, x = tn.compile(f), X.astype(dtype)
    for a in (0.5, 3.0, np.float64(-2)):
        *tensors, number = compiled(x, a)
        *expected, expected_number = f(x, float(a))
        assert [(t.dtype, t.tolist()) for t in tensors] == [(t.dtype, t.tolist()) for t in expected]
        assert type(number) is float and number == expected_number
    assert counts(compiled) == (1, 2, 0)


def test_a_branch_on_a_float_is_kept_while_it_goes_the_same_way():
    f = tn.compile(lambda x, a: x * a if isinstance(a, float) and a - 1 > 0 else x + a)
    assert [f(X, a)[0].item() for a in (2.0, 3.0, 0.5, 0.25, 4.0)] == [2, 3, 1.5, 1.25, 4]
    assert counts(f) == (2, 3, 0)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, a: x * math.exp(a),
        lambda x, a: x * float(np.exp(a)),
        lambda x, a: x * float(np.float64(2) * a),
        lambda x, a: x * int(a * 4),
        lambda x, a: x * len(f"{a}"),
        lambda x, a: x * a.as_integer_ratio()[1],
        lambda x, a: x * {0.5: 1, 0.25: 2}[a],
        lambda x, a: x + tn.asarray([a, 1]),
        lambda x, a: x + tn.full((2,), a),
        lambda x, a: x * (a * 1j),
        lambda x, a: F.dropout(x, p=4 * a - 1),
    ],
)
def test_a_float_whose_value_is_needed(f):
    compiled = tn.compile(f)
    for a in (0.5, 0.25, 0.5):
        assert compiled(X, a).tolist() == f(X, a).tolist()
    assert counts(compiled) == (2, 1, 0)


def test_a_float_still_cannot_be_divided_by_zero():
    f = tn.compile(lambda x, a: x * (1 / a))
    f(X, 2.0)
    with pytest.raises(ZeroDivisionError):
        f(X, 0.0)


# Training


def test_a_step_follows_every_change():
    (net, opt, step), (twin, twin_opt, twin_step) = trainer(), trainer()
    step, saved = tn.compile(step), copy.deepcopy(net.state_dict())
    changes = [
        (lambda net, opt: None, False),
        (lambda net, opt: opt.param_groups[0].update(lr=0.1), False),
        (lambda net, opt: net.load_state_dict(saved), False),
        (lambda net, opt: net[0].weight.requires_grad_(False), True),
        (lambda net, opt: setattr(net[3], "bias", nn.Parameter(tn.arange(3.0))), True),
        (lambda net, opt: net.__setitem__(1, nn.Tanh()), True),
    ]
    assert_close(step(*BATCH), twin_step(*BATCH))
    for change, records in changes:
        change(net, opt), change(twin, twin_opt)
        recordings = step.stats().recordings
        for _ in range(3):
            assert_close(step(*BATCH), twin_step(*BATCH))
        assert (step.stats().recordings > recordings) == records
    assert step.stats().eager_calls == 0
    assert_close(net[3].weight, twin[3].weight)


def test_a_learning_rate_set_inside():
    (net, opt, step), (twin, _, twin_step) = trainer(), trainer()
    step = tn.compile(step)
    for lr in (0.1, 0.2, 0.05):
        assert_close(step(*BATCH, lr), twin_step(*BATCH, lr))
        assert opt.param_groups[0]["lr"] == lr * 0.5
    assert counts(step) == (1, 2, 0)
    with pytest.raises(ValueError, match="lr"):
        step(*BATCH, -1.0)
    for lr in (0.0, 0.1):
        assert_close(step(*BATCH, lr), twin_step(*BATCH, lr))
    assert_close(net[0].weight, twin[0].weight)


def test_a_learning_rate_as_alpha():
    weight = tn.zeros(2)
    f = tn.compile(lambda lr: weight.add_(X, alpha=-lr).sum())
    assert [f(lr).item() for lr in (1.0, 0.5, 0.25)] == [-3, -4.5, -5.25]
    assert counts(f) == (1, 2, 0)


def test_a_learning_rate_read_inside():
    _, opt, _ = trainer()
    group = opt.param_groups[0]
    assert_notices(lambda x: x * group["lr"], lambda: group.update(lr=0.5))


def test_a_compiled_module_acts_as_the_module():
    net = network(dropout=0.5)
    fast, x = tn.compile(net), tn.ones((32, 2))
    assert isinstance(fast, nn.Sequential) and fast[0] is net[0] and repr(fast) == repr(net)
    assert list(fast.state_dict()) == list(net.state_dict())
    with tn.no_grad():
        for _ in range(2):
            assert fast.train() is fast and fast(x).tolist() != fast(x).tolist()
            assert not fast.eval().training and not net.training
            assert_close(fast(x), net(x))
        assert counts(fast) == (2, 4, 0)
        for other in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
            assert_close(other(x), net(x))
            assert other[0] is not net[0] and counts(other) == (1, 0, 0)


def test_a_compiled_module_can_be_differentiated():
    net, twin = tn.compile(network()), network()
    with pytest.warns(RuntimeWarning, match="derivative"):
        for model in (net, twin):
            (model(X).sum() * model(2 * X).sum()).backward()
    assert_close(net[0].weight.grad, twin[0].weight.grad)
    assert_close(tn.jacrev(net)(X), tn.jacrev(twin)(X))


class Trainer:
    def __init__(self, scale):
        self.scale, self.step, self.history = scale, 0, []
        self.net, self.opt, _ = trainer()

    @tn.compile
    def run(self, x, y):
        self.opt.zero_grad()
        loss = F.cross_entropy(self.net(x), y)
        loss.backward()
        self.opt.step()
        return x * self.scale


def test_methods_depend_only_on_what_they_read():
    trainers = [Trainer(scale) for scale in range(40)]
    for each in trainers * 3:
        each.history.append(each.run(*BATCH)[0, 1].item())
        each.step += 1
    assert all(each.history == [-each.scale] * 3 for each in trainers)
    assert counts(each.run) == (1, 2, 0)
    assert counts(copy.deepcopy(each).run) == (0, 0, 0)
    alive = weakref.ref(trainers[0])
    del trainers
    gc.collect()
    assert alive() is None


# State that the function reads


def scaled(x):
    return x * SCALE


@pytest.mark.parametrize("f", [scaled, lambda x: scaled(x) + 1, tn.compile(scaled)])
def test_a_global(f, monkeypatch):
    assert_notices(f, lambda: monkeypatch.setitem(globals(), "SCALE", 5))


def test_a_replaced_function(monkeypatch):
    assert_notices(lambda x: scaled(x), lambda: monkeypatch.setitem(globals(), "scaled", tn.sin))


def test_a_closure_variable():
    w = tn.ones(2)

    def change():
        nonlocal w
        w = tn.zeros(2)

    assert_notices(lambda x: tn.grad(lambda x: (x * w).sum())(x), change)


def test_an_import_inside(monkeypatch):
    module = types.ModuleType("settings_of_a_test")
    module.k = 2
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def f(x):
        from settings_of_a_test import k

        return x * k

    assert_notices(f, lambda: setattr(module, "k", 3))


def test_the_environment_and_the_default_dtype(monkeypatch):
    assert_notices(lambda x: x * int(os.getenv("K_", "2")), lambda: monkeypatch.setenv("K_", "3"))
    try:
        assert_notices(lambda x: tn.full((1,), 0.1), lambda: tn.set_default_dtype(tn.float64))
    finally:
        tn.set_default_dtype(tn.float32)


class Plain:
    shared = 2

    def __init__(self):
        self.k = 2

    @property
    def twice(self):
        return 2 * self.k

    def __call__(self):
        return self.k


class Derived(Plain):
    def __call__(self):
        return super().__call__() + 1


@dataclasses.dataclass(slots=True)
class Slotted:
    k: int = 2


class Forwarding:
    def __init__(self):
        self.inner = Plain()

    def __getattr__(self, name):
        return getattr(self.inner, name)


def set_k(owner):
    owner.k = 3


def put(key):
    return lambda container: container.__setitem__(key, 3)


def with_k(owner):
    owner.k = 2
    return owner


STATES = {
    "attribute": (Plain, lambda s: s.k, set_k),
    "property": (Plain, lambda s: s.twice, set_k),
    "call": (Derived, lambda s: s(), set_k),
    "shadowed": (Plain, lambda s: s.shared, lambda s: setattr(s, "shared", 3)),
    "class": (lambda: type("C", (), {"k": 2})(), lambda s: s.k, lambda s: set_k(type(s))),
    "new class": (Plain, lambda s: s(), lambda s: setattr(s, "__class__", Derived)),
    "slot": (Slotted, lambda s: s.k, set_k),
    "asdict": (Slotted, lambda s: dataclasses.asdict(s)["k"], set_k),
    "copy": (Plain, lambda s: copy.copy(s).k, set_k),
    "computed name": (Plain, lambda s: getattr(s, "K".lower()), set_k),
    "missing": (Plain, lambda s: getattr(s, "j", 1), lambda s: setattr(s, "j", 3)),
    "override": (
        lambda: [type("C", (Plain,), {})()],
        lambda s: sum(p.shared for p in s),
        lambda s: setattr(type(s[0]), "shared", 3),
    ),
    "metaclass": (
        lambda: type("M", (type,), {"k": 2})("C", (), {}),
        lambda s: s.k,
        lambda s: set_k(type(s)),
    ),
    "new in a function": (lambda: lambda: 0, lambda s: getattr(s, "k", 1), set_k),
    "new in a module": (lambda: types.ModuleType("m"), lambda s: getattr(s, "k", 1), set_k),
    "new in a parameter": (lambda: nn.Parameter(X), lambda s: getattr(s, "k", 1), set_k),
    "format": (Plain, lambda s: int("{s.k:d}".format_map({"s": s})), set_k),
    "foreign": (lambda: ctypes.c_int(2), lambda s: s.value, lambda s: setattr(s, "value", 3)),
    "vars": (Plain, lambda s: sum(vars(s).values()), set_k),
    "forwarded": (Forwarding, lambda s: s.k, lambda s: set_k(s.inner)),
    "either": (Plain, lambda s: (s if SCALE else None).k, set_k),
    "wrapped anew": (Plain, lambda s: types.SimpleNamespace(s=s).s.k, set_k),
    "in a list": (lambda: [Plain()], lambda s: sum(p.k for p in s), lambda s: set_k(s[0])),
    "in a tuple": (lambda: Pair(1, Plain()), lambda s: s.second.k, lambda s: set_k(s[1])),
    "bound": (lambda: Plain().__call__, lambda s: s(), lambda s: set_k(s.__self__)),
    "partial": (lambda: functools.partial(sum, [1]), lambda s: s(), lambda s: s.args[0].append(1)),
    "default": (lambda: lambda a=[1]: a[0], lambda s: s(), lambda s: put(0)(s.__defaults__[0])),
    "of a function": (lambda: with_k(lambda: 0), lambda s: s.k, set_k),
    "of a parameter": (lambda: with_k(nn.Parameter(X)), lambda s: s.k, set_k),
    "thread-local": (lambda: with_k(threading.local()), lambda s: s.k, set_k),
    "list": (lambda: [1, 2], lambda s: s[0], put(0)),
    "longer list": (lambda: [1], len, lambda s: s.append(1)),
    "entry": (lambda: {"a": {"k": 2}}, lambda s: s["a"]["k"], lambda s: put("k")(s["a"])),
    "new entry": (dict, lambda s: s.get("k", 2), put("k")),
    "user dict": (lambda: collections.UserDict(k=2), lambda s: s["k"], put("k")),
    "order": (
        lambda: collections.OrderedDict(a=1, b=2),
        lambda s: next(iter(s.values())),
        lambda s: s.move_to_end("a"),
    ),
    "set": (lambda: {1}, sum, lambda s: s.add(2)),
    "deque": (lambda: collections.deque([1]), sum, lambda s: s.append(2)),
    "bytes": (lambda: bytearray([1]), sum, put(0)),
    "array": (lambda: np.ones((2, 2)).T, lambda s: float(np.mean(s)), put((0, 1))),
    "array operand": (lambda: np.ones(2), lambda s: tn.tensor(s, tn.float32), put(0)),
    "module": (
        lambda: nn.Linear(2, 2),
        lambda s: sum(p.numel() for p in s.parameters()),
        lambda s: setattr(s, "bias", None),
    ),
}


@pytest.mark.parametrize("name", STATES)
def test_changed_state(name):
    make, read, change = STATES[name]
    state = make()
    assert_notices(lambda x: x * read(state), lambda: change(state))


def test_a_variable_that_an_inner_function_shares():
    state = Plain()

    def f(x):
        shared = state
        return x * shared.k * (lambda: bool(shared))()

    assert_notices(f, lambda: set_k(state))


def test_a_class_defined_inside():
    sizes = [2]

    def f(x):
        class Options:
            k = sizes[0]

        return x * Options.k

    assert_notices(f, lambda: put(0)(sizes))


def test_an_object_swapped_in_for_a_while():
    holder, other = types.SimpleNamespace(options=Plain()), Plain()

    def swap(options):
        old, holder.options = holder.options, options
        return old

    def f(x):
        old = swap(other)
        result = x * holder.options.k
        swap(old)
        return result

    assert_notices(f, lambda: set_k(other))


def test_state_that_only_another_mode_reads():
    state = Plain()
    f = tn.compile(lambda x: x + 0 if tn.is_grad_enabled() else x * state.k)
    for state.k in (2, 3):
        for _ in range(4):
            with tn.no_grad():
                assert f(X)[0].item() == state.k
            assert f(X)[0].item() == 1
    assert f.stats().replays >= 10


def test_a_reloaded_function():
    def helper():
        return 2

    assert_notices(
        lambda x: x * helper(), lambda: setattr(helper, "__code__", (lambda: 3).__code__)
    )


def test_what_a_hook_reads():
    w, factor = tn.ones(2, requires_grad=True), [2]
    w.register_hook(lambda grad: grad * factor[0])

    def f(x):
        w.grad = None
        (w * x).sum().backward()
        return w.grad

    assert_notices(f, lambda: put(0)(factor))


def test_state_that_keeps_changing_and_then_settles():
    state = Plain()
    f = tn.compile(lambda x: x * state.k)
    with pytest.warns(RuntimeWarning, match="keeps changing"):
        for state.k in [*range(20), *[20] * 60]:
            assert f(X)[0].item() == state.k
    assert f.stats().recordings < 10 and f.stats().replays > 20


# State that the function changes


def count_globally():
    global COUNT
    COUNT += 1
    return COUNT


def count_in_a_cell():
    n = 0

    def advance():
        nonlocal n
        n += 1
        return n

    return advance


def count_in_an_attribute(state):
    state.k += 1
    return state.k


def count_in_a_queue(waiting):
    waiting.put(0)
    return waiting.qsize()


def count_in_place(array):
    array += 1
    return float(array[0])


COUNTERS = {
    "global": lambda: globals().update(COUNT=0) or count_globally,
    "cell": count_in_a_cell,
    "attribute": lambda: functools.partial(count_in_an_attribute, Plain()),
    "list": lambda: lambda log=[]: log.append(0) or len(log),
    "array": lambda: functools.partial(count_in_place, np.zeros(1)),
    "iterator": lambda: functools.partial(next, iter(range(99))),
    "generator": lambda: (i for i in range(99)).__next__,
    "queue": lambda: functools.partial(count_in_a_queue, queue.SimpleQueue()),
    "random": lambda: random.seed(0) or (lambda: random.random()),
    "numpy random": lambda: np.random.seed(0) or (lambda: np.random.rand()),
    "numpy generator": lambda: np.random.default_rng(0).random,
}


@pytest.mark.parametrize("name", COUNTERS)
def test_a_function_that_changes_state_runs_eagerly(name):
    def run(wrap):
        advance = COUNTERS[name]()
        f = wrap(lambda x: x * advance())
        return [f(X).tolist() for _ in range(8)]

    with pytest.warns(RuntimeWarning, match="runs eagerly, since it") as caught:
        assert run(tn.compile) == run(lambda f: f)
    assert len(caught) == 1 and caught[0].filename == __file__


def test_the_clock():
    f = tn.compile(lambda: time.perf_counter_ns())
    with pytest.warns(RuntimeWarning, match="perf_counter_ns"):
        assert len({f() for _ in range(6)}) == 6


def test_changed_arguments_and_kept_results():
    kept = []

    @tn.compile
    def f(state, log, a):
        state["x"] = state["x"] * a
        log.append(a)
        kept.append((state["x"] + 1, a / 2))

    state = {"x": X}
    with pytest.warns(RuntimeWarning):
        for _ in range(5):
            f(state, log := [], 2.0)
            assert log == [2] and type(log[0]) is float
    assert [(t[0].item(), a + 1) for t, a in kept] == [(2**n + 1, 2) for n in range(1, 6)]


def test_state_made_by_the_first_call():
    cache = {}

    @tn.compile
    def f(x):
        if "w" not in cache:
            cache["w"] = tn.arange(2.0) + 1
        return x * cache["w"]

    assert [f(X).tolist() for _ in range(4)] == [[1, 4]] * 4
    assert counts(f) == (2, 2, 0)


# The process


def test_threads_share_a_function():
    net, wrong = network(), []
    f = tn.compile(lambda x, a: (net(x * (a if a > 0.3 else -a)).detach(), len(x)))

    def work(size):
        for a in random.Random(size).choices([0.1, 0.2, 0.4, 0.8], k=50):
            x = tn.ones((size, 2))
            (result, length), expected = f(x, a), f.__wrapped__(x, a)[0]
            if length != size or not tn.allclose(result, expected, atol=1e-5):
                wrong.append((size, a))

    threads = [threading.Thread(target=work, args=(1 + i % 3,)) for i in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong and sum(counts(f)) == 300 and f.stats().replays > 100


def test_memory_returns():
    def run():
        step = tn.compile(trainer()[2])
        for _ in range(3):
            step(*BATCH, 0.1)

    run(), gc.collect()
    before = tn.memory_stats()["live_bytes"]
    run(), gc.collect()
    assert tn.memory_stats()["live_bytes"] == before


def test_catching_a_refused_read_does_not_record_the_other_branch():
    def f(x):
        try:
            return x * x.sum().item()
        except ValueError:
            return x * 0

    with pytest.raises(ValueError, match="item: inside a compiled function"):
        tn.compile(f)(tn.ones(2))
