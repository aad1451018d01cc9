"""Nested values, shards, resuming a run, and what holds for files of every format."""

import copy
import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tenon as tn
from tenon import nn


def test_nested_values_come_back(tmp_path):
    plain = [None, True, -1, 2**63, -(2**63), -(2**63) - 1, 3**90, 0.1, -0.0, 1e300, 5e-324, 2.0]
    plain += [tn.inf, -tn.inf, tn.nan, complex(1, tn.inf), "", "名\0", b"\0\xff", (), [], {}]
    plain += [{1: (2,), "1": {None: 3, 0.5: 4, False: 5}, "tensor": "x"}]
    plain += [np.random.default_rng(0).bit_generator.state]
    tied, z = tn.arange(3), tn.asarray([[1 + 2j]], dtype=tn.complex128)
    saved = {"plain": plain, "a.b": tied, "a": {"b": z.conj(), "c": [tied]}, "n": np.int32(7)}
    tn.save(tmp_path / "x", saved, {"note": "kept"})
    loaded, metadata = tn.load(tmp_path / "x", metadata=True)
    assert repr(loaded) == repr(saved | {"n": 7})
    assert metadata == {"note": "kept"}
    with safetensors.safe_open(tmp_path / "x", "numpy") as file:
        assert file.metadata()["tenon.format"] == "1"
        assert file.get_tensor("a.c.0").tolist() == file.get_tensor("a.b").tolist() == [0, 1, 2]
        assert file.get_tensor("a.b#1").tolist() == [[[1, -2]]]


@pytest.mark.parametrize("value", [None, 3, "text", [tn.ones(1)], tn.ones(2), {}], ids=repr)
def test_any_value_may_be_the_whole(tmp_path, value):
    tn.save(tmp_path / "x", value)
    assert repr(tn.load(tmp_path / "x")) == repr(value)


@pytest.mark.any_device
@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.safetensors"])
def test_tensors_are_saved_from_any_device_and_load_into_main_memory(tmp_path, name):
    tn.save(tmp_path / name, {"w": tn.arange(6.0).reshape(2, 3).requires_grad_().T})
    (loaded,) = tn.TensorFile(tmp_path / name).values()
    assert (loaded.device, loaded.tolist()) == ("cpu", [[0, 3], [1, 4], [2, 5]])


def test_what_cannot_be_saved_is_named(tmp_path):
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="100 deep"):
        tn.save(tmp_path / "x", loop)
    with pytest.raises(TypeError, match=r"'a\.0' is a Linear.*state_dict\(\)"):
        tn.save(tmp_path / "x", {"a": [nn.Linear(1, 1)]})
    with pytest.raises(ValueError, match="reserved"):
        tn.save(tmp_path / "x", {}, {"tenon.value": "1"})
    with pytest.raises(ValueError, match=r"\.pt files are not written"):
        tn.save(tmp_path / "x.pt", {})
    with pytest.raises(TypeError, match="path comes first"):
        tn.save({}, tmp_path / "x")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({b"k": 1}, "the key b'k' of 'a' is a bytes"),
        ({2**64: 1}, "of 'a' does not fit 64 bits"),
        ({"k\0": 1}, "of 'a' has a NUL"),
        ("caf\udce9", "'a' has the text.*as bytes"),
        (np.ma.array([1, 2], mask=[0, 1]), "'a' is a masked array"),
    ],
    ids=ascii,
)
def test_a_refusal_names_the_path_and_the_place(tmp_path, value, cause):
    with pytest.raises((TypeError, ValueError), match=rf"run\.safetensors: .*{cause}"):
        tn.save(tmp_path / "run.safetensors", {"a": value})


def test_a_file_of_version_1_still_opens():
    """Every release must read this file, so it is never written again."""
    path = Path(__file__).parent / "stored" / "version1.safetensors"
    loaded, metadata = tn.load(path, metadata=True)
    assert metadata == {"note": "größe"}
    assert list(loaded) == ["model", "model.w", "plain", 1]
    plain = [None, True, -1, 2**63, -(3**90), 0.1, -0.0, 2.0, -tn.inf, tn.nan, complex(1, tn.inf)]
    plain += ["名\0", b"\0\xff", (1,), [], {}, {None: 3, 0.5: 4, False: 5}]
    assert repr(loaded["plain"]) == repr(plain)
    model = loaded["model"]
    tensors = [model["w"], model["z"], loaded["model.w"], loaded[1][0]]
    assert [(t.dtype, t.tolist()) for t in tensors] == [
        (tn.float32, [[1.5, -2], [3, 4]]),
        (tn.complex128, [1 + 2j]),
        (tn.bfloat16, 0.5),
        (tn.bool, [True, False]),
    ]
    assert model["q"].format == "Q8_0"
    assert model["q"].dequantize().tolist() == list(range(0, 64, 2))


def test_a_later_version_is_refused(tmp_path):
    safetensors.numpy.save_file({}, tmp_path / "x", {"tenon.format": "2"})
    with pytest.raises(ValueError, match="newer Tenon"):
        tn.load(tmp_path / "x")


class Run:
    def __init__(self, seed, own_generator):
        samples = tn.arange(80.0).reshape(10, 8).sin()
        tn.manual_seed(seed)
        self.model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5), nn.Linear(8, 1))
        self.optimizer = tn.optim.AdamW(self.model.parameters(), lr=0.1)
        generator = tn.Generator(seed) if own_generator else None
        self.loader = tn.data.DataLoader((samples,), 3, shuffle=True, generator=generator)
        self.parts = {"model": self.model, "optimizer": self.optimizer, "loader": self.loader}

    def steps(self):
        while self.loader.epoch < 3:
            for (x,) in self.loader:
                self.optimizer.zero_grad()
                loss = self.model(x).square().sum()
                loss.backward()
                self.optimizer.step()
                yield loss.item()
            yield "end of epoch"


@pytest.mark.any_device
@pytest.mark.parametrize("own_generator", [False, True])
@pytest.mark.parametrize("stop", [0, 2, 4, 5, 6])
def test_a_resumed_run_continues_bit_for_bit(tmp_path, stop, own_generator):
    first, path = Run(1, own_generator), tmp_path / "run.safetensors"
    steps = first.steps()
    for _ in range(stop):
        next(steps)
    states = {name: part.state_dict() for name, part in first.parts.items()}
    tn.save(path, states | {"random": tn.get_rng_state()})
    expected = list(steps)

    second, checkpoint = Run(2, own_generator), tn.load(path)
    for name, part in second.parts.items():
        part.load_state_dict(checkpoint[name])
    tn.set_rng_state(checkpoint["random"])
    assert list(second.steps()) == expected
    assert len(expected) == 15 - stop
    assert all(map(tn.array_equal, first.model.parameters(), second.model.parameters()))


def test_a_loader_refuses_the_state_of_another():
    data = (tn.arange(10),)
    loader = copy.deepcopy(tn.data.DataLoader(data, 4))
    with pytest.raises(ValueError, match="batch_size is 3 in the state, and 4 in the loader"):
        loader.load_state_dict(tn.data.DataLoader(data, 3).state_dict())


def test_shards_replace_the_old_ones(tmp_path):
    index = tmp_path / "model.safetensors.index.json"
    (tmp_path / "model-00009-of-00009.safetensors").write_text("not in the index")
    for value, stem in enumerate(["model", "model.2", "model"]):
        tensors = {name: tn.full((size,), value) for name, size in zip("abcd", [1, 1, 9, 1])}
        tn.save(index, tensors, {"format": "pt"}, shard_bytes=16)
        shards = [f"{stem}-0000{i}-of-00003.safetensors" for i in (1, 1, 2, 3)]
        assert json.loads(index.read_text())["weight_map"] == dict(zip("abcd", shards))
        assert len(list(tmp_path.iterdir())) == 5
        assert safetensors.numpy.load_file(tmp_path / shards[3])["d"].tolist() == [value]
        assert repr(tn.load(index, metadata=True)) == repr((tensors, {"format": "pt"}))


def test_an_index_as_people_save_it(tmp_path):
    safetensors.numpy.save_file({"weight": np.ones(1)}, tmp_path / "größe")
    index = tmp_path / "index"

    def load(weight_map):
        text = "\n" * 99 + json.dumps({"weight_map": weight_map}, indent=2, ensure_ascii=False)
        index.write_text(text, "utf-8-sig", newline="\r\n")
        return tn.load(index)

    assert load({"weight": "größe"})["weight"].tolist() == [1]
    with pytest.raises(FileNotFoundError, match="absent"):
        load({"weight": "absent"})
    with pytest.raises(KeyError, match=r'größe.*"wieght".*"weight"'):
        load({"wieght": "größe"})
    for name in ("../größe", str(tmp_path / "größe")):
        with pytest.raises(ValueError, match="outside"):
            load({"weight": name})
    with pytest.raises(ValueError, match="not a shard"):
        load({"weight": "index"})


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\r\n  <!DOCTYPE html><html></html>", "HTML"),
        (b'{"error": "Invalid username or password."}', "JSON, but not the index"),
        (b"Entry not found", 'starts "Entry not found"'),
        ('{"weight_map": {}}'.encode("utf-16"), "UTF-16"),
        (b"", "cut off"),
        (bytes(99), "download.*not finished"),
        ((100_000_001).to_bytes(8, "little") + b"{}", "a header may have 100000000"),
    ],
)
def test_what_is_saved_in_place_of_weights_is_named(tmp_path, contents, cause):
    (tmp_path / "model.safetensors").write_bytes(contents)
    with pytest.raises(ValueError, match=rf"model\.safetensors: .*{cause}"):
        tn.load(tmp_path / "model.safetensors")


def test_one_tensor_and_the_nearest_names(tmp_path):
    names = ["ln_f.bias", "module.h.0.bias", "wpe.weight", "wte.weight", "zzz"]
    tn.save(tmp_path / "x", {name: tn.full((2,), i) for i, name in enumerate(names)})
    with tn.TensorFile(tmp_path / "x") as file:
        assert (list(file), file.format) == (names, "safetensors")
        assert file.info["zzz"] == ((2,), "i64", tn.int64)
        assert file["zzz"].tolist() == [4, 4]
        assert file.get("absent") is None
        with pytest.raises(KeyError, match=r'nearest: "wte\.weight", "wpe\.weight"'):
            file["wte.wieght"]
        with pytest.raises(KeyError, match=r'nearest: "module\.h\.0\.bias"'):
            file["h.0.bias"]
    with pytest.raises(ValueError, match="closed"):
        file["zzz"]


def test_a_loaded_dictionary_lists_the_nearest_names(tmp_path):
    tn.save(tmp_path / "x", {"model": {"bias": 1, "weight": 2, 3: 4}, "step": 5})
    loaded = tn.load(tmp_path / "x")
    with pytest.raises(KeyError, match=r'/x: no item is named "modle"; the nearest: "model", "st'):
        loaded["modle"]
    with pytest.raises(KeyError, match=r'"wieght"; the nearest: "weight", "bias"'):
        loaded["model"]["wieght"]
    for key in (7, "\0\udce9"):
        with pytest.raises(KeyError):
            loaded[key]
    assert loaded.get("modle") is None
    for twin in (copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded))):
        assert (type(twin), type(twin["model"]), twin) == (dict, dict, loaded)


def test_a_compiled_function_follows_the_loaded_dictionary_that_it_uses(tmp_path):
    tn.save(tmp_path / "x", {"w": tn.asarray([3.0])})
    weights, runs = tn.load(tmp_path / "x"), []
    for scale in (tn.compile(lambda x: x * weights["w"]), lambda x: x * weights["w"]):
        for value in (3.0, 3.0, 3.0, 5.0):
            weights["w"] = tn.asarray([value])
            runs.append(scale(tn.asarray([2.0])).item())
    assert runs == [6, 6, 6, 10] * 2


def test_loaded_tensors_are_a_tree_like_any_other(tmp_path):
    tn.save(tmp_path / "x", {"w": tn.asarray([3.0])})
    gradient = tn.grad(lambda weights: weights["w"].square().sum())
    for function in (gradient, tn.compile(gradient)):
        assert function(tn.load(tmp_path / "x"))["w"].tolist() == [6]


@pytest.mark.parametrize("name", ["x.npz", "x.safetensors"])
def test_a_copy_is_safe_from_the_file_and_a_mapping_from_a_save(tmp_path, name):
    path, values = tmp_path / name, tn.ones(5000, dtype=tn.uint8)
    tn.save(path, {"w": values})
    mapped = tn.load(path, mmap=True)["w"]
    assert mapped.is_read_only()
    tn.save(path, {"w": mapped + 1})
    copied, still_open = tn.load(path)["w"], tn.TensorFile(path)
    os.truncate(path, 200)
    assert tn.array_equal(mapped, values)
    assert tn.array_equal(copied, values + 1)
    with pytest.raises(ValueError, match='"w": is cut off'):
        still_open["w"]


# Past the limit a write fails, as on a full disk, or else the signal kills the process in mid-save.
STOPPED_SAVE = """
import resource, signal, sys, tenon as tn
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
value = tn.zeros(9999) if sys.argv[1].endswith("npy") else {"a": tn.zeros(1), "b": tn.zeros(9999)}
try:
    tn.save(sys.argv[1], value, shard_bytes=1)
except OSError as error:
    print(error, flush=True)
input()
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
tn.save(sys.argv[1], value, shard_bytes=1)
"""


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.safetensors", "x.safetensors.index.json"])
def test_a_full_disk_or_a_kill_leaves_the_old_file_whole(tmp_path, name):
    tn.save(tmp_path / name, {"a": tn.ones(2)})
    old = {path: path.read_bytes() for path in tmp_path.iterdir()}
    command = [sys.executable, "-B", "-c", STOPPED_SAVE, tmp_path / name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert b"too large" in child.stdout.readline()
        assert set(tmp_path.iterdir()) == set(old)
        child.communicate(b"\n")
    assert child.returncode == -signal.SIGXFSZ
    assert {path: path.read_bytes() for path in old} == old
