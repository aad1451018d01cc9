"""The models of the training workloads, each written once over an adapter `lib` (adapters.py).

`p` maps names to parameters. models.c has the same models on the C API.
"""

from adapters import Adapter, Array, Parameters


def dense(lib: Adapter, p: Parameters, name: str, x: Array) -> Array:
    return lib.linear(x, p[f"{name}.weight"], p[f"{name}.bias"])


def mlp(lib: Adapter, p: Parameters, x: Array) -> Array:
    x = lib.relu(dense(lib, p, "0", x))
    x = lib.relu(dense(lib, p, "1", x))
    return dense(lib, p, "2", x)


def mlp_loss(lib: Adapter, p: Parameters, x: Array, labels: Array) -> Array:
    return lib.cross_entropy(mlp(lib, p, x), labels)


def cnn_loss(lib: Adapter, p: Parameters, x: Array, labels: Array) -> Array:
    for name in ("conv0", "conv1"):
        x = lib.conv2d(x, p[f"{name}.weight"], p[f"{name}.bias"], padding=1)
        x = lib.max_pool2d(lib.relu(x), 2)
    x = lib.relu(dense(lib, p, "0", lib.reshape(x, (x.shape[0], -1))))
    return lib.cross_entropy(dense(lib, p, "1", x), labels)


def norm(lib: Adapter, p: Parameters, name: str, x: Array) -> Array:
    return lib.layer_norm(x, (x.shape[-1],), p[f"{name}.weight"], p[f"{name}.bias"])


def gpt_block(lib: Adapter, p: Parameters, name: str, x: Array, heads: int) -> Array:
    batch, tokens, width = x.shape
    qkv = dense(lib, p, f"{name}.qkv", norm(lib, p, f"{name}.norm0", x))
    q, k, v = (
        lib.swapaxes(lib.reshape(qkv[:, :, i : i + width], (batch, tokens, heads, -1)), 1, 2)
        for i in range(0, 3 * width, width)
    )
    mixed = lib.swapaxes(lib.scaled_dot_product_attention(q, k, v, is_causal=True), 1, 2)
    x = x + dense(lib, p, f"{name}.mix", lib.reshape(mixed, (batch, tokens, width)))
    hidden = dense(lib, p, f"{name}.up", norm(lib, p, f"{name}.norm1", x))
    return x + dense(lib, p, f"{name}.down", lib.gelu(hidden, approximate="tanh"))


def gpt_loss(
    lib: Adapter,
    p: Parameters,
    tokens: Array,
    labels: Array,
    *,
    layers: int,
    heads: int,
    bf16: bool = False,
) -> Array:
    """With `bf16` the weights stay in f32, and all but the loss is computed from bf16 copies."""
    if bf16:
        p = {name: lib.astype(value, lib.bfloat16) for name, value in p.items()}
    x = lib.embedding(tokens, p["tokens"]) + p["positions"][: tokens.shape[1]]
    for layer in range(layers):
        x = gpt_block(lib, p, str(layer), x, heads)
    logits = lib.linear(norm(lib, p, "norm", x), p["tokens"])
    if bf16:
        logits = lib.astype(logits, lib.float32)
    return lib.cross_entropy(lib.reshape(logits, (labels.shape[0], -1)), labels)


def lstm_loss(lib: Adapter, p: Parameters, x: Array, h: Array, c: Array, target: Array) -> Array:
    n = h.shape[1]
    for step in range(x.shape[0]):
        gates = dense(lib, p, "input", x[step]) + dense(lib, p, "state", h)
        admit = lib.sigmoid(gates[:, :n])
        keep = lib.sigmoid(gates[:, n : 2 * n])
        c = keep * c + admit * lib.tanh(gates[:, 2 * n : 3 * n])
        h = lib.sigmoid(gates[:, 3 * n :]) * lib.tanh(c)
    error = dense(lib, p, "output", h) - target
    return lib.mean(error * error)


def pinn_loss(lib: Adapter, p: Parameters, x: Array, source: Array) -> Array:
    def u(x: Array) -> Array:
        for name in "012":
            x = lib.tanh(dense(lib, p, name, x))
        return dense(lib, p, "3", x)

    residual = lib.derivative(lib.derivative(u))(x) - source
    return lib.mean(residual * residual)
