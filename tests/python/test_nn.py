"""Modules, optimizers, loaders and files, from Python."""

import copy
import pickle

import pytest

import tenon as tn
import tenon.nn.functional as F
from tenon import nn


def network(layers=nn):
    return layers.Sequential(
        layers.Conv2d(1, 4, 3, padding=1),
        layers.ReLU(),
        layers.MaxPool2d(2),
        layers.Conv2d(4, 4, (1, 3), groups=2, bias=False),
        layers.GELU("tanh"),
        layers.AvgPool2d((2, 1)),
        layers.Flatten(),
        layers.Linear(16, 3),
        layers.Tanh(),
    )


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Linear(2, 2), nn.Dropout(0.5)])
        self.heads = nn.ModuleDict({"main": nn.Linear(2, 2, bias=False)})
        self.heads["main"].weight = self.blocks[0].weight
        self.scale = nn.Parameter(tn.ones(()))
        self.register_buffer("steps", tn.asarray(0))
        self.register_buffer("scratch", tn.zeros(1), persistent=False)


def test_names():
    model = Tied()
    parameters = ["scale", "blocks.0.weight", "blocks.0.bias"]
    assert [name for name, _ in model.named_parameters()] == parameters
    assert set(model.state_dict()) == {*parameters, "steps", "heads.main.weight"}
    assert [name for name, _ in model.named_buffers()] == ["steps", "scratch"]
    assert "(0): Linear(in_features=2, out_features=2, bias=True)" in repr(model)
    with pytest.raises(TypeError, match="scale is a parameter"):
        model.scale = model.scale * 2


def test_train_and_eval():
    model, x = Tied(), tn.ones(1000)
    assert set(model.blocks[1](x).tolist()) == {0, 2}
    assert model.eval().blocks[1](x) is x
    assert model.train().blocks[1].training


def test_a_seed_fixes_the_first_values():
    tn.manual_seed(1)
    layer = nn.Linear(100, 50)
    first = layer.weight.detach().clone()
    assert 0.099 < first.abs().max() <= 0.1
    tn.manual_seed(1)
    layer.reset_parameters()
    assert tn.array_equal(layer.weight, first)


def test_copies_and_conversions_keep_ties():
    for model in (copy.deepcopy(Tied()), pickle.loads(pickle.dumps(Tied())), Tied().double()):
        assert model.heads["main"].weight is model.blocks[0].weight
        assert len(list(model.parameters())) == 3
    assert (model.scale.dtype, model.steps.dtype) == (tn.float64, tn.int64)
    assert network().to("meta")(tn.empty(5, 1, 8, 8, device="meta")).shape == (5, 3)


def test_save_and_load(tmp_path):
    source, target, x = network(), network(), tn.randn(2, 1, 8, 8)
    tn.save(tmp_path / "net", source.state_dict(), {"epoch": "3"})
    state, metadata = tn.load(tmp_path / "net", metadata=True)
    assert metadata == {"epoch": "3"}
    assert target.load_state_dict(state) == ([], [])
    assert tn.array_equal(source(x), target(x))
    state["extra"] = state.pop("0.bias")
    with pytest.raises(KeyError, match=r"0\.bias.*extra"):
        target.load_state_dict(state)
    assert target.load_state_dict(state, strict=False) == (["0.bias"], ["extra"])


def test_param_groups_take_effect():
    a, b = nn.Parameter([0.0]), nn.Parameter([0.0])
    optimizer = tn.optim.SGD([{"params": a}, {"params": [b], "lr": 2, "name": "b"}], lr=1)
    (a + b).sum().backward()
    optimizer.step()
    optimizer.param_groups[0]["lr"] *= 8
    optimizer.param_groups[1].update(maximize=True)
    optimizer.step()
    assert (a.item(), b.item(), optimizer.param_groups[1]["name"]) == (-9, 0, "b")
    optimizer.zero_grad(set_to_none=False)
    assert a.grad.item() == 0
    optimizer.zero_grad()
    assert a.grad is None
    with pytest.raises(ValueError, match="lr"):
        optimizer.param_groups[0]["lr"] = -1


def test_a_refused_group_is_not_added():
    a, b = nn.Parameter([0.0]), nn.Parameter([0.0])
    optimizer = tn.optim.AdamW([a])
    for options, error, text in [
        ({"params": [b], "lr": -1}, ValueError, "lr is -1"),
        ({"params": [b], "betas": 0.9}, ValueError, "betas is 0.9"),
        ({"params": {b}}, TypeError, "a list of tensors"),
        ({"lr": 1}, TypeError, "a list of tensors"),
    ]:
        with pytest.raises(error, match=text):
            optimizer.add_param_group(options)
    optimizer.add_param_group({"params": [b], "lr": 2})
    assert [group["lr"] for group in optimizer.param_groups] == [1e-3, 2]


def train(model, optimizer, x, y, steps, functional=F):
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x), y, label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def test_a_run_resumes(tmp_path):
    model, x, y = nn.Linear(4, 3), tn.randn(8, 4), tn.randint(3, (8,))
    optimizer = tn.optim.AdamW(model.parameters(), lr=0.1, betas=(0.8, 0.9))
    train(model, optimizer, x, y, 2)
    pickled, copied = pickle.loads(pickle.dumps((model, optimizer))), copy.deepcopy(model)
    tn.save(tmp_path / "state", optimizer.state_dict())
    loaded = tn.optim.AdamW(copied.parameters())
    loaded.load_state_dict(tn.load(tmp_path / "state"))
    assert loaded.param_groups[0]["betas"] == (0.8, 0.9)
    expected = train(model, optimizer, x, y, 3)
    assert train(*pickled, x, y, 3) == train(copied, loaded, x, y, 3) == expected


@pytest.mark.parametrize(
    ("name", "options"),
    [("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}), ("AdamW", {"lr": 0.01})],
)
def test_the_same_program_gives_pytorchs_losses(name, options):
    torch = pytest.importorskip("torch")
    tn.manual_seed(0)
    ours, theirs = network(), network(torch.nn)
    theirs.load_state_dict({k: torch.from_dlpack(v) for k, v in ours.state_dict().items()})
    batch = tn.randn(6, 1, 8, 8), tn.randint(3, (6,))
    optimizer = getattr(torch.optim, name)(theirs.parameters(), **options)
    expected = train(theirs, optimizer, *map(torch.from_dlpack, batch), 10, torch.nn.functional)
    optimizer = getattr(tn.optim, name)(ours.parameters(), **options)
    assert train(ours, optimizer, *batch, 10) == pytest.approx(expected, abs=1e-4)


def test_loss_modules():
    logits, labels, weight = tn.randn(4, 3), tn.asarray([0, 2, 1, 2]), tn.asarray([1.0, 2, 3])
    expected = -(logits.log_softmax(1)[tn.arange(4), labels] * weight[labels])
    assert tn.allclose(nn.CrossEntropyLoss(weight, reduction="none")(logits, labels), expected)
    nll = nn.NLLLoss(weight, reduction="sum")
    assert tn.allclose(nll(nn.LogSoftmax(1)(logits), labels), expected.sum())
    assert nn.MSELoss()(weight, weight + 2).item() == 4


def test_loader():
    dataset = tn.data.TensorDataset(tn.arange(7), 10 * tn.arange(7))
    loader = tn.data.DataLoader(dataset, 3)
    assert next(iter(loader))[1].tolist() == [0, 10, 20]
    assert [x.tolist() for x, _ in loader] == [[0, 1, 2], [3, 4, 5], [6]]
    assert (len(dataset), len(loader), len(tn.data.DataLoader(dataset, 3, drop_last=True))) == (
        7,
        3,
        2,
    )
    shuffled = tn.data.DataLoader(dataset, 4, shuffle=True, generator=tn.Generator(1))
    first, second = ([tn.concat(parts) for parts in zip(*shuffled)] for _ in range(2))
    assert sorted(first[0].tolist()) == list(range(7))
    assert tn.array_equal(first[1], 10 * first[0])
    assert not tn.array_equal(first[0], second[0])
    with pytest.raises(ValueError, match="7"):
        tn.data.TensorDataset(tn.arange(7), tn.arange(6))


def test_a_state_of_the_modules_own_tensors_loads_as_if_copied_first():
    net = nn.Sequential(nn.Linear(2, 2, False), nn.Linear(2, 2, False))
    first, second = net.state_dict().values()
    expected = [second.tolist(), first.tolist()]
    net.load_state_dict({"0.weight": second, "1.weight": first})
    assert [layer.weight.tolist() for layer in net] == expected


def test_complex_parameters_follow_only_a_complex_dtype():
    layer = nn.Linear(2, 2, dtype=tn.complex64)
    assert layer.double().weight.dtype == tn.complex64
    assert layer.to(tn.complex128).weight.dtype == tn.complex128


def test_rope_of_none_turns_nothing():
    def attend(rope):
        tn.manual_seed(0)
        x = tn.randn((3, 8))
        return nn.MultiheadAttention(8, 2, rope=rope)(x, x, x)[0].tolist()

    assert attend(None) == attend(False) != attend(True) == attend({})


def test_containers_are_edited_and_named_as_pytorchs():
    torch = pytest.importorskip("torch")

    def edited(nn):
        layers = [nn.Linear(1, n) for n in range(1, 6)]
        row, chain = nn.ModuleList(layers[:2]), nn.Sequential(*layers)
        row += layers[2:4]
        row.insert(1, layers[4])
        del row[0]
        row.append(row.pop(1))
        table = nn.ModuleDict([("a", layers[0]), ("b", nn.Identity(3, bias=False))])
        table.update({"c": layers[1], "d": layers[2]})
        del table["c"]
        states = [module.state_dict() for module in (row, chain[2:], table)]
        return [[(name, tuple(t.shape)) for name, t in state.items()] for state in states]

    assert edited(nn) == edited(torch.nn)


def test_a_list_of_modules_is_indexed_as_a_list_after_any_edit():
    row, expected = nn.ModuleList(), []

    def check():
        assert len(row) == len(expected)
        assert [row[i] for i in range(-len(row), len(row))] == expected * 2
        with pytest.raises(IndexError, match=f"ModuleList: index {len(row)} is out of range"):
            row[len(row)]

    for _ in range(3):
        expected.append(row.append(nn.ReLU())[-1])
    row[1] = expected[1] = nn.Tanh()
    assert len(copy.copy(row).append(nn.GELU())) == 4
    check()
    row.extra = nn.GELU()
    expected.append(row.extra)
    check()
    delattr(row, "0")
    del expected[0]
    check()
    del row[0], expected[0]
    check()
    setattr(row, "0", None)
    del expected[0]
    check()


def test_a_list_of_modules_loses_no_place():
    with pytest.raises(TypeError, match="Identity"):
        nn.ModuleList([None, nn.ReLU()])
    assert len(nn.Sequential(nn.ReLU(), nn.Tanh())[1:].append(nn.GELU())) == 2


def test_a_list_of_parameters_overwrites_none():
    row = nn.ParameterList([tn.zeros(1), tn.zeros(2)])
    delattr(row, "0")
    assert [p.shape for p in row.append(tn.zeros(3))] == [(2,), (3,)]


def test_a_name_stops_being_a_buffer_as_in_pytorch():
    def names(library):
        module = library.nn.Module()
        for name in "kept", "deleted", "trained":
            module.register_buffer(name, library.ones(1))
        del module.deleted
        module.deleted = library.ones(1)
        module.trained = library.nn.Parameter(library.ones(1))
        return list(dict(module.named_buffers())), sorted(module.state_dict())

    assert names(tn) == (["kept"], ["kept", "trained"])
    assert names(pytest.importorskip("torch")) == names(tn)


def test_unflatten_names_a_bad_axis():
    assert nn.Unflatten(-1, (2, -1))(tn.zeros((5, 6))).shape == (5, 2, 3)
    with pytest.raises(tn.AxisError, match="Unflatten: axis 2"):
        nn.Unflatten(2, (2, 3))(tn.zeros((5, 6)))


def test_a_groups_parameters_cannot_be_changed_unseen():
    layer = nn.Linear(2, 2)
    optimizer = tn.optim.SGD([layer.weight])
    for each in optimizer, copy.deepcopy(optimizer):
        with pytest.raises(TypeError, match="add_param_group"):
            each.param_groups[0]["params"].append(layer.bias)
        with pytest.raises(TypeError, match="add_param_group"):
            each.param_groups[0]["params"].reverse()
