"""Tenon and the safetensors package read each other's files."""

import numpy as np
import pytest
import safetensors.numpy

import tenon

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8"]
METADATA = {"format": "pt", "größe": "007\n"}


def arrays():
    rng = np.random.default_rng(0)
    named = {dtype: (rng.random((3, 5)) * 100 // 25 * 31).astype(dtype) for dtype in DTYPES}
    return {**named, "0": np.array(2.5, "f4"), 'a/../"名"': np.empty((2, 0), "i2")}


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(np.asarray(actual[name]), values, strict=True)


def test_we_read_theirs(tmp_path):
    safetensors.numpy.save_file(arrays(), tmp_path / "file", METADATA)
    tensors, metadata = tenon.load(tmp_path / "file", metadata=True)
    assert_same(tensors, arrays())
    assert metadata == METADATA


def test_they_read_ours_whatever_the_layout(tmp_path):
    flipped = {name: tenon.flip(tenon.asarray(values)) for name, values in arrays().items()}
    tenon.save(tmp_path / "file", flipped, METADATA)
    expected = {name: np.flip(values) for name, values in arrays().items()}
    assert_same(safetensors.numpy.load_file(tmp_path / "file"), expected)
    with safetensors.safe_open(tmp_path / "file", "numpy") as file:
        assert file.metadata() == METADATA


@pytest.mark.parametrize("kind", ["e5m2", "e4m3fn", "e5m2fnuz", "e4m3fnuz", "e8m0fnu"])
def test_every_8_bit_float_widens_exactly_and_goes_back_as_bf16(tmp_path, kind):
    torch = pytest.importorskip("torch")
    files = pytest.importorskip("safetensors.torch")
    narrow = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{kind}"))
    files.save_file({"x": narrow}, tmp_path / "narrow")
    tenon.save(tmp_path / "wide", tenon.load(tmp_path / "narrow"))
    wide = files.load_file(tmp_path / "wide")["x"]
    assert wide.dtype == torch.bfloat16
    np.testing.assert_array_equal(wide.float().numpy(), narrow.float().numpy())


def test_a_header_with_spaces_escapes_and_its_metadata_last(tmp_path):
    header = b"""{ "z\\u00e9" :\r\n {"shape": [1, 2], "data_offsets": [0, 16], "dtype": "F64"} ,
        "__metadata__":{"tenon.format": "1", "tenon.dtype.z\xc3\xa9": "c128"}\t}  """
    data = np.array([1.0, 2.0]).tobytes()
    (tmp_path / "x").write_bytes(len(header).to_bytes(8, "little") + header + data)
    assert tenon.load(tmp_path / "x")["zé"].tolist() == [1 + 2j]


@pytest.mark.parametrize(
    "header", ["{M,}", "{M M}", "{,M}", "{M,M}", "{M}x", "{M", "{1:{}}", '{"a"{}}', "{T,T}"]
)
def test_a_header_that_is_not_strict_json_is_refused(tmp_path, header):
    tensor = '"t":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
    text = header.replace("M", '"__metadata__":{}').replace("T", tensor).encode()
    (tmp_path / "x").write_bytes(len(text).to_bytes(8, "little") + text)
    with pytest.raises(ValueError, match=r"not a JSON object|twice|two tensors"):
        tenon.load(tmp_path / "x")


def test_an_unsupported_dtype_is_named_and_the_others_load(tmp_path):
    torch = pytest.importorskip("torch")
    files = pytest.importorskip("safetensors.torch")
    packed = torch.zeros(3, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    files.save_file({"packed": packed, "plain": torch.ones(1)}, tmp_path / "file")
    with pytest.warns(UserWarning, match=r'"packed" \(F4\)'):
        assert_same(tenon.load(tmp_path / "file"), {"plain": np.ones(1, "f4")})
    with pytest.raises(TypeError, match='"packed" has the dtype F4'):
        tenon.TensorFile(tmp_path / "file")["packed"]
