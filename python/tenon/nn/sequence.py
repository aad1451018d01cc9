"""The layers that run over a sequence: recurrent ones, and attention with its cache."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from .. import _device, _private
from .. import _functional as F
from .._array_api import result_type
from .._tenon import Tensor, float32, get_default_device
from .._typing import DTypeLike
from ._base import Learned, Made
from .layers import Linear
from .module import Module

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "KVCache", "LSTMCell", "MultiheadAttention", "RNNCell"]

Kind: TypeAlias = Literal["tanh", "relu", "lstm", "gru"]
Pair: TypeAlias = tuple[Tensor, Tensor]


def _plain_kind(nonlinearity: str) -> Kind:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"rnn: nonlinearity is {nonlinearity!r}, but must be 'tanh' or 'relu'")
    return "tanh" if nonlinearity == "tanh" else "relu"


def _pair(state: Pair | None) -> tuple[Tensor | None, Tensor | None]:
    if state is not None and (isinstance(state, Tensor) or len(state) != 2):
        raise TypeError("lstm: the state must be a pair of the hidden state and the cell state")
    return state or (None, None)


class _Recurrent(Learned):
    _kind: Kind
    _parameter_names = ()
    _shown = ("input_size", "hidden_size", "num_layers", "batch_first", "dropout", "bidirectional")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, dropout
        self.bidirectional, self.proj_size = bidirectional, proj_size
        self._build(device, dtype)
        self._weight_names = [name for name, _ in self.named_parameters()]

    def _settings(self, dropout: float) -> tuple[int, bool, bool, float, bool, int]:
        return (
            self.num_layers,
            self.bias,
            self.batch_first,
            dropout,
            self.bidirectional,
            self.proj_size,
        )

    def _make(self) -> Made:
        settings = self._settings(self.dropout)
        return _private.rnn_parameters(self._kind, self.input_size, self.hidden_size, *settings)

    def _run(self, input: Tensor, hidden: Tensor | None, cell: Tensor | None) -> tuple[Tensor, ...]:
        weights = [getattr(self, name) for name in self._weight_names]
        settings = self._settings(self.dropout if self.training else 0.0)
        return _private.rnn(self._kind, input, weights, hidden, cell, *settings)

    def flatten_parameters(self) -> None:
        """Does nothing, since the parameters need no particular layout."""


class RNN(_Recurrent):
    """Layers of `h = nonlinearity(W_ih x + b_ih + W_hh h + b_hh)` over a sequence."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *others: Any,
        **options: Any,
    ) -> None:
        self._kind, self.nonlinearity = _plain_kind(nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, num_layers, *others, **options)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Pair:
        """The last layer's state at each step, and each layer's last state."""
        output, hidden = self._run(input, hx, None)
        return output, hidden


class GRU(_Recurrent):
    """Layers of gated recurrent units over a sequence."""

    _kind = "gru"
    forward = RNN.forward


class LSTM(_Recurrent):
    """Layers of long short-term memory over a sequence."""

    _kind = "lstm"

    def forward(self, input: Tensor, hx: Pair | None = None) -> tuple[Tensor, Pair]:
        """The last layer's hidden state at each step, and each layer's last two states."""
        output, hidden, cell = self._run(input, *_pair(hx))
        return output, (hidden, cell)


class _Cell(Learned):
    _kind: Kind
    _parameter_names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    _shown = ("input_size", "hidden_size", "bias")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._build(device, dtype)

    def _make(self) -> Made:
        sizes = self.input_size, self.hidden_size
        made, _ = _private.rnn_parameters(self._kind, *sizes, 1, self.bias, False, 0, False, 0)
        return {name.removesuffix("_l0"): tensor for name, tensor in made.items()}, {}

    def _run(self, input: Tensor, hidden: Tensor | None, cell: Tensor | None) -> tuple[Tensor, ...]:
        weights = [getattr(self, name) for name in self._parameter_names[: 4 if self.bias else 2]]
        return _private.rnn_cell(self._kind, input, weights, hidden, cell)


class RNNCell(_Cell):
    """One step of one layer of an RNN."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self._kind, self.nonlinearity = _plain_kind(nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._run(input, hx, None)[0]


class GRUCell(_Cell):
    """One step of one layer of a GRU."""

    _kind = "gru"
    forward = RNNCell.forward


class LSTMCell(_Cell):
    """One step of one layer of an LSTM."""

    _kind = "lstm"

    def forward(self, input: Tensor, hx: Pair | None = None) -> Pair:
        hidden, cell = self._run(input, *_pair(hx))
        return hidden, cell


class KVCache(Module):
    """The keys and values of up to `capacity` tokens, and the `position` that says how many it
    holds. They move with the module, and are not in its state dictionary."""

    keys: Tensor
    values: Tensor
    position: Tensor

    def __init__(
        self,
        batch_size: int,
        num_heads: int,
        capacity: int,
        head_dim: int,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        with _device.device(device or get_default_device()):
            tensors = _private.kv_cache(batch_size, num_heads, capacity, head_dim)
        for name, tensor in zip(("keys", "values", "position"), tensors):
            self.register_buffer(name, tensor, persistent=False)
        if dtype:
            self.to(dtype)

    def _kept_dtype(self, dtype: DTypeLike) -> DTypeLike:
        return result_type(dtype, float32)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        **options: Any,
    ) -> Tensor:
        """`functional.cached_attention` on this cache."""
        cache = self.keys, self.values, self.position
        return F.cached_attention(query, key, value, *cache, attn_mask, **options)

    def positions(self, tokens: int) -> Tensor:
        """The positions of the next `tokens`, for `functional.rope`."""
        return _private.cache_positions(self.keys, self.position, tokens)

    def reset(self) -> None:
        """Empties the cache."""
        self.position.zero_()

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.keys.shape))


class MultiheadAttention(Learned):
    """PyTorch's layer, with two more options: `num_kv_heads` heads of the key and the value serve
    groups of the query's, and `rope` holds the keywords of `functional.rope`, or is True for its
    defaults."""

    _parameter_names = (
        "in_proj_weight",
        "q_proj_weight",
        "k_proj_weight",
        "v_proj_weight",
        "in_proj_bias",
    )
    _shown = ("embed_dim", "num_heads", "num_kv_heads", "dropout", "batch_first")

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        num_kv_heads: int | None = None,
        rope: bool | Mapping[str, Any] = False,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.embed_dim, self.num_heads, self.dropout = embed_dim, num_heads, dropout
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.num_kv_heads = num_heads if num_kv_heads is None else num_kv_heads
        self.batch_first, self._bias = batch_first, bias
        self._rope = dict(rope) if isinstance(rope, Mapping) else {}
        self._rope["rope"] = isinstance(rope, Mapping) or bool(rope)
        self.out_proj = Linear(embed_dim, embed_dim, bias, "meta")
        self._build(device, dtype)
        self.head_dim = embed_dim // num_heads

    def _make(self) -> Made:
        sizes = self.embed_dim, self.num_heads, self.num_kv_heads, self.kdim, self.vdim
        return _private.attention_parameters(*sizes, self.dropout, self._bias)

    def make_cache(self, batch_size: int, capacity: int) -> KVCache:
        """An empty cache that suits this layer."""
        weight = self.out_proj.weight
        sizes = batch_size, self.num_kv_heads, capacity, self.head_dim
        return KVCache(*sizes, weight.device, weight.dtype)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
        *,
        cache: KVCache | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """The result, and the attention weights if they are needed, which is slower. A mask's true
        entries hide keys. With a `cache` the attention is causal, the masks cover its capacity, and
        no weights are given."""
        weights = [getattr(self, name) for name in self._parameter_names]
        results = _private.multi_head_attention(
            [query, key, value, attn_mask, key_padding_mask],
            [*weights, self.out_proj.weight, self.out_proj.bias],
            None if cache is None else [cache.keys, cache.values, cache.position],
            self.num_heads,
            self.num_kv_heads,
            self.batch_first,
            is_causal,
            self.dropout if self.training else 0.0,
            need_weights and cache is None,
            average_attn_weights,
            **self._rope,
        )
        return results[0], results[1] if len(results) > 1 else None
