"""einsum on random networks, its planning and its errors. The op table has its dtypes and rules."""

from functools import reduce

import numpy as np
import pytest

import tenon as tn


def random_network(rng, count):
    """Labels repeat within and between operands, whose axes lie in any order and may broadcast."""
    sizes = rng.choice([1, 2, 3, 4], 6)
    sizes[0] = rng.choice([0, 2, 33, 70], p=[0.1, 0.3, 0.3, 0.3])
    arguments, used = [], set()
    for _ in range(count):
        labels = rng.integers(6, size=rng.integers(5)).tolist()
        labels = [label for i, label in enumerate(labels) if label or 0 not in labels[:i]]
        own = np.where(rng.random(6) < 0.1, 1, sizes)
        order = rng.permutation(len(labels))
        values = rng.integers(-3, 4, own[labels][order]).astype(np.float64)
        arguments += [values.transpose(np.argsort(order)), labels]
        used |= set(labels)
    result = rng.permutation(sorted(used))[: rng.integers(len(used) + 1)].tolist()
    return arguments + [result] * (rng.random() < 0.8)


@pytest.mark.parametrize("count", [1, 2, 3, 5, 10, 11, 14])
def test_random_networks(count, seed):
    rng = np.random.default_rng([seed, count])
    for _ in range(200 if count < 10 else 20):
        arguments = random_network(rng, count)
        got, expected = np.asarray(tn.einsum(*arguments)), np.einsum(*arguments)
        np.testing.assert_array_equal(got, expected, str(arguments[1::2]), strict=True)


def test_a_ring_of_hundreds_of_matrices_in_any_order():
    rng = np.random.default_rng(0)
    matrices = np.linalg.qr(rng.standard_normal((300, 3, 3)))[0]
    arguments = [
        item for i in rng.permutation(300) for item in (matrices[i], [-i, -((i + 1) % 300)])
    ]
    expected = np.trace(reduce(np.matmul, matrices))
    assert tn.einsum(*arguments).item() == pytest.approx(expected, abs=1e-12)


def test_a_grid_is_contracted_without_a_large_partial_result():
    """Each of the 112 bonds of an 8 by 8 grid takes two values."""
    arguments = []
    for site in range(64):
        row, column = divmod(site, 8)
        bonds = {site: column < 7, site - 1: column > 0, site + 100: row < 7, site + 92: row > 0}
        labels = [label for label, exists in bonds.items() if exists]
        arguments += [tn.ones((2,) * len(labels), dtype=tn.float64), labels]
    assert peak_bytes(lambda: tn.einsum(*arguments)) < 2**21
    assert tn.einsum(*arguments).item() == 2.0**112


def peak_bytes(function):
    tn.reset_peak_memory()
    before = tn.memory_stats()["live_bytes"]
    function()
    return tn.memory_stats()["peak_bytes"] - before


def test_the_order_is_not_that_of_the_operands():
    """From the left, the first product would have 10^12 elements."""
    tall, vector = tn.ones((10**6, 2)), tn.ones(10**6)
    assert tn.einsum("ia,ja,j,i", tall, tall, vector, vector).item() == pytest.approx(2e12)


@pytest.mark.parametrize(
    "subscripts, shapes",
    [
        ("ji,kj->ki", [(40, 50), (60, 40)]),
        ("bhqd,bkhd->bhqk", [(2, 3, 40, 8), (2, 50, 3, 8)]),
        ("iaj,ak->ikj", [(5, 7, 40), (7, 9)]),
        ("awb,bsc,wstv,dvc->atd", [(64, 5, 64), (64, 2, 64), (5, 2, 2, 5), (64, 5, 64)]),
    ],
)
def test_strided_products_copy_nothing(subscripts, shapes):
    operands = [tn.ones(shape) for shape in shapes]
    with tn.Profile() as profile:
        tn.einsum(subscripts, *operands)
    assert [line.split()[1] for line in profile.table().splitlines()[1:-1]] == ["matmul"]


def test_spellings():
    a, b = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
    for subscripts in ("ij,jk", " i j , j k -> i k\n", "Zj,ja", "...j,jk", "ij,j...->i..."):
        np.testing.assert_array_equal(tn.einsum(subscripts, a, b), a @ b)
    np.testing.assert_array_equal(tn.einsum("ij,jk", [a, b], optimize="greedy"), a @ b)
    np.testing.assert_array_equal(tn.einsum(",ij,jk", 2, a.astype(np.int8), b), 2 * a @ b)
    assert tn.einsum("ij,jk", tn.ones((2, 3)), tn.ones((3, 4))).is_contiguous()


def test_one_operand_gives_a_view():
    x = tn.zeros((2, 2))
    tn.einsum("ii->i", x)[:] = 1
    assert x.tolist() == [[1, 0], [0, 1]]


def test_autocast_applies():
    x = tn.ones((2, 2))
    with tn.autocast():
        assert tn.einsum("ij,jk,k->ik", x, x, x[0]).dtype == tn.bfloat16


@pytest.mark.parametrize(
    "subscripts, shapes, message",
    [
        ("ij,jk", [(2, 3), (4, 5)], r"'j' has size 4 in operand 1, of shape \[4, 5\], but 3"),
        ("ii", [(1, 3)], "'i' has size 3 in operand 0"),
        ("...,...", [(2,), (3,)], '"..." has size 3'),
        ("ijk", [(2, 3)], r"operand 0 has shape \[2, 3\] but 3 labels"),
        ("i,j,k", [(2,)], "for 3 operands, not 1"),
        ("i", [(2,), (2,)], "for 1 operand, not 2"),
        ("i->j", [(2,)], "the result has 'j', but no operand does"),
        ("i->ii", [(2,)], "the result has 'i' twice"),
        ("...i->i", [(2, 3)], "the result needs it too"),
        ("...i...", [(2, 3)], "twice"),
        ("i..", [(2, 3)], 'from ".." on'),
        ("i→i", [(2,)], 'from "→i" on'),
        ("i->i->i", [(2,)], 'from "->i" on'),
        ("", [], "at least one operand"),
    ],
)
def test_mistakes(subscripts, shapes, message):
    with pytest.raises(ValueError, match=f"einsum: .*{message}"):
        tn.einsum(subscripts, *map(tn.ones, shapes))


def test_labels_must_be_integers():
    with pytest.raises(TypeError, match="einsum: labels are a list of integers"):
        tn.einsum(tn.ones(2), "i")
