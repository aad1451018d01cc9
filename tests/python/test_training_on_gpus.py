"""Training on a GPU gives the CPU's losses, and stays there."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F
from tenon import nn

pytestmark = pytest.mark.only_on("cuda", "opencl")

DEMO = Path(tn.__file__).parents[2] / "examples" / "fashion_mnist"
BENCH = Path(__file__).parents[2] / "bench"


def write_idx(path, array):
    path.write_bytes(
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
    )


def test_fifty_steps_of_the_demo(device, tmp_path):
    """The data is noisy copies of one picture for each class."""
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=1280, dtype=np.uint8)
    blocks = np.kron(rng.integers(2, size=(10, 4, 4)), np.full((7, 7), 64))
    pictures = blocks[labels] + rng.integers(192, size=(1280, 28, 28))
    for part in "train", "t10k":
        write_idx(tmp_path / f"{part}-images-idx3-ubyte", pictures.astype(np.uint8))
        write_idx(tmp_path / f"{part}-labels-idx1-ubyte", labels)

    def losses(device):
        command = [DEMO, "--device", device, "--steps", "50", tmp_path, tmp_path]
        return np.array(subprocess.check_output(command).split(), float)

    expected = losses("cpu")
    assert len(expected) == 50 and expected[-1] < 0.9 * expected[0]
    got = losses(device)
    np.testing.assert_allclose(got[:5], expected[:5], rtol=0, atol=5e-5)
    # Training magnifies rounding: by step 50 the CPU differs from itself on one thread by 0.016.
    np.testing.assert_allclose(got, expected, rtol=0, atol=0.05)


@pytest.mark.parametrize("prepare", [lambda step: step, tn.compile], ids=["eager", "compiled"])
def test_only_to_changes_in_a_program(device, prepare):
    def losses(device):
        tn.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Dropout(0.2), nn.Linear(16, 3))
        optimizer = tn.optim.AdamW(model.parameters(), lr=0.02)
        model.to(device)

        @prepare
        def step(x, y):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            return loss.detach()

        for x in tn.randn(20, 32, 8):
            yield step(x.to(device), tn.argmax(x[:, :3], axis=1).to(device)).item()

    with tn.device("cpu"):
        np.testing.assert_allclose(list(losses(device)), list(losses("cpu")), rtol=0, atol=1e-4)


def trips_to_the_host(function, device, folder):
    """The ops that a call runs on the host in a GPU's stead, or that bring data back."""
    with tn.Profile() as profile:
        function()
    profile.save(folder / "trace.json")
    events = json.loads((folder / "trace.json").read_text())
    assert any(event["args"]["device"] == device for event in events)
    return [e["name"] for e in events if e["cat"] == "host" or e["name"] == "to_host"]


def test_a_profile_shows_trips_to_the_host(device, tmp_path):
    def trips(function):
        return trips_to_the_host(lambda: function(2 * tn.eye(2)), device, tmp_path)

    assert trips(tn.linalg.cholesky) == ["cholesky"]
    assert trips(tn.Tensor.tolist) == ["to_host"]
    assert trips(tn.linalg.vector_norm) == []


# PoCL is slow to build joint kernels.
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.only_on("cuda"))])
@pytest.mark.parametrize("name", ["mlp", "cnn", "chargpt", "gpt2", "lstm", "pinn"])
def test_no_training_workload_visits_the_host(device, name, compiled, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(BENCH)
    from gpu_adapters import TenonOnGpu
    from workloads import GPU_STEPS

    case = GPU_STEPS[name](lambda size: {12: 1, 28: 4}.get(size, min(size, 2)))
    lib, rng = TenonOnGpu(device, compiled), np.random.default_rng(0)
    batch = [lib.from_numpy(value.draw(rng)) for value in case.inputs]
    parameters = {key: lib.from_numpy(value.draw(rng)) for key, value in case.parameters.items()}
    step = lib.training_step(case.build(lib), parameters)
    assert trips_to_the_host(lambda: [step(*batch), step(*batch)], device, tmp_path) == []
