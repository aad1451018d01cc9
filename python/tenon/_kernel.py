"""Running CUDA C or OpenCL C as an op."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from . import _private
from ._tenon import Tensor, asarray

if TYPE_CHECKING:
    from ._typing import ArrayLike


def run_kernel(
    name: str,
    inputs: Tensor | Iterable[Tensor],
    like: Tensor | Iterable[Tensor],
    values: Iterable[ArrayLike] = (),
    *,
    cuda: str = "",
    opencl: str = "",
    groups: int | Sequence[int] = (),
    threads: int = 256,
    shared_bytes: int = 0,
    zeroed: bool = False,
) -> tuple[Tensor, ...]:
    """Runs the kernel `name`, from the source that suits the inputs' device, and returns outputs
    with the shapes and dtypes of `like`.

    The kernel takes a pointer to the row-major elements of each input and each output, and then
    `values`: an int as 64 bits, a float in the default dtype, a NumPy scalar in its own. `groups`
    counts the groups of `threads` threads along up to three axes; by default there is a thread for
    each element of the first output. `shared_bytes` is CUDA's dynamic shared memory. With `zeroed`
    the outputs start as zeros. Nothing checks the kernel's reads and writes.
    """
    numbers = [asarray(value, device="cpu") for value in values]
    return _private.run_kernel(
        name, cuda, opencl, groups, threads, shared_bytes, zeroed, numbers, inputs, like
    )
