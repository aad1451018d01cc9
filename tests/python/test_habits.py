"""Tensors behave as Python and NumPy users expect."""

import array
import copy
import gc
import inspect
import math
import operator
import pickle
import re
import weakref

import numpy as np
import pytest

import tenon as tn

DTYPES = [*tn.__array_namespace_info__().dtypes(), "float16"]


def same(tensor, expected):
    np.testing.assert_array_equal(np.asarray(tensor), expected, strict=True)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (True, tn.bool),
        ([1, True], tn.int64),
        ([[1, 2.5]], tn.float32),
        ((1, 2j), tn.complex64),
        ([], tn.float32),
        (range(3), tn.int64),
        (np.float64(1), tn.float64),
        ([np.int8(1), 2], tn.int8),
        ([np.zeros(2), [1, 2]], tn.float64),
        (array.array("H", [1, 2]), tn.uint16),
    ],
)
def test_asarray_infers_the_dtype(value, dtype):
    t = tn.asarray(value)
    assert t.dtype == dtype
    assert t.tolist() == np.asarray(value).tolist()


def test_lists_are_read_in_the_dtype_asked_for():
    assert tn.asarray([0.1], dtype=tn.float64).item() == 0.1
    assert (tn.zeros(1, dtype=tn.float64) + [0.1]).item() == 0.1  # noqa: RUF005
    assert tn.asarray([2**64 - 1], dtype=tn.uint64).item() == 2**64 - 1
    assert tn.asarray([2**70], dtype=tn.float64).item() == 2.0**70
    assert tn.asarray([1.9, -1.9], dtype=tn.int32).tolist() == [1, -1]
    assert tn.asarray([0, 2], dtype=bool).tolist() == [False, True]


def test_a_list_of_tensors_keeps_their_gradients():
    x = tn.asarray(3.0, requires_grad=True)
    tn.asarray([[x, 1], [x * x, 2]]).sum().backward()
    assert x.grad.item() == 7


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("order", "<>")
def test_numpy_arrays_of_any_layout_and_byte_order(dtype, order):
    base = (np.arange(24) % 7).astype(np.dtype(dtype).newbyteorder(order)).reshape(2, 3, 4)
    packed = np.zeros(5, [("pad", "u1"), ("value", base.dtype)])
    packed["value"] = base.ravel()[:5]
    views = base, base.T, base[::-1, 1:, ::-2], base[:0], base[1, 2, 3, ...], packed["value"]
    for view in (*views, np.broadcast_to(base[0, 0], (3, 4))):
        same(tn.asarray(view), view.astype(dtype))


def test_copy_says_whether_memory_is_shared():
    source = np.zeros(3, np.float32)
    shared, copied = tn.asarray(source), tn.asarray(source, copy=True)
    source[0] = 5
    assert (shared[0].item(), copied[0].item()) == (5, 0)
    assert tn.asarray(shared) is shared
    assert not tn.tensor(shared).shares_storage(shared)
    for needs_copy in ([1], 1.0, source.astype(">f4")):
        with pytest.raises(ValueError, match="copy"):
            tn.asarray(needs_copy, copy=False)
    with pytest.raises(ValueError, match="copy"):
        tn.asarray(source, dtype=tn.float64, copy=False)


def test_a_tensor_keeps_its_array_alive_and_no_longer():
    source = np.arange(4.0)
    alive = weakref.ref(source)
    view = tn.asarray(source)[1:]
    del source
    assert view.tolist() == [1, 2, 3]
    del view
    assert alive() is None


def test_a_read_only_array_stays_so():
    source = np.zeros(2)
    source.flags.writeable = False
    with pytest.raises(RuntimeError, match="read-only"):
        tn.asarray(source)[0] = 1


def test_numpy_shares_a_tensors_memory():
    t = tn.arange(6).reshape(2, 3)
    np.asarray(t.T[::-1])[0, 1] = 50
    assert t.tolist() == [[0, 1, 2], [3, 4, 50]]
    assert not np.asarray(t.expand(2, 2, 3)).flags.writeable
    conjugates = np.asarray(tn.asarray([1 + 2j]).conj())
    assert conjugates[0] == 1 - 2j
    assert not conjugates.flags.writeable
    with pytest.raises(TypeError, match="astype"):
        np.asarray(tn.ones(2, dtype=tn.bfloat16))
    with pytest.raises(RuntimeError, match="meta"):
        np.asarray(tn.ones(2, device="meta"))


def test_numpy_cannot_write_what_autograd_tracks_or_has_saved():
    w, x = tn.ones(2, requires_grad=True), tn.asarray([2.0, 3.0])
    assert not np.asarray(w).flags.writeable
    loss = (w * x).sum()
    assert not np.asarray(x[1:]).flags.writeable
    loss.backward()
    assert w.grad.tolist() == [2, 3]
    assert np.asarray(x).flags.writeable


def test_a_write_through_an_earlier_array_does_not_change_a_gradient():
    x = tn.asarray([2.0, 3.0])
    memory = np.asarray(x)
    x.requires_grad = True
    (slope,) = tn.autograd.grad((x * x * x).sum(), x, create_graph=True)
    memory[:] = 0
    slope.sum().backward()
    assert (slope.tolist(), x.grad.tolist()) == ([12, 27], [12, 18])


@pytest.mark.parametrize(
    ("dtype", "other", "expected"),
    [
        (tn.int8, 1, tn.int8),
        (tn.int8, 1.0, tn.float32),
        (tn.bool, 1, tn.int64),
        (tn.float16, 1.0, tn.float16),
        (tn.float64, 1j, tn.complex128),
        (tn.uint8, np.ones(1, np.int8), tn.int16),
        (tn.int64, np.ones(1, np.float16), tn.float16),
        (tn.complex64, np.ones(1), tn.complex128),
    ],
)
def test_promotion(dtype, other, expected):
    x = tn.ones(1, dtype=dtype)
    assert (x + other).dtype == (other + x).dtype == expected


def test_integers_become_floats_where_the_op_needs_them():
    assert (tn.asarray([3]) / 2).tolist() == [1.5]
    assert tn.sqrt(tn.asarray([4])).dtype == tn.float32


BINARY = "add sub mul floordiv mod pow and or xor lshift rshift"


@pytest.mark.parametrize("name", f"{BINARY} lt le eq ne gt ge matmul".split())
def test_operators(name):
    op = getattr(operator, f"__{name}__")
    a, b = np.array([[7, 2], [3, 5]]), np.array([2, 3])
    for left, right in ((tn.asarray(a), tn.asarray(b)), (a, tn.asarray(b)), (tn.asarray(a), b)):
        result = op(left, right)
        assert isinstance(result, tn.Tensor)
        same(result, op(a, b))


@pytest.mark.parametrize("name", BINARY.split())
@pytest.mark.parametrize("other", [np.int32, np.int64])
def test_in_place_operators_write_through_views(name, other):
    op = getattr(operator, f"__i{name}__")
    expected, operand = np.array([7, 2, 3], np.int32), np.array([2, 3], other)
    base = tn.tensor(expected)
    view = base[1:]
    assert op(view, tn.asarray(operand)) is view
    op(expected[1:], operand)
    same(base, expected)


def test_in_place_methods():
    x = tn.asarray([1.0, 4.0])
    assert x.sqrt_().add_(1, alpha=2).mul_(2).clamp_(max=7) is x
    assert x.tolist() == [6, 7]
    matrix = alias = tn.eye(2)
    matrix @= tn.full((2, 2), 3.0)
    assert alias.tolist() == [[3, 3], [3, 3]]
    counts = tn.arange(2)
    with pytest.raises(TypeError, match=r"float32.*int64"):
        counts /= 2


def test_an_in_place_method_is_differentiated():
    x = tn.asarray([0.5], dtype=tn.float64, requires_grad=True)
    (x * 1).sin_().sum().backward()
    assert x.grad.item() == pytest.approx(math.cos(0.5))


def test_unrelated_operands():
    x = tn.ones(2)
    assert (x == None) is False  # noqa: E711
    with pytest.raises(TypeError, match="unsupported operand"):
        x - "text"


KEYS = [
    1,
    np.int8(-1),
    (),
    (0, slice(None, None, -2)),
    (..., None, 1),
    slice(-(10**30), 10**30),
    [1, 0],
    [],
    np.zeros((2, 0), bool),
    ([[0], [1]], slice(None), [0, 3]),
    np.arange(6).reshape(2, 3) % 2 == 0,
    True,
]


@pytest.mark.parametrize("key", KEYS, ids=repr)
def test_indexing(key):
    expected = np.arange(24).reshape(2, 3, 4)
    t = tn.tensor(expected)
    same(t[key], expected[key])
    t[key] = expected[key] = -1
    t[key] += 3
    expected[key] += 3
    same(t, expected)


def test_sequence_and_number_protocols():
    t = tn.arange(6).reshape(3, 2)
    assert len(t) == 3
    assert [row.tolist() for row in reversed(t)] == [[4, 5], [2, 3], [0, 1]]
    assert 5 in t
    assert 6 not in t
    assert "abcd"[t[1, 1]] == "d"
    assert (int(tn.asarray(2.7)), float(t[0, 1]), complex(t[0, 1]), bool(t[0, 0])) == (2, 1, 1, 0)
    assert [part.item() for part in divmod(tn.asarray(7), 2)] == [3, 1]
    assert f"{tn.asarray(0.5):.2f}" == "0.50"
    for function in (len, iter):
        with pytest.raises(TypeError, match="0-d"):
            function(tn.asarray(1))
    with pytest.raises(ValueError, match="one element"):
        bool(t)


def test_sizes_may_be_written_out_and_pytorchs_keywords_work():
    x = tn.ones(2, 3, 4)
    assert x.reshape(-1, 4).shape == x.view((6, 4)).shape == (6, 4)
    assert x.permute(2, 0, 1).shape == (4, 2, 3)
    assert x.sum(dim=1, keepdim=True).shape == tn.sum(x, **{"ax" + "is": 1}, keepdims=True).shape
    assert x.flatten(start_dim=1).shape == (2, 12)
    assert tn.randint(5, (2,)).shape == tn.randint(1, 5, size=(2,)).shape == (2,)
    assert np.sum(x).item() == x.size == 24


def test_identity_and_hashing():
    x = tn.ones(2, requires_grad=True)
    x.sum().backward()
    assert x.contiguous() is x
    assert x.grad is x.grad
    assert {x: 1, x.detach(): 2, x.grad: 3}[x.grad] == 3
    assert hash(x) == x.id
    reference = weakref.ref(x)
    assert reference() is x
    del x
    assert reference() is None


def test_the_cycle_collector_sees_parameters_alone():
    assert not gc.is_tracked(tn.ones(1))
    parameter = tn.nn.Parameter([1.0])
    parameter.itself = parameter
    reference = weakref.ref(parameter)
    del parameter
    gc.collect()
    assert reference() is None


def repickle(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, repickle])
def test_copies_are_independent(duplicate):
    values = tn.asarray([[1 + 2j, 3], [4, 5j]])
    for t in (values.T.conj(), values.real.bfloat16(), values[:0], tn.asarray(True)):
        twin = duplicate(t)
        assert (twin.tolist(), twin.dtype, twin.shape) == (t.tolist(), t.dtype, t.shape)
        assert not twin.shares_storage(t)
    assert duplicate(tn.zeros(3, device="meta")).is_meta
    parameter = tn.nn.Parameter([1.0])
    parameter.note = "kept"
    twin = duplicate(parameter)
    assert (type(twin), twin.requires_grad, twin.note) == (tn.nn.Parameter, True, "kept")
    for named in (tn.float32, tn.sum, tn.Tensor.add_, tn.nn.functional.linear):
        assert duplicate(named) is named
    generator = tn.Generator(3)
    twin = duplicate(generator)
    assert tn.rand(4, generator=twin).tolist() == tn.rand(4, generator=generator).tolist()


def test_printing():
    x = tn.asarray([[1.0, 2.5], [3, 4]])
    assert str(x) == str(np.asarray(x))
    assert repr(x) == "Tensor([[1. , 2.5],\n        [3. , 4. ]])"
    assert repr(tn.ones(1, dtype=tn.int8)) == "Tensor([1], dtype=int8)"
    assert repr(tn.ones(1, requires_grad=True).exp().log()).endswith("grad_fn='log')")
    assert (
        repr(tn.ones(2, device="meta")) == "Tensor(..., shape=(2,), dtype=float32, device='meta')"
    )
    assert f"{x[0]:line}" == "[1.00000000, 2.50000000]"
    assert x[0].to_string("debug").startswith("Tensor(shape=[2], device=cpu, dtype=f32")


def test_gradient_modes():
    @tn.no_grad()
    def modes():
        yield tn.is_grad_enabled()
        yield tn.enable_grad(tn.is_grad_enabled)()

    assert [(mode, tn.is_grad_enabled()) for mode in modes()] == [(False, True), (True, True)]
    x = tn.ones(1, requires_grad=True)
    with pytest.raises(ZeroDivisionError), tn.no_grad():
        assert not (x * 2).requires_grad
        raise ZeroDivisionError
    with tn.set_grad_enabled(False):
        assert not tn.is_grad_enabled()
    assert (x * 2).requires_grad


def test_every_function_has_a_docstring_and_a_signature():
    for home in (tn, tn.Tensor, tn.nn.functional, tn.Generator):
        for name, item in vars(home).items():
            if not name.startswith("_") and (
                inspect.isroutine(item) or inspect.isdatadescriptor(item)
            ):
                assert item.__doc__, name
                assert not re.search(r"\btn_", item.__doc__), name
                assert inspect.isdatadescriptor(item) or inspect.signature(item)
    assert str(inspect.signature(tn.ones(1).max)) == "(*, axis=None, keepdims=False)"


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_limits(dtype):
    is_integer = np.dtype(dtype).kind in "iu"
    ours, theirs = ((xp.iinfo if is_integer else xp.finfo)(dtype) for xp in (tn, np))
    for name in ["bits", "min", "max"] + ([] if is_integer else ["eps", "smallest_normal"]):
        assert getattr(ours, name) == getattr(theirs, name)


def test_calls_leave_no_memory_behind():
    gc.collect()
    before = tn.memory_stats()["live_bytes"]
    x = tn.randn(300, 2, requires_grad=True)
    tn.concat([x + np.ones(2), *x.chunk(2)])[[0, 1]].topk(1).values.sum(dtype=tn.float32).backward()
    with pytest.raises(ValueError, match="broadcast"):
        x + [1, 2, 3]  # noqa: RUF005
    del x
    assert tn.memory_stats()["live_bytes"] == before


def test_iterating_over_coordinates_storage_indices_and_values():
    base = tn.arange(6).reshape(2, 3) * 1j
    x = base.T[::-2].conj()
    assert list(x.iterate(rank=2)) == [
        ((0, 0), 2, -2j),
        ((0, 1), 5, -5j),
        ((1, 0), 0, 0),
        ((1, 1), 3, -3j),
    ]
    assert x.storage().tolist() == [0, 1j, 2j, 3j, 4j, 5j]
    x.storage()[5] = 7
    assert base[1, 2].item() == 7
    assert list(tn.asarray(3).iterate()) == [((), 0, 3)]
    assert list(tn.ones(2**40, 0).iterate()) == []
    assert list(tn.ones(1, device="meta").iterate()) == [((0,), 0, None)]


def test_a_write_into_the_storage_cannot_make_a_gradient_wrong():
    x = tn.ones(2, requires_grad=True)
    y = x.exp()
    y.storage().zero_()
    with pytest.raises(RuntimeError, match=r"exp.*changed"):
        y.sum().backward()


def test_rounding_to_a_python_number_keeps_every_bit():
    for function in (round, math.floor, math.ceil, math.trunc):
        for value in (2**63 - 1, -2.5, 3.75):
            assert function(tn.asarray(value)) == function(value)
    assert round(tn.asarray(0.375), 1) == 0.4


def test_a_copy_keeps_the_tangent():
    x = tn.ones(2)
    x.tangent = tn.asarray([2.0, 3.0])
    twin = copy.deepcopy(x)
    x.tangent.zero_()
    assert twin.tangent.tolist() == [2, 3]


@pytest.mark.parametrize(
    "create",
    [
        lambda n: tn.arange(n, device="meta"),
        lambda n: tn.arange(0, n / 2, 0.5, device="meta"),
        lambda n: tn.linspace(0, 1, n, device="meta"),
        lambda n: tn.eye(n, 1, device="meta")[:, 0],
        lambda n: tn.randint(5, (n,), device="meta"),
        lambda n: tn.randperm(n, device="meta"),
        lambda n: tn.rand_like(tn.empty(n, device="meta")),
        lambda n: tn.randn_like(tn.empty(n, device="meta")),
        lambda n: tn.empty(n, device="meta").uniform_(),
        lambda n: tn.empty(n, device="meta").normal_(),
    ],
)
def test_a_meta_tensor_is_made_without_memory_or_draws(create):
    state = tn.get_rng_state().tolist()
    tn.reset_peak_memory()
    x = create(2**20)
    assert (x.shape, x.device) == ((2**20,), "meta")
    assert tn.memory_stats()["peak_bytes"] - tn.memory_stats()["live_bytes"] < 2**16
    assert tn.get_rng_state().tolist() == state


def test_meta_ops_and_their_gradients_need_no_memory():
    x = tn.ones(2**28, 2**28, dtype=tn.bfloat16, device="meta", requires_grad=True)
    tn.reset_peak_memory()
    x.scatter(1, x.argsort(), x.tril().sort()).view(-1).sum().backward()
    assert x.grad.shape == x.shape
    assert tn.memory_stats()["peak_bytes"] - tn.memory_stats()["live_bytes"] < 2**16


@pytest.mark.parametrize("name", ["sum", "prod", "mean"])
def test_a_reduction_with_a_dtype_is_that_of_the_cast(name):
    names = ["bool", "int8", "uint8", "int64", "uint64", "float16", "float32", "float64"]
    values = np.array([[100, 3, 0, 7], [-5, 90, 2, 1]])
    for source in names:
        for target in names[-2:] if name == "mean" else [*names[1:5], *names[-2:]]:
            x = values.astype(source)
            if source.startswith("float") and target.startswith("uint"):
                x = abs(x)
            with np.errstate(over="ignore"):
                expected = getattr(x.astype(target), name)(axis=1, dtype=target)
            actual = getattr(tn.asarray(x), name)(axis=1, dtype=getattr(tn, target))
            assert np.asarray(actual).dtype == expected.dtype
            np.testing.assert_allclose(actual, expected, 1e-6 * target.startswith("float"))


@pytest.mark.parametrize(("name", "slopes"), [("sum", 1), ("prod", [4, 2]), ("mean", 0.5)])
def test_a_reduction_with_a_dtype_has_gradients_in_the_inputs(name, slopes):
    x = tn.tensor([2, 4], dtype=tn.bfloat16, requires_grad=True)
    getattr(x, name)(dtype=tn.float64).backward()
    assert x.grad.dtype == tn.bfloat16
    np.testing.assert_array_equal(x.grad.tolist(), slopes)


@pytest.mark.parametrize("dtype", [tn.int64, tn.int32, tn.float32, tn.float64])
def test_a_reduction_with_a_dtype_does_not_copy_its_input(dtype):
    x = tn.broadcast_to(tn.ones(1, dtype=tn.uint8), (2**24,))
    tn.reset_peak_memory()
    assert x.sum(dtype=dtype) == 2**24
    stats = tn.memory_stats()
    assert stats["peak_bytes"] - stats["live_bytes"] < 2**20
