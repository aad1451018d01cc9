"""A compiled function takes and gives what the function does, on any thread."""

import contextlib
import gc
import math
import random
import sys
import threading
import traceback
import types

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F
from compile_support import BATCH, Pair, Plain, X, counts, network, trainer, with_k
from tenon import nn

pytestmark = pytest.mark.filterwarnings("error")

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


@pytest.mark.parametrize("start", [0, 3, 4, 6, 7])
def test_a_write_is_seen_through_another_tensor_over_the_same_array(start):
    def f(long, short, written):
        before = long + short.sum()
        written += 1
        return before + long + short.sum()

    def call(function, start):
        memory = np.arange(9.0)
        parts = memory[:7], memory[1:3], memory[start : start + 2]
        return function(*map(tn.from_dlpack, parts)).tolist(), memory.tolist()

    compiled = tn.compile(f)
    call(compiled, 7)
    with pytest.warns(RuntimeWarning, match="wrap") if start < 7 else contextlib.nullcontext():
        assert call(compiled, start) == call(f, start)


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
