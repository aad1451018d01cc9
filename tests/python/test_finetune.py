"""The `finetune` example, on a small random GPT-2."""

import re
import signal
import subprocess

import numpy as np
import pytest

import tenon as tn
from test_models import PROGRAM as GENERATE
from test_models import logits_of, small_config, tokenizer_in, torch, train_tokenizer, transformers

PROGRAM = GENERATE.with_name("finetune")
TEXT = "It's three lines, and then four.\n"

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="the examples are not built")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(small_config("gpt2")).save_pretrained(folder)
    train_tokenizer("gpt2").save(str(folder / "tokenizer.json"))
    (folder / "once.txt").write_text(TEXT)
    (folder / "often.txt").write_text(TEXT * 20)
    return folder


def command(model, output, text="often.txt", **options):
    options = {"length": 8, "rate": 0.01, "steps": 60} | options
    return [PROGRAM, *(f"--{k}={v}" for k, v in options.items()), model, model / text, output]


def run(*arguments, code=0, **options):
    done = subprocess.run(
        command(*arguments, **options), capture_output=True, text=True, check=False
    )
    assert done.returncode == code, done.stderr
    return done.stderr if code else done.stdout


def losses_in(output):
    return np.asarray(tn.load(output / "run.safetensors")["losses"])


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder).eval()


def test_the_losses_are_pytorchs(model, tmp_path):
    """The text has just one passage, so nothing is left to chance."""
    ids, steps = torch.tensor([tokenizer_in(model).encode(TEXT).ids]), 12
    run(model, tmp_path, "once.txt", length=ids.shape[1] - 1, steps=steps, rate=1e-3)
    net, expected = load(model), []
    optimizer = torch.optim.AdamW(net.parameters())
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 1e-3 * min((step + 1) / 2, 1) * (1 - step / steps)
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(net(ids).logits[0, :-1], ids[0, 1:])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 1)
        optimizer.step()
        expected.append(loss.item())
    np.testing.assert_allclose(losses_in(tmp_path), expected, atol=1e-4)
    for logits in logits_of(tmp_path, tmp_path, TEXT), load(tmp_path)(ids).logits[0].detach():
        np.testing.assert_allclose(logits, net(ids).logits[0].detach(), atol=1e-3)


def test_lora_learns_and_is_merged(model, tmp_path):
    ids = torch.tensor([tokenizer_in(model).encode(TEXT).ids])
    options = {"length": ids.shape[1] - 1, "lora": 2}
    run(model, tmp_path, "once.txt", **options)
    losses, before, after = losses_in(tmp_path), load(model), load(tmp_path)
    assert losses[0] == pytest.approx(before(ids, labels=ids).loss.item(), abs=1e-4)
    assert losses[-1] == pytest.approx(after(ids, labels=ids).loss.item(), abs=0.01)
    assert losses[-1] < losses[0] / 2
    for (name, old), new in zip(before.named_parameters(), after.parameters(), strict=True):
        if re.search(r"\.c_\w+\.weight", name):
            assert torch.linalg.matrix_rank(new - old, atol=1e-4) == 2
        else:
            assert torch.equal(old, new)
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("lora", "stop"), [(0, signal.SIGINT), (4, signal.SIGTERM)])
def test_a_stopped_run_resumes_bit_for_bit(model, tmp_path, lora, stop):
    """The pipe holds fewer lines than there are steps, so the run cannot end before the signal."""
    options = {"lora": lora, "steps": 300, "batch": 2}
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    run(model, whole, **options)
    pipes = {"stdout": subprocess.PIPE, "bufsize": 0, "pipesize": 4096}
    with subprocess.Popen(command(model, parts, **options), **pipes) as process:
        assert process.stdout.readline().startswith(b"step 1 of 300")
        process.send_signal(stop)
        assert b"the same command resumes" in process.stdout.read()
    assert process.returncode == 128 + stop
    assert not (parts / "model.safetensors").exists()
    done = len(losses_in(parts))
    assert run(model, parts, **options).startswith(f"resuming after step {done}\nstep {done + 1} ")
    for name in "model.safetensors", "run.safetensors", "loss.png":
        assert (parts / name).read_bytes() == (whole / name).read_bytes()


def test_mistakes_are_named_and_lose_nothing(model, tmp_path):
    assert "already holds a model" in run(model, model, code=1)
    assert "missing.txt" in run(model, tmp_path, "missing.txt", code=1)
    assert "not a text file" in run(model, tmp_path, "model.safetensors", code=1)
    assert "the model's 64 tokens" in run(model, tmp_path, length=65, code=1)
    assert '--steps cannot be "0"' in run(model, tmp_path, steps=0, code=1)
    assert "try a lower --rate" in run(model, tmp_path, rate=1e15, code=1)
    run(model, tmp_path, steps=1)
    saved = (tmp_path / "run.safetensors").read_bytes()
    assert "has --steps 1, not 2" in run(model, tmp_path, steps=2, code=1)
    assert "another text" in run(model, tmp_path, "once.txt", steps=1, code=1)
    assert "another model" in run(tmp_path, tmp_path, model / "often.txt", steps=1, code=1)
    assert (tmp_path / "run.safetensors").read_bytes() == saved
