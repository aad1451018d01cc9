"""Every layer and loss beside PyTorch's: state, values, gradients and ten steps of training."""

import numpy as np
import pytest

import tenon as tn

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.any_device, pytest.mark.filterwarnings("ignore:Using padding='same'")]

LINE, IMAGE, VOLUME, STEPS = (3, 4, 9), (3, 4, 7, 6), (2, 4, 5, 4, 6), (5, 3, 4)

# Each makes a layer from either library's `nn`, and gives the shapes of its inputs.
LAYERS = {
    "Linear(4, 3)": [STEPS],
    "Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2)": [LINE],
    "Conv1d(4, 2, 4, padding='same', padding_mode='circular')": [LINE],
    "Conv2d(4, 6, (2, 3), padding='same', dilation=(3, 1), bias=False)": [IMAGE],
    "Conv2d(4, 2, 3, padding=(2, 1), padding_mode='reflect')": [IMAGE],
    "Conv2d(4, 4, 3, padding='valid', groups=4)": [IMAGE[1:]],
    "Conv3d(4, 2, (1, 2, 3), stride=(2, 1, 2), padding=1, padding_mode='replicate')": [VOLUME],
    "ConvTranspose1d(4, 6, 3, stride=1, output_padding=1, dilation=2, groups=2)": [LINE],
    "ConvTranspose2d(4, 3, (4, 3), stride=2, padding=(1, 3), output_padding=(0, 1))": [IMAGE],
    "ConvTranspose3d(4, 2, 2, stride=(3, 1, 2))": [VOLUME],
    "MaxPool1d(3, 2, 1, ceil_mode=True)": [LINE],
    "MaxPool2d(2, dilation=2)": [IMAGE],
    "MaxPool3d((2, 3, 2), 2, 1, ceil_mode=True)": [VOLUME],
    "AvgPool1d(4, 3, 2, ceil_mode=True)": [LINE],
    "AvgPool2d(3, 2, 1, count_include_pad=False)": [IMAGE],
    "AvgPool3d(3, 2, 1, ceil_mode=True, count_include_pad=False)": [VOLUME],
    "AdaptiveAvgPool1d(2)": [LINE],
    "AdaptiveAvgPool2d(1)": [IMAGE],
    "AdaptiveAvgPool2d((None, 3))": [IMAGE],
    "AdaptiveAvgPool3d((3, 5, 4))": [VOLUME],
    "AdaptiveMaxPool1d(4)": [LINE],
    "AdaptiveMaxPool2d((3, 4))": [IMAGE],
    "AdaptiveMaxPool3d(2)": [VOLUME],
    "Upsample(scale_factor=2)": [IMAGE],
    "Upsample(scale_factor=(1.7, 0.6))": [IMAGE],
    "Upsample((10, 4), mode='nearest-exact')": [IMAGE],
    "Upsample(scale_factor=2.5, mode='linear')": [LINE],
    "Upsample((12, 4), mode='bilinear')": [IMAGE],
    "Upsample((3, 11), mode='bilinear', align_corners=True)": [IMAGE],
    "Upsample(scale_factor=1.5, mode='bicubic')": [IMAGE],
    "Upsample((6, 3, 8), mode='trilinear')": [VOLUME],
    "Upsample(4, mode='area')": [IMAGE],
    "BatchNorm1d(4)": [(5, 4)],
    "BatchNorm1d(4, momentum=None, affine=False)": [LINE],
    "BatchNorm2d(4, 1e-3, 0.3)": [IMAGE],
    "BatchNorm3d(4, track_running_stats=False)": [VOLUME],
    "LayerNorm((7, 6))": [IMAGE],
    "GroupNorm(2, 4)": [IMAGE],
    "GroupNorm(4, 4, affine=False)": [LINE],
    "RMSNorm(9)": [LINE],
    "RMSNorm((4, 9), 0.1, elementwise_affine=False)": [LINE],
    "PReLU(4)": [IMAGE],
    "Unflatten(-1, (3, 3))": [LINE],
    "RNN(4, 5, 2, 'relu', bias=False)": [STEPS],
    "RNN(4, 5, bidirectional=True)": [STEPS, (2, 3, 5)],
    "GRU(4, 5, 2, batch_first=True, bidirectional=True)": [STEPS, (4, 5, 5)],
    "GRU(4, 5)": [(6, 4), (1, 5)],
    "LSTM(4, 5)": [STEPS],
    "LSTM(4, 5, 2, bidirectional=True, proj_size=3)": [STEPS, [(4, 3, 3), (4, 3, 5)]],
    "LSTM(4, 5, 2, batch_first=True, bidirectional=True)": [STEPS, [(4, 5, 5), (4, 5, 5)]],
    "LSTM(4, 20, bias=False)": [(6, 4), [(1, 20), (1, 20)]],
    "RNNCell(4, 5)": [(3, 4), (3, 5)],
    "GRUCell(4, 5, bias=False)": [(4,), (5,)],
    "LSTMCell(4, 5)": [(3, 4), [(3, 5), (3, 5)]],
    "MultiheadAttention(4, 2)": [STEPS, (6, 3, 4), (6, 3, 4), (3, 6)],
    "MultiheadAttention(4, 2, bias=False, kdim=3, vdim=5)": [(5, 4), (6, 3), (6, 5)],
    **{
        name: [(3, 8)]
        for name in """ReLU() ReLU6() LeakyReLU(0.2) ELU(1.5) CELU(0.5) SELU() GELU() GELU('tanh')
            SiLU() Mish() Hardtanh(-2,1) Hardsigmoid() Hardswish() Tanh() Sigmoid() LogSigmoid()
            Softplus() Softsign() GLU() Softmax(0) LogSoftmax(1)""".split()  # noqa: SIM905
    },
}


def nested(function, tree):
    if isinstance(tree, list):
        return tuple(nested(function, item) for item in tree)
    return function(tree)


def flat(tree):
    return [t for item in tree for t in flat(item)] if isinstance(tree, tuple | list) else [tree]


def assert_alike(ours, theirs, tolerance=1e-9):
    assert len(ours) == len(theirs)
    for got, wanted in zip(ours, theirs):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(np.asarray(got.detach()), wanted.detach(), tolerance, tolerance)


def twins(source, **more):
    """A layer from each library in float64, with the same state."""
    theirs = eval(source, dict(vars(torch.nn)), more).double()
    ours = eval(source, dict(vars(tn.nn)), more).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({name: t.numpy() for name, t in theirs.state_dict().items()})
    return ours, theirs


def train(library, layer, arrays, forward):
    """What ten steps give, on the layer's parameters and on its inputs."""
    inputs = nested(lambda a: library.tensor(a, requires_grad=a.dtype.kind == "f"), arrays)
    leaves = [t for t in flat(inputs) if t.requires_grad] + list(layer.parameters())
    optimizer, seen = library.optim.SGD(leaves, lr=0.004), []
    for step in range(10):
        optimizer.zero_grad()
        outputs = [y for y in flat(forward(layer, *inputs)) if y is not None]
        sum((y + 0.3).sin().sum() for y in outputs).backward()
        seen += [*outputs, *(t.grad for t in leaves if t.grad is not None)] if step == 0 else []
        seen = [t.detach().clone() for t in seen]
        optimizer.step()
    outputs = [y for y in flat(forward(layer.eval(), *inputs)) if y is not None]
    return [*seen, *leaves, *layer.buffers(), *outputs]


def compare(source, arrays, forward=lambda layer, *inputs: layer(*inputs), tolerance=1e-9):
    ours, theirs = twins(source)
    wanted = train(torch, theirs, arrays, forward)
    assert_alike(train(tn, ours, arrays, forward), wanted, tolerance)


@pytest.fixture
def rng():
    torch.manual_seed(0)
    return np.random.default_rng(0)


@pytest.mark.parametrize("source", LAYERS)
def test_a_layer_trains_as_in_pytorch(source, rng):
    arrays = nested(lambda shape: 2 * rng.normal(size=shape), LAYERS[source])
    # PyTorch's hard sigmoid has the f32 nearest to 1 / 6 as its slope, in every dtype.
    compare(source, [list(a) if isinstance(a, tuple) else a for a in arrays],
            tolerance=1e-7 if "Hardsigmoid" in source else 1e-9)  # fmt: skip


@pytest.mark.parametrize(
    "source",
    [
        "GroupNorm(2, 4)",
        "BatchNorm2d(4)",
        "Upsample((14, 18))",
        "Upsample(9, mode='bilinear')",
        "Upsample((2, 13), mode='bicubic', align_corners=True)",
        "AdaptiveAvgPool2d((3, 4))",
    ],
)
def test_a_layer_trains_as_in_pytorch_with_its_channels_last(source, rng):
    x = rng.normal(size=(3, 7, 6, 4))
    compare(source, [x], lambda layer, x: layer(x.permute(0, 3, 1, 2)))


def in_both_libraries(function, x, rng, channels_last):
    """The result of a function of `nn.functional` and an image, and its gradient, from each."""
    order = (0, x.ndim - 1, *range(1, x.ndim - 1)) if channels_last else tuple(range(x.ndim))
    stored, seed = np.ascontiguousarray(x.transpose(np.argsort(order))), None
    for library in tn, torch:
        leaf = library.tensor(stored).requires_grad_()
        y = function(library.nn.functional, leaf.permute(*order))
        seed = rng.normal(size=tuple(y.shape)).astype(x.dtype) if seed is None else seed
        yield [y, *library.autograd.grad([y], [leaf], [library.tensor(seed)])]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("shape", "size", "mode"),
    [
        ((3, 23, 37), 101, "linear"),
        ((1, 2, 9003), 6002, "linear"),
        ((2, 3, 67, 45), (29, 71), "bilinear"),
        ((2, 3, 67, 45), (67, 19), "bicubic"),
        ((2, 3, 67, 45), (3, 45), "bilinear"),
        ((2, 3, 1, 45), (5, 1), "bicubic"),
        ((2, 3, 5, 7, 19), (9, 11, 6), "trilinear"),
        ((2, 3, 5, 70, 3), (9, 2, 4), "trilinear"),
        ((2, 3, 700, 9), (3, 2), "area"),
        ((2, 3, 5, 1001), (3, 1), "area"),
    ],
)
def test_resizing_awkward_sizes_is_pytorchs(shape, size, mode, channels_last, rng):
    def resize(F, x):
        return F.interpolate(x, size, mode=mode)

    assert_alike(*in_both_libraries(resize, rng.normal(size=shape), rng, channels_last))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((3, 19, 131), 3),
        ((2, 19, 13, 13), 6),
        ((2, 3, 37, 67), (2, 1)),
        ((2, 3, 4, 5), (7, 9)),
        ((2, 5, 6, 7, 35), (4, 1, 2)),
    ],
)
def test_adaptive_max_pooling_gives_a_tie_to_the_first(shape, size, dtype, channels_last, rng):
    def pool(F, x):
        return getattr(F, f"adaptive_max_pool{len(shape) - 2}d")(x, size)

    x = rng.choice([-np.inf, -2, -1, -0.0, 0.0, 1], shape, p=[0.3, 0.3, 0.3, 0.04, 0.04, 0.02])
    x[0, 0], x[1, 1].flat[-2] = -np.inf, -np.nan
    ours, theirs = in_both_libraries(pool, x.astype(dtype), rng, channels_last)
    for got, wanted in zip(ours, theirs):
        np.testing.assert_allclose(got.detach().cpu(), wanted.detach().numpy(), atol=1e-5)


@pytest.mark.parametrize("channels", [3, 117])
def test_resizing_with_the_channels_last_under_transforms(channels, rng):
    x = rng.normal(size=(2, 2, 5, 4, channels))

    def results(library, func):
        def resize(x):
            return library.nn.functional.interpolate(x.permute(0, 3, 1, 2), (7, 3), mode="bilinear")

        slope, both = func.grad(lambda x: resize(x).sin().sum()), library.tensor(x)
        return [func.vmap(slope)(both), func.jvp(slope, (both[0],), (both[1],))[1]]

    wanted = results(torch, torch.func)
    assert_alike(results(tn, tn), wanted)
    compiled = tn.compile(lambda: results(tn, tn))
    for _ in range(2):
        assert_alike(compiled(), wanted)


def test_a_nan_reaches_only_the_windows_that_hold_it(rng):
    x = rng.normal(size=(1, 7, 8, 4))
    x[0, 3, 2, 1] = np.nan
    ours, theirs = twins("AdaptiveAvgPool2d(3)")
    got = ours(tn.tensor(x).permute(0, 3, 1, 2))
    assert_alike([got], [theirs(torch.tensor(x).permute(0, 3, 1, 2))])


@pytest.mark.parametrize("units", [5, 160])  # the second's weight is cut into panels
def test_an_lstm_has_first_and_second_derivatives(units, rng):
    arrays = [rng.normal(size=shape) for shape in [(4, 3, 2), (2, 3, units), (2, 3, units)]]

    def derivatives(library, layer):
        x, *state = inputs = [library.tensor(a, requires_grad=True) for a in arrays]
        leaves = [*inputs, *layer.parameters()]
        loss = sum(y.sin().sum() for y in flat(layer(x, tuple(state))))
        first = library.autograd.grad(loss, leaves, create_graph=True)
        return [*first, *library.autograd.grad(sum((g * g).sum() for g in first), leaves)]

    ours, theirs = twins(f"LSTM(2, {units}, bidirectional=True)")
    assert_alike(derivatives(tn, ours), derivatives(torch, theirs))


@pytest.mark.parametrize(("batch", "units"), [(13, 37), (67, 160)])
def test_an_lstm_whose_batch_is_shared_between_threads(batch, units, rng):
    arrays = [rng.normal(size=shape) for shape in [(9, batch, 2), *[(2, batch, units)] * 2]]

    def derivatives(library, layer):
        x, *state = inputs = [library.tensor(a, requires_grad=True) for a in arrays]
        results = flat(layer(x, tuple(state)))
        loss = sum(y.sin().sum() for y in results)
        return [*results, *library.autograd.grad(loss, [*inputs, *layer.parameters()])]

    ours, theirs = twins(f"LSTM(2, {units}, bidirectional=True)")
    assert_alike(derivatives(tn, ours), derivatives(torch, theirs))


def test_an_lstm_is_the_same_eager_compiled_and_transformed(rng):
    layer, x = tn.nn.LSTM(3, 4).double(), tn.tensor(rng.normal(size=(5, 2, 3)), requires_grad=True)

    def loss(x):
        return layer(x)[0].mul_(2).sin().sum()

    (wanted,) = tn.autograd.grad(loss(x), [x])
    for slope in tn.grad(loss), tn.compile(lambda x: tn.grad(loss)(x).detach()):
        np.testing.assert_allclose(slope(x.detach()).detach(), wanted, atol=1e-12)


@pytest.mark.parametrize("padding", [None, 2, -1])
def test_an_embedding_trains_as_in_pytorch(padding, rng):
    compare(f"Embedding(5, 3, {padding})", [rng.integers(0, 5, (4, 6))])
    if padding is not None:
        assert not tn.nn.Embedding(5, 3, padding).weight[padding].any()


@pytest.mark.parametrize("weights", [False, True])
@pytest.mark.parametrize("masks", ["causal", "bool", "added"])
def test_masked_self_attention_trains_as_in_pytorch(masks, weights, rng):
    hidden, padding = np.triu(np.ones((5, 5), bool), 1), np.arange(5) > np.array([[4], [2], [3]])
    if masks == "added":
        hidden, padding = rng.normal(size=(6, 5, 5)), rng.normal(size=(3, 5))

    def forward(layer, x, hidden, padding):
        if masks == "causal":
            hint = None if isinstance(x, tn.Tensor) else hidden
            return layer(x, x, x, None, weights, hint, False, is_causal=True)
        return layer(x, x, x, padding, weights, hidden)

    x = rng.normal(size=(3, 5, 8))
    compare("MultiheadAttention(8, 2, batch_first=True)", [x, hidden, padding], forward)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(3, 4), (1, 30), (23, 2)])
def test_resizing_against_aliasing_is_pytorchs(mode, size, rng):
    x = rng.normal(size=(1, 2, 17, 19))
    ours, theirs = (
        library.nn.functional.interpolate(library.tensor(x), size, mode=mode, antialias=True)
        for library in (tn, torch)
    )
    assert_alike([ours], [theirs])


def test_resizing_refuses_the_wrong_number_of_factors():
    with pytest.raises(ValueError, match="one scale factor or 2, not 3"):
        tn.nn.functional.interpolate(tn.ones(1, 1, 2, 2), scale_factor=(2, 2, 2))


LOSSES = {
    "MSELoss(reduction={})": "real",
    "L1Loss(reduction={})": "real",
    "HuberLoss({}, 0.7)": "real",
    "SmoothL1Loss(reduction={}, beta=0.7)": "real",
    "BCEWithLogitsLoss(w, reduction={}, pos_weight=w + 1)": "share",
    "BCELoss(w, reduction={})": "shares",
    "KLDivLoss(reduction={})": "share",
    "KLDivLoss(reduction={}, log_target=True)": "real",
    "NLLLoss(w, ignore_index=1, reduction={})": "label",
    "CrossEntropyLoss(w, ignore_index=1, reduction={}, label_smoothing=0.1)": "label",
    "CrossEntropyLoss(w, reduction={})": "share",
}


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("source", LOSSES)
def test_a_loss_trains_as_in_pytorch(source, reduction, rng):
    kind, weight = LOSSES[source], rng.uniform(0.5, 2, 4)
    reduction = "batchmean" if "KL" in source and reduction == "mean" else reduction
    arrays = [rng.normal(size=(6, 4)), rng.normal(size=(6, 4))]
    arrays[1] = rng.integers(0, 4, 6) if kind == "label" else arrays[1]

    def forward(loss, x, target):
        return loss(x.sigmoid() if kind == "shares" else x,
                    target.sigmoid() if "share" in kind else target)  # fmt: skip

    def trained(library):
        loss = eval(
            source.format(repr(reduction)), {**vars(library.nn), "w": library.tensor(weight)}
        )
        return train(library, loss, arrays, forward)

    assert_alike(trained(tn), trained(torch))


def test_losses_stay_finite_and_exact_far_out():
    F, logits = tn.nn.functional, tn.tensor([-100.0, 100, -30, tn.inf], requires_grad=True)
    losses = F.binary_cross_entropy_with_logits(logits, tn.tensor([1.0, 0, 0, 1]), reduction="none")
    losses.sum().backward()
    np.testing.assert_allclose(losses.detach(), [100, 100, np.exp(-30), 0], 1e-6)
    np.testing.assert_allclose(logits.grad, [-1, 1, np.exp(-30), 0], 1e-6)
    assert F.binary_cross_entropy(tn.tensor([0.0, 1]), tn.ones(2), reduction="sum") == 100
    assert F.binary_cross_entropy(tn.tensor([1.5]), tn.ones(1)).isnan()
    assert F.kl_div(tn.tensor([-tn.inf, -1]), tn.tensor([0.0, 1]), reduction="sum") == 1


@pytest.mark.parametrize("beta", [1e-25, 0.1, 1.5, 1e30, np.inf])
def test_smooth_l1_loss_holds_for_any_beta(beta):
    x = np.array([0, 1e-20, 1e-3, 2, 1e18], np.float32).astype(float)
    wanted = np.where(x < beta, x * x / (2 * beta), x - beta / 2)
    got = tn.nn.functional.smooth_l1_loss(
        tn.tensor(x).float(), tn.zeros(5), reduction="none", beta=beta
    )
    np.testing.assert_allclose(got.cpu(), wanted, 1e-6, 1e-37)


def test_binary_cross_entropy_has_pytorchs_bounded_slope_at_the_ends():
    def slopes(lib):
        p = lib.tensor([0, 0, 1e-40, 1e-20, 1e-6, 1, 1], requires_grad=True)
        target = lib.tensor([1, 0.5, 1, 1, 1, 0.5, 0])
        losses = lib.nn.functional.binary_cross_entropy(p, target, reduction="none")
        losses.sum().backward()
        return losses.tolist(), p.grad.tolist()

    np.testing.assert_allclose(slopes(tn), slopes(torch), 1e-5)
    half = tn.tensor([0, 1], dtype=tn.float16, requires_grad=True)
    tn.nn.functional.binary_cross_entropy(half, 1 - half.detach(), reduction="sum").backward()
    assert half.grad.tolist() == [-(2**14), 2**14]


def test_nearest_exact_follows_a_scale_factor_that_leaves_the_size():
    x = tn.arange(7.0).reshape(1, 1, 7)
    y = tn.nn.functional.interpolate(x, scale_factor=1.1, mode="nearest-exact")
    assert y.flatten().tolist() == [int((i + 0.5) / 1.1) for i in range(7)]


INITIALIZERS = [
    "uniform_(t, -1, 2)",
    "normal_(t, 1, 2)",
    "trunc_normal_(t, 1, 2, -0.5, 4)",
    "trunc_normal_(t, 0, 1, 1.9, 5)",
    "xavier_uniform_(t, calculate_gain('tanh'))",
    "xavier_normal_(t)",
    "kaiming_uniform_(t, 0.3)",
    "kaiming_normal_(t, mode='fan_out', nonlinearity='relu')",
    "orthogonal_(t, 2)",
    "sparse_(t.flatten(1), 0.3)",
    "ones_(t)",
    "zeros_(t)",
]


@pytest.mark.parametrize("source", INITIALIZERS)
def test_an_initializer_draws_from_pytorchs_distribution(source, rng):
    tn.manual_seed(0)
    ours, theirs = (
        np.sort(eval(source, {**vars(lib.nn.init), "t": lib.empty(40, 50, 10)}), None)
        for lib in (tn, torch)
    )
    quantiles = np.linspace(0.02, 0.98, 25)
    gap = np.quantile(ours, quantiles) - np.quantile(theirs, quantiles)
    assert np.abs(gap).max() <= 0.12 * theirs.std()


def test_the_exact_initializers_write_a_parameter_in_place():
    for source in "eye_(t[..., 0])", "dirac_(t, 2)", "constant_(t, 3)":
        ours, theirs = tn.ones(4, 3, 3, requires_grad=True), torch.ones(4, 3, 3)
        eval(source, {**vars(tn.nn.init), "t": ours})
        eval(source, {**vars(torch.nn.init), "t": theirs})
        assert_alike([ours], [theirs], 0)
    for shape in (5, 9), (9, 5):
        q = tn.empty(shape)
        assert tn.nn.init.orthogonal_(q) is q
        np.testing.assert_allclose(q @ q.T if shape[0] == 5 else q.T @ q, np.eye(5), atol=1e-6)
