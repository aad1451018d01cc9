"""Mistakes raise the usual exceptions, with their code and a message that helps."""

import errno
import pickle

import numpy as np
import pytest

import tenon as tn
from tenon import Status


def matrix():
    return tn.ones(2, 3)


def leaf():
    return tn.ones(2, requires_grad=True)


def backward_from_meta():
    x = leaf()
    x.to("meta").sum().backward()


def nested(depth):
    return [nested(depth - 1)] if depth else 0


CASES = [
    (lambda: matrix() @ matrix(), ValueError, Status.SHAPE_MISMATCH, r"matmul.*3 != 2"),
    (lambda: matrix() + tn.ones(2), ValueError, Status.BROADCAST, r"add.*\[2, 3\].*\[2\]"),
    (lambda: matrix().reshape(4), ValueError, Status.BAD_RESHAPE, "reshape"),
    (lambda: matrix().T.view(6), ValueError, Status.BAD_RESHAPE, "no view"),
    (lambda: matrix().to("meta").T.view(6), ValueError, Status.BAD_RESHAPE, "no view"),
    (lambda: matrix().sum(2), IndexError, Status.AXIS_OUT_OF_RANGE, "sum"),
    (lambda: matrix().sum(2), ValueError, Status.AXIS_OUT_OF_RANGE, "sum"),
    (lambda: matrix().sum((0, 0)), ValueError, Status.REPEATED_AXIS, "sum"),
    (lambda: matrix().cumsum(), ValueError, Status.ONE_AXIS_ONLY, "axis="),
    (lambda: matrix()[2], IndexError, Status.INDEX_OUT_OF_RANGE, "2"),
    (lambda: matrix()[0, 0, 0], IndexError, Status.INDEX_OUT_OF_RANGE, "too many"),
    (lambda: matrix()[[True]], IndexError, Status.SHAPE_MISMATCH, "mask"),
    (lambda: matrix()[::0], ValueError, Status.BAD_ARGUMENT, "step"),
    (lambda: matrix().item(), ValueError, Status.NOT_A_SCALAR, r"\[2, 3\]"),
    (lambda: bool(matrix()), ValueError, Status.NOT_A_SCALAR, "array_equal"),
    (lambda: matrix().iterate(rank=1), ValueError, Status.WRONG_RANK, r"\[2, 3\]"),
    (lambda: tn.randperm(257, dtype=tn.uint8), OverflowError, Status.OVERFLOW, "randperm.*256"),
    (backward_from_meta, RuntimeError, Status.META_TENSOR, "backward.*leaf"),
    (lambda: matrix() & 1, TypeError, Status.UNSUPPORTED_DTYPE, "bitwise_and"),
    (lambda: matrix().fill_(1j), TypeError, Status.UNEXPECTED_DTYPE, "complex"),
    (lambda: matrix().copy_(np.ones(3, complex)), TypeError, Status.DTYPE_MISMATCH, "real part"),
    (lambda: tn.arange(2) + np.uint64(1), TypeError, Status.DTYPE_MISMATCH, "add.*uint64"),
    (lambda: tn.ones(1, dtype=tn.uint8) + 256, OverflowError, Status.OVERFLOW, "add.*256"),
    (lambda: tn.asarray(-(2**63) - 1), OverflowError, Status.OVERFLOW, "64 bits"),
    (lambda: tn.zeros(2**40, 2**40), OverflowError, Status.OVERFLOW, "overflow"),
    (lambda: tn.empty(2**58), MemoryError, Status.OUT_OF_MEMORY, "memory"),
    (lambda: tn.asarray(nested(65)), ValueError, Status.WRONG_RANK, "64"),
    (lambda: tn.asarray([[1], [2, 3]]), ValueError, Status.SHAPE_MISMATCH, "asarray"),
    (lambda: tn.asarray(np.array(["a"])), TypeError, Status.UNSUPPORTED_DTYPE, "format"),
    (lambda: tn.ones(0).max(), ValueError, Status.EMPTY_INPUT, "max"),
    (lambda: tn.concat([]), ValueError, Status.TOO_FEW_TENSORS, "concat"),
    (lambda: tn.split(tn.ones(3), 2), ValueError, Status.UNEVEN_SPLIT, "split"),
    (lambda: tn.ones(1, device="meta").tolist(), RuntimeError, Status.META_TENSOR, "tolist"),
    (lambda: tn.ones(1, device="tpu"), RuntimeError, Status.BACKEND_MISSING, "tpu"),
    (lambda: leaf().add_(1), RuntimeError, Status.CANNOT_SET_VARIABLE, "no_grad"),
    (lambda: tn.ones(()).backward(), RuntimeError, Status.NO_DERIVATIVE, "backward"),
    (lambda: tn.full(2, leaf()[0]), RuntimeError, Status.NO_DERIVATIVE, "detach"),
    (lambda: tn.pad(matrix(), 1, "mirror"), ValueError, Status.BAD_ARGUMENT, "'reflect'"),
]


@pytest.mark.parametrize(("mistake", "kind", "code", "text"), CASES)
def test_type_code_and_message(mistake, kind, code, text):
    with pytest.raises(kind, match=text) as caught:
        mistake()
    assert caught.value.code is code
    assert pickle.loads(pickle.dumps(caught.value)).code is code


@pytest.mark.parametrize(
    ("port", "replacement"),
    [
        (lambda x: x.var(dim=0), "correction=1"),
        (lambda x: tn.std(x, 0), "correction=1"),
        (lambda x: x.max(dim=1), "argmax"),
        (lambda x: x.sum(dim=()), "axis=None"),
        (lambda x: x.where(x > 0, 0), r"tenon.where\(c, x, y\)"),
        (lambda x: tn.where(x > 0), "nonzero"),
        (lambda x: x.min(1), "argmin"),
        (lambda x: tn.max(x, x), "maximum"),
        (lambda x: x.sort(dim=0), "argsort"),
        (lambda x: x.median(dim=0), "axis="),
        (lambda x: x.transpose(0, 1), "swapaxes"),
        (lambda x: x.split(1), "split_with_sizes"),
        (lambda x: tn.split(x, 1, dim=0), "split_with_sizes"),
        (lambda x: x.repeat(2, 1), "tile"),
        (lambda x: x.size(0), "shape"),
        (lambda x: tn.Tensor([1]), "asarray"),
    ],
)
def test_what_pytorch_means_otherwise_names_the_replacement(port, replacement):
    with pytest.raises(TypeError, match=replacement):
        port(matrix())


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda x: tn.exp(), "exp: the argument 'x' is missing"),
        (lambda x: tn.exp(x, x), "too many"),
        (lambda x: tn.exp("text"), "x must be a tensor or a number, not str"),
        (lambda x: tn.add(x, None), "not NoneType"),
        (lambda x: x.sum(axes=0), "no argument named 'axes'"),
        (lambda x: x.sum(0, dim=1), "two values for 'axis'"),
        (lambda x: x.sum(0, tn.float64), "keepdims must be a bool"),
        (lambda x: x.mean(0, np.float64), "keepdims must be a bool"),
        (lambda x: x.sum(1.5), "axis must be an integer"),
        (lambda x: x.astype("float"), "dtype must be a dtype"),
        (lambda x: tn.asarray([1, None]), "NoneType"),
        (lambda x: tn.rand(2, generator=x), "must be a Generator"),
        (lambda x: tn.Generator.get_state(x), "for 'tenon.Generator' objects"),
    ],
)
def test_bad_arguments(call, text):
    with pytest.raises(TypeError, match=text):
        call(matrix())


@pytest.mark.parametrize(
    "key", [1.0, "a", 10**30, (..., ...), [0.5], (0,) * 200, ([0, 1], [0] * 3)]
)
def test_bad_indices(key):
    with pytest.raises(IndexError):
        matrix()[key]


def test_a_list_that_contains_itself():
    loop = [0]
    loop.append(loop)
    with pytest.raises(ValueError, match="nested"):
        tn.asarray(loop)


def test_files(tmp_path):
    path = tmp_path / "attn_weights"
    with pytest.raises(FileNotFoundError, match="attn_weights") as caught:
        tn.load(path)
    assert (caught.value.errno, caught.value.code) == (errno.ENOENT, Status.IO)
    path.write_bytes(b"short")
    with pytest.raises(ValueError, match="attn_weights") as caught:
        tn.load(path)
    assert caught.value.code == Status.FILE_FORMAT


def test_an_error_that_was_caught_does_not_stop_the_next_step():
    w = leaf()
    optimizer = tn.optim.SGD([w], lr=1)
    w.sum().backward()
    with pytest.raises(ValueError, match="matmul") as caught:
        w @ tn.ones(3)
    assert caught.value.op == "matmul"
    optimizer.step()
    assert w.tolist() == [0, 0]
