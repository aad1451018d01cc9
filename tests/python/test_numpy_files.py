"""Tenon and NumPy read each other's npy and npz files."""

import io
import struct
import zipfile

import numpy as np
import pytest

import tenon as tn

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def layouts(dtype):
    base = np.random.default_rng(0).integers(-99, 99, (2, 3, 5)) * 1.25
    base = base + 1j * base[::-1] if "c" in dtype else base if "f" in dtype else base.astype(int)
    base = base.astype(dtype)
    return [base, base.T, base[:, ::-1, ::2], base[1, 1, 1, ...], base[:, :0], base[0, 0]]


def assert_same(actual, expected):
    native = expected.astype(expected.dtype.newbyteorder("="))
    np.testing.assert_array_equal(np.asarray(actual), native, strict=True)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("version", [1, 2, 3])
def test_we_read_their_npy(tmp_path, order, version):
    for dtype in DTYPES:
        for values in layouts(order + dtype):
            with open(tmp_path / "x", "wb") as file:
                np.lib.format.write_array(file, values, (version, 0))
            assert_same(tn.load(tmp_path / "x"), values)
            assert_same(tn.load(tmp_path / "x", mmap=True), values)


def all_arrays(order):
    return {f"{d}/名 {i}": x for d in DTYPES for i, x in enumerate(layouts(order + d))}


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("mmap", [False, True])
def test_we_read_their_npz(tmp_path, write, mmap):
    arrays = all_arrays(">") | {"large": np.arange(2_200_003, dtype="i4") // 1000}
    write(tmp_path / "x.npz", **arrays)
    loaded = tn.load(tmp_path / "x.npz", mmap=mmap)
    assert list(loaded) == list(arrays)
    for name, values in arrays.items():
        assert_same(loaded[name], values)


@pytest.mark.parametrize("compress", [False, True])
def test_they_read_our_npz(tmp_path, compress):
    arrays = all_arrays("<")
    tn.save(tmp_path / "x.NPZ", arrays | {"rate": 0.1}, compress=compress)
    with np.load(tmp_path / "x.NPZ") as theirs:
        assert theirs.files == [*arrays, "rate"]
        assert theirs["rate"] == 0.1
        assert {m.compress_type for m in theirs.zip.infolist()} == {8 * compress}
        for name, values in arrays.items():
            assert_same(theirs[name], values)
    tn.save(tmp_path / "none.npz", {}, compress=compress)
    assert np.load(tmp_path / "none.npz").files == list(tn.load(tmp_path / "none.npz")) == []


def test_they_read_our_npy(tmp_path):
    arrays = [x for dtype in DTYPES for x in layouts(dtype)[2:]]
    for values in (*arrays, np.ones((1,) * 64)):
        tn.save(tmp_path / "x.npy", values)
        assert_same(np.load(tmp_path / "x.npy"), values)
    tn.save(tmp_path / "x.npy", tn.asarray([1 + 2j]).conj().broadcast_to((2, 1)))
    assert np.load(tmp_path / "x.npy").tolist() == [[1 - 2j]] * 2


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (np.array([{}, None]), "object"),
        (np.zeros(2, [("a]'", "f4"), ("b", "i2", (2,))]), "record"),
        (np.array(["text"]), "string"),
        (np.zeros(1, "M8[s]"), "datetime"),
        (np.zeros(1, np.longdouble), "long double"),
    ],
)
def test_other_arrays_are_refused_by_name(tmp_path, values, kind):
    np.save(tmp_path / "x.npy", values)
    with pytest.raises(TypeError, match=f"x.npy.*{kind}"):
        tn.load(tmp_path / "x.npy")
    np.savez(tmp_path / "x.npz", odd=values, fine=[1, 2])
    with pytest.raises(TypeError, match=f'x.npz: "odd".*{kind}'):
        tn.load(tmp_path / "x.npz")
    assert tn.TensorFile(tmp_path / "x.npz")["fine"].tolist() == [1, 2]


def npy(header, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data


def test_headers_of_other_writers(tmp_path):
    path = tmp_path / "x"
    path.write_bytes(npy('{"shape":(1L,2L),"fortran_order":False,"descr":"u1"}', b"\1\2more"))
    assert tn.load(path).tolist() == [[1, 2]]
    for shape, cause in [("(4000000000000,)", "is cut off"), ("(" + "1," * 65 + ")", "64 sizes")]:
        path.write_bytes(npy(f"{{'descr':'<f8','fortran_order':False,'shape':{shape}}}"))
        with pytest.raises(ValueError, match=cause):
            tn.load(path)


def test_a_damaged_archive_is_an_error(tmp_path):
    path, whole = tmp_path / "x.npz", io.BytesIO()
    np.savez(whole, w=np.full(9, 0x77, "u1"))
    path.write_bytes(whole.getvalue().replace(b"www", b"wvw"))
    with pytest.raises(ValueError, match=r'"w".*checksum'):
        tn.load(path)
    np.savez_compressed(path, w=np.zeros(9))
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, 4_000_000_000)
    path.write_bytes(data)
    with pytest.raises(ValueError, match="cannot expand"):
        tn.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "hello")
    with pytest.raises(ValueError, match=r"notes\.txt.*neither npz nor"):
        tn.load(path)


def test_what_numpy_cannot_hold_is_refused(tmp_path):
    with pytest.raises(TypeError, match='"w" is bf16'):
        tn.save(tmp_path / "x.npz", {"w": tn.ones(1, dtype=tn.bfloat16)})
    with pytest.raises(ValueError, match=r"npy holds one tensor, not 2; save as \.npz"):
        tn.save(tmp_path / "x.npy", {"w": tn.ones(1), "b": tn.ones(1)})
    with pytest.raises(ValueError, match='"w" is a dictionary'):
        tn.save(tmp_path / "x.npz", {"w": {"a": tn.ones(1)}})
    with pytest.raises(ValueError, match="metadata"):
        tn.save(tmp_path / "x.npy", tn.ones(1), {"a": "b"})
    assert not list(tmp_path.iterdir())
