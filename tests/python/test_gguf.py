"""Tenon reads what the gguf package writes, and widens blocks as it does."""

import numpy as np
import pytest

import tenon as tn

gguf = pytest.importorskip("gguf")
Type = gguf.GGMLQuantizationType

FORMATS = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"]


def write(path, fill, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    fill(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
def test_metadata_and_plain_tensors(tmp_path, order):
    plain = {d: np.arange(-9, 15).astype(d).reshape(2, 3, 4) for d in "bhiqefd"}
    numbers = {"uint8": 255, "int8": -3, "uint16": 65535, "int16": -300, "uint32": 2**32 - 1}
    numbers |= {"int32": -(2**31), "uint64": 2**64 - 1, "int64": -(2**62), "float32": 0.5}
    numbers |= {"float64": 0.1, "bool": True, "string": "名\0"}

    def fill(writer):
        writer.add_custom_alignment(128)
        for kind, value in numbers.items():
            getattr(writer, f"add_{kind}")(kind, value)
        writer.add_token_list(["a", "", b"\xff"])
        writer.add_token_scores([0.5, -1.0])
        writer.add_array("nested", [["x"], ["y", "z"]])
        for name, values in plain.items():
            writer.add_tensor(name, values)

    tensors, metadata = tn.load(write(tmp_path / "x", fill, endianess=order), metadata=True)
    for name, values in plain.items():
        np.testing.assert_array_equal(tensors[name], values, strict=True)
    assert repr({kind: metadata[kind] for kind in numbers}) == repr(numbers)
    assert metadata["tokenizer.ggml.tokens"] == ["a", "", "\udcff"]
    assert metadata["tokenizer.ggml.scores"].tolist() == [0.5, -1.0]
    assert metadata["nested"] == [["x"], ["y", "z"]]


@pytest.mark.parametrize("name", FORMATS)
def test_quantized_weights(tmp_path, name):
    values, size = gguf.GGML_QUANT_SIZES[Type[name]]
    blocks = np.random.default_rng(0).integers(0, 256, (2, 70, 3 * size), np.uint8)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, Type[name])
    path = write(
        tmp_path / "x", lambda writer: writer.add_tensor("w", blocks, raw_dtype=Type[name])
    )

    kept = tn.load(path)["w"]
    assert (kept.format, kept.shape) == (name, (2, 70, 3 * values))
    assert tn.TensorFile(path).info["w"] == (kept.shape, name, tn.uint8)
    np.testing.assert_array_equal(kept.blocks, blocks)
    tn.save(tmp_path / "again", {"nested": [kept]})
    for wide in (
        kept.dequantize(),
        tn.load(path, dequantize=True)["w"],
        tn.TensorFile(path, mmap=True)["w"].dequantize(),
        tn.TensorFile(path, dequantize=tn.float64)["w"].astype(tn.float32),
        tn.load(tmp_path / "again")["nested"][0].dequantize(),
        tn.compile(lambda weight: weight.dequantize())(kept),
    ):
        np.testing.assert_array_equal(wide, expected, strict=True)


def test_bf16_and_a_format_that_is_not_read(tmp_path):
    def fill(writer):
        writer.add_tensor("odd", np.zeros((2, 84), np.uint8), raw_dtype=Type.Q2_K)
        halves = gguf.quantize(np.array([[1.5, -2]], "f4"), Type.BF16)
        writer.add_tensor("fine", halves, raw_dtype=Type.BF16)

    with pytest.warns(UserWarning, match=r'"odd" \(Q2_K\)'):
        tensors = tn.load(write(tmp_path / "x", fill))
    assert (tensors["fine"].dtype, tensors["fine"].tolist()) == (tn.bfloat16, [[1.5, -2]])
    with pytest.raises(TypeError, match='"odd" has the dtype Q2_K'):
        tn.TensorFile(tmp_path / "x")["odd"]


def test_a_tensor_too_large_to_widen_is_named(tmp_path):
    tn.save(tmp_path / "x", {"w": tn.Quantized(tn.zeros((0, 18 << 56), dtype=tn.uint8), "Q4_0")})
    with pytest.raises(OverflowError, match='x: "w"'):
        tn.load(tmp_path / "x", dequantize=True)
