"""One small adapter for each library, so that a workload is written once.

An adapter's functions have Tenon's names. Those that a library has under the same name and meaning
come straight from its modules; the rest are spelled out here in the library's usual idiom.
"""

import ctypes
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

LEARNING_RATE = 1e-3

Array: TypeAlias = Any  # of whichever library is timed
Function: TypeAlias = Callable[..., Any]
Parameters: TypeAlias = dict[str, Array]


class UnavailableError(Exception):
    """The library lacks something that the workload needs."""


class Adapter:
    modules: tuple[Any, ...] = ()

    def __getattr__(self, name: str) -> Any:
        for module in self.modules:
            if hasattr(module, name):
                setattr(self, name, getattr(module, name))
                return getattr(module, name)
        if name.startswith("_"):
            raise AttributeError(name)
        raise UnavailableError(f"no {name}")

    def function(self, function: Function) -> Function:
        """What to time, for a function of tensors. On a CPU it finishes before it returns."""
        return function

    def to_numpy(self, tensor: Array) -> np.ndarray:
        return np.asarray(tensor)

    def empty_cache(self) -> None:
        """Forgets the workloads before."""

    def synchronize(self) -> None:
        """Waits for the steps that have been queued."""


class Imperative(Adapter):
    """What PyTorch and Tenon have in common."""

    def __init__(self, compiled: bool) -> None:
        self.compiled = compiled

    def derivative(self, function: Function) -> Function:
        """The derivative of a function that treats each row of its argument alone."""

        def slope(x: Array) -> Array:
            x = x if x.requires_grad else x.detach().requires_grad_()
            return self.autograd.grad(self.sum(function(x)), [x], create_graph=True)[0]

        return slope

    def training_step(self, loss_of: Function, parameters: Parameters) -> Function:
        """A function from a batch to its loss, which also updates the parameters."""
        optimizer = self.adamw([value.requires_grad_() for value in parameters.values()])

        def step(*batch: Array) -> Array:
            optimizer.zero_grad()
            loss = loss_of(parameters, *batch)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step


class Tenon(Imperative):
    def __init__(self, compiled: bool) -> None:
        import tenon
        import tenon.nn.functional

        super().__init__(compiled)
        self.modules = (tenon.nn.functional, tenon)
        self.version = f"Tenon {tenon.__version__}"

    def empty_cache(self) -> None:
        self.modules[-1].empty_cache()

    def from_numpy(self, array: np.ndarray) -> Array:
        return self.asarray(array, copy=True)

    def contiguous(self, x: Array) -> Array:
        return x.contiguous()

    def adamw(self, parameters: list[Array]) -> Any:
        return self.optim.AdamW(parameters, lr=LEARNING_RATE)

    def function(self, function: Function) -> Function:
        return self.compile(function) if self.compiled else function

    def training_step(self, loss_of: Function, parameters: Parameters) -> Function:
        return self.function(super().training_step(loss_of, parameters))


class Torch(Imperative):
    def __init__(self, compiled: bool) -> None:
        import torch

        super().__init__(compiled)
        # torch.nn.functional is first for its embedding and layer_norm, but wraps some others.
        self.modules = (torch.func, torch.nn.functional, torch)
        self.tanh, self.sigmoid, self.relu = torch.tanh, torch.sigmoid, torch.relu
        self.softmax, self.cumulative_sum = torch.softmax, torch.cumsum
        self.permute_dims, self.from_numpy = torch.permute, torch.tensor
        self.contiguous = torch.Tensor.contiguous
        self.torch = torch
        blas = "MKL" if torch.backends.mkl.is_available() else "OpenBLAS"
        self.version = f"PyTorch {torch.__version__} on {blas}"

    def astype(self, x: Array, dtype: Any) -> Array:
        return x.to(dtype)

    def sort(self, x: Array, axis: int) -> Array:
        return self.torch.sort(x, dim=axis).values

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        return self.torch.index_select(x, axis, indices)

    def adamw(self, parameters: list[Array]) -> Any:
        return self.torch.optim.AdamW(parameters, lr=LEARNING_RATE, fused=True)

    def derivative(self, function: Function) -> Function:
        if not self.compiled:
            return super().derivative(function)
        # torch.compile cannot differentiate autograd.grad again, but can torch.func.grad.
        return self.torch.func.grad(lambda x: function(x).sum())

    def function(self, function: Function) -> Function:
        if not self.compiled:
            return function
        # In conda-forge's builds its kernels cannot find SLEEF, so its probe for vector
        # instructions fails, and it would write scalar code.
        for sleef in Path(sys.prefix).glob("lib/libsleef.so"):
            ctypes.CDLL(str(sleef), ctypes.RTLD_GLOBAL)
            importlib.import_module("torch._inductor.config").cpp.vec_isa_ok = True
        self.torch.compiler.reset()
        return self.torch.compile(lambda *arguments: function(*arguments), dynamic=False)

    def training_step(self, loss_of: Function, parameters: Parameters) -> Function:
        return super().training_step(self.function(loss_of), parameters)


class Formulas(Adapter):
    """What NumPy and JAX have in common: the layers that neither has."""

    def layer_norm(self, x: Array, shape: tuple[int, ...], weight: Array, bias: Array) -> Array:
        centered = x - x.mean(-1, keepdims=True)
        scale = 1 / self.sqrt((centered * centered).mean(-1, keepdims=True) + 1e-5)
        return centered * scale * weight + bias

    def scaled_dot_product_attention(self, q: Array, k: Array, v: Array, is_causal: bool) -> Array:
        scores = (q * q.shape[-1] ** -0.5) @ k.mT
        if is_causal:
            scores = self.where(self.tri(q.shape[-2], dtype=bool), scores, -np.inf)
        return self.softmax(scores, axis=-1) @ v


class NumPy(Formulas):
    modules = (np,)
    version = f"NumPy {np.__version__}"
    from_numpy = staticmethod(np.array)
    contiguous = staticmethod(np.ascontiguousarray)

    def relu(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def softmax(self, x: Array, axis: int) -> Array:
        result = x - x.max(axis, keepdims=True)
        np.exp(result, out=result)
        result /= result.sum(axis, keepdims=True)
        return result

    def einsum(self, equation: str, *operands: Array) -> Array:
        """By default NumPy allows no partial result larger than an operand, and takes minutes."""
        return np.einsum(equation, *operands, optimize=("optimal", 2**40))


class Jax(Formulas):
    def __init__(self) -> None:
        import jax

        jax.config.update("jax_enable_x64", True)
        self.modules = (jax.numpy, jax.nn, jax)
        self.jax, self.from_numpy = jax, jax.numpy.array
        self.version = f"JAX {jax.__version__}"

    def contiguous(self, x: Array) -> Array:
        return x

    def linear(self, x: Array, weight: Array, bias: Array = None) -> Array:
        return x @ weight.T if bias is None else x @ weight.T + bias

    def embedding(self, indices: Array, table: Array) -> Array:
        return table[indices]

    def gelu(self, x: Array, approximate: str) -> Array:
        return self.jax.nn.gelu(x, approximate=approximate == "tanh")

    def conv2d(
        self, x: Array, weight: Array, bias: Array = None, *, padding: int, groups: int = 1
    ) -> Array:
        result = self.lax.conv_general_dilated(
            x, weight, (1, 1), [(padding, padding)] * 2, feature_group_count=groups
        )
        return result if bias is None else result + bias[:, None, None]

    def max_pool2d(self, x: Array, size: int) -> Array:
        window = (1, 1, size, size)
        return self.lax.reduce_window(x, -np.inf, self.lax.max, window, window, "VALID")

    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        return -self.take_along_axis(self.log_softmax(logits), labels[:, None], axis=1).mean()

    def derivative(self, function: Function) -> Function:
        return self.grad(lambda x: function(x).sum())

    def function(self, function: Function) -> Function:
        compiled, finish = self.jit(lambda *a: function(*a)), self.block_until_ready
        return lambda *arguments: finish(compiled(*arguments))

    def training_step(self, loss_of: Function, parameters: Parameters) -> Function:
        tree_map = self.jax.tree.map

        def adamw(state: Any, *batch: Array) -> tuple[Any, Array]:
            p, mean, square, count = state
            loss, gradient = self.value_and_grad(loss_of)(p, *batch)
            count += 1
            mean = tree_map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
            square = tree_map(lambda s, g: 0.999 * s + 0.001 * g * g, square, gradient)
            rate, scale = LEARNING_RATE / (1 - 0.9**count), (1 - 0.999**count) ** -0.5

            def update(w: Array, m: Array, s: Array) -> Array:
                return w * (1 - LEARNING_RATE * 0.01) - rate * m / (self.sqrt(s) * scale + 1e-8)

            return (tree_map(update, p, mean, square), mean, square, count), loss

        compiled = self.jit(adamw, donate_argnums=0)
        moments = [tree_map(self.zeros_like, parameters) for _ in range(2)]
        state = (parameters, *moments, self.zeros((), "float32"))

        def step(*batch: Array) -> Array:
            nonlocal state
            state, loss = compiled(state, *batch)
            self.results = (state[-1], loss)
            self.end_step()
            return loss

        return step

    def synchronize(self) -> None:
        for result in self.results:
            result.block_until_ready()

    def end_step(self) -> None:
        self.synchronize()


ADAPTERS: dict[str, Callable[[], Adapter]] = {
    "tenon": lambda: Tenon(compiled=False),
    "tenon-compiled": lambda: Tenon(compiled=True),
    "torch": lambda: Torch(compiled=False),
    "torch-compiled": lambda: Torch(compiled=True),
    "jax": Jax,
    "numpy": NumPy,
}
