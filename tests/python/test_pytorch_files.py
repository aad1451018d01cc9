"""Tenon reads the checkpoints that PyTorch writes, and runs nothing in them."""

import argparse
import collections
import json
import os
import pickle
import zipfile

import numpy as np
import pytest

import tenon as tn

torch = pytest.importorskip("torch")

DTYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64
complex64 complex128""".split()  # noqa: SIM905
FLOAT8 = ["e5m2", "e4m3fn", "e5m2fnuz", "e4m3fnuz", "e8m0fnu"]


@pytest.fixture(params=["zip", "protocol 4", "before 1.6"])
def reload(request, tmp_path):
    def through_file(value, **options):
        torch.save(
            value,
            tmp_path / "x.pt",
            pickle_protocol=4 if request.param == "protocol 4" else 2,
            _use_new_zipfile_serialization=request.param != "before 1.6",
        )
        return tn.load(tmp_path / "x.pt", **options)

    return through_file


@pytest.mark.parametrize("mmap", [False, True])
def test_every_dtype_and_layout(reload, mmap):
    views = {}
    for name in DTYPES:
        x = (torch.arange(30) % 7).to(getattr(torch, name)).reshape(2, 3, 5)
        views[name] = [x, x.mT, x[1, :, ::2], x[1, 1, 1], x[:, :0], x[0, 2].expand(4, 5)]
    for name, loaded in reload(views, mmap=mmap).items():
        for ours, theirs in zip(loaded, views[name], strict=True):
            assert (ours.dtype, ours.shape) == (getattr(tn, name), theirs.shape)
            assert ours.tolist() == theirs.tolist()


def test_8_bit_floats_widen(reload):
    narrow = [torch.arange(256).byte().view(getattr(torch, f"float8_{k}"))[1:] for k in FLOAT8]
    for ours, theirs in zip(reload(narrow), narrow, strict=True):
        np.testing.assert_array_equal(ours.astype(tn.float32), theirs.float())


def test_shared_storages_and_lazy_views(reload, tmp_path):
    x, z = torch.arange(12.0).reshape(3, 4), torch.tensor([1 + 2j, 3 - 4j])
    loaded = reload({"a": x, "tied": x, "row": x[2], "conj": z.conj()})
    loaded["a"][2, 0] = -1
    assert loaded["tied"][2].tolist() == loaded["row"].tolist() == [-1, 9, 10, 11]
    assert loaded["conj"].tolist() == [1 - 2j, 3 + 4j]
    row = tn.TensorFile(tmp_path / "x.pt")["row"]
    assert row.tolist() == row.storage().tolist() == [8, 9, 10, 11]
    assert reload(z.conj().imag).tolist() == [-2, 4]


def test_plain_values(reload):
    plain = [None, True, -1, 300, 70000, -(2**40), 2**63, -(2**63) - 1, 3**90, 0.1, 1 - 2j, "名\0"]
    plain += [b"", b"\0\xff", (), (1, (2, 3), [4], 5), {1: {None: 2, 0.5: 3, "1": 4}}]
    assert repr(reload(plain)) == repr(plain)
    theirs = [torch.Size([2, 3]), torch.float16, torch.device("cuda:1"), collections.Counter("aa")]
    assert reload(theirs) == [(2, 3), "torch.float16", "cuda:1", {"a": 2}]


def test_a_training_checkpoint(reload):
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3))
    model.to(memory_format=torch.channels_last)
    model[0].weight.note = "an attribute"
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(2, 2, 4, 4)).square().sum().backward()
    optimizer.step()
    saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "w": model[0].weight}
    loaded = reload(saved)
    assert {k: t.tolist() for k, t in loaded["model"].items()} == {
        k: t.tolist() for k, t in saved["model"].items()
    }
    assert loaded["optimizer"]["param_groups"] == saved["optimizer"]["param_groups"]
    average = loaded["optimizer"]["state"][0]["exp_avg"]
    assert average.tolist() == saved["optimizer"]["state"][0]["exp_avg"].tolist()
    assert loaded["w"].tolist() == model[0].weight.tolist()


def test_other_objects_are_refused_by_name(reload, tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for value, name in [
        (Call(), "mkdir"),
        (torch.nn.ReLU(), "torch.nn.modules.activation.ReLU"),
        (argparse.Namespace(), "argparse.Namespace"),
        (np.float64(1), "numpy"),
        ({1}, "set"),
        (torch.eye(2).to_sparse(), "sparse"),
    ]:
        with pytest.raises(ValueError, match=rf"x\.pt: holds a pickled \S*{name}"):
            reload({"fine": torch.ones(1), "odd": value})
    assert not (tmp_path / "ran").exists()


def test_limits(reload):
    loop, deep, wide = [], [], [0]
    loop.append(loop)
    for _ in range(100):
        deep = [deep]
    for _ in range(40):
        wide = [wide, wide]
    assert reload(deep[0]) == deep[0]
    for value, cause in [(loop, "itself"), (deep, "100 deep"), (wide, "expand")]:
        with pytest.raises(ValueError, match=rf"x\.pt.*{cause}"):
            reload(value)


def repacked(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: change(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def test_archives_that_were_changed(tmp_path):
    path = tmp_path / "x.pth"
    torch.save(torch.tensor([1, 2, 3], dtype=torch.int16)[1:], path)
    big = repacked(path, lambda name, data: b"big" if name.endswith("byteorder") else data)
    assert tn.load(big).tolist() == [512, 768]
    with pytest.raises(ValueError, match='storage "0" takes 6 bytes, and has 4'):
        tn.load(repacked(path, lambda name, data: data[:4] if name.endswith("/0") else data))
    with pytest.raises(ValueError, match="leaves its storage"):
        tn.load(repacked(path, lambda name, data: data.replace(b"K\2\x85", b"K\3\x85")))
    path.write_bytes(pickle.dumps({"a": 1}))
    with pytest.raises(ValueError, match="plain pickle"):
        tn.load(path)


def test_shards(tmp_path):
    torch.save({"a": torch.ones(1)}, tmp_path / "1.bin")
    torch.save({"b": torch.zeros(2)}, tmp_path / "2.bin")
    index = tmp_path / "pytorch_model.bin.index.json"
    index.write_text(json.dumps({"weight_map": {"b": "2.bin", "a": "1.bin"}}))
    assert {k: t.tolist() for k, t in tn.load(index).items()} == {"a": [1], "b": [0, 0]}
