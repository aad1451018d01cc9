"""The `tenon` command."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tenon as tn

BUILT = Path(tn._tenon.__file__).parents[2] / "bin"
PROGRAM = shutil.which("tenon", path=BUILT) or shutil.which("tenon")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("a.npz", w=np.array([[1.5, np.nan]], "f4"), n=np.array([2**62]))

    def tenon(line, code=0):
        done = subprocess.run([PROGRAM, *line.split()], capture_output=True, text=True, check=False)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    return tenon


def test_help_and_misuse(run):
    assert all(f"tenon {word} " in run("--help") for word in ("info", "show", "convert", "diff"))
    assert run("diff -h") == run("--help")
    assert run("--version") == f"tenon {tn.__version__}\n"
    for line in ("", "list", "info", "diff a.npz", "info --all a.npz", "show --what a.npz"):
        assert run(line, 2).startswith("tenon: usage: ")
    assert '"0,5"' in run("diff --atol 0,5 a.npz a.npz", 2)


def test_info_and_show(run):
    assert (
        run("info a.npz") == "a.npz: npz, 2 tensors, 3 values\n  w  f32   [1, 2]\n  n  i64   [1]\n"
    )
    assert run("show a.npz w") == "w: f32 [1, 2]\n[[1.5 nan]]\n"
    assert 'nearest: "w"' in run("show a.npz ww", 2)
    assert "absent: No such file" in run("info absent a.npz", 2)
    tn.save("run", {"long": tn.arange(2000), "at": {"epoch": 3}}, {"by": "\x1b[2Jme"})
    assert run("info run").endswith("other values:\n  at.epoch: 3\nmetadata:\n  by: \\x1b[2Jme\n")
    assert "..." in run("show run")
    assert " 1000 " in run("show --all run").replace("\n", " ")


def test_convert(run):
    for target in ("b.safetensors", "b.npz --compress", "b.index.json --shard-bytes 1"):
        assert run(f"convert a.npz {target}") == run(f"diff a.npz {target.split()[0]}") == ""
    assert "one tensor, not 2" in run("convert a.npz w.npy", 2)
    run("convert a.npz w.npy w --dtype f16")
    np.testing.assert_array_equal(np.load("w.npy"), np.array([[1.5, np.nan]], "f2"), strict=True)
    blocks = tn.asarray([0, 0x40, *range(32)], dtype=tn.uint8)  # the scale is 2
    tn.save("run", {"model": {"q": tn.Quantized(blocks, "Q8_0")}, "epoch": 3}, {"by": "me"})
    assert run("convert run copy") == run("diff run copy") == ""
    assert run("convert --dequantize run q.npz").count("left out") == 2
    assert np.load("q.npz")["model.q"].tolist() == list(range(0, 64, 2))


def test_convert_tells_of_overflow(run):
    tn.save("b", {"m": {"w": tn.asarray([1e10, tn.inf, 1]), "v": tn.asarray([tn.inf])}})
    expected = "tenon: m.w: 1 of its values are too large for f16, and became infinite\n"
    assert run("convert b c --dtype f16") == expected
    assert run("convert b c --dtype bf16") == ""


def test_a_bad_short_option_is_named(run):
    assert "-x is no option" in run("info -xy a.npz", 2)


def test_diff_is_exact_for_large_integers(run):
    tn.save("b", {"n": np.array([2**62 + 3, -(2**63)]), "u": np.array([2**64 - 1], "u8")})
    tn.save("c", {"n": np.array([2.0**62, -(2.0**63)]), "u": np.array([2**64 - 3], "u8")})
    assert run("diff b c --atol 1", 1).splitlines() == [
        "n: 1 of 2 values differ, by up to 3",
        "u: 1 of 1 values differ, by up to 2",
    ]
    assert run("diff b c --atol 3") == ""


def test_diff_sees_empty_containers_and_their_kinds(run):
    tn.save("b", {"state": {}, "betas": (1,), "same": [], "grown": []})
    tn.save("c", {"betas": [1], "same": [], "grown": [2]})
    assert run("diff b c", 1).splitlines() == [
        "state: only in b",
        "betas: a tuple of 1 and a list of 1",
        "grown.0: only in c",
    ]


def test_diff(run):
    tn.save("b", {"w": np.array([[1.75, np.nan]], "f4"), "n": np.array([2**62 + 1])})
    assert run("diff a.npz b", 1).splitlines()[0] == "w: 1 of 2 values differ, by up to 0.25"
    assert "n: 1 of 1 values differ" in run("diff a.npz b", 1)
    assert run("diff a.npz b --atol 0.3", 1) == "n: 1 of 1 values differ, by up to 1\n"
    assert run("diff a.npz b --atol 1") == run("diff a.npz b --rtol 0.2") == ""
    tn.save("c", {"w": tn.ones(3), "n": tn.asarray([2.0**62]), "at": [1, 2]})
    assert run("diff a.npz c", 1).splitlines() == [
        "w: the shapes are [1, 2] and [3]",
        "n: the dtypes are i64 and f32",
        "at.0: only in c",
        "at.1: only in c",
    ]
    tn.save("d", tn.load("c") | {"at": [1, 3]})
    assert run("diff c d", 1) == "at.1: 2 and 3\n"
    run("diff a.npz absent", 2)
