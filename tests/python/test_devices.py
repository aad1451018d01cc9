"""Where tensors live, who computes on them, and what moving them keeps."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F
from op_table.dtypes import ANY, Under, to_numpy, to_tensor
from tenon import nn


def in_python(code, **environment):
    """The last line of the error that the code ends with."""
    command = [sys.executable, "-c", f"import tenon as tn; {code}"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    return done.stderr.splitlines()[-1]


def test_names():
    assert tn.devices()[0] == "cpu"
    assert tn.device("cuda") == "cuda:0"
    assert (tn.device("opencl", 12), tn.device("opencl:12").type) == ("opencl:12", "opencl")
    for name in "gpu", "cuda:", "cuda:32", "cuda:-1", "cuda:01", "CUDA", "", "cpu:x":
        with pytest.raises(RuntimeError, match="there is no device"):
            tn.device(name)


@pytest.mark.parametrize("name", ["metal", "metal:0", "mps"])
def test_metal_points_to_opencl(name):
    with pytest.raises(RuntimeError, match="Metal is not supported; use 'opencl'"):
        tn.ones(2).to(name)


def test_an_absent_device_says_what_is_missing(tmp_path):
    message = in_python("tn.ones(2).to('cuda')", CUDA_VISIBLE_DEVICES="")
    assert "driver" in message or "card" in message
    nothing = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    message = in_python("tn.ones(2).to('opencl')", **nothing)
    assert "driver" in message or "library" in message


def test_the_default_device_lasts_for_its_block():
    with tn.device("meta"):
        made = [tn.zeros(2), tn.arange(3), tn.randn(2), tn.eye(2), tn.asarray([1.0]), tn.empty(1)]
        made.append(nn.Linear(2, 3).weight)
        assert tn.ones(2, device="cpu").device == "cpu"
    assert {x.device for x in made} == {"meta"}
    assert tn.get_default_device() == "cpu"


def test_main_memory_is_the_cpus():
    x = tn.ones(3)
    assert tn.compute_devices(x, "matmul") == ("cpu",)
    assert (x.preferred_device, (tn.prefer(x, "cpu") + 1).preferred_device) == (None, "cpu")
    with pytest.raises(KeyError, match="'sorting' is no kind of op; there are program"):
        tn.compute_devices(x, "sorting")
    with pytest.raises(ValueError, match="pinned is a kind of memory"):
        tn.prefer(x, "pinned")


@pytest.mark.only_on("cuda", "opencl")
class TestOnAGpu:
    def test_it_is_listed(self, device):
        assert device in tn.devices()
        assert tn.device_description(device)
        assert tn.compute_devices(tn.ones(2), "sort") == (device,)

    @pytest.mark.parametrize("dtype", ANY)
    def test_any_layout_goes_there_and_back(self, dtype, device):
        values = np.arange(60).reshape(3, 4, 5) * (1 + 2j if "complex" in dtype else 1)
        x = to_tensor(values, dtype, "cpu")
        for view in (
            lambda x: x,
            lambda x: tn.permute_dims(x, (2, 0, 1)),
            lambda x: x[::-1, 1:, ::2],
            lambda x: tn.broadcast_to(x[0, 0], (2, 5)),
            lambda x: x[1, 2, 3],
            lambda x: x[:0],
            tn.conj if "complex" in dtype else tn.copy,
        ):
            assert view(x).to(device).device == device
            np.testing.assert_array_equal(to_numpy(view(x).to(device)), to_numpy(view(x)))
            np.testing.assert_array_equal(to_numpy(view(x.to(device))), to_numpy(view(x)))

    def test_a_source_may_change_once_it_has_been_sent(self, device):
        source = tn.ones(1 << 20, device="cpu")
        sent = source.to(device)
        source.fill_(2)
        assert sent.max().item() == 1

    def test_operands_apart_are_an_error_that_names_both(self, device):
        here, there = tn.ones(3, device="cpu"), tn.ones(3)
        for call in (
            lambda: here + there,
            lambda: there @ here,
            lambda: tn.concat([there, here]),
            lambda: here.add_(there),
            lambda: there.add_(here),
            lambda: (there.copy().requires_grad_() * 1).add_(here),
        ):
            with pytest.raises(RuntimeError, match="different devices") as error:
                call()
            assert "cpu" in str(error.value) and device in str(error.value)
        assert here.tolist() == there.tolist() == [1, 1, 1]

    def test_numbers_lists_and_indices_go_with_any_device(self, device):
        x = tn.arange(4.0)
        y = (x * tn.asarray(2.0, device="cpu") + [1, 0, 1, 0])[tn.asarray([3, 0], device="cpu")]
        assert (y.device, y.tolist()) == (device, [6, 1])
        x[[0, 1]] = [7.0, 8.0]
        x[2:] = tn.zeros(2, device="cpu")
        x[np.array([False, False, True, False])] = 5
        assert x.tolist() == [7, 8, 5, 0]

    def test_an_op_follows_its_operands_and_not_the_default(self):
        x = tn.arange(6.0, device="cpu").reshape(2, 3).requires_grad_()
        y = F.dropout(tn.tril(tn.pad(x, 1, "reflect")), 0.5)[[0, 1]]
        y.sum().backward()
        assert (y.device, x.grad.device, tn.unique(x).device) == ("cpu",) * 3

    def test_derivatives_cross_a_move(self, device):
        x = tn.asarray([1.0, 2.0], device="cpu", requires_grad=True)
        scale = tn.asarray(3.0, device="cpu", requires_grad=True)
        ((x.to(device) ** 2 * scale).cpu() + x).sum().backward()
        assert (x.grad.device, x.grad.tolist()) == ("cpu", [7, 13])
        assert (scale.grad.device, scale.grad.item()) == ("cpu", 5)
        tangent = tn.jvp(lambda x: x.to(device) ** 2, (x,), (tn.ones_like(x),))[1]
        assert (tangent.device, tangent.tolist()) == (device, [2, 4])
        assert tn.vmap(lambda x: x.to(device) * 2)(x).tolist() == [2, 4]

    def test_a_seed_gives_the_draws_of_the_cpu(self, device):
        draws = []
        for place in "cpu", device:
            tn.manual_seed(3)
            draws.append([tn.rand(1001, device=place), tn.randint(0, 99, (77,), device=place)])
        assert [x.tolist() for x in draws[0]] == [x.tolist() for x in draws[1]]

    def test_python_reads_it(self, device):
        x = tn.asarray([[1.0, 2.0], [3.0, 4.0]]).T
        assert repr(x[0]) == f"Tensor([1., 3.], device='{device}')"
        array = np.asarray(x)
        assert array.tolist() == [[1, 3], [2, 4]] and not array.flags.writeable
        for twin in pickle.loads(pickle.dumps(x)), copy.deepcopy(x):
            assert (twin.device, twin.tolist()) == (device, x.tolist())
        with pytest.raises(ValueError, match="is a copy"):
            tn.asarray(x, device="cpu", copy=False)
        with pytest.raises(ValueError, match="is a copy"):
            np.asarray(x, copy=False)

    def test_a_preference_must_reach_the_memory(self, device):
        assert (tn.prefer(tn.ones(2), device) + 1).tolist() == [2, 2]
        with pytest.raises(RuntimeError, match=f"add: .* cpu, cannot compute on {device} memory"):
            tn.prefer(tn.ones(2), "cpu") + 1
        with pytest.raises(RuntimeError, match=f"exp: .* {device}, cannot compute on cpu memory"):
            tn.exp(tn.prefer(tn.ones(2, device="cpu"), device))

    def test_a_bad_index_is_reported_at_the_wait_and_spares_older_tensors(self, device):
        weights, table = tn.ones(3), tn.arange(3.0)
        weights -= table[tn.asarray([0, 1, 7])]
        unrelated = table + 1
        with pytest.raises(IndexError, match="index 7"):
            tn.synchronize(device)
        assert (weights.tolist(), unrelated.tolist()) == ([1, 1, 1], [1, 2, 3])
        weights += 1
        assert weights.tolist() == [2, 2, 2]

    @pytest.mark.parametrize("culprit_waits_first", [True, False])
    def test_a_bad_index_is_reported_to_each_thread_that_it_touches(
        self, device, culprit_waits_first
    ):
        weights, table, index = tn.ones(3), tn.arange(3.0), tn.asarray([7])
        culprit, victim, bystander = threads = [ThreadPoolExecutor(1) for _ in range(3)]
        unspoiled = bystander.submit(tn.take, table, tn.asarray([2])).result()
        tn.synchronize(device)
        culprit.submit(tn.take, table, index).result()
        victim.submit(weights.add_, 1).result()
        for thread in (culprit, victim) if culprit_waits_first else (victim, culprit):
            with pytest.raises(IndexError, match="index 7"):
                thread.submit(weights.tolist).result()
        assert bystander.submit(unspoiled.tolist).result() == [2]
        for thread in threads:
            assert thread.submit(weights.tolist).result() == [1, 1, 1]
            thread.shutdown()

    def test_a_process_may_exit_with_new_kernels_queued(self, device, tmp_path):
        code = f"import tenon as tn; tn.compile(tn.sort)(tn.randn(1100, 1000, device='{device}'))"
        cold = {"POCL_CACHE_DIR": str(tmp_path), "TENON_KERNEL_CACHE": ""}
        subprocess.run([sys.executable, "-c", code], env=os.environ | cold, check=True)

    def test_memory_returns_to_its_level(self, device):
        def step():
            x = tn.randn(100, 100, requires_grad=True)
            tn.tanh(x @ x).sum().backward()
            return tn.memory_stats(device)["live_bytes"]

        step()
        before = tn.memory_stats(device)["live_bytes"]
        assert step() > before == tn.memory_stats(device)["live_bytes"]


@pytest.mark.only_on("cuda")
@pytest.mark.parametrize("space", ["pinned", "managed"])
class TestMemoryThatBothReach:
    def test_cuda_computes_unless_the_cpu_is_preferred(self, space):
        x = tn.arange(4.0, device="cpu").to(space)
        assert tn.compute_devices(x, "matmul") == ("cuda:0", "cpu")
        for operand in x, tn.prefer(x, "cpu"), tn.prefer(x, "cuda"):
            y = operand * operand + 1
            assert (y.device, y.preferred_device) == (space, operand.preferred_device)
            assert np.asarray(y).tolist() == [1, 2, 5, 10]

    def test_the_other_operand_decides(self, space):
        x = tn.ones(3, device=space)
        for place in "cpu", Under.device:
            y = x + tn.ones(3, device=place)
            assert (y.device, y.tolist()) == (place, [2, 2, 2])
        with pytest.raises(RuntimeError, match="prefer different devices, cpu and cuda:0"):
            tn.prefer(x, "cpu") + tn.prefer(x, "cuda")

    def test_each_sees_what_the_other_wrote(self, space):
        x = tn.zeros(1 << 20, device=space)
        for _ in range(10):
            x += 1
            tn.prefer(x, "cpu").mul_(2)
        assert np.all(np.asarray(x) == 2046)

    def test_gradients_and_compiled_steps(self, space):
        x = tn.arange(4.0, device=space).requires_grad_()
        (x * x).sum().backward()
        assert (x.grad.device, x.grad.tolist()) == (space, [0, 2, 4, 6])
        double = tn.compile(lambda x: x * 2 + 1)
        for operand in [x.detach(), tn.prefer(x.detach(), "cpu")] * 3:
            assert double(operand).tolist() == [1, 3, 5, 7]
