"""Times the ops that memory bounds on a CUDA device, in Tenon or, given `torch`, in PyTorch."""

import importlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from meters import queued_seconds

NAME = sys.argv[1] if len(sys.argv) > 1 else "tenon"
lib = importlib.import_module(NAME)
F = importlib.import_module(NAME + ".nn.functional")
wait = partial((lib.cuda if NAME == "torch" else lib).synchronize, "cuda")
CALLS = 20


def normal(*shape: int, dtype: Any = lib.float32) -> Any:
    return lib.randn(shape, dtype=dtype, device="cuda")


def size(x: Any) -> int:
    return x.numel() * (2 if x.dtype == lib.bfloat16 else 4)


def backward(function: Callable[..., Any], *inputs: Any) -> Callable[[], object]:
    leaves = [x.detach().requires_grad_() for x in inputs]
    y = function(*leaves)
    seed = lib.ones_like(y)
    return lambda: lib.autograd.grad([y], leaves, [seed], retain_graph=True)


def workloads() -> Iterator[tuple[str, int, Callable[[], object]]]:
    """Each is a name, the bytes that it reads and writes, and a call."""
    x, z, odd = normal(8192, 8192), normal(8192, 8192), normal(8191, 8191)
    yield "add", 3 * size(x), lambda: x + z
    yield "add a transpose", 3 * size(x), lambda: x + z.T
    yield "softmax 1024", 2 * size(x), lambda: lib.softmax(x.reshape((-1, 1024)), -1)
    yield "softmax 65536", 2 * size(x), lambda: lib.softmax(x.reshape((-1, 65536)), -1)
    yield "sum", size(x), x.sum
    yield "row sums", size(x), lambda: x.sum(1)
    yield "column sums", size(x), lambda: x.sum(0)
    yield "odd column sums", size(odd), lambda: odd.sum(0)
    yield "row argmax", size(x), lambda: x.argmax(1)

    half = normal(8192, 8192, dtype=lib.bfloat16)
    yield "gelu", 2 * size(half), lambda: F.gelu(half)
    yield "gelu_tanh", 2 * size(half), lambda: F.gelu(half, approximate="tanh")

    logits = normal(4096, 50257, dtype=lib.bfloat16)
    labels = lib.randint(0, 50257, (4096,), device="cuda")
    yield "cross-entropy", size(logits), lambda: F.cross_entropy(logits, labels)
    yield "its gradient", 2 * size(logits), backward(lambda x: F.cross_entropy(x, labels), logits)

    def norm(x: Any, weight: Any, bias: Any) -> Any:
        return F.layer_norm(x, (768,), weight, bias)

    operands = [normal(*shape, dtype=lib.bfloat16) for shape in ((65536, 768), (768,), (768,))]
    yield "layer norm", 2 * size(operands[0]), lambda: norm(*operands)
    yield "its gradients", 5 * size(operands[0]), backward(norm, *operands)

    x.requires_grad_().grad = z
    optimizer = lib.optim.AdamW([x], **({"fused": True} if NAME == "torch" else {}))
    yield "AdamW", 7 * size(x), optimizer.step


if __name__ == "__main__":
    for name, traffic, call in workloads():
        call()
        best = min(queued_seconds(call, wait, CALLS) for _ in range(2))
        print(f"{name:18}{best * 1e6:8.0f} us{traffic / best / 1e12:7.2f} TB/s", flush=True)
