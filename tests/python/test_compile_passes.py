"""Each pass removes the work that it is meant to, and leaves the results of the eager function."""

import re

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F

pytestmark = pytest.mark.filterwarnings("error")


def drawn(*shape):
    return tn.asarray(np.random.default_rng(shape).standard_normal(shape, dtype=np.float32))


def plan_of(function, *arguments):
    """The dump, once a replay has given what the function does."""
    compiled = tn.compile(function)
    for _ in range(2):
        for actual, expected in zip(compiled(*arguments), function(*arguments), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
    assert compiled.stats().replays == 1
    return compiled.dump()


def test_work_on_equal_constants_is_done_once():
    def f(x):
        same = [tn.exp(x @ tn.asarray([[1.0, 2.0], [3.0, last]])) for last in (0.5, 0.5, 0.25)]
        folded = [x @ tn.sin(tn.arange(4.0)).reshape(2, 2) for _ in range(3)]
        return [sum(same) + sum(folded)]

    assert plan_of(f, drawn(3, 2)).count("matmul:") == 3


def test_a_repeated_index_check_keeps_no_dead_work_alive():
    def f(table, scale, rows):
        by_scale = tn.grad(lambda t, s: tn.sum(tn.sin(t[rows] * s)), argnums=(0, 1))
        return [by_scale(table, scale)[1]]

    table, scale = drawn(5, 3), drawn(3)
    assert "scatter" not in plan_of(f, table, scale, tn.asarray([4, 0, 4]))


@pytest.mark.parametrize("change", ["shorter table", "other indices", "labels"])
def test_another_index_check_is_no_repeat(change):
    table = drawn(5, 5)

    @tn.compile
    def f(rows):
        rows = rows + 0
        kept = tn.take_along_axis(table, rows[:, None], axis=1)
        if change == "other indices":
            rows += 1
        if change == "labels":
            F.cross_entropy(table, rows)
        else:
            tn.take_along_axis(table[:, : 4 + (change == "other indices")], rows[:, None], axis=1)
        return kept

    f(tn.asarray([0, 1, 2, 3, 0]))
    with pytest.raises(IndexError):
        f(tn.asarray([0, 1, 2, -1 if change == "labels" else 4, 0]))


@pytest.mark.parametrize("window", [{"kernel_size": 2}, {"kernel_size": 3, "stride": 2}])
def test_a_relu_goes_to_the_small_side_of_a_pool(window):
    weights = drawn(7, 3, 3, 3), drawn(5, 7, 3, 3)

    def loss(x):
        for weight in weights:
            x = F.max_pool2d(F.relu(F.conv2d(x, weight / 8, padding=1) - 1), **window)
        return tn.sum(tn.sin(x))

    def f(x):
        return tn.value_and_grad(loss)(x)

    plan = plan_of(f, drawn(6, 3, 13, 11))
    commands = re.split(r"\n  (?=\w)", plan)
    largest = "13, 11]", f"[{6 * 7 * 13 * 11}]"
    rectifying = [command for command in commands if "= relu" in command]
    assert len(rectifying) == 3  # the last is one program with its gradient
    assert not any(shape in command for command in rectifying for shape in largest)


def test_a_cheap_value_is_worked_out_again_in_place_of_being_stored():
    def f(x, w):
        doubled = x * 2
        return [tn.sin(tn.sin(doubled) @ w) * doubled * x]

    assert plan_of(f, drawn(9, 5), drawn(5, 5)).count(", 2)") == 2


def test_many_holes_in_the_work_space():
    def f(x):
        pairs = [[tn.cumulative_sum(x[k : k + 1 + i % 50]) for k in (i, 2 * i)] for i in range(600)]
        early = [tn.sum(first) for first, _ in pairs]
        return [tn.stack(early + [tn.cumulative_sum(second)[-1] for _, second in pairs])]

    plan_of(f, drawn(1300) / 10)
