"""DLPack, both ways."""

import weakref

import numpy as np
import pytest

import tenon as tn

DTYPES = [*tn.__array_namespace_info__().dtypes(), "float16"]


class Legacy:
    """A producer from before DLPack 1."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("through", [lambda array: array, Legacy], ids=["versioned", "legacy"])
def test_round_trip_with_numpy(dtype, through):
    base = (np.arange(12) % 5).astype(dtype).reshape(3, 4)
    for view in (base, base.T, base[1:, ::2], base[::-1], base[:0], base[1, 1, ...]):
        t = tn.from_dlpack(through(view))
        assert t.tolist() == view.tolist()
        back = np.from_dlpack(through(t))
        np.testing.assert_array_equal(back, view, strict=True)
        assert np.shares_memory(back, base) == (view.size > 0 and min(view.strides, default=0) >= 0)


def test_reversed_and_conjugated_views_are_copied():
    t = tn.asarray([1 + 2j, 3j])
    for view in (t.flip(), t.conj()):
        assert np.from_dlpack(view).tolist() == view.tolist()
        with pytest.raises(BufferError, match="without a copy"):
            view.__dlpack__(max_version=(1, 0), copy=False)
    assert not np.shares_memory(np.from_dlpack(t, copy=True), np.asarray(t))


def test_read_only_both_ways():
    frozen = np.arange(3.0)
    frozen.flags.writeable = False
    assert tn.from_dlpack(frozen).is_read_only()
    assert not tn.from_dlpack(frozen, copy=True).is_read_only()
    tracked = tn.ones(3, requires_grad=True)
    assert not np.from_dlpack(tracked).flags.writeable
    assert not np.shares_memory(np.from_dlpack(Legacy(tracked)), np.asarray(tracked))


def test_our_own_export_shares_the_version():
    x = tn.ones(2, requires_grad=True)
    loss = (x * x).sum()
    for source in (x, x.__dlpack__(max_version=(1, 0))):
        alias = tn.from_dlpack(source)
        assert alias.shares_storage(x)
    alias += 1
    with pytest.raises(RuntimeError, match=r"multiply.*changed in place"):
        loss.backward()


def test_misaligned_memory_is_copied():
    odd = np.zeros(25, np.uint8)[1:].view(np.float32).reshape(2, 3)
    odd[:] = [[1, 2, 3], [4, 5, 6]]
    assert tn.from_dlpack(odd.T).tolist() == odd.T.tolist()
    with pytest.raises(BufferError, match="aligned"):
        tn.from_dlpack(odd, copy=False)


def test_each_side_keeps_the_memory_alive():
    source = np.arange(3.0)
    alive = weakref.ref(source)
    back = np.from_dlpack(tn.from_dlpack(source))
    unused = tn.from_dlpack(source).__dlpack__()
    del source
    assert back.tolist() == [0, 1, 2]
    del back
    assert alive() is not None
    del unused
    assert alive() is None


def test_refusals():
    capsule = tn.ones(1).__dlpack__()
    tn.from_dlpack(capsule)
    with pytest.raises(ValueError, match="used already"):
        tn.from_dlpack(capsule)
    with pytest.raises(BufferError, match="meta"):
        tn.ones(1, device="meta").__dlpack__()
    with pytest.raises(BufferError, match="device"):
        tn.ones(1).__dlpack__(dl_device=(2, 0))


def test_pytorch():
    torch = pytest.importorskip("torch")
    theirs = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3)
    ours = tn.from_dlpack(theirs.T)
    ours[0, 1] = 9
    torch.from_dlpack(ours)[2, 0] = 7
    assert theirs.tolist() == ours.T.tolist() == [[0, 1, 7], [9, 4, 5]]
    assert torch.from_dlpack(ours.flip()).tolist() == ours.flip().tolist()
    assert tn.asarray(theirs).dtype == tn.bfloat16
    with pytest.raises(BufferError, match="type code"):
        tn.from_dlpack(theirs.to(torch.float8_e5m2))


def test_jax():
    jnp = pytest.importorskip("jax.numpy")
    theirs = jnp.arange(4, dtype=jnp.bfloat16)
    assert tn.from_dlpack(theirs).tolist() == tn.asarray(theirs).tolist() == [0, 1, 2, 3]
    ours = tn.arange(4.0).requires_grad_()
    assert jnp.from_dlpack(ours).tolist() == jnp.from_dlpack(ours.flip()).tolist()[::-1]
