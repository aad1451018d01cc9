"""The benchmark's workloads: their sizes, inputs, arithmetic, and what they compute.

Each is a function from `n` to a Case, where `n(size)` is that size, or one redrawn within 40%.
"""

import operator
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from math import log2, prod
from typing import TypeAlias

import models
from adapters import Adapter, Array, Function, Parameters
from inputs import Input, integers, normal

Shape: TypeAlias = tuple[int, ...]
Inputs: TypeAlias = dict[str, Input]
Redraw: TypeAlias = Callable[[int], int]
# From an adapter to the function to time, which takes the parameters, if any, and the inputs.
Build: TypeAlias = Callable[[Adapter], Function]


@dataclass
class Case:
    build: Build
    inputs: list[Input]
    parameters: Inputs = field(default_factory=dict)
    # The least arithmetic, in f32 operations: one in f64 counts twice.
    flops: int = 0
    # The least memory traffic; by default, that of reading the inputs and writing the result once.
    traffic: int | None = None
    # Sizes that the C program cannot tell from the shapes.
    settings: dict[str, int] = field(default_factory=dict)


Workload: TypeAlias = Callable[[Redraw], Case]


def over(function: Function, **settings: int) -> Build:
    """The `build` of a function whose first argument is the adapter."""
    return lambda lib: partial(function, lib, **settings)


def call(name: str, **options: object) -> Build:
    """The `build` of one function of the library, with nothing between it and the timer."""
    return lambda lib: partial(getattr(lib, name), **options) if options else getattr(lib, name)


def infix(function: Function) -> Build:
    return lambda lib: function


# Training steps


def layer(name: str | int, outputs: int, *inputs: int) -> Inputs:
    weight = normal(outputs, *inputs, scale=prod(inputs) ** -0.5)
    return {f"{name}.weight": weight, f"{name}.bias": normal(outputs, scale=0.01)}


def stack(*sizes: int) -> Inputs:
    layers = (layer(i, outputs, inputs) for i, (inputs, outputs) in enumerate(pairwise(sizes)))
    return {name: value for parameters in layers for name, value in parameters.items()}


def weights(parameters: Inputs) -> int:
    return sum(value.count for name, value in parameters.items() if name.endswith("weight"))


def step(
    loss: Function, inputs: list[Input], parameters: Inputs, flops: int, **settings: int
) -> Case:
    """AdamW reads and writes each weight and its two moments."""
    traffic = 6 * sum(value.bytes for value in parameters.values())
    return Case(over(loss, **settings), inputs, parameters, flops, traffic, settings)


def mlp(n: Redraw, batch: int = 64) -> Case:
    batch, pixels, classes = n(batch), n(784), n(10)
    p = stack(pixels, n(256), n(128), classes)
    flops = batch * (6 * weights(p) - 2 * p["0.weight"].count)
    return step(models.mlp_loss, [normal(batch, pixels), integers(batch, below=classes)], p, flops)


def cnn(n: Redraw, batch: int = 64) -> Case:
    batch, side, first, second, classes = n(batch), n(28), n(32), n(64), n(10)
    head = stack(second * (side // 4) ** 2, n(128), classes)
    p = layer("conv0", first, 1, 3, 3) | layer("conv1", second, first, 3, 3) | head
    convolutions = 4 * side**2 * 9 * first + 6 * (side // 2) ** 2 * 9 * first * second
    inputs = [normal(batch, 1, side, side), integers(batch, below=classes)]
    return step(models.cnn_loss, inputs, p, batch * (convolutions + 6 * weights(head)))


def gpt(
    layers: int,
    heads: int,
    head_size: int,
    vocabulary: int,
    batch: int,
    tokens: int,
    context: int,
    **settings: int,
) -> Case:
    width = heads * head_size

    def norm(name: str) -> Inputs:
        return {f"{name}.weight": normal(width, scale=0.01, mean=1), f"{name}.bias": small(width)}

    small = partial(normal, scale=0.02)
    p = {"tokens": small(vocabulary, width), "positions": small(context, width)} | norm("norm")
    for i in range(layers):
        p |= norm(f"{i}.norm0") | layer(f"{i}.qkv", 3 * width, width)
        p |= layer(f"{i}.mix", width, width) | norm(f"{i}.norm1")
        p |= layer(f"{i}.up", 4 * width, width) | layer(f"{i}.down", width, 4 * width)
    inputs = [integers(batch, tokens, below=vocabulary), integers(batch * tokens, below=vocabulary)]
    flops = 6 * batch * tokens * width * (layers * (12 * width + tokens) + vocabulary)
    return step(models.gpt_loss, inputs, p, flops, layers=layers, heads=heads, **settings)


def chargpt(n: Redraw, batch: int = 12) -> Case:
    tokens = n(64)
    return gpt(n(4), n(4), n(32), n(65), n(batch), tokens, context=tokens)


def gpt2(n: Redraw) -> Case:
    return gpt(n(12), n(12), n(64), n(50257), n(4), n(64), context=n(1024))


def gpt2_in_bf16(n: Redraw) -> Case:
    tokens = n(1024)
    return gpt(n(12), n(12), n(64), n(50257), n(8), tokens, context=tokens, bf16=1)


def lstm(n: Redraw, batch: int = 32) -> Case:
    steps, batch, features, hidden = n(32), n(batch), n(16), n(64)
    p = layer("input", 4 * hidden, features) | layer("state", 4 * hidden, hidden)
    p |= layer("output", 1, hidden)
    state = normal(batch, hidden, scale=0.1)
    inputs = [normal(steps, batch, features), state, state, normal(batch, 1)]
    return step(
        models.lstm_loss, inputs, p, steps * batch * 4 * hidden * (4 * features + 6 * hidden)
    )


def pinn(n: Redraw, points: int = 1024) -> Case:
    points, p = n(points), stack(1, n(32), n(32), n(32), 1)
    # A value and two derivatives go through each layer.
    return step(models.pinn_loss, [normal(points, 1)] * 2, p, 3 * 6 * points * weights(p))


# Transforms of the mlp model


def per_sample_gradients(n: Redraw) -> Case:
    def gradients(lib: Adapter, p: Parameters, x: Array, labels: Array) -> Parameters:
        def loss(p: Parameters, x: Array, label: Array) -> Array:
            return models.mlp_loss(lib, p, x[None], label[None])

        return lib.vmap(lib.grad(loss), (None, 0, 0))(p, x, labels)

    model = mlp(n)
    return Case(over(gradients), model.inputs, model.parameters, model.flops)


def hessian_vector_product(n: Redraw) -> Case:
    def product(lib: Adapter, p: Parameters, x: Array, labels: Array, *vector: Array) -> Parameters:
        gradient = lib.grad(lambda p: models.mlp_loss(lib, p, x, labels))
        return lib.jvp(gradient, (p,), (dict(zip(model.parameters, vector)),))[1]

    model = mlp(n)
    inputs = [*model.inputs, *model.parameters.values()]
    # The first layer takes three products, as the pixels have no tangent, and the others seven.
    p, batch = model.parameters, model.inputs[0].shape[0]
    return Case(over(product), inputs, p, 2 * batch * (7 * weights(p) - 4 * p["0.weight"].count))


def jacobian(n: Redraw) -> Case:
    """Of each sample's logits, by its pixels."""

    def jacobians(lib: Adapter, p: Parameters, x: Array) -> Array:
        return lib.vmap(lib.jacrev(partial(models.mlp, lib, p)))(x)

    model = mlp(n)
    x, p = model.inputs[0], model.parameters
    return Case(over(jacobians), [x], p, 2 * x.shape[0] * weights(p) * (1 + p["2.bias"].count))


# Single ops


def op(build: Build, *shapes: Shape) -> Workload:
    """An op on f32 inputs. Sizes that are equal in `shapes` stay equal when they are redrawn."""

    def case(n: Redraw) -> Case:
        drawn = {size: n(size) for size in sorted({size for shape in shapes for size in shape})}
        return Case(build, [normal(*(drawn[size] for size in shape)) for shape in shapes])

    return case


def ten_ops(lib: Adapter, x: Array, y: Array) -> Array:
    t = lib.relu((x * y + x) * 0.5 - y)
    return lib.sqrt(t * t + 1.0) * x - y


def permute(lib: Adapter, x: Array) -> Array:
    return lib.contiguous(lib.permute_dims(x, (2, 0, 3, 1)))


def take_rows(n: Redraw) -> Case:
    rows, width, taken = n(50000), n(256), n(16384)
    inputs = [normal(rows, width), integers(taken, below=rows)]
    return Case(call("take", axis=0), inputs, traffic=2 * 4 * taken * width)


def layer_norm(lib: Adapter, x: Array, weight: Array, bias: Array) -> Array:
    return lib.layer_norm(x, (x.shape[-1],), weight, bias)


def attention(n: Redraw) -> Case:
    x = normal(1, n(12), n(1024), n(64))
    build = call("scaled_dot_product_attention", is_causal=True)
    return Case(build, [x] * 3, flops=2 * x.count * x.shape[2])


def conv(n: Redraw) -> Case:
    x = normal(n(8), n(64), n(56), n(56))
    weight = normal(n(64), x.shape[1], 3, 3)
    return Case(call("conv2d", padding=1), [x, weight], flops=18 * x.count * weight.shape[0])


def depthwise_conv(n: Redraw) -> Case:
    x = normal(n(8), n(96), n(56), n(56))
    build = call("conv2d", padding=1, groups=x.shape[1])
    return Case(build, [x, normal(x.shape[1], 1, 3, 3)], flops=18 * x.count)


def backward(function: Function, *shapes: Shape) -> Workload:
    """Forward and backward, from a seed in the result's shape, which is the last of `shapes`."""

    def gradient(lib: Adapter, x: Array, *rest: Array) -> Array:
        x = x.detach().requires_grad_()
        return lib.autograd.grad(function(lib, x, *rest[:-1]), [x], rest[-1:])[0]

    return op(over(gradient), *shapes)


def resizing(resize: Function, shape: Shape, side: int) -> Workload:
    """With the channels last. A vector carries the new side, so that it is redrawn too."""

    def function(lib: Adapter, x: Array, like: Array) -> Array:
        return lib.permute_dims(
            resize(lib, lib.permute_dims(x, (0, 3, 1, 2)), like.shape[0]), (0, 2, 3, 1)
        )

    return backward(function, shape, (side,), (shape[0], side, side, shape[3]))


def lstm_layer(n: Redraw) -> Case:
    """The gradients of nn.LSTM's input and weights."""
    steps, batch, features, units = n(50), n(32), n(64), n(128)
    shapes = {"weight_ih": [features], "weight_hh": [units], "bias_ih": [], "bias_hh": []}
    p = {f"{k}_l0": normal(4 * units, *rest, scale=units**-0.5) for k, rest in shapes.items()}

    def build(lib: Adapter) -> Function:
        layer = lib.nn.LSTM(features, units)
        loaded: list[object] = []

        def gradients(p: Parameters, x: Array, seed: Array) -> Parameters:
            if not loaded:
                loaded.append(layer.load_state_dict(p))
            leaves = {"x": x.detach().requires_grad_(), **dict(layer.named_parameters())}
            y = layer(leaves["x"])[0]
            return dict(zip(leaves, lib.autograd.grad(y, list(leaves.values()), [seed])))

        return gradients

    inputs = [normal(steps, batch, features), normal(steps, batch, units)]
    return Case(build, inputs, p, 6 * steps * batch * 4 * units * (features + units))


def matmul(size: int, *batch: int, dtype: str = "float32") -> Workload:
    def case(n: Redraw) -> Case:
        outer, rows, inner, columns = [n(b) for b in batch], n(size), n(size), n(size)
        a, b = normal(*outer, rows, inner, dtype=dtype), normal(*outer, inner, columns, dtype=dtype)
        cost = {"float32": 2, "float64": 4, "complex128": 16}[dtype]
        return Case(infix(operator.matmul), [a, b], flops=cost * a.count * columns)

    return case


def einsum(n: Redraw) -> Case:
    a, b, c, d, w, v, s, t = map(n, [128, 128, 128, 128, 5, 5, 2, 2])
    shapes = [(a, w, b), (b, s, c), (w, v, t, s), (d, v, c)]
    return Case(
        lambda lib: partial(lib.einsum, "awb,bsc,wvts,dvc->atd"),
        [normal(*shape, dtype="float64") for shape in shapes],
        flops=4 * a * c * (w * b * s + w * s * v * t + v * t * d),
    )


def fft(length: int) -> Workload:
    """A redrawn length keeps its kind: a power of two, a product of small primes, or a prime."""

    def case(n: Redraw) -> Case:
        rows, near = n(256), n(length)
        size = min(FFT_LENGTHS[length], key=lambda other: abs(other - near))
        flops = round(4 * rows * size * log2(size))
        return Case(lambda lib: lib.fft.fft, [normal(rows, size, dtype="complex64")], flops=flops)

    return case


FFT_LENGTHS = {
    1024: [512, 1024, 2048],
    1000: [600, 675, 750, 840, 900, 1000, 1080, 1200, 1260, 1400],
    1009: [601, 701, 809, 907, 1009, 1103, 1201, 1301, 1399],
}


def small_solves(n: Redraw) -> Case:
    """The diagonal keeps every system well conditioned, so that the libraries agree."""
    batch, size = n(10000), n(4)
    a, b = Input((batch, size, size), "float32", diagonal=8), normal(batch, size, 1)
    return Case(lambda lib: lib.linalg.solve, [a, b], flops=a.count * (2 * size + 6) // 3)


# Libraries choose signs, and the vectors of close values, differently. So each of these ends in a
# diagonal that needs all of its factors and none of those choices.


def svd(lib: Adapter, x: Array) -> Array:
    u, s, vh = lib.linalg.svd(x, full_matrices=False)
    return lib.sum(u * s * vh.mT, axis=1)


def qr(lib: Adapter, x: Array) -> Array:
    q, r = lib.linalg.qr(x)
    return lib.sum(q * r.mT, axis=1)


def eigh(lib: Adapter, x: Array) -> Array:
    values, vectors = lib.linalg.eigh(x + x.mT)
    return lib.sum(vectors * values * vectors, axis=1)


def factorization(function: Function, cubes: float, dtype: str = "float32") -> Workload:
    """`cubes` is the least arithmetic over the cube of the size."""

    def case(n: Redraw) -> Case:
        size = n(1024)
        flops = round(cubes * size**3 * (2 if dtype == "float64" else 1))
        return Case(over(function), [normal(size, size, dtype=dtype)], flops=flops)

    return case


G = (4096, 4096)
M = (1 << 20,)
ROWS = (512, 1024)
ADD = infix(operator.add)

FAMILIES: dict[str, dict[str, Workload]] = {
    "train": {case.__name__: case for case in [mlp, cnn, chargpt, gpt2, lstm, pinn]},
    "transforms": {
        case.__name__: case for case in [per_sample_gradients, hessian_vector_product, jacobian]
    },
    "pointwise": {
        "add_16": op(ADD, (16,), (16,)),
        "add_64k": op(ADD, (65536,), (65536,)),
        "add_16m": op(ADD, G, G),
        "add_transposed": op(infix(lambda x, y: x + y.T), G, G),
        "add_broadcast": op(ADD, (*M, 3), (3,)),
        "exp": op(call("exp"), M),
        "tanh": op(call("tanh"), M),
        "ten_ops": op(over(ten_ops), G, G),
    },
    "reduce": {
        "row_sums": op(call("sum", axis=1), G),
        "column_sums": op(call("sum", axis=0), G),
        "column_variance": op(call("var", axis=0, correction=0), G),
        "row_argmax": op(call("argmax", axis=1), G),
        "row_cumulative_sum": op(call("cumulative_sum", axis=1), G),
        "row_sort": op(call("sort", axis=1), (256, 4096)),
    },
    "move": {
        "permute": lambda n: Case(over(permute), [normal(n(64), n(64), n(64), n(64))]),
        "take_rows": take_rows,
    },
    "nn": {
        "softmax": op(call("softmax", axis=-1), (1024, 1024)),
        "layer_norm": op(over(layer_norm), (2048, 768), (768,), (768,)),
        "attention": attention,
        "conv": conv,
        "depthwise_conv": depthwise_conv,
    },
    "layers": {
        "lstm_layer": lstm_layer,
        "bilinear": resizing(
            lambda lib, x, side: lib.interpolate(x, side, mode="bilinear"), (8, 32, 32, 48), 64
        ),
        "adaptive_pool": resizing(
            lambda lib, x, side: lib.adaptive_avg_pool2d(x, side), (16, 30, 30, 64), 7
        ),
        "hardswish": backward(lambda lib, x: lib.hardswish(x), ROWS, ROWS),
        "leaky_relu": backward(lambda lib, x: lib.leaky_relu(x), ROWS, ROWS),
        "huber": backward(lambda lib, x, y: lib.huber_loss(x, y), ROWS, ROWS, ()),
        "bce": backward(
            lambda lib, x, y: lib.binary_cross_entropy_with_logits(x, y), ROWS, ROWS, ()
        ),
    },
    "matmul": {
        "matmul_8": matmul(8),
        "matmul_1024": matmul(1024),
        "matmul_f64": matmul(1024, dtype="float64"),
        "matmul_c128": matmul(512, dtype="complex128"),
        "matmul_batched": matmul(16, 4096),
        "matmul_row": op(infix(lambda x, w: x @ w.T), (1, 768), (50257, 768)),
        "einsum": einsum,
    },
    "linalg": {
        "small_solves": small_solves,
        "svd": factorization(svd, 20 / 3),
        "qr": factorization(qr, 8 / 3),
        "eigh": factorization(eigh, 10 / 3),
        "svd_f64": factorization(svd, 20 / 3, "float64"),
        "qr_f64": factorization(qr, 8 / 3, "float64"),
        "eigh_f64": factorization(eigh, 10 / 3, "float64"),
    },
    "fft": {f"fft_{length}": fft(length) for length in FFT_LENGTHS},
    "tiny": {
        "tiny_add": op(ADD, (4, 4), (4, 4)),
        "tiny_broadcast": op(infix(operator.mul), (4, 3), (3,)),
        "tiny_scale": op(infix(lambda x: x * 2.0), (16,)),
        "tiny_compare": op(infix(operator.lt), (16,), (16,)),
        "tiny_exp": op(call("exp"), (16,)),
        "tiny_sum": op(lambda lib: type(lib.zeros((2,))).sum, (16,)),
        "tiny_matmul": matmul(4),
        "tiny_slice": op(infix(lambda x: x[1:3]), (16,)),
    },
}
FAMILY_OF = {name: family for family, cases in FAMILIES.items() for name in cases}
GPU_STEPS: dict[str, Workload] = {
    "mlp": partial(mlp, batch=1024),
    "cnn": partial(cnn, batch=512),
    "chargpt": partial(chargpt, batch=128),
    "gpt2": gpt2_in_bf16,
    "lstm": partial(lstm, batch=256),
    "pinn": partial(pinn, points=16384),
}


def make_case(name: str, seed: int | None, device: str = "cpu") -> Case:
    """The workload at its stated sizes, or with a seed at sizes redrawn from it."""
    draws = random.Random(f"{name} {seed}")

    def n(size: int) -> int:
        return size if seed is None else round(size * (0.6 + 0.8 * draws.random()))

    return (FAMILIES[FAMILY_OF[name]] if device == "cpu" else GPU_STEPS)[name](n)
