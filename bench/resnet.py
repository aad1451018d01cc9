"""Times ResNet-18 on one image in Tenon, PyTorch and ONNX Runtime, each in a process of its own.

All warm up first. They then take turns, so that a slow spell of the machine touches them alike.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file


def resnet18(F: Any, w: dict[str, Any], x: Any) -> Any:
    """The network, on the `functional` module of either library."""

    def conv_norm(x: Any, conv: str, norm: str, stride: int) -> Any:
        kernel = w[f"{conv}.weight"]
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        kinds = "running_mean", "running_var", "weight", "bias"
        return F.batch_norm(x, *(w[f"{norm}.{kind}"] for kind in kinds))

    x = F.max_pool2d(F.relu(conv_norm(x, "conv1", "bn1", 2)), 3, 2, 1)
    for stage in range(1, 5):
        for block in range(2):
            at, halves = f"layer{stage}.{block}.", stage > 1 and block == 0
            y = F.relu(conv_norm(x, at + "conv1", at + "bn1", 1 + halves))
            y = conv_norm(y, at + "conv2", at + "bn2", 1)
            if halves:
                x = conv_norm(x, at + "downsample.0", at + "downsample.1", 2)
            x = F.relu(x + y)
    return F.linear(x.mean(axis=(2, 3)), w["fc.weight"], w["fc.bias"])


def tenon(weights: dict[str, Any], image: np.ndarray, threads: int, mode: str) -> Callable[[], Any]:
    import tenon as tn

    tn.set_num_threads(threads)
    w, x = {name: tn.asarray(v, copy=True) for name, v in weights.items()}, tn.asarray(image)

    def net(x: Any) -> Any:
        return resnet18(tn.nn.functional, w, x)

    call = tn.compile(net) if mode == "compiled" else net
    return lambda: call(x)


def torch_module(weights: dict[str, Any]) -> Any:
    import torch

    class Net(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            for name, values in weights.items():
                self.register_buffer(name.replace(".", "_"), torch.tensor(values))

        def forward(self, x: Any) -> Any:
            w = {name: getattr(self, name.replace(".", "_")) for name in weights}
            return resnet18(torch.nn.functional, w, x)

    torch.set_grad_enabled(False)
    return Net().eval()


def pytorch(
    weights: dict[str, Any], image: np.ndarray, threads: int, mode: str
) -> Callable[[], Any]:
    """Freezing folds the batch norms, and packs the weights for oneDNN."""
    import torch

    torch.set_num_threads(threads)
    net = torch_module(weights).to(memory_format=torch.channels_last)
    x = torch.tensor(image).contiguous(memory_format=torch.channels_last)
    if mode == "frozen":
        net = torch.jit.optimize_for_inference(torch.jit.trace(net, x))
    elif mode == "compiled":
        net = torch.compile(net, options={"freezing": True})
    return lambda: net(x)


def onnxruntime(
    weights: dict[str, Any], image: np.ndarray, threads: int, mode: str
) -> Callable[[], Any]:
    import onnxruntime as ort
    import torch

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        example = (torch.tensor(image),)
        torch.onnx.export(
            torch_module(weights), example, file.name, input_names=["x"], dynamo=False
        )
        session = ort.InferenceSession(file.name, options)
    return lambda: session.run(None, {"x": image})[0]


LIBRARIES = {"tenon": tenon, "pytorch": pytorch, "onnxruntime": onnxruntime}
CASES = ["tenon:compiled", "tenon:eager", "pytorch:eager", "pytorch:frozen", "pytorch:compiled"]
CASES += ["onnxruntime:optimized"]


def work(args: argparse.Namespace) -> None:
    """Prints the logits, and then for each line that it reads, a median time."""
    library, mode = args.worker.split(":")
    image = np.random.default_rng(0).standard_normal((1, 3, args.size, args.size), np.float32)
    weights = load_file(args.folder / "model.safetensors")
    call = LIBRARIES[library](weights, image, args.threads, mode)
    for _ in range(3):
        logits = np.asarray(call())
    print(*logits.ravel(), flush=True)
    for _ in sys.stdin:
        times = []
        for _ in range(15):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        time.sleep(0.1)  # until its threads have stopped spinning
        print(statistics.median(times), flush=True)


def compare(args: argparse.Namespace) -> None:
    paths = [str(args.build.resolve() / "python"), os.environ.get("PYTHONPATH", "")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    times: dict[str, list[float]] = {case: [] for case in args.cases}
    with ExitStack() as stack:
        workers: dict[str, Any] = {}
        for case in args.cases:
            command = [sys.executable, "-W", "ignore", *sys.argv, "--worker", case]
            workers[case] = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))
        logits = {c: np.array(w.stdout.readline().split(), float) for c, w in workers.items()}
        for case, values in logits.items():
            if not values.size or np.abs(values - logits[args.cases[0]]).max() > 1e-3:
                sys.exit(f"{case} failed, or its logits differ from those of {args.cases[0]}")
        for _ in range(args.rounds):
            for case, worker in workers.items():
                print(file=worker.stdin, flush=True)
                times[case].append(float(worker.stdout.readline()))
    medians = {case: statistics.median(each) for case, each in times.items()}
    best = min((t for case, t in medians.items() if not case.startswith("tenon")), default=np.nan)
    print(f"one {args.size} x {args.size} image, {args.threads} threads")
    for case, seconds in medians.items():
        print(f"{case:24}{seconds * 1e3:7.2f} ms{best / seconds:7.2f}x the fastest peer")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of timm/resnet18.a1_in1k")
    parser.add_argument("--build", type=Path, default=Path("build/release"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--size", type=int, default=224, help="the image's side")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cases", type=lambda text: text.split(","), default=CASES)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    (work if arguments.worker else compare)(arguments)
