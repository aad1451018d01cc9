"""Writes the GPT-2 or Llama of a Hugging Face folder as a GGUF file, with the gguf package.

python bench/to_gguf.py FOLDER FILE [F32|F16|Q8_0|Q4_0|...]
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np

import tenon as tn

Type = gguf.GGMLQuantizationType


def add_rope(writer: gguf.GGUFWriter, rope: dict[str, Any], head: int) -> None:
    writer.add_rope_freq_base(rope["rope_theta"])
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])
    elif kind == "llama3":
        frequencies = rope["rope_theta"] ** (-np.arange(0, head, 2) / head)
        turns = frequencies * rope["original_max_position_embeddings"] / (2 * np.pi)
        bounds = rope["low_freq_factor"], rope["high_freq_factor"]
        gains = np.interp(turns, bounds, (1 / rope["factor"], 1))
        writer.add_tensor("rope_freqs.weight", (1 / gains).astype("f4"))
    elif kind != "default":
        raise SystemExit(f"the rope type {kind} is not converted")


def add_settings(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    if config["model_type"] == "gpt2":
        writer.add_block_count(config["n_layer"])
        writer.add_context_length(config["n_positions"])
        writer.add_embedding_length(config["n_embd"])
        writer.add_feed_forward_length(4 * config["n_embd"])
        writer.add_head_count(config["n_head"])
        writer.add_layer_norm_eps(config["layer_norm_epsilon"])
        return
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_rope_dimension_count(head)
    add_rope(writer, {"rope_theta": config.get("rope_theta", 10000)} | rope, head)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    file = json.loads((folder / "tokenizer.json").read_bytes())
    added = {token["id"]: token["content"] for token in file["added_tokens"]}
    tokens = {number: text for text, number in file["model"]["vocab"].items()} | added
    first = file["pre_tokenizer"].get("pretokenizers", [file["pre_tokenizer"]])[0]["type"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(
        {"ByteLevel": "gpt-2", "Digits": "smollm", "Split": "llama-bpe"}[first]
    )
    writer.add_token_list([tokens[i] for i in range(len(tokens))])
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    writer.add_token_types([kinds[i in added] for i in range(len(tokens))])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def as_gguf_has_it(name: str, values: np.ndarray, config: dict[str, Any]) -> np.ndarray:
    """Linear weights are [out, in], and the features that rotate together are neighbours."""
    if ".c_" in name:
        return values.T
    for part, heads in ("q_proj", "num_attention_heads"), ("k_proj", "num_key_value_heads"):
        if part in name:
            halves = values.reshape(config[heads], 2, -1, *values.shape[1:])
            return halves.swapaxes(1, 2).reshape(values.shape)
    return values


def convert(folder: Path, path: Path, format_of: Callable[[str], str]) -> None:
    """`format_of` takes GGUF's name of a matrix."""
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(path, config["model_type"])
    add_settings(writer, config)
    add_tokenizer(writer, folder)
    architecture = gguf.MODEL_ARCH[config["model_type"].upper()]
    names = gguf.TensorNameMap(architecture, config.get("n_layer") or config["num_hidden_layers"])
    weights = min([*folder.glob("model.safetensors*"), *folder.glob("pytorch_model.bin*")])
    for name, tensor in tn.load(weights, mmap=True).items():
        if name.endswith((".attn.bias", ".attn.masked_bias")):
            continue
        new = names.get_name(name, (".weight", ".bias"))
        values = as_gguf_has_it(name, np.asarray(tensor.astype(tn.float32)), config)
        kind = Type[format_of(new)] if values.ndim == 2 and "position" not in new else Type.F32
        writer.add_tensor(new, gguf.quantize(np.ascontiguousarray(values), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        raise SystemExit(__doc__)
    convert(Path(sys.argv[1]), Path(sys.argv[2]), lambda _: [*sys.argv, "F16"][3])
