"""The `classify` example, against PyTorch and Pillow on a small random model, and on the
pretrained one that `make models` downloads."""

import json
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tenon as tn

torch = pytest.importorskip("torch")
Image = pytest.importorskip("PIL.Image")

ROOT = Path(__file__).parents[2]
PROGRAM = Path(tn._tenon.__file__).parents[2] / "examples" / "classify"
resnet18 = runpy.run_path(ROOT / "bench" / "resnet.py")["resnet18"]
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="the examples are not built")


def run(*arguments, code=0):
    done = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == code, done.stderr
    return done.stderr if code else done.stdout.splitlines()


def classify(folder, path):
    """What it prints, its input and its logits."""
    lines = run("--save", path.with_suffix(".npz"), folder, path)
    with np.load(path.with_suffix(".npz")) as saved:
        return lines, torch.tensor(saved["input"]), saved["logits"]


def picture(path, width, height, mode="RGB"):
    blobs = np.random.default_rng(0).integers(256, size=(height // 6, width // 6, 3), dtype="u1")
    Image.fromarray(blobs).resize((width, height)).convert(mode).save(path)
    return Image.open(path).convert("RGB")


def levels_apart(x, image, scaled, corner):
    """How far the input is from the image, once that has been scaled and cropped."""
    image = image.resize(scaled, Image.Resampling.BICUBIC)
    expected = np.asarray(image.crop((*corner, *np.add(corner, x.shape[-1]))))
    return np.abs((x[0].permute(1, 2, 0).numpy() * STD + MEAN) * 255 - expected).round()


@pytest.fixture
def small(tmp_path):
    torch.manual_seed(0)
    weights = {"fc.weight": torch.randn(7, 40), "fc.bias": torch.randn(7)}

    def add(conv, norm, inputs, outputs, taps):
        weights[f"{conv}.weight"] = torch.randn(outputs, inputs, taps, taps) / taps / inputs**0.5
        weights.update(
            {f"{norm}.{k}": torch.rand(outputs) + 0.5 for k in ("weight", "running_var")}
        )
        weights.update({f"{norm}.{k}": torch.randn(outputs) / 4 for k in ("bias", "running_mean")})

    add("conv1", "bn1", 3, inputs := 16, 7)
    for stage, width in enumerate([16, 24, 32, 40], 1):
        add(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", inputs, width, 1)
        for block, layer in (0, 1), (0, 2), (1, 1), (1, 2):
            at = f"layer{stage}.{block}"
            add(f"{at}.conv{layer}", f"{at}.bn{layer}", inputs, inputs := width, 3)
    tn.save(tmp_path / "model.safetensors", {k: tn.from_dlpack(v) for k, v in weights.items()})
    settings = {"input_size": [3, 64, 64], "interpolation": "bicubic", "crop_pct": 0.95}
    settings |= {"mean": MEAN.tolist(), "std": STD.tolist()}
    config = {"architecture": "resnet18", "pretrained_cfg": settings}
    (tmp_path / "config.json").write_text(json.dumps(config))
    labels = {"id2label": {str(i): f"class {i}" for i in range(7)}}
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    return weights


@pytest.mark.parametrize(
    ("size", "scaled", "corner", "mode"),
    [
        ((300, 200), (100, 67), (18, 2), "RGB"),
        ((30, 47), (67, 104), (2, 20), "L"),
        ((67, 69), (67, 69), (2, 2), "RGBA"),
    ],
)
def test_a_small_model(small, tmp_path, size, scaled, corner, mode):
    image = picture(tmp_path / "a.png", *size, mode)
    lines, x, logits = classify(tmp_path, tmp_path / "a.png")
    apart = levels_apart(x, image, scaled, corner)
    assert apart.max() <= 1
    assert apart.mean() < 0.01
    expected = resnet18(torch.nn.functional, small, x)
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)
    chances, classes = expected[0].softmax(0).topk(5)
    assert lines[1:] == [f"{100 * p:6.1f}%  class {i}" for p, i in zip(chances, classes)]


def test_mistakes_are_named(small, tmp_path):
    picture(path := tmp_path / "a.jpg", 80, 60)
    assert "usage" in run(tmp_path, code=2)
    assert "missing.jpg" in run(tmp_path, path, tmp_path / "missing.jpg", code=1)
    assert "config.json: unknown image type" in run(tmp_path, tmp_path / "config.json", code=1)
    assert "no config.json" in run(tmp_path / "missing", path, code=1)
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace("resnet18", "resnet50"))
    assert "resnet50" in run(tmp_path, path, code=1)


def test_the_pretrained_model(tmp_path):
    folder = ROOT / "build" / "models" / "timm" / "resnet18.a1_in1k"
    if not (folder / "model.safetensors").exists():
        pytest.skip("timm/resnet18.a1_in1k is not downloaded: run `make models`")
    weights = {k: torch.from_dlpack(v) for k, v in tn.load(folder / "model.safetensors").items()}
    for name, most_apart in ("a.png", 1), ("a.jpg", 4):  # JPEG's decoders may differ
        image = picture(tmp_path / name, 501, 375)
        _, x, logits = classify(folder, tmp_path / name)
        assert levels_apart(x, image, (313, 235), (44, 6)).max() <= most_apart
        expected = resnet18(torch.nn.functional, weights, x)
        np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)
