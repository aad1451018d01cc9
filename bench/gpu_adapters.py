"""The adapters of adapters.py, as each library is used at its best on a GPU.

A step only queues its work; `synchronize` waits for it. `peak` is the most bytes that tensors have
held on the device.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from adapters import LEARNING_RATE, Adapter, Array, Function, Jax, Parameters, Tenon, Torch

STEPS_BEFORE_CAPTURE = 2


class TenonOnGpu(Tenon):
    def __init__(self, device: str, compiled: bool) -> None:
        super().__init__(compiled)
        self.device, self.tenon = device, self.modules[-1]

    def from_numpy(self, array: np.ndarray) -> Array:
        return self.asarray(array).to(self.device)

    def to_numpy(self, tensor: Array) -> np.ndarray:
        return np.asarray(tensor.to("cpu"))

    def synchronize(self) -> None:
        self.tenon.synchronize(self.device)

    def peak(self) -> int:
        return self.tenon.memory_stats(self.device)["peak_bytes"]


class TorchOnGpu(Torch):
    def __init__(self, device: str, compiled: bool) -> None:
        super().__init__(compiled)
        import torch
        from torch.nn.attention import SDPBackend as Kernel
        from torch.nn.attention import sdpa_kernel

        self.device, self.version = device, f"PyTorch {torch.__version__}"
        self.from_numpy = partial(torch.tensor, device=device)
        torch.cuda.set_device(torch.device(device).index or 0)
        # The default stream cannot be captured.
        torch.cuda.set_stream(torch.cuda.Stream())
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        warnings.filterwarnings("ignore", "TensorFloat32 tensor cores|Warning: Profiler clears")
        # From Hopper on, cuDNN's attention is the fastest, and not every version prefers it.
        if torch.cuda.get_device_capability() >= (9, 0):
            order = [Kernel.CUDNN_ATTENTION, Kernel.FLASH_ATTENTION, Kernel.EFFICIENT_ATTENTION]
            self.priority = sdpa_kernel([*order, Kernel.MATH], set_priority=True)
            self.priority.__enter__()

    def synchronize(self) -> None:
        self.torch.cuda.synchronize()

    def peak(self) -> int:
        return self.torch.cuda.max_memory_allocated()

    def to_numpy(self, tensor: Array) -> np.ndarray:
        return tensor.cpu().numpy()

    def adamw(self, parameters: list[Array]) -> Any:
        adamw = self.torch.optim.AdamW
        return adamw(parameters, lr=LEARNING_RATE, fused=True, capturable=self.compiled)

    def training_step(self, loss_of: Function, parameters: Parameters) -> Function:
        step = super().training_step(loss_of, parameters)
        return self.as_graph(step) if self.compiled else step

    def note_graph_breaks(self) -> None:
        """A break would slow torch.compile unseen."""
        from torch._dynamo.utils import counters

        if breaks := counters["graph_break"].total():
            self.version += f", SLOWED BY {breaks} GRAPH BREAKS"

    def as_graph(self, step: Function) -> Function:
        """The whole step as one CUDA graph, which reads the batch that it was captured on."""
        cuda = self.torch.cuda
        graph, calls, loss = cuda.CUDAGraph(), 0, None

        def replay(*batch: Array) -> Array:
            nonlocal calls, loss
            calls += 1
            if calls <= STEPS_BEFORE_CAPTURE:
                return step(*batch)
            if loss is None:
                self.note_graph_breaks()
                with cuda.graph(graph, stream=cuda.current_stream()):
                    loss = step(*batch)
            graph.replay()
            return loss

        return replay


class JaxOnGpu(Jax):
    def __init__(self, device: str) -> None:
        super().__init__()
        self.device, config = device, self.jax.config
        self.card = self.jax.devices("cuda")[int(device.partition(":")[2] or 0)]
        config.update("jax_default_device", self.card)
        config.update("jax_enable_x64", False)
        config.update("jax_default_matmul_precision", "highest")  # no TF32

    def end_step(self) -> None:
        pass

    def peak(self) -> int:
        return self.card.memory_stats()["peak_bytes_in_use"]

    def linear(self, x: Array, weight: Array, bias: Array = None) -> Array:
        # In bf16 "highest" gives the same result, but keeps XLA from some of its kernels.
        with self.jax.default_matmul_precision("highest" if x.dtype == "float32" else "default"):
            return super().linear(x, weight, bias)

    def layer_norm(self, x: Array, shape: tuple[int, ...], weight: Array, bias: Array) -> Array:
        return super().layer_norm(x.astype("float32"), shape, weight, bias).astype(x.dtype)

    def scaled_dot_product_attention(self, q: Array, k: Array, v: Array, is_causal: bool) -> Array:
        fused = q.dtype != "float32" and q.shape[-1] % 8 == 0
        mixed = self.dot_product_attention(
            *(x.swapaxes(1, 2) for x in (q, k, v)),
            is_causal=is_causal,
            implementation="cudnn" if fused else "xla",
        )
        return mixed.swapaxes(1, 2)

    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        # The gradient of a selection fuses, where that of an index is a scatter into zeros.
        chosen = self.where(self.arange(logits.shape[1]) == labels[:, None], logits, 0).sum(1)
        return (self.logsumexp(logits, axis=1) - chosen).mean()


GPU_ADAPTERS: dict[str, Callable[[str], Adapter]] = {
    "tenon": partial(TenonOnGpu, compiled=False),
    "tenon-compiled": partial(TenonOnGpu, compiled=True),
    "torch": partial(TorchOnGpu, compiled=False),
    "torch-compiled": partial(TorchOnGpu, compiled=True),
    "jax": JaxOnGpu,
}
