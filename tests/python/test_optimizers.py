"""Every optimizer, schedule and way of clipping beside PyTorch's, and a whole training script."""

import io
import math

import numpy as np
import pytest

import tenon as tn

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.any_device

OPTIMIZERS = [
    "SGD(p, 0.1, 0.9, 0.1, 0.05, maximize=True)",
    "SGD(p, 0.1, 0.9, nesterov=True)",
    "Adam(p)",
    "Adam(p, 0.05, (0.8, 0.9), 1e-3, 0.1, True, maximize=True)",
    "AdamW(p, 0.05, weight_decay=0.1)",
    "RMSprop(p)",
    "RMSprop(p, momentum=0.8, weight_decay=0.1, maximize=True)",
    "RMSprop(p, alpha=0.9, centered=True)",
    "RMSprop(p, momentum=0.5, centered=True)",
    "Adagrad(p)",
    "Adagrad(p, 0.1, 0.2, 0.1, 0.5, maximize=True)",
    "Muon(p, 0.02)",
    "Muon(p, 0.02, nesterov=False, ns_steps=3, adjust_lr_fn='match_rms_adamw')",
    "LBFGS(p, 0.1, max_iter=3, history_size=4)",
    "LBFGS(p, max_iter=2, max_eval=6, line_search_fn='strong_wolfe')",
    "LBFGS(p, 30, max_iter=1, max_eval=9, history_size=3, line_search_fn='strong_wolfe')",
]


class Problem:
    def __init__(self, library, source, dtype="float64"):
        rng = np.random.default_rng(0)

        def draw(*shape):
            values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
            return (values if "complex" in dtype else values.real).astype(dtype)

        self.x, self.y = library.tensor(draw(12, 5)), library.tensor(draw(12, 3))
        self.p = [library.tensor(draw(*s) / 2, requires_grad=True) for s in [(5, 7), (7, 3)]]
        self.optimizer = eval(source, {**vars(library.optim), "p": self.p})

    def loss(self):
        self.optimizer.zero_grad()
        loss = (((self.x @ self.p[0] / 4).tanh() @ self.p[1] - self.y).abs() ** 2).mean()
        loss.backward()
        return loss.detach()

    def steps(self, count):
        return [float(self.optimizer.step(self.loss)) for _ in range(count)]

    def values(self):
        return np.concatenate([np.asarray(p.detach()).ravel() for p in self.p])


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128"])
@pytest.mark.parametrize("source", OPTIMIZERS)
def test_ten_steps_are_pytorchs(source, dtype):
    if "Muon" in source and dtype == "complex128":
        with pytest.raises(ValueError, match="not a real matrix"):
            Problem(tn, source, dtype)
        return
    ours, theirs = Problem(tn, source, dtype), Problem(torch, source, dtype)
    # Muon works in bf16, and a line search magnifies rounding.
    tolerance = 1e-9 if dtype != "float32" else 2e-3 if "LBFGS" in source else 1e-5
    tolerance = 4e-3 if "Muon" in source else tolerance
    np.testing.assert_allclose(ours.steps(10), theirs.steps(10), tolerance, tolerance)
    np.testing.assert_allclose(ours.values(), theirs.values(), tolerance, tolerance)


def test_a_line_search_that_must_lengthen_its_move_is_pytorchs():
    """In f64 alone: a cubic through two close points on a nearly straight line is all rounding."""
    source = "LBFGS(p, 0.01, max_iter=2, max_eval=4, line_search_fn='strong_wolfe')"
    np.testing.assert_allclose(
        Problem(tn, source).steps(10), Problem(torch, source).steps(10), 1e-9
    )


@pytest.mark.parametrize("source", OPTIMIZERS)
def test_a_loaded_or_compiled_optimizer_continues_alike(source, tmp_path):
    first, second = Problem(tn, source), Problem(tn, source)
    first.steps(3)
    tn.save(tmp_path / "state", first.optimizer.state_dict())
    second.optimizer.load_state_dict(tn.load(tmp_path / "state"))
    with tn.no_grad():
        for old, new in zip(first.p, second.p):
            new.copy_(old)
    if "LBFGS" in source:
        second.loss = compiled = tn.compile(second.loss)
        step = lambda: second.optimizer.step(second.loss)  # noqa: E731
    else:
        step = compiled = tn.compile(lambda: second.optimizer.step(second.loss))
    for rate in 1, 0.5, 0.25:
        for problem in first, second:
            problem.optimizer.param_groups[0]["lr"] *= rate
        first.steps(1)
        step()
    np.testing.assert_allclose(second.values(), first.values(), 1e-9, 1e-9)
    assert compiled.stats().why_eager is None
    assert compiled.stats().plans == 1


SCHEDULES = [
    "[StepLR(o, 3, 0.5)]",
    "[MultiStepLR(o, [0, 4, 4, 9], 0.5)]",
    "[ExponentialLR(o, 0.9)]",
    "[LinearLR(o, 0.1, 0.8, 6)]",
    "[ConstantLR(o, 0.5, 4)]",
    "[CosineAnnealingLR(o, 6, 0.01)]",
    "[CosineAnnealingWarmRestarts(o, 2, 2, 0.01)]",
    "[LambdaLR(o, [lambda n: n / 10, lambda n: 0.9**n])]",
    "[SequentialLR(o, [LinearLR(o, 0.1, 1, 3), CosineAnnealingLR(o, 8), StepLR(o, 2)], [3, 9])]",
    "[LinearLR(o, 0.1), StepLR(o, 4)]",
]


def scheduled(library, source):
    groups = [{"params": [library.ones(1, requires_grad=True)], "lr": lr} for lr in (0.5, 2.0)]
    optimizer = library.optim.SGD(groups)
    return optimizer, eval(source, {**vars(library.optim.lr_scheduler), "o": optimizer})


def rates(optimizer, schedulers, steps):
    seen = []
    for _ in range(steps):
        seen.append([group["lr"] for group in optimizer.param_groups])
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
    return seen


@pytest.mark.parametrize("source", SCHEDULES)
def test_a_schedule_is_pytorchs_and_resumes(source):
    first, second = scheduled(tn, source), scheduled(tn, source)
    ours = rates(*first, 5)
    for old, new in zip(first[1], second[1]):
        new.load_state_dict(old.state_dict())
    ours += rates(*second, 11)
    np.testing.assert_allclose(ours, rates(*scheduled(torch, source), 16), 1e-12, 1e-15)
    assert second[1][0].last_epoch == 16


def test_a_schedule_in_a_compiled_step_still_moves_and_says_why_it_is_eager():
    _, (scheduler,) = scheduled(tn, "[ExponentialLR(o, 0.5)]")
    step = tn.compile(lambda: scheduler.step())
    with pytest.warns(RuntimeWarning, match="it steps a scheduler; do that outside"):
        for _ in range(6):
            step()
    assert scheduler.get_last_lr() == [0.5 / 64, 2 / 64]


def test_an_error_in_a_lambda_leaves_the_rates():
    _, (scheduler,) = scheduled(tn, "[LambdaLR(o, [lambda n: n + 1, lambda n: 1 / (1 - n)])]")
    with pytest.raises(ZeroDivisionError):
        scheduler.step()
    assert (scheduler.last_epoch, scheduler.get_last_lr()) == (0, [0.5, 2])


@pytest.mark.parametrize(
    "source",
    [
        *(f"clip_grad_norm_(p, 0.5, {power})" for power in (2, 1, 3, "'inf'")),
        "clip_grad_norm_(p, 1000)",
        "clip_grad_value_(p, 0.5)",
    ],
)
def test_clipping_is_pytorchs(source):
    def clipped(library):
        rng, p = np.random.default_rng(0), [library.zeros(2, requires_grad=True)]
        for shape in (), (5,), (3, 70), (2, 3, 4), (2, 8, 9):
            p.append(library.tensor(np.zeros(shape), requires_grad=True))
            p[-1].grad = library.tensor(np.asarray(rng.normal(size=shape)))
        norm = eval(source, {**vars(library.nn.utils), "p": p})
        return np.concatenate([[float(norm or 0)], *(np.ravel(t.grad.tolist()) for t in p[1:])])

    np.testing.assert_allclose(clipped(tn), clipped(torch), 1e-12)


def test_clipping_takes_a_complex_value_as_a_pair_and_can_refuse_infinity():
    p = tn.zeros(1, dtype=tn.complex64, requires_grad=True)
    p.grad = tn.tensor([3 + 4j])
    assert tn.nn.utils.clip_grad_norm_(p, 10, 1) == 7
    p.grad = tn.tensor([tn.inf + 4j])
    with pytest.raises(RuntimeError, match="norm is inf"):
        tn.nn.utils.clip_grad_norm_(p, 1, error_if_nonfinite=True)
    assert p.grad.imag == 4


def gpt(torch):
    """In PyTorch's usual style, but with `swapaxes` for `transpose`, and `shape` for `size`."""
    nn, F = torch.nn, torch.nn.functional

    class Block(nn.Module):
        def __init__(self, width, heads):
            super().__init__()
            self.heads, self.ln_1, self.ln_2 = heads, nn.LayerNorm(width), nn.LayerNorm(width)
            self.c_attn, self.c_proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )

        def forward(self, x):
            B, T, C = x.shape
            parts = self.c_attn(self.ln_1(x)).chunk(3, dim=2)
            q, k, v = (t.view(B, T, self.heads, -1).swapaxes(1, 2) for t in parts)
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.c_proj(y.swapaxes(1, 2).contiguous().view(B, T, C))
            return x + self.mlp(self.ln_2(x))

    class GPT(nn.Module):
        def __init__(self, vocabulary=20, tokens=12, width=16):
            super().__init__()
            self.transformer = nn.ModuleDict({
                "wte": nn.Embedding(vocabulary, width),
                "wpe": nn.Embedding(tokens, width),
                "drop": nn.Dropout(0.0),
                "h": nn.ModuleList([Block(width, 2) for _ in range(2)]),
                "ln_f": nn.LayerNorm(width),
            })  # fmt: skip
            self.lm_head = nn.Linear(width, vocabulary, bias=False)
            self.transformer.wte.weight = self.lm_head.weight
            self.apply(self._init_weights)

        def _init_weights(self, module):
            if isinstance(module, nn.Linear | nn.Embedding):
                torch.nn.init.normal_(module.weight, mean=0.0, std=0.02)

        def forward(self, idx, targets):
            positions = torch.arange(0, idx.shape[1], device=idx.device)
            x = self.transformer.drop(self.transformer.wte(idx) + self.transformer.wpe(positions))
            for block in self.transformer.h:
                x = block(x)
            logits = self.lm_head(self.transformer.ln_f(x))
            return F.cross_entropy(
                logits.view(-1, logits.shape[-1]), targets.view(-1), ignore_index=-1
            )

    return GPT()


def train_gpt(torch, initial, through_a_file, autocast):
    def start():
        model = gpt(torch)
        groups = [
            {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
            {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(groups, lr=1e-2, betas=(0.9, 0.95), fused=True)
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer,
            lambda n: (n + 1) / 4 if n < 3 else (1 + math.cos(math.pi * (n - 3) / 12)) / 2,
        )
        return model, optimizer, scheduler

    def loss_of_a_batch():
        rows = torch.tensor((rng.integers(0, 20, (4, 1)) + 3 * np.arange(13)) % 20)
        with torch.autocast("cpu", dtype=torch.bfloat16, enabled=autocast):
            return model(rows[:, :-1], rows[:, 1:].contiguous())

    rng, losses = np.random.default_rng(0), []
    model, optimizer, scheduler = parts = start()
    model.load_state_dict({name: torch.tensor(values) for name, values in initial.items()})
    for step in range(12):
        for _ in range(2):
            loss = loss_of_a_batch() / 2
            loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad(set_to_none=True)
        losses += [loss.item(), norm.item()]
        if step % 4 == 3:
            model.eval()
            with torch.no_grad():
                losses.append(loss_of_a_batch().item())
            states = [through_a_file(part.state_dict()) for part in parts]
            model, optimizer, scheduler = parts = start()
            for part, state in zip(parts, states):
                part.load_state_dict(state)
    return losses


@pytest.mark.parametrize(("autocast", "tolerance"), [(False, 1e-4), (True, 3e-2)])
def test_a_gpt_script_gives_pytorchs_losses(autocast, tolerance, tmp_path):
    def ours(state):
        tn.save(tmp_path / "state", state)
        return tn.load(tmp_path / "state")

    def theirs(state):
        torch.save(state, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()))

    torch.manual_seed(0)
    initial = {name: t.numpy() for name, t in gpt(torch).state_dict().items()}
    wanted = train_gpt(torch, initial, theirs, autocast)
    np.testing.assert_allclose(train_gpt(tn, initial, ours, autocast), wanted, tolerance)
    assert wanted[-1] < wanted[8]
