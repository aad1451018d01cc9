"""Users' kernels, the kernel cache, the profiler and DLPack, on a GPU."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import tenon as tn

pytestmark = pytest.mark.only_on("cuda", "opencl")

AXPY = {
    "cuda": """extern "C" __global__ void axpy(const float *x, const float *y, float *z,
                                               float a, long long n) {
        long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
        if (i < n) z[i] = a * x[i] + y[i];
    }""",
    "opencl": """kernel void axpy(global const float *x, global const float *y, global float *z,
                                  float a, long n) {
        long i = get_global_id(0);
        if (i < n) z[i] = a * x[i] + y[i];
    }""",
}


def axpy(a, x, y):
    return tn.run_kernel("axpy", [x, y], x, [a, x.numel()], **AXPY)[0]


def test_a_raw_kernel_sees_row_major_elements(device):
    x = np.arange(600, dtype=np.float32).reshape(20, 30)
    t = tn.asarray(x, device=device)
    z = axpy(2.0, t.T[1:], t.reshape(30, 20)[1:])
    assert z.device == device
    np.testing.assert_array_equal(z, 2 * x.T[1:] + x.reshape(30, 20)[1:])


def test_a_raw_kernel_is_compiled_mapped_and_given_a_derivative(device):
    x = tn.asarray([[1.0, 2], [3, 4]], device=device)
    twice = tn.compile(lambda x: axpy(2.0, axpy(2.0, x, x), x))
    for scale in (1, 2, 3):
        assert twice(x * scale).tolist() == [[7 * scale, 14 * scale], [21 * scale, 28 * scale]]
    assert tn.vmap(lambda row: axpy(2.0, row, x[0]))(x).tolist() == [[3, 6], [7, 10]]
    with pytest.raises(RuntimeError, match="run_kernel: it has no derivative"):
        tn.grad(lambda x: axpy(2.0, x, x).sum())(x)

    class Triple(tn.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return axpy(2.0, x, x)

        @staticmethod
        def backward(ctx, seed):
            return axpy(2.0, seed, seed)

    assert tn.grad(lambda x: Triple.apply(x).sum())(x).tolist() == [[3, 3], [3, 3]]


def test_a_raw_kernel_takes_a_grid_and_makes_several_outputs(device):
    like = [tn.ones(4, dtype=tn.int32, device=device), tn.empty((), dtype=tn.int8, device="meta")]
    counts, mark = tn.run_kernel(
        "count",
        [],
        like,
        [np.int8(-3)],
        cuda="""extern "C" __global__ void count(int *n, char *mark, char value) {
            atomicAdd(n + blockIdx.y, 1); *mark = value; }""",
        opencl="""kernel void count(global int *n, global char *mark, char value) {
            atomic_add(n + get_group_id(1), 1); *mark = value; }""",
        groups=(2, 3),
        threads=8,
        zeroed=True,
    )
    assert (counts.tolist(), mark.item()) == ([16, 16, 16, 0], -3)


def test_a_raw_kernels_mistakes_are_errors(device):
    x = tn.asarray([1.0], device=device)
    broken = {kind: source.replace("y[i]", "misspelt") for kind, source in AXPY.items()}
    for match, name, inputs, values, options in [
        ("(?s)does not build.*misspelt", "axpy", [x, x], [2.0, 1], broken),
        ("kernel of that name", "other", [x, x], [2.0, 1], AXPY),
        ("not the name of a C function", "../axpy", [x, x], [2.0, 1], AXPY),
        (r"not 3 pointers and then values of \[4\] bytes", "axpy", [x, x], [2.0], AXPY),
        (r"values of \[8, 8\] bytes", "axpy", [x, x], [2, 1], AXPY),
        ("has no (CUDA|OpenCL) source", "axpy", [x, x], [2.0, 1], {}),
        ("does not run on the CPU", "axpy", [x.cpu(), x.cpu()], [2.0, 1], AXPY),
        ("at most .* threads", "axpy", [x, x], [2.0, 1], {**AXPY, "threads": 1 << 20}),
        ("groups must be from 1", "axpy", [x, x], [2.0, 1], {**AXPY, "groups": 0}),
        ("make it an input", "axpy", [x, x], [[2.0, 3.0], 1], AXPY),
    ]:
        with pytest.raises(Exception, match=match):
            tn.run_kernel(name, inputs, x, values, **options)
    assert axpy(2.0, x, x).item() == 3


def test_built_kernels_are_shared_between_processes_and_checked(device, tmp_path, monkeypatch):
    x, cache = tn.asarray([1.0], device=device), tmp_path / "cache"
    script = f"""import tenon as tn
x = tn.asarray([1.0], device={str(device)!r})
assert tn.run_kernel("axpy", [x, x], x, [2.0, 1], **{AXPY!r})[0].item() == 3"""

    def entries():
        return [path for path in cache.glob("*/*") if b"void axpy" in path.read_bytes()]

    def run_afresh():
        tn.empty_cache()
        assert axpy(2.0, x, x).item() == 3

    monkeypatch.setenv("TENON_KERNEL_CACHE", str(cache))
    rivals = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    assert [rival.wait() for rival in rivals] == [0, 0]
    (entry,) = entries()
    assert [path.stat().st_mode & 0o077 for path in (cache, entry.parent, entry)] == [0, 0, 0]
    with entry.open("rb") as original:  # while it is open, no new file gets its number
        run_afresh()
        assert os.path.samestat(entry.stat(), os.fstat(original.fileno()))
        whole = original.read()

    flipped = whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:]
    for damaged, mode in [(flipped, 0o600), (whole[:-1], 0o600), (b"", 0o600), (whole, 0o666)]:
        entry.write_bytes(damaged)
        entry.chmod(mode)
        with entry.open("rb") as bad:
            run_afresh()
            assert not os.path.samestat(entry.stat(), os.fstat(bad.fileno()))

    old, foreign = entry.parent / "kernel-old", entry.parent / "notes"
    for path in (old, foreign):
        path.touch()
        os.truncate(path, 17 << 20)
        os.utime(path, (0, 0))
    entry.unlink()
    run_afresh()
    assert (entry.exists(), old.exists(), foreign.exists()) == (True, False, True)

    monkeypatch.setenv("TENON_KERNEL_CACHE", str(foreign / "no folder can be here"))
    run_afresh()


def test_the_callers_signal_handlers_are_left_alone(device):
    script = f"""import os, signal, tenon as tn
x = tn.asarray([1.0], device={str(device)!r})
tn.run_kernel("axpy", [x, x], x, [2.0, 1], **{AXPY!r})[0].item()
os.kill(os.getpid(), signal.SIGUSR1)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGUSR1


def test_a_profile_shows_kernels_and_transfers(device, tmp_path):
    x = tn.asarray([1.0, 2.0], device=device)
    axpy(2.0, x, x)
    with tn.Profile() as profile:
        axpy(2.0, x, tn.asarray([3.0, 4.0], device="cpu").to(device)).cpu()
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())
    events = [event for event in events if event["args"]["device"] == device]
    assert [(event["name"], event["cat"]) for event in events] == [
        ("to_device", "transfer"),
        ("run_kernel", "raw"),
        ("to_host", "transfer"),
    ]
    assert events[0]["ts"] <= events[1]["ts"] < events[2]["ts"]
    assert events[1]["dur"] > 0
    assert f"{device}" in profile.table()


def test_memory_is_counted_by_device(device):
    before = tn.memory_stats(device)["live_bytes"]
    x = tn.empty(1000, device=device)
    assert tn.memory_stats(device)["live_bytes"] == before + 4000
    del x
    tn.empty_cache()
    assert tn.memory_stats(device)["cached_bytes"] == 0


def test_a_large_product_is_right_in_the_library(device):
    rng = np.random.default_rng(0)
    a, b, bias = (
        rng.integers(-9, 9, shape).astype(np.float32) for shape in [(2, 260, 520), (510, 520), 510]
    )
    result = tn.nn.functional.linear(*(tn.asarray(x, device=device) for x in (a, b, bias)))
    np.testing.assert_array_equal(result, a @ b.T + bias)


def test_dlpack_gives_the_cpu_a_copy_only_when_asked(device):
    x = tn.asarray([1.0, 2.0], device=device)
    assert x.__dlpack_device__()[0] == {"cuda": 2, "opencl": 4}[device.type]
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 2]
    with pytest.raises(BufferError, match="only a copy"):
        x.__dlpack__(dl_device=(1, 0), copy=False)
    if device.type == "opencl":
        with pytest.raises(BufferError, match="move the tensor to the CPU"):
            x.__dlpack__()


if "cuda:0" in tn.devices():
    SLOW_FILL = """extern "C" __global__ void fill(float *x) {
        for (long long start = clock64(); clock64() - start < 50000000;) {}
        x[threadIdx.x] = 7;
    }"""

    def test_tf32_is_used_only_when_asked_for():
        x = tn.asarray(np.full((256, 256), 1 + 2**-14, np.float32), device="cuda")
        ones = tn.asarray(np.ones((256, 256), np.float32), device="cuda")
        products = [tn.matmul, *[tn.compile(lambda a, b: a @ b)] * 3]
        try:
            for allow, expected in [(True, 256), (False, 256 + 2**-6)]:
                tn.set_allow_tf32(allow)
                assert [product(x, ones)[0, 0].item() for product in products] == [expected] * 4
        finally:
            tn.set_allow_tf32(False)

    def test_a_wide_convolution_keeps_an_infinity_to_its_own_windows():
        rng = np.random.default_rng(0)
        x, weight = rng.standard_normal((24, 128, 14, 14)), rng.standard_normal((128, 128, 3, 3))
        x[5, 7, 6, 6] = np.inf
        for convolve in (tn.nn.functional.conv2d, tn.nn.functional.conv_transpose2d):
            actual, expected = (
                np.asarray(
                    convolve(*(tn.asarray(t, dtype, device=on) for t in (x, weight)), padding=1)
                )
                for dtype, on in [(tn.float32, "cuda"), (tn.float64, "cpu")]
            )
            largest = np.abs(expected[np.isfinite(expected)]).max()
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * largest)

    def test_managed_memory_beyond_the_card_is_refused():
        with pytest.raises(MemoryError, match="managed"):
            tn.empty(1 << 48, device="managed")

    @pytest.mark.parametrize("own_stream", [False, True])
    def test_dlpack_keeps_the_order_of_streams_with_pytorch(own_stream):
        torch = pytest.importorskip("torch")
        with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
            for _ in range(2):  # the first round waits for much else
                like = tn.empty(256, device="cuda")
                (ours,) = tn.run_kernel("fill", [], like, cuda=SLOW_FILL, zeroed=True)
                theirs = torch.from_dlpack(ours)
                assert theirs.sum().item() == 7 * 256
                theirs[0] = 1
                torch.cuda.synchronize()
                assert ours[0].item() == 1

                theirs = torch.zeros(3, 2, device="cuda")
                torch.cuda._sleep(50_000_000)
                theirs[1:, 1] += 5
                ours = tn.from_dlpack(theirs.T)
                assert ours.device == "cuda:0"
                assert axpy(1.0, ours, ours).tolist() == [[0, 0, 0], [0, 10, 10]]
