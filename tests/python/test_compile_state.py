"""A compiled function is never silently stale, whatever of Python's state it reads or changes."""

import collections
import copy
import ctypes
import dataclasses
import functools
import os
import queue
import random
import sys
import threading
import time
import types

import numpy as np
import pytest

import tenon as tn
from compile_support import Pair, Plain, X, assert_notices, counts, with_k
from tenon import nn

pytestmark = pytest.mark.filterwarnings("error")

SCALE = 2
COUNT = 0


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
