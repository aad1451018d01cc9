"""The transforms on trees: against hand values, and against torch.func."""

import collections
import traceback

import numpy as np
import pytest

import tenon as tn
from tenon import nn

pytestmark = pytest.mark.any_device

X = tn.asarray([1.0, 2.0])
M = tn.asarray([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
Layer = collections.namedtuple("Layer", "weight bias")


def plain(tree):
    """A tree with lists in place of its tensors."""
    if isinstance(tree, dict):
        return {key: plain(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [plain(item) for item in tree]
    return tree.tolist() if hasattr(tree, "tolist") else tree


def cubes(x):
    return (x**3).sum()


def test_a_gradient_has_the_structure_of_its_argument():
    extra = collections.defaultdict(list, c=X)
    tree = collections.OrderedDict(b=Layer(X, None), a=[X, "name"], extra=extra)
    grads = tn.grad(lambda p, *, k: k * (p["b"].weight * p["a"][0] ** 2).sum())(tree, k=2)
    assert plain(grads) == {"b": [[2, 8], None], "a": [[4, 16], "name"], "extra": {"c": [0, 0]}}
    assert type(grads) is collections.OrderedDict and list(grads) == ["b", "a", "extra"]
    assert type(grads["b"]) is Layer and grads["extra"].default_factory is list


@pytest.mark.parametrize("number", [5.0, np.float32(5), np.ones(2)])
def test_a_number_is_never_its_own_gradient(number):
    tree = {"x": X, "y": [number]}
    for run in (
        lambda f: tn.grad(f)(tree),
        lambda f: tn.jacfwd(f)(tree),
        lambda f: tn.vjp(f, tree),
        lambda f: tn.jvp(f, (tree,), (tree,)),
    ):
        with pytest.raises(TypeError, match="among the variables; use asarray"):
            run(lambda p: p["x"].sum())


def test_an_array_in_a_batch_is_never_left_unmapped():
    batch = {"x": X, "y": np.ones(2)}
    with pytest.raises(TypeError, match="holds an array"):
        tn.vmap(lambda b: b["x"])(batch)
    assert plain(tn.vmap(lambda b: b["x"] * len(b["y"]), ({"x": 0, "y": None},))(batch)) == [2, 4]


def test_values_and_aux():
    def f(x, y):
        return (x * y).sum(), {"y": y + 1, "note": 7}

    aux, y = {"y": [4, 7], "note": 7}, 3 * X
    assert plain(tn.grad(f, (1, 0), has_aux=True)(X, y)) == [[[1, 2], [3, 6]], aux]
    assert plain(tn.value_and_grad(f, -1, has_aux=True)(X, y)) == [[15, aux], [1, 2]]
    assert plain(tn.func.grad_and_value(f, has_aux=True)(X, y)) == [[3, 6], [15, aux]]
    assert plain(tn.value_and_grad(cubes)(X)) == [9, [3, 12]]
    assert plain(tn.hvp(f, (X, y), (X, 0 * y), has_aux=True)) == [[[0, 0], [1, 2]], aux]
    assert plain(tn.hessian(f, has_aux=True)(X, y)) == [[[0, 0], [0, 0]], aux]
    assert plain(tn.jvp(f, (X, y), (X, y), has_aux=True)) == [15, 30, aux]
    assert plain(tn.vjp(f, X, y, has_aux=True)[2]) == aux


def test_companions_are_matched_by_key():
    def f(p):
        return {"sum": p["a"] + 2 * p["b"], "a": p["a"]}

    point = {"a": X, "b": X}
    assert plain(tn.jvp(f, (point,), ({"b": X, "a": 0 * X},))[1]) == {"sum": [2, 4], "a": [0, 0]}
    pullback = tn.vjp(f, point)[1]
    for _ in range(2):
        assert plain(pullback({"a": X, "sum": 10 * X})) == [{"a": [11, 22], "b": [20, 40]}]


def test_levels_are_not_confused():
    one = tn.asarray(1.0)
    assert tn.grad(lambda x: x * tn.grad(lambda y: x + y)(one))(one).item() == 1
    assert plain(tn.hessian(cubes)(X)) == [[6, 0], [0, 12]]
    assert plain(tn.hvp(cubes, (X,), (X,))) == [[6, 24]]
    w = X.clone().requires_grad_()
    tn.grad(cubes)(w).sum().backward()
    assert plain(w.grad) == [6, 12]


@pytest.mark.parametrize("chunk_size", [None, 2])
def test_vmap_axes(chunk_size):
    def f(p, k):
        return {"y": p["m"] * p["x"] * k, "same": p["x"] + 1, "k": k}, p["m"].sum()

    axes = {
        "in_axes": ({"x": None, "m": 1}, None),
        "out_axes": ({"y": -1, "same": None, "k": 0}, 0),
    }
    result = tn.vmap(f, chunk_size=chunk_size, **axes)({"m": M, "x": X}, 2)
    assert plain(result) == [{"y": [[2, 4, 6], [16, 20, 24]], "same": [2, 3], "k": 2}, [5, 7, 9]]


def test_an_unmapped_result_of_an_inner_vmap():
    inner = tn.vmap(lambda _, row: row * 2, (0, None), None)
    assert plain(tn.vmap(lambda row: inner(X, row))(M)) == plain(2 * M)


def test_vmap_randomness():
    def draw(randomness):
        return len(set(tn.vmap(lambda _: tn.rand(()), randomness=randomness)(M.T).tolist()))

    assert (draw("same"), draw("different")) == (1, 3)
    with pytest.raises(ValueError, match="random"):
        draw("error")


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: tn.grad(tn.sin)(X), ValueError, "scalar"),
        (lambda: tn.grad(tn.sin)(1.0), TypeError, "asarray"),
        (lambda: tn.grad(cubes)(tn.arange(2)), TypeError, "i64"),
        (lambda: tn.grad(cubes, 1)(X), ValueError, "argnums"),
        (lambda: tn.grad(cubes, (0, -1))(X), ValueError, "twice"),
        (lambda: tn.grad(cubes, has_aux=True)(X), TypeError, "has_aux"),
        (lambda: tn.grad(lambda x: 1.0)(X), TypeError, "float"),
        (lambda: tn.jvp(tn.sin, X, X), TypeError, "tuple"),
        (lambda: tn.jvp(tn.sin, (X,), (X, X)), ValueError, "1 items"),
        (lambda: tn.jvp(tn.sin, (X,), (M,)), ValueError, "shape"),
        (lambda: tn.vjp(tn.sin, X)[1]([X]), TypeError, "list"),
        (lambda: tn.vmap(tn.add)(X, M.T), ValueError, "3"),
        (lambda: tn.vmap(tn.add)(X, np.ones(2)), TypeError, "ndarray"),
        (lambda: tn.vmap(tn.add, (0,))(X, X), ValueError, "in_dims"),
        (lambda: tn.vmap(tn.sin, None)(X), ValueError, "vmap"),
        (lambda: tn.vmap(tn.sin, out_dims=None)(X), ValueError, "out_dims"),
        (lambda: tn.vmap(tn.sin, 0, in_axes=0), TypeError, "one argument"),
        (lambda: tn.vmap(tn.sin, chunk_size=0), ValueError, "chunk_size"),
    ],
)
def test_mistakes(call, kind, words):
    with pytest.raises(kind, match=words):
        call()


TRANSFORMS = {
    **{name: getattr(tn, name) for name in ("grad", "jacrev", "jacfwd", "hessian", "vmap")},
    "vjp": lambda f: lambda x: tn.vjp(f, x),
    "jvp": lambda f: lambda x: tn.jvp(f, (x,), (x,)),
    "hvp": lambda f: lambda x: tn.hvp(f, (x,), (x,)),
    "compile": tn.compile,
}


@pytest.mark.parametrize("outer", TRANSFORMS)
@pytest.mark.parametrize("inner", TRANSFORMS)
def test_an_exception_comes_out_as_itself(outer, inner):
    error = KeyboardInterrupt()

    def broken(x):
        tn.set_grad_enabled(False)
        raise error

    with pytest.raises(KeyboardInterrupt) as caught:
        TRANSFORMS[outer](TRANSFORMS[inner](broken))(M)
    assert caught.value is error and traceback.extract_tb(caught.tb)[-1].name == "broken"
    assert tn.is_grad_enabled()
    after = tn.compile(tn.grad(cubes))
    assert plain(after(X)) == [3, 12] and after.stats().eager_calls == 0


def test_an_error_that_is_handled_inside():
    def f(x):
        with pytest.raises(ValueError, match="matmul"):
            M @ x
        return cubes(x)

    assert plain(tn.grad(f)(X)) == [3, 12]


def test_functional_call(device):
    net = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    own = net[1].weight = net[0].weight

    def loss(weights, **options):
        return tn.functional_call(net, weights, X.to(device), **options).sum()

    weights = {"0.weight": 2 * tn.eye(2)}
    assert plain(tn.grad(loss)(weights)) == {"0.weight": [[4, 8], [4, 8]]}
    assert loss([weights, {"1.weight": tn.eye(2)}], tie_weights=False).item() == 6
    with pytest.raises(ValueError, match="tied"):
        loss({**weights, "1.weight": tn.eye(2)})
    with pytest.raises(KeyError, match="missing"):
        loss({}, strict=True)
    with pytest.raises(KeyError, match="typo"):
        loss({"typo": X})
    with pytest.raises(ValueError, match="linear"):
        loss({"0.weight": M.to(device)})
    assert net[0].weight is own and net[1].weight is own
    compiled = tn.compile(tn.grad(loss))
    for k in (1, 2):
        assert plain(compiled({"0.weight": k * tn.eye(2)})["0.weight"][0]) == [2 * k, 4 * k]
    assert compiled.stats().replays == 1


def model(p, x):
    hidden = (p["w"] @ x + p["b"][0]).tanh()
    return {"hidden": hidden, "loss": (hidden * hidden).sum() * x.sum()}


def loss_of(p, x):
    return model(p, x)["loss"]


CASES = {
    "grad": lambda f, p, xs: f.grad(loss_of, (0, 1))(p, xs[0]),
    "grad_and_value": lambda f, p, xs: f.grad_and_value(loss_of)(p, xs[0]),
    "per sample": lambda f, p, xs: f.vmap(f.grad(loss_of), (None, 0), 1)(p, xs),
    "jvp of grad": lambda f, p, xs: f.jvp(f.grad(loss_of), (p, xs[0]), (p, xs[1])),
    "vjp": lambda f, p, xs: f.vjp(model, p, xs[0])[1](model(p, xs[1])),
    "jacrev": lambda f, p, xs: f.jacrev(model, (0, 1))(p, xs[0]),
    "jacfwd": lambda f, p, xs: f.jacfwd(model, (1, 0))(p, xs[0]),
    "hessian": lambda f, p, xs: f.hessian(loss_of, (0, 1))(p, xs[0]),
    "mapped hessian": lambda f, p, xs: f.vmap(f.hessian(loss_of, 1), (None, 0))(p, xs),
    "third order": lambda f, p, xs: f.jacrev(f.jacfwd(f.grad(loss_of, 1), 1))(p, xs[0]),
    "grad of vmap": lambda f, p, xs: f.grad(lambda p: f.vmap(loss_of, (None, 0))(p, xs).sum())(p),
}


def assert_trees_close(actual, expected):
    assert type(actual) is type(expected) or hasattr(expected, "shape")
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_trees_close(*pair)
    else:
        np.testing.assert_allclose(np.asarray(actual), expected.numpy(), 1e-10, 1e-12, strict=True)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", CASES)
def test_against_pytorch(name):
    torch = pytest.importorskip("torch")
    draw = np.random.default_rng(0).standard_normal
    w, b, xs = draw((4, 3)), draw(4), draw((5, 3))

    def run(function, convert):
        return function({"w": convert(w), "b": [convert(b)]}, convert(xs))

    expected = run(lambda *args: CASES[name](torch.func, *args), torch.tensor)
    compiled = tn.compile(lambda *args: CASES[name](tn.func, *args))
    for function in (compiled.__wrapped__, compiled, compiled):
        assert_trees_close(run(function, tn.tensor), expected)
    assert compiled.stats().replays == 1
