"""Compiled functions on the device under test, alone and mixed with the host."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F
from compile_support import counts
from tenon import nn

pytestmark = [pytest.mark.any_device, pytest.mark.filterwarnings("error")]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.tolist(), expected.tolist(), rtol=1e-4, atol=1e-5)


def classifier(dropout=0.0):
    """Its step also counts the samples that it sees, before their labels are checked."""
    tn.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 3))
    optimizer, seen = tn.optim.AdamW(net.parameters(), lr=0.01), tn.zeros((4,))

    def step(x, labels):
        seen.add_(tn.sum(x, axis=0))
        optimizer.zero_grad()
        loss = F.cross_entropy(net(x), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step, optimizer, [seen, *net.parameters()]


def batch(seed):
    rng = np.random.default_rng(seed)
    return tn.asarray(rng.standard_normal((6, 4), np.float32)), tn.asarray(rng.integers(3, size=6))


def test_new_batches_rates_and_draws_need_no_new_plan():
    def train(wrap):
        step, optimizer, state = classifier(dropout=0.25)
        step, batches, losses = wrap(step), [batch(i) for i in range(8)], []
        for i, (x, labels) in enumerate(batches):
            optimizer.param_groups[0]["lr"] = 0.01 * (1 + i // 2)
            losses.append(step(x, labels))
        return step, losses + state

    compiled, results = train(tn.compile)
    for actual, expected in zip(results, train(lambda step: step)[1]):
        assert_close(actual, expected)
    assert counts(compiled) == (1, 7, 0)


@pytest.mark.parametrize("calls_before", [0, 3])
def test_a_bad_label_changes_nothing(device, calls_before):
    (step, _, state), (reference, _, expected) = classifier(), classifier()
    step, (x, labels) = tn.compile(step), batch(0)
    for _ in range(calls_before):
        assert_close(step(x, labels), reference(x, labels))
    before = [t.tolist() for t in state]
    with pytest.raises(IndexError, match=r"cross_entropy.* 7 "):
        step(x, tn.asarray([0, 1, 2, 7, 0, 1]))
        step(x, labels)
        tn.synchronize(device)
    assert [t.tolist() for t in state] == before
    assert_close(step(x, labels), reference(x, labels))
    for actual, wanted in zip(state, expected):
        assert_close(actual, wanted)


def test_a_bad_index_that_the_function_waits_for_changes_nothing():
    total = tn.zeros((2,))

    @tn.compile
    def look_up(table, index):
        total.add_(table)
        return table[index].to("cpu")

    table = tn.asarray([1.0, 2.0])
    assert look_up(table, tn.asarray([1])).tolist() == [2.0]
    with pytest.raises(IndexError):
        look_up(table, tn.asarray([2]))
    assert total.tolist() == [1.0, 2.0]


@pytest.mark.only_on("opencl")
def test_a_bad_index_that_a_move_between_gpus_waits_for_changes_nothing():
    script = """
import pytest, tenon as tn
first, second = tn.devices()[-2:]
count = tn.zeros(1, dtype=tn.int64, device=first)
look_up = tn.compile(lambda table: table[count.add_(1)].to(second))
table = tn.arange(2.0, device=first)
assert look_up(table).tolist() == [1]
with pytest.raises(IndexError):
    look_up(table)
assert count.tolist() == [1]
"""
    two_devices = os.environ | {"POCL_DEVICES": "pthread pthread"}
    subprocess.run([sys.executable, "-c", script], env=two_devices, check=True)


def test_work_passes_between_the_host_and_the_device(device):
    weight, scale = tn.asarray([1.0, 2.0, 3.0]), tn.asarray(2.0, device="cpu")

    def f(x):
        y = tn.exp(x + 1).to(device) * weight * scale
        scale.add_(1)
        total = tn.sum(tn.sin(y.to("cpu")))
        return y * total + scale, total

    compiled = tn.compile(f)
    for i in range(4):
        x = tn.asarray([0.1 * i, 0.2, 0.3], device="cpu")
        y = np.exp(np.asarray(x) + 1) * [1, 2, 3] * (2 + i)
        result, total = compiled(x)
        assert (result.device, total.device) == (device, "cpu")
        assert_close(result, y * np.sin(y).sum() + 3 + i)


def test_a_constant_travels_once(device):
    values = [0.0, 1.0, 2.0, 3.0]
    compiled = tn.compile(lambda x: x + tn.exp(tn.asarray(values)))
    for _ in range(2):
        assert_close(compiled(tn.ones((4,))), 1 + np.exp(values))
    assert compiled.stats().launches == 1


def test_each_device_has_its_plan(device):
    double, make = tn.compile(lambda x: x * 2), tn.compile(lambda: tn.ones((2,)) * 2)
    for place in (device, "cpu") * 2:
        with tn.device(place):
            results = double(tn.ones((2,))), make()
        assert [(t.device, t.tolist()) for t in results] == [(place, [2, 2])] * 2


def test_results_stay_the_callers_own():
    data = tn.reshape(tn.arange(120.0), (40, 3))
    compiled = tn.compile(lambda x: (tn.cumulative_sum(x * 2), tn.sum(x)))
    rows = [*range(30), *[30] * 80, 31]
    results = [compiled(data[i]) for i in rows]
    for i, (sums, total) in zip(rows, results):
        assert (sums.tolist(), total.item()) == ([6 * i, 12 * i + 2, 18 * i + 6], 9 * i + 3)
    assert counts(compiled)[0] == 1


def test_arguments_are_written_wherever_they_are():
    data = tn.ones((6, 3))
    compiled = tn.compile(lambda x: tn.sum(x.add_(tn.cumulative_sum(x))))
    assert [compiled(data[i]).item() for i in range(6)] == [9] * 6
    assert data.tolist() == [[2, 3, 4]] * 6


def test_memory_stays_flat(device):
    step, live = tn.compile(classifier()[0]), []
    for i in range(24):
        step(*batch(i))
        live.append(tn.memory_stats(device)["live_bytes"])
    assert max(live[12:]) <= max(live[:12])


def test_threads_call_at_once(device):
    compiled = tn.compile(lambda x, scale: tn.cumulative_sum(x * scale))
    inputs, results = [tn.full((3,), float(i)) for i in range(4)], {}
    compiled(inputs[0], 1.0)

    def work(i):
        results[i] = [compiled(inputs[i], float(i + k)) for k in range(20)]

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for i in range(4):
        assert [y.tolist()[2] for y in results[i]] == [3 * i * (i + k) for k in range(20)]
