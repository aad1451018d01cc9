"""Rows for einsum and the Fourier transforms."""

import numpy as np

from .dtypes import ANY, FLOAT, INEXACT, NUMERIC, real_part
from .row import COMPLEX_OF, EXTENDED, ROUNDED, RUNNING, SUMMED, Dtype, Op, args


def operands(d, subscripts, work):
    """One for each term. Letters get sizes, and the ellipsis is two axes that broadcast."""
    terms = subscripts.split("->")[0].split(",")
    letters = sorted(set("".join(terms)) - {"."})
    count = len(letters) + 2 * ("." in subscripts)
    shape = d.shape(count, count, work)
    size = dict(zip(letters, shape))

    def shape_of(term):
        before, dots, after = term.partition("...")
        batch = d.shrunk(shape[-2:]) if dots else ()
        return (*map(size.get, before), *batch, *map(size.get, after))

    return [d.tensor(shape_of(term)) for term in terms]


def einsum(*choices, work=1):
    def arguments(d):
        subscripts = d.choice(*choices)
        return args(subscripts, *operands(d, subscripts, work))

    return arguments


def diagonal(d):
    size, other = (min(size, 30) for size in d.shape(2, 2))
    subscripts = d.choice("iij->ij", "iji", "jii->ij", "iii->i", "ii", "jiji->j")
    shape = [size if letter == "i" else other for letter in subscripts.split("->")[0]]
    return args(subscripts, d.tensor(tuple(shape)))


def with_labels(d):
    a, b = operands(d, "i...j,kj", 8)
    return args(a, [7, ..., 3], b, [20, 3], *d.choice([], [[20, ..., 7]]))


def network(d):
    """Few terms meet in each element, whose factors are at most 1."""
    i, j, k = d.shape(3, 3)
    subscripts, *shapes = d.choice(
        ("ia,ajb,bk->kij", (i, 2), (2, j, 2), (2, k)),
        ("ia,ja,ka,a", (i, 3), (j, 3), (k, 3), (3,)),
        ("abi,jb,kc->ijk", (2, 2, i), (j, 2), (k, 1)),
    )
    return args(subscripts, *(d.tensor(shape, within=(-1, 1)) for shape in shapes))


def extended_einsum(*arguments):
    """NumPy adds all the terms in a row, which loses digits that a reference cannot spare."""
    first = next(item for item in arguments if isinstance(item, np.ndarray))
    return np.einsum(*arguments, dtype=EXTENDED.get(first.dtype.kind))


def norm(d):
    return d.choice("backward", "ortho", "forward")


def along_one_axis(d):
    shape = d.shape(1)
    axis = d.axis(shape)
    n = d.integer(1, 2 * shape[axis] + 1) if shape[axis] < 2 or d.flag() else None
    return args(d.tensor(shape), n=n, axis=axis, norm=norm(d))


def along_axes(d):
    shape = d.shape(1)
    axes = d.axes(shape, d.integer(1, len(shape)))
    s = tuple(d.integer(1, shape[axis] + 2) for axis in axes)
    whole = all(shape[axis] > 1 for axis in axes) and d.flag()
    return args(d.tensor(shape), s=None if whole else s, axes=axes, norm=norm(d))


def along_two_axes(d):
    shape = d.shape(2)
    return args(d.tensor(shape), s=None if min(shape[-2:]) > 1 else (3, 4), norm=norm(d))


def frequencies(d):
    return args(max(*d.shape(1, 1), 1), d=d.choice(1.0, 0.3), dtype=Dtype(d.dtype))


def shifted(d):
    shape = d.shape(1)
    return args(d.tensor(shape), axes=d.choice(None, d.axes(shape, d.integer(1, len(shape)))))


def transform(name, arguments):
    makes_real, takes_real = name.startswith(("ir", "h")), name.startswith(("r", "ih"))

    def result(case):
        part = "float64" if real_part(case.dtype) == "float64" else "float32"
        return part if makes_real else COMPLEX_OF[part]

    def reference(x, **options):
        """NumPy's irfft pads an empty axis with whatever is in memory."""
        y = getattr(np.fft, name)(x, **options)
        return y if x.size else np.zeros_like(y)

    dtypes = FLOAT if takes_real else INEXACT
    return Op(f"fft.{name}", dtypes, arguments, reference, SUMMED, result=result)


def frequency_row(name):
    def reference(n, d, dtype):
        return getattr(np.fft, name)(n, d)

    return Op(f"fft.{name}", FLOAT, frequencies, reference, ROUNDED, all_dtypes=False)


PAIRS = [
    *["ij,jk", "ji,kj->ki", "bij,bjk->bik", "ibj,kjb->kib", "ijk,kjl->li", "iaj,ak->jki"],
    *[
        "...ij,...jk",
        "i...j,j...->...i",
        "ij,ij",
        "bi,bi->b",
        "ib,ib->b",
        "ij,j",
        "i,j",
        "ij,ji->ij",
    ],
]
ROWS = [
    Op("einsum", NUMERIC, einsum(*PAIRS, work=8), extended_einsum, RUNNING),
    Op("einsum with labels", NUMERIC, with_labels, extended_einsum, RUNNING),
    Op("einsum of one", NUMERIC, einsum("ij->", "ijk->ki", "kji", "i...->..."), error=SUMMED),
    Op("einsum diagonal", NUMERIC, diagonal, error=SUMMED),
    Op("einsum of many", NUMERIC, network, error=SUMMED),
    *(
        transform(name, along_one_axis)
        for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    ),
    *(transform(name + "n", along_axes) for name in ("fft", "ifft", "rfft", "irfft")),
    *(transform(name + "2", along_two_axes) for name in ("fft", "ifft", "rfft", "irfft")),
    frequency_row("fftfreq"),
    frequency_row("rfftfreq"),
    Op("fft.fftshift", ANY, shifted, np.fft.fftshift),
    Op("fft.ifftshift", ANY, shifted, np.fft.ifftshift),
]
