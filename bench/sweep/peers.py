"""How NumPy and PyTorch spell each op, where that is not as Tenon does. calls.line has the forms.

A spelling is the fastest that a user would write. Where a library has no function for an op, a
short formula stands in only if that is what its users do.
"""

from functools import partial
from typing import Any

import numpy as np
from calls import Name, Rule, call, line, same_name, subscript

from op_table.pointwise import ROWS as POINTWISE
from op_table.pointwise import SHORTHANDS

# Neither library has these.
NO_PEER = {
    "dequantize",
    "quantize",
    "F.quantized_linear",
    "F.quantized_linear that rounds",
    "F.quantized_embedding",
    "linalg.matrix_sqrt",
    "linalg.polar",
    "linalg.truncated_svd",
}

# The one result that is compared and differentiated, where the others have a free sign or order.
DECIDING_RESULT = {"topk": 0, "linalg.eigh": 0, "linalg.eig": 0, "linalg.svd": 1, "linalg.lstsq": 0}
DECIDING_RESULT["linalg.qr complete"] = 1
UNORDERED = {"linalg.eig", "linalg.eigvals"}
UNSPECIFIED = {"empty", "empty_like"}  # and random draws: only their sizes are compared


def along(x: Name, axis: int, item: Any) -> str:
    return subscript(x, (slice(None),) * (axis % len(x.shape)) + (item,))


def covers(indices: Name, axis: int, x: Name, source: Name | None = None) -> bool:
    """Whether a gather or scatter is one that NumPy's functions `along_axis` do."""
    others = [
        n == m for i, (n, m) in enumerate(zip(indices.shape, x.shape)) if i != axis % len(x.shape)
    ]
    return all(others) and (source is None or source.shape == indices.shape)


def numpy_sort(x: Name, axis: int, descending: bool) -> str:
    rising = call("np.sort", x, axis)
    return along(Name(rising, x.shape), axis, slice(None, None, -1)) if descending else rising


def numpy_running(name: str) -> Rule:
    def rule(x: Name, axis: int, include_initial: bool) -> str:
        if include_initial:
            return call(f"np.cumulative_{name}", x, axis=axis, include_initial=True)
        return call(f"{x}.cum{name}", axis)

    return rule


def numpy_flatten(x: Name, start: int, end: int) -> str:
    return call(f"{x}.reshape", (*x.shape[:start], -1, *x.shape[end % len(x.shape) + 1 :]))


def numpy_scatter(x: Name, axis: int, indices: Name, source: Name) -> str | None:
    if covers(indices, axis, x, source):
        return f"np.put_along_axis(y := {x}.copy(), {indices}, {source}, {axis}) or y"
    return None


def numpy_draw(method: str) -> Rule:
    return lambda shape, dtype: call(f"rng.{method}", shape, dtype)


NUMPY_METHODS = """
    sum prod max min any all argmax argmin mean reshape ravel swapaxes squeeze diagonal conj copy
    repeat take nonzero searchsorted round clip astype
""".split()  # noqa: SIM905

NUMPY: dict[str, Rule] = {
    **{name: f"Tensor.{name}" for name in NUMPY_METHODS},
    **{f"Tensor.{method}": f"{{0}}.astype(np.{dtype})" for method, dtype in SHORTHANDS.items()},
    "Tensor.fill_": "Tensor.fill",
    "Tensor.zero_": "{0}.fill(0)",
    "Tensor.to": "Tensor.astype",
    "tensor": "array",
    "chain": "multiply",
    "rsqrt": "1 / np.sqrt({0})",
    "sigmoid": "1 / (1 + np.exp(-{0}))",
    "F.relu": "np.maximum({0}, 0)",
    "F.softplus": "np.logaddexp({0}, 0)",
    "F.embedding": "{1}.take({0}, 0)",
    "F.linear": lambda x, w, b: f"{x} @ {w}.T" + (f" + {b}" if b else ""),
    "var": "{0}.var({axis}, keepdims={keepdims}, ddof={correction})",
    "std": "{0}.std({axis}, keepdims={keepdims}, ddof={correction})",
    "cumulative_sum": numpy_running("sum"),
    "cumulative_prod": numpy_running("prod"),
    "sort": numpy_sort,
    "argsort": lambda x, axis, descending: (
        None if descending else call(f"{x}.argsort", axis, stable=True)
    ),
    "unique_values": "unique",
    "flatten": numpy_flatten,
    "permute_dims": "Tensor.transpose",
    "matrix_transpose": "Tensor.mT",
    "unsqueeze": lambda x, axis: along(Name(x.text, (*x.shape, 1)), axis, None),
    "narrow": lambda x, axis, start, length: along(x, axis, slice(start, start + length)),
    "select": along,
    "sliding_window_view": "np.lib.stride_tricks.sliding_window_view({0}, {1}, {axis})",
    "real": "{0}.real",
    "imag": "{0}.imag",
    "detach": "Tensor.view",
    "Tensor.view": "Tensor.reshape",
    "Tensor.expand": "broadcast_to",
    "Tensor.set_value": "{0}[...] = {1}",
    "Tensor.copy_from": "{0}[...] = {1}",
    "Tensor.contiguous": "ascontiguousarray",
    "copy": "{0}.copy('K')",
    "index_select": "{0}.take({2}, {1})",
    "gather": lambda x, axis, indices: (
        call("np.take_along_axis", x, indices, axis) if covers(indices, axis, x) else None
    ),
    "scatter": numpy_scatter,
    "masked_select": "{0}[{1}]",
    "masked_fill": "np.where({1}, {2}, {0})",
    "einsum of many": lambda *arguments: call("np.einsum", *arguments, optimize=True),
    "linalg.lstsq": "np.linalg.lstsq({0}, {1})",
    "linalg.trace": "{0}.trace({offset}, -2, -1)",
    "linalg.diagonal": "{0}.diagonal({offset}, -2, -1)",
    "fft.fftfreq": "np.fft.fftfreq({0}, {d}).astype({dtype}, copy=False)",
    "fft.rfftfreq": "np.fft.rfftfreq({0}, {d}).astype({dtype}, copy=False)",
    "rand": numpy_draw("random"),
    "randn": numpy_draw("standard_normal"),
    "randint": "rng.integers({0}, {1}, {2}, {dtype})",
    "randperm": "rng.permutation({0})",
}  # fmt: skip


def all_axes(x: Name, axis: Any) -> Any:
    return tuple(range(len(x.shape))) if axis is None else axis


def torch_prod(x: Name, axis: Any, keepdims: bool) -> str:
    if axis is None:
        return call("torch.prod", x)
    axes = sorted((a % len(x.shape) for a in np.atleast_1d(axis).tolist()), reverse=True)
    return f"{x}" + "".join(f".prod({a}, {keepdims})" for a in axes)


def torch_running(name: str) -> Rule:
    def rule(x: Name, axis: int, include_initial: bool) -> str:
        result = call(f"torch.cum{name}", x, axis)
        widths = (0, 0) * (len(x.shape) - 1 - axis % len(x.shape)) + (1, 0)
        return (
            f"F.pad({result}, {widths}, value={int(name == 'prod')})" if include_initial else result
        )

    return rule


def torch_arithmetic(name: str, operator: str) -> Rule:
    """Only the operators take a number first."""
    return lambda a, b: (
        call(f"torch.{name}", a, b) if isinstance(a, Name) else f"{a!r} {operator} {b}"
    )


def torch_linspace(start: float, stop: float, count: int, endpoint: bool, dtype: Name) -> str:
    stop = stop if endpoint else stop - (stop - start) / count
    return call("torch.linspace", start, stop, count, dtype=dtype)


def torch_pad(x: Name, widths: Any, mode: str, constant_values: Any = 0) -> str:
    pairs = [(widths, widths)] * len(x.shape) if isinstance(widths, int) else widths
    flat = tuple(width for pair in pairs[::-1] for width in pair)
    if mode == "constant":
        return call("F.pad", x, flat, value=constant_values)
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return f"F.pad({x}[None], {flat}, {mode!r})[0]"


def torch_nn_pad(x: Name, widths: Any, mode: str) -> str:
    """Its other modes want one or two axes before the padded ones."""
    bare = mode != "constant" and len(widths) == 2 * len(x.shape)
    return f"F.pad({x}{'[None]' * bare}, {tuple(widths)}, {mode!r})"


def torch_roll(x: Name, shift: Any, axis: Any) -> str:
    if axis is None:
        return call("torch.roll", x, shift)
    return call("torch.roll", x, shift if isinstance(shift, tuple) else (shift,) * len(axis), axis)


def torch_expand_dims(x: Name, axis: Any) -> str:
    places = sorted(a % (len(x.shape) + len(axis)) for a in axis)
    return f"{x}" + "".join(f".unsqueeze({a})" for a in places)


def torch_take(x: Name, indices: Name, axis: int) -> str:
    if len(indices.shape) == 1:
        return call("torch.index_select", x, axis, indices)
    return along(x, axis, indices)


def torch_scatter(name: str, *more: Any) -> Rule:
    """Its gradients want a source of the indices' shape."""

    def rule(x: Name, axis: int, indices: Name, source: Name) -> str:
        if source.shape != indices.shape:
            source = Name(subscript(source, tuple(map(slice, indices.shape))))
        return call(f"torch.{name}", x, axis, indices, source, *more)

    return rule


def torch_median(x: Name, axis: Any, keepdims: bool) -> str:
    """Its `median` is the lower of two."""
    axis = axis[0] if isinstance(axis, tuple) and len(axis) == 1 else axis
    return call("torch.quantile", x, 0.5, axis, keepdims)


def torch_interpolate(
    x: Name, sizes: tuple[int, ...], mode: str, align_corners: bool | None
) -> str:
    mode = mode if mode == "nearest" else ("linear", "bilinear", "trilinear")[len(sizes) - 1]
    return call("F.interpolate", x, sizes, mode=mode, align_corners=align_corners)


def torch_rope(x: Name, positions: Name | None, dims: int, interleaved: bool) -> str:
    """As transformers does it, tables included, since Tenon's call has to find its own."""
    positions = positions or Name(f"torch.arange({x.shape[-2]})")
    angles = f"{positions}[..., None] * 1e4 ** (torch.arange(0, {dims}, 2) / -{max(dims, 1)})"
    halves = (
        (f"0:{dims}:2", f"1:{dims}:2") if interleaved else (f":{dims // 2}", f"{dims // 2}:{dims}")
    )
    first = f"(u := {x}[..., {halves[0]}]) * (c := (t := {angles}).cos().to({x}.dtype))"
    first += f" - (v := {x}[..., {halves[1]}]) * (s := t.sin().to({x}.dtype))"
    turned = f"{first}, u * s + v * c"
    turned = f"torch.stack(({turned}), -1).flatten(-2)" if interleaved else turned
    return f"torch.cat(({turned}, {x}[..., {dims}:]), -1)"


def torch_attention(
    query: Name, key: Name, value: Name, mask: Name | None, is_causal: bool, **options: Any
) -> str | None:
    """It takes a mask or `is_causal`, not both."""
    if mask and is_causal:
        return None
    return call(
        "F.scaled_dot_product_attention", query, key, value, mask, is_causal=is_causal, **options
    )


def torch_solve_triangular(a: Name, b: Name, left: bool, **options: Any) -> str:
    b = Name(f"{b}[:, None]" if left else f"{b}[None]") if len(b.shape) == 1 else b
    return call("torch.linalg.solve_triangular", a, b, left=left, **options)


TORCH_KEYWORDS = {"axis": "dim", "axes": "dim", "keepdims": "keepdim"}
TORCH_KEYWORDS |= {"axis1": "dim1", "axis2": "dim2"}

TORCH: dict[str, Rule] = {
    **{op.name: op.in_torch for op in POINTWISE if op.in_torch},
    "tensor": "clone",
    "linspace": torch_linspace,
    "eye": lambda *shape, k, dtype: None if k else call("torch.eye", *shape, dtype=dtype),
    "add": torch_arithmetic("add", "+"),
    "subtract": torch_arithmetic("sub", "-"),
    "multiply": torch_arithmetic("mul", "*"),
    "equal": torch_arithmetic("eq", "=="),
    "array_equal": "equal",
    "astype": "{0}.to({1}, copy=True)",  # these two make a new tensor in Tenon and NumPy
    "positive": "clone",
    "max": lambda x, axis, keepdims: call("torch.amax", x, all_axes(x, axis), keepdims),
    "min": lambda x, axis, keepdims: call("torch.amin", x, all_axes(x, axis), keepdims),
    "logsumexp": lambda x, axis, keepdims: call("torch.logsumexp", x, all_axes(x, axis), keepdims),
    "prod": torch_prod,
    "count_nonzero": "torch.count_nonzero({0}, {axis})",
    "median": torch_median,
    "cumulative_sum": torch_running("sum"),
    "cumulative_prod": torch_running("prod"),
    "sort": "torch.sort({0}, {axis}, {descending})[0]",
    "argsort": "torch.argsort({0}, dim={axis}, descending={descending}, stable=True)",
    "unique_values": "unique",
    "unique_counts": "torch.unique({0}, return_counts=True)",
    "unique_inverse": "torch.unique({0}, return_inverse=True)",
    "permute_dims": "permute",
    "matrix_transpose": "Tensor.mT",
    "expand_dims": torch_expand_dims,
    "broadcast_arrays": "broadcast_tensors",
    "flip": lambda x, axis: call("torch.flip", x, tuple(np.atleast_1d(all_axes(x, axis)).tolist())),
    "sliding_window_view": "{0}.unfold({axis}, {1}, 1)",
    "complex_from_pairs": "torch.view_as_complex({0}.clone(memory_format=torch.contiguous_format))",
    "Tensor.set_value": "Tensor.copy_",
    "Tensor.copy_from": "Tensor.copy_",
    "copy": "clone",
    "unstack": "unbind",
    "split": "tensor_split",
    "repeat": "repeat_interleave",
    "roll": torch_roll,
    "pad": torch_pad,
    "tril": "torch.tril({0}, {k})",
    "triu": "torch.triu({0}, {k})",
    "take": torch_take,
    "take_along_axis": "take_along_dim",
    "scatter": torch_scatter("scatter"),
    "scatter_add": torch_scatter("scatter_add"),
    "scatter_max": torch_scatter("scatter_reduce", "amax"),
    "F.one_hot": "F.one_hot({0}.long(), {1})",
    "matmul real with complex": "{0}.to(t := torch.result_type({0}, {1})) @ {1}.to(t)",
    "nonzero": "torch.nonzero({0}, as_tuple=True)",
    "tensordot": "torch.tensordot({0}, {1}, {axes})",
    "vecdot": "linalg.vecdot",
    "F.pad": torch_nn_pad,
    "F.interpolate": torch_interpolate,
    "F.rope": torch_rope,
    "F.scaled_dot_product_attention": torch_attention,
    "linalg.solve_triangular": torch_solve_triangular,
    "linalg.trace": "{0}.diagonal({offset}, -2, -1).sum(-1)",
    "uniform": "torch.empty({2}, dtype={dtype}).uniform_({0}, {1})",
}  # fmt: skip


def with_torch_keywords(path: str, module: str, *positional: Any, **named: Any) -> str:
    named = {TORCH_KEYWORDS.get(key, key): value for key, value in named.items()}
    return same_name(path, module, *positional, **named)


def complete_qr(module: str) -> dict[str, Rule]:
    return {"linalg.qr complete": f"{module}.linalg.qr({{0}}, mode='complete')"}


# These take so little time that the spelling decides, so they are spelled as NumPy's are.
TENON = {name: NUMPY[name] for name in ("real", "imag", "conj", "ravel")}

tenon_line = partial(line, module="tn", exceptions=TENON | complete_qr("tn"))
LINES = {
    "py": tenon_line,
    "c": tenon_line,
    "numpy": partial(line, module="np", exceptions=NUMPY | complete_qr("np")),
    "torch": partial(
        line, module="torch", exceptions=TORCH | complete_qr("torch"), default=with_torch_keywords
    ),
}
