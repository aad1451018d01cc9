"""The `generate` example, against transformers and tokenizers: on small random models, and on the
pretrained ones that `make models` downloads."""

import json
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tenon as tn

gguf = pytest.importorskip("gguf")
torch = pytest.importorskip("torch")
tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")

ROOT = Path(__file__).parents[2]
PROGRAM = Path(tn._tenon.__file__).parents[2] / "examples" / "generate"
convert = runpy.run_path(ROOT / "bench" / "to_gguf.py")["convert"]

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="the examples are not built")

TEXT = (
    "It's 2024: I'LL pay $1,234,567.89 for   three  spaces,\ttabs\r\nand\n\n\nlines.  \n"
    "Größe, naïve cafe\u0301, İstanbul. Привет, мир! Γειά. مرحبا بالعالم ١٢٣ שלום. "
    "नमस्ते दुनिया १२. สวัสดีครับ. 你好、世界。こんにちは、カタカナ。안녕하세요 ½ Ⅷ x² "
    "😀 👨‍👩‍👧‍👦 🇯🇵👍🏽 ❤️ "
    "\ufeff\u00a0\u3000\u2028\u0085\x00\x04\x1c\x7f\u00ad ᠮᠣᠩ\u180eᠠ \u180e a\u180e's  \u180e."
    "<|endoftext|><|im_start|> <|im_end<|im_end|>" + "a" * 500 + " " * 70 + "ab" * 99
)
LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PROMPT = "It's three lines, 世界"


def run(*arguments, prompt=PROMPT, code=0):
    """The program's output and its messages."""
    prompt = prompt.encode() if isinstance(prompt, str) else prompt
    done = subprocess.run(
        [PROGRAM, *map(str, arguments)], input=prompt, capture_output=True, check=False
    )
    assert done.returncode == code, done.stderr
    return done.stdout.decode(), done.stderr.decode()


def ids_of(model, text, *options):
    return [int(line) for line in run("--ids", *options, model, prompt=text)[0].split()]


def logits_of(model, tmp_path, prompt=PROMPT):
    run("--logits", tmp_path / "logits.npy", model, prompt=prompt)
    return np.load(tmp_path / "logits.npy")


def tokenizer_in(folder):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


class Reference:
    def __init__(self, folder, prompt=PROMPT):
        self.words = tokenizer_in(folder)
        self.ids = torch.tensor([self.words.encode(prompt).ids])
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def logits(self):
        with torch.no_grad():
            return self.model(self.ids).logits[0].numpy()

    def check_greedy(self, text, count):
        seen = torch.ones_like(self.ids)
        ids = self.model.generate(
            self.ids, attention_mask=seen, do_sample=False, max_new_tokens=count
        )
        new = ids[0, self.ids.shape[1] :].tolist()
        assert len(new) == count
        assert text == self.words.decode(new, skip_special_tokens=False) + "\n"


def train_tokenizer(style):
    split = tokenizers.pre_tokenizers
    words = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=style == "llama3"))
    spell = split.ByteLevel(add_prefix_space=False, use_regex=style != "llama3")
    first = {
        "gpt2": [],
        "smollm": [split.Digits(individual_digits=True)],
        "llama3": [split.Split(tokenizers.Regex(LLAMA_3_WORDS), "isolated")],
    }[style]
    words.pre_tokenizer = split.Sequence([*first, spell])
    words.decoder = tokenizers.decoders.ByteLevel()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    alphabet = split.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=500, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    words.train_from_iterator([TEXT], trainer)
    if style == "llama3":
        words.post_processor = tokenizers.processors.TemplateProcessing(
            single="<|im_start|> $A", special_tokens=[("<|im_start|>", 1)]
        )
    return words


def small_config(name):
    shared = {"vocab_size": 500, "bos_token_id": 1, "eos_token_id": None, "initializer_range": 0.2}
    if name == "gpt2":
        return transformers.GPT2Config(n_embd=64, n_layer=2, n_head=4, n_positions=64, **shared)
    shared |= {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    shared |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    if name == "smollm":
        return transformers.LlamaConfig(rope_theta=1e5, tie_word_embeddings=True, **shared)
    scaling = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 64}
    scaling |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    return transformers.LlamaConfig(
        head_dim=32,
        attention_bias=True,
        rope_scaling=scaling if name == "llama3" else {"rope_type": "linear", "factor": 2.0},
        **shared,
    )


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Folders of small random models, by name."""
    root = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    for name in "gpt2", "smollm", "llama3", "linear":
        model = transformers.AutoModelForCausalLM.from_config(small_config(name))
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter.data += 0.2 * torch.randn_like(parameter)
        model.save_pretrained(root / name, max_shard_size="100KB" if name == "llama3" else "1GB")
        if name == "linear":
            (root / name / "model.safetensors").unlink()
            torch.save(model.state_dict(), root / name / "pytorch_model.bin")
        train_tokenizer(name.replace("linear", "llama3")).save(str(root / name / "tokenizer.json"))
    return root


def pretrained(name):
    folder = ROOT / "build" / "models" / name
    if not (folder / "model.safetensors").exists():
        pytest.skip(f"{name} is not downloaded: run `make models`")
    return folder


@pytest.mark.parametrize("name", ["gpt2", "smollm", "llama3", "linear"])
def test_small_models(small, tmp_path, name):
    """Their text is noise, and so is full of broken characters."""
    models, reference = [small / name, tmp_path / "f32.gguf"], Reference(small / name)
    convert(*models, lambda _: "F32")
    for model in models:
        assert ids_of(model, TEXT) == reference.words.encode(TEXT).ids
        np.testing.assert_allclose(logits_of(model, tmp_path), reference.logits(), atol=1e-4)
        reference.check_greedy(run("--tokens", 40, model)[0], 40)


def test_tokens_that_are_not_spelled_in_bytes_stand_for_their_text(small, tmp_path):
    """GGUF files list added tokens so. A space must not be taken for the piece that spells it."""
    path = shutil.copytree(small / "gpt2", tmp_path / "model") / "tokenizer.json"
    file, first = json.loads(path.read_bytes()), int(logits_of(path.parent, tmp_path)[-1].argmax())
    plain = [" ", "\n", "\t", "\r", "\x7f", "\xad"]
    file["model"]["vocab"] |= {text: 500 + i for i, text in enumerate(plain)}
    path.write_text(json.dumps(file))
    assert ids_of(path.parent, TEXT) == tokenizer_in(path.parent).encode(TEXT).ids

    text = next(text for text, token in file["model"]["vocab"].items() if token == first)
    file["model"]["vocab"] |= {text: 600, "▁a b": first}
    path.write_text(json.dumps(file))
    Reference(path.parent).check_greedy(written := run("--tokens", 1, path.parent)[0], 1)
    assert written == "▁a b\n"


@pytest.mark.parametrize("name", ["gpt2", "smollm"])
def test_quantized_files(small, tmp_path, name):
    def format_of(weight):
        return "Q8_0" if "attn_v" in weight or "embd" in weight else "Q4_0"

    convert(small / name, tmp_path / "q.gguf", format_of)
    reference = Reference(small / name)
    for weight, parameter in reference.model.named_parameters():
        if parameter.ndim == 2 and "wpe" not in weight:
            kind = gguf.GGMLQuantizationType[
                "Q8_0" if re.search("v_pr|wte|emb", weight) else "Q4_0"
            ]
            rows = parameter.data.T if ".c_" in weight else parameter.data
            rows[:] = torch.tensor(gguf.dequantize(gguf.quantize(rows.numpy().copy(), kind), kind))
    error = logits_of(tmp_path / "q.gguf", tmp_path) - reference.logits()
    assert np.linalg.norm(error) < 0.05 * np.linalg.norm(reference.logits())


def test_a_long_prompt_is_read_in_parts(small):
    prompt = TEXT * 4
    reference = Reference(small / "smollm", prompt)
    assert reference.ids.shape[1] > 512
    reference.check_greedy(run("--tokens", 5, small / "smollm", prompt=prompt)[0], 5)


@pytest.mark.parametrize("temperature", [0, 1])
def test_generating_records_once_and_its_memory_stays_flat(small, tmp_path, temperature):
    convert(small / "smollm", tmp_path / "q.gguf", lambda _: "Q4_0")
    report = run("--stats", "--tokens", 900, "--temperature", temperature, tmp_path / "q.gguf")[1]
    assert "recordings: 1, replays: 898, eager calls: 0" in report
    first, last = re.search(r"first step: (\d+), and the last: (\d+)", report).groups()
    assert first == last


def test_sampling(small):
    def text(*options):
        return run("--tokens", 20, *options, small / "gpt2")[0]

    drawn = text("--temperature", 1, "--seed", 1)
    assert text("--temperature", 1, "--seed", 1) == drawn != text("--temperature", 1)
    assert text("--temperature", 1, "--top-k", 1) == text() == text("--temperature", 1e-60) != drawn


def test_it_stops_at_a_stop_token_or_the_end_of_the_context(small, tmp_path):
    folder = shutil.copytree(small / "gpt2", tmp_path / "model")
    assert "context of 64 tokens" in run(folder)[1]
    first = int(logits_of(folder, tmp_path)[-1].argmax())
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [499, first]}))
    assert run(folder) == ("\n", "")


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"model_type": "t5"}, "type is t5, not gpt2 or llama"),
        ("config.json", {"num_hidden_layers": "2"}, '"num_hidden_layers" must be a positive'),
        ("config.json", {"num_hidden_layers": 3}, "layers.2.input_layernorm.weight"),
        ("config.json", {"num_key_value_heads": 1}, "split"),
        ("config.json", {"hidden_act": "gelu"}, 'only "silu" is supported'),
        ("config.json", {"rope_parameters": {"rope_type": "yarn"}}, "rope type is yarn"),
        ("config.json", {"tie_word_embeddings": False}, "lm_head.weight"),
        ("tokenizer.json", {"normalizer": {"type": "NFC"}}, "a normalizer is not supported"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Metaspace"}}, "Metaspace"),
        ("tokenizer.json", {"model": {"type": "Unigram"}}, "Unigram"),
        ("tokenizer.json", {"model": {"vocab": {"a": 0}, "merges": ["a b"]}}, "unknown tokens"),
    ],
)
def test_unsupported_settings_are_named(small, tmp_path, file, change, message):
    path = shutil.copytree(small / "smollm", tmp_path / "model") / file
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    assert message in run(path.parent, code=1)[1]


def test_misuse(small, tmp_path):
    model = small / "gpt2"
    assert "usage" in run(code=2)[1]
    assert "has no config.json" in run(tmp_path, code=1)[1]
    assert "name its folder" in run(model / "model.safetensors", code=1)[1]
    assert '--tokens: "1.5" is not a whole number' in run("--tokens", 1.5, model, code=1)[1]
    assert "no ChatML template" in run("--chat", model, code=1)[1]
    assert "takes from 1 to 64" in run(model, prompt=TEXT, code=1)[1]
    assert "it has 0 tokens" in run(model, prompt="", code=1)[1]
    for bad in b"\xe9", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xf0\x9f":
        assert "not UTF-8 at byte 3" in run(model, prompt=b"caf" + bad, code=1)[1]


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_pretrained_models(tmp_path, name):
    folder, prompt = pretrained(name), "Once upon a time, in a small village by the sea,"
    reference = Reference(folder, prompt)
    assert ids_of(folder, TEXT) == reference.words.encode(TEXT).ids
    logits = logits_of(folder, tmp_path, prompt)
    np.testing.assert_allclose(logits, reference.logits(), rtol=0, atol=1e-3)
    reference.check_greedy(run("--tokens", 50, folder, prompt=prompt)[0], 50)


def test_chat():
    folder, question = (
        pretrained("HuggingFaceTB/SmolLM2-135M-Instruct"),
        "What is France's capital?",
    )
    words = transformers.AutoTokenizer.from_pretrained(folder)
    for system, options in (
        ([], ["--chat"]),
        ([{"role": "system", "content": "Hé"}], ["--system", "Hé"]),
    ):
        turns = [*system, {"role": "user", "content": question}]
        text = words.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        assert ids_of(folder, question, *options) == words.encode(text)
    answer = run("--chat", folder, prompt=question)[0]
    assert "Paris" in answer and "<|" not in answer
