"""IDX files, through the zlib that Python has loaded, which may not be the system's."""

import gzip
import struct

import pytest

import tenon as tn


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("columns", [4, 2**13 - 6, 2**19])
def test_a_file_cut_at_any_byte_is_refused(tmp_path, pack, columns):
    path = tmp_path / "images"
    whole = pack(struct.pack(">III", 0x802, 2, columns) + bytes(2 * columns))
    path.write_bytes(whole)
    assert tn.data.load_idx(path).shape == (2, columns)
    for length in range(len(whole))[-40:]:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="images: is"):
            tn.data.load_idx(path)


def test_gzip_streams_may_follow_each_other(tmp_path):
    parts = struct.pack(">II", 0x801, 3), b"", b"\1\2", b"\3"
    (tmp_path / "labels").write_bytes(b"".join(map(gzip.compress, parts)))
    assert tn.data.load_idx(tmp_path / "labels").tolist() == [1, 2, 3]


def test_an_empty_shape_may_overflow_too(tmp_path):
    (tmp_path / "images").write_bytes(struct.pack(">IIII", 0x803, 0, 2**32 - 1, 2**32 - 1))
    with pytest.raises(ValueError, match=r"images: claims the shape \[0, 4294967295"):
        tn.data.load_idx(tmp_path / "images")
