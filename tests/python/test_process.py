"""Tenon as a guest in its caller's process. Each test runs a fresh interpreter."""

import os
import signal
import subprocess
import sys

import tenon as tn


def run(code, *arguments):
    environment = {k: v for k, v in os.environ.items() if k != "TENON_NUM_THREADS"}
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=60, check=False
    )


def test_the_thread_count_follows_the_affinity():
    result = run("""
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import tenon as tn
print(tn.get_num_threads())
""")
    assert result.stdout == "1\n", result.stderr


def test_huge_zeros_take_memory_only_where_written_and_are_zero_when_reused():
    result = run("""
import resource
import numpy as np
import tenon as tn

def resident():
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * resource.getpagesize()

before, size = resident(), 80_000_003
for step in size // 2, 1001:
    tn.empty_cache()
    tn.zeros(size, dtype=tn.uint8)[::step] = 1
    x = tn.zeros(size, dtype=tn.uint8)
    assert step == 1001 or resident() - before < size / 4
    assert not np.asarray(x).any()
    del x
""")
    assert result.returncode == 0, result.stderr


def test_the_floating_point_mode_locale_and_signal_handlers_are_left_alone():
    result = run("""
import ctypes, locale, signal, sys

def state(tiny=sys.float_info.min, one=1.0):
    libc = ctypes.CDLL(None)
    handlers = []
    for number in range(1, signal.SIGSYS + 1):
        action = (ctypes.c_void_p * 32)()
        libc.sigaction(number, None, action)
        handlers.append(action[0])
    arithmetic = (tiny / 4 * 4).hex(), (one / 10).hex(), (one / 3).hex(), (-one / 10).hex()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    return handlers, mask, arithmetic, locale.setlocale(locale.LC_ALL)

before = state()
import tenon as tn
tn.set_num_threads(2)
x = tn.randn(300, 300, requires_grad=True)
(x @ x).tanh().bfloat16().sum().backward()
str(x.grad)
assert state() == before
""")
    assert result.returncode == 0, result.stderr


def test_a_kill_during_a_save_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "state.safetensors"
    tn.save(path, {"x": tn.arange(3)})
    code = """
import resource, signal, sys
import tenon as tn
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
tn.save(sys.argv[1], {"x": tn.zeros(10000)})
"""
    assert run(code, str(path)).returncode == -signal.SIGXFSZ
    assert tn.load(path)["x"].tolist() == [0, 1, 2]
