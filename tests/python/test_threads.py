"""Python threads and processes."""

import multiprocessing
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tenon as tn


def test_threads_compute_at_once_on_shared_tensors():
    shared = tn.arange(100_000, dtype=tn.float64)

    def slope(scale):
        w = tn.full((), float(scale), dtype=tn.float64, requires_grad=True)
        for _ in range(20):
            (w * w * shared).sum().backward()
        return w.grad.item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(slope, range(8))) == [40 * k * sum(range(100_000)) for k in range(8)]


def test_the_gradient_mode_is_per_thread():
    with tn.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(tn.is_grad_enabled).result()
        assert not tn.is_grad_enabled()


@pytest.mark.parametrize(("size", "expected"), [(4, False), (512, True)])
def test_only_long_ops_give_up_the_gil(size, expected):
    column, row = tn.ones(size, 1), tn.ones(1, size)
    gate, passed = threading.Lock(), []
    gate.acquire()
    waiter = threading.Thread(target=lambda: passed.append(gate.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # so that the waiter runs only if it is let
    try:
        waiter.start()
        gate.release()
        for _ in range(20_000):
            column + row
            if passed:
                break
        assert bool(passed) == expected
    finally:
        sys.setswitchinterval(interval)
        waiter.join()


def test_backward_frees_an_array_without_holding_the_gil():
    source = np.ones(100_000, np.float32)
    alive = weakref.ref(source)
    w = tn.ones(1, requires_grad=True)
    loss = (w * source).sum()
    del source
    assert alive() is not None
    with ThreadPoolExecutor(1) as pool:
        pool.submit(loss.backward).result()
    assert alive() is None


def test_the_thread_count_can_be_set():
    before = tn.get_num_threads()
    try:
        tn.set_num_threads(3)
        assert tn.get_num_threads() == 3
        assert tn.ones(1 << 20).sum().item() == 1 << 20
        with pytest.raises(ValueError, match="set_num_threads"):
            tn.set_num_threads(0)
    finally:
        tn.set_num_threads(before)


def total(t):
    return (t @ t).sum()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_works():
    t = tn.ones(256, 256)
    assert total(t).item() == 256**3
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(total, [t]).get(timeout=60).item() == 256**3


def test_the_interpreter_exits_cleanly_and_never_needs_numpy():
    program = """if True:
        import array, sys, threading, tenon as tn
        kept = tn.asarray(array.array("f", range(100_000)))
        def work():
            while True:
                tn.asarray(array.array("f", [1])) + kept
        threading.Thread(target=work, daemon=True).start()
        assert "numpy" not in sys.modules
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
