"""The kinds of parameters and results that a row can name."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Kind:
    converter: str  # tn_py_to_<converter>, in arguments.c
    c_type: str
    member: str  # of tn_py_value; empty for the whole of it
    stub: str
    expected: str  # for a TypeError
    none: str = "NULL"  # the C value of None
    optional: bool = False  # whether None is allowed, which `| None` also says
    role: str = "TN_PY_PLAIN"
    detail: str = "NULL"
    choices: tuple[str, ...] = ()


def choice(*choices: str) -> Kind:
    """One of some strings, whose place among them is its C value."""
    listed = ", ".join(map(repr, choices))
    return Kind(
        "choice", "int", "integer", f"Literal[{listed}]", f"one of {listed}", "0", choices=choices
    )


def sizes(converter: str, count: int, stub: str = "Ints") -> Kind:
    """One integer, or one for each of `count` spatial axes, as three."""
    expected = "an integer" if count == 1 else f"one or {('two', 'three')[count - 2]} integers"
    none = "(const int64_t[]){TN_NONE, TN_NONE, TN_NONE}"
    expected += ", 'same' or 'valid'" * (converter == "padding")
    return Kind(converter, "const int64_t *", "buffer", stub, expected, none, detail=f'"{count}"')


def handle(name: str, c_type: str) -> Kind:
    return Kind("handle", f"{c_type} *", "handle", name, f"a {name}", detail=f"&class_{name}")


def python_object(stub: str) -> Kind:
    return Kind("object", "PyObject *", "handle", stub, "an object")


ARRAY = Kind("array", "tn_tensor *", "tensor", "ArrayLike", "a tensor")
OPERAND = replace(ARRAY, converter="operand", expected="a tensor or a number", role="TN_PY_OPERAND")
TENSORS = Kind(
    "tensors", "tn_tensors", "tensors", "Tensor | Iterable[Tensor]", "tensors", "(tn_tensors){0}"
)
INT64 = Kind("int64", "int64_t", "integer", "SupportsIndex", "an integer", "TN_NONE")
INTS = Kind("ints", "tn_ints", "ints", "Ints", "an integer or a sequence of integers")
DTYPE = Kind("dtype", "tn_dtype", "integer", "DTypeLike", "a dtype", "TN_PY_NO_DTYPE")
WHOLE_VALUE = "const tn_py_value *"

KINDS = {
    "Array": ARRAY,  # anything that asarray takes
    "Indices": replace(ARRAY, converter="indices"),  # likewise, but [] holds integers
    "Tensor": replace(ARRAY, converter="tensor", stub="Tensor"),
    "Operand": OPERAND,  # promoted with the other operands
    "Inexact": OPERAND,  # likewise, and then integers become floats
    "Target": replace(ARRAY, converter="tensor", role="TN_PY_TARGET"),  # an operand that is written
    "Source": replace(ARRAY, converter="source"),  # in the dtype of the first argument
    "Tensors": TENSORS,
    "Seeds": replace(TENSORS, converter="seeds", stub="Tensor | Iterable[Tensor | None]"),
    "Operands": replace(TENSORS, converter="operands", stub="Iterable[ArrayLike]"),
    "int": replace(INT64, converter="int", c_type="int", none="TN_PY_NO_AXIS"),
    "Int": INT64,
    "Count": replace(INT64, converter="count"),  # of the result's elements
    "Diagonal": replace(INT64, converter="diagonal"),
    "Seed": replace(INT64, converter="seed", c_type="uint64_t"),
    "float": Kind("float", "double", "real", "SupportsFloat", "a real number", "0"),
    "bool": Kind("bool", "bool", "integer", "bool", "a bool", "false"),
    "Copy": Kind("copy", "tn_copy_policy", "integer", "bool", "a bool", "TN_COPY_IF_NEEDED", True),
    "Scalar": Kind(
        "scalar",
        "tn_py_scalar",
        "scalar",
        "complex | Tensor",
        "a number",
        "(tn_py_scalar){.dtype = TN_PY_NO_DTYPE}",
    ),
    "Ints": replace(INTS, none="(tn_ints){0}"),
    "Axes": replace(INTS, none="TN_ALL_AXES", optional=True),
    "Shape": replace(INTS, converter="shape"),  # of the result
    "IntOrShape": replace(INTS, converter="shape", c_type=WHOLE_VALUE, member=""),
    "Pair": Kind(
        "pair",
        "const int64_t *",
        "buffer",
        "Ints",
        "one or two integers",
        "(const int64_t[]){TN_NONE, TN_NONE}",
    ),
    **{f"Sizes{n}": sizes("sizes", n) for n in (1, 2, 3)},
    **{f"Padding{n}": sizes("padding", n, "Ints | str") for n in (1, 2, 3)},
    "OutputSizes": replace(INTS, converter="output_sizes", stub="int | Sequence[int | None]"),
    "Widths": Kind(
        "widths", "tn_ints", "ints", "Ints | Sequence[Ints]", "a width, a pair, or a pair an axis"
    ),
    "AxisPairs": Kind(
        "axis_pairs",
        "tn_ints",
        "ints",
        "int | Sequence[Ints]",
        "a count, or two equal lists of axes",
    ),
    "Repeats": Kind("repeats", WHOLE_VALUE, "", "ArrayLike", "an integer or a tensor"),
    "DType": DTYPE,
    "FloatDType": replace(DTYPE, none="tn_get_default_dtype()", optional=True),
    "IntDType": replace(DTYPE, none="TN_I64", optional=True),
    "Device": Kind("device", "tn_device", "integer", "str", "a device's name", "TN_PY_NO_DEVICE"),
    "Order": choice("C", "F"),
    "Quant": choice("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"),
    "Reduction": choice("mean", "sum", "none"),
    "ReduceOp": choice("sum", "mean", "prod", "max", "min"),
    "FftNorm": choice("backward", "ortho", "forward"),
    "Cell": choice("tanh", "relu", "lstm", "gru"),
    "PaddingMode": choice("zeros", "replicate", "reflect", "symmetric", "circular"),
    "ResizeMode": choice(
        "nearest", "nearest-exact", "linear", "bicubic", "area", "bilinear", "trilinear"
    ),
    "Scales": Kind(
        "scales",
        "const double *",
        "reals",
        "float | Sequence[float]",
        "one to three positive numbers",
        "(const double[]){0, 0, 0}",
    ),
    "str": Kind("text", "const char *", "text", "str", "a string"),
    "Path": Kind("path", "const char *", "text", "str | bytes | PathLike[str]", "a path"),
    "Dict": Kind("dict", "tn_dict *", "handle", "Iterable[tuple[str, ArrayLike | str]]", "pairs"),
}

# Each result's tn_py_return_<name>, in results.c, and its stub. Besides these a row can return
# Object[stub], which is a PyObject; Tuple("count") or Name(field, ...), whose tensors the
# expression stores in `out`; or the class of a handle.
RESULTS = {
    "Tensor": ("tensor", "Tensor"),
    "Tensor | None": ("tensor", "Tensor | None"),  # lent
    "None": ("none", "None"),
    "Self": ("self", "Self"),
    "Same": ("self", "Tensor"),  # the first argument
    "bool": ("bool", "bool"),
    "int": ("int", "int"),
    "float": ("float", "float"),
    "Ints": ("ints", "tuple[int, ...]"),
    "DType": ("dtype", "DTypeClass"),
    "str": ("text", "str"),
    "str | None": ("text", "str | None"),
    "NewText": ("new_text", "str"),  # to be freed
    "Dict": ("dict", "tuple[dict[str, Tensor], dict[str, str]]"),
}

# PyTorch's keyword for each parameter.
ALIASES = {
    "axis": "dim",
    "axes": "dims",
    "keepdims": "keepdim",
    "start_axis": "start_dim",
    "end_axis": "end_dim",
    "axis1": "dim1",
    "axis2": "dim2",
    "shape": "size",
    "shift": "shifts",
    "num": "steps",
    "repetitions": "dims",
}
# Where PyTorch has another word for it.
SPECIAL_ALIASES = {
    ("flip", "axis"): "dims",
    ("roll", "axis"): "dims",
    **{(f"{kind}fft{end}", "axes"): "dim" for kind in ("", "i", "r", "ir") for end in "n2"},
    ("fftshift", "axes"): "dim",
    ("ifftshift", "axes"): "dim",
    ("tril", "k"): "diagonal",
    ("triu", "k"): "diagonal",
    ("swapaxes", "axis1"): None,
    ("swapaxes", "axis2"): None,
    ("unfold", "axis"): "dimension",
}
