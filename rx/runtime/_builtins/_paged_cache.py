"""The keys and values of several sequences, and attention to them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial
from math import log

import numpy as np

from rx.arith import evaluate
from rx.ir import ArgumentError, Array, DataType, KindError, RunError, ShapeError, count
from rx.runtime._builtins._operands import instance, integer, require_one_each, tensor
from rx.runtime._builtins._pages import PageTable, Step, Store
from rx.topi import Rope

Turn = Callable[[Array], Array]
_BLOCK = 128  # So many queries are scored at once, which bounds the memory of a long prefill.
Mask = Callable[[slice], Array]  # For some of the queries: which of the first keys each one sees.


class RopeMode(IntEnum):
    """Whether a cache turns keys never, as it stores them, or each time that it reads them."""

    NONE = 0
    NORMAL = 1
    INLINE = 2


@dataclass
class _Batch:
    """One forward pass. What all layers need is computed once."""

    steps: list[Step]
    turns: dict[tuple[int, int, int], Turn] = field(default_factory=dict)
    saw_itself: dict[int, str] = field(default_factory=dict)  # By layer: "self" or "cross".

    @property
    def tokens(self) -> int:
        return int(self.steps[-1].rows.stop)


class PagedCache:
    """What a model gets for its `nn.llm.PagedKVCache`. A call that fails changes nothing.

    capacity: How many tokens all sequences may have. Each takes whole pages.
    rope: How to turn queries and keys, if at all.
    windows: For each layer, how many tokens a query sees, itself included, or None for all.
    latent_dim: For latent attention, how many of a key's first features are its value.
    """

    def __init__(
        self,
        num_layers: int,
        num_kv_heads: int,
        head_dim: int,
        capacity: int,
        dtype: str = "float32",
        rope: Rope | None = None,
        *,
        rope_mode: int = RopeMode.NORMAL,
        page_size: int = 16,
        windows: Sequence[int | None] | None = None,
        latent_dim: int | None = None,
        max_batch_size: int | None = None,
        prefill_chunk_size: int | None = None,
    ) -> None:
        sizes = {"num_layers": num_layers, "num_kv_heads": num_kv_heads, "head_dim": head_dim}
        for name, size in (sizes | {"capacity": capacity, "page_size": page_size}).items():
            integer(size, f"`{name}`", 1)
        if not DataType(dtype).is_float:
            raise KindError(f"a cache holds floats, not {dtype}")
        if rope is not None:
            integer(
                instance(rope, Rope).dims, "the number of features that RoPE turns", most=head_dim
            )
        self._windows = [
            None if window is None else integer(window, "a layer's window", 1)
            for window in windows or [None] * num_layers
        ]
        if len(self._windows) != num_layers:
            raise ArgumentError(f"`windows` must have one for each of {count(num_layers, 'layer')}")
        self.rope_mode = RopeMode.NONE if rope is None else RopeMode(rope_mode)
        self._rotation = _Rotation(rope) if rope and self.rope_mode else None
        self._most_sequences, self._most_tokens = max_batch_size, prefill_chunk_size
        self._working = DataType(dtype).working.numpy
        if latent_dim is not None:
            integer(latent_dim, "`latent_dim`", 1, head_dim)
        self._store = Store(num_layers, num_kv_heads, head_dim, DataType(dtype).numpy, latent_dim)
        self._table = PageTable(-(-capacity // page_size), page_size, self._store)
        self._batch: _Batch | None = None

    def __repr__(self) -> str:
        return f"<PagedCache of {self.lengths}, with {count(self.available_pages, 'free page')}>"

    @property
    def lengths(self) -> dict[int, int]:
        """How many tokens each sequence has, by its id."""
        return {seq_id: len(history.slots) for seq_id, history in self._table.sequences.items()}

    @property
    def available_pages(self) -> int:
        return len(self._table.free_pages)

    def add_sequence(self, seq_id: int) -> None:
        self._table.add(seq_id)

    def remove_sequence(self, seq_id: int) -> None:
        self._table.remove(seq_id)

    def fork_sequence(self, parent_seq_id: int, child_seq_id: int, fork_pos: int = -1) -> None:
        """Add a sequence that shares the first `fork_pos` tokens of another, or all of them."""
        self._table.fork(parent_seq_id, child_seq_id, fork_pos)

    def popn(self, seq_id: int, n: int) -> None:
        """Forget the last `n` tokens."""
        self._table.pop(seq_id, n)

    def clear(self) -> None:
        for seq_id in self.lengths:
            self._table.remove(seq_id)
        self._batch = None

    def enable_sliding_window(self, seq_id: int, window: int, sinks: int = 0) -> None:
        """After each pass keep only `window` tokens: the first `sinks`, and the newest.

        Positions count the kept tokens, so they do not grow without end.
        """
        history = self._table[seq_id]
        integer(sinks, "the number of sinks", 0, integer(window, "the window", 1) - 1)
        if self.rope_mode == RopeMode.NORMAL:
            remedy = "make the cache with `RopeMode.INLINE`, or with `support_sliding_window`"
            raise RunError("keys that are stored turned cannot slide to other positions", remedy)
        history.require_committed(seq_id)
        history.tree, history.window, history.sinks = (), window, sinks

    def begin_forward(
        self,
        seq_ids: Sequence[int],
        append_lengths: Sequence[int],
        token_tree_parent_ptr: Sequence[int] | None = None,
    ) -> None:
        """Add tokens to some sequences. The next pass brings them, one sequence after another.

        token_tree_parent_ptr: For each sequence in turn, the parent of each uncommitted or new
            token among those, or -1. A token then sees only its ancestors.
        """
        require_one_each(seq_ids, append_lengths, "length")
        integer(len(seq_ids), "the number of sequences in a batch", 1, self._most_sequences)
        lengths = [integer(length, "the number of new tokens", 1) for length in append_lengths]
        integer(sum(lengths), "the number of tokens in a batch", most=self._most_tokens)
        self._batch = _Batch(self._table.extend(seq_ids, lengths, token_tree_parent_ptr))

    def end_forward(self) -> None:
        self._batch = None

    @contextmanager
    def forward(
        self, lengths: Mapping[int, int], parents: Sequence[int] | None = None
    ) -> Iterator[None]:
        """From `begin_forward` to `end_forward`. If the body fails, the tokens are taken back."""
        before = {seq_id: replace(self._table[seq_id]) for seq_id in instance(lengths, Mapping)}
        self.begin_forward(list(lengths), list(lengths.values()), parents)
        batch = self._batch
        try:
            yield
        except BaseException:
            if self._batch is batch:  # So no slot has been given out again.
                for seq_id in before.keys() & self._table.sequences.keys():
                    self._table.assign(self._table[seq_id], before[seq_id].slots)
                    self._table[seq_id].tree = before[seq_id].tree
            raise
        finally:
            self.end_forward()

    def commit_accepted_token_tree_nodes(
        self, seq_ids: Sequence[int], leaf_indices: Sequence[int]
    ) -> None:
        """Of each sequence's tree, keep the path to one node, or nothing for -1."""
        require_one_each(seq_ids, leaf_indices, "node")
        self._table.commit(seq_ids, leaf_indices)
        self._batch = None

    def get_kv(self, seq_id: int, start: int = 0, stop: int | None = None) -> tuple[Array, Array]:
        """Copies of some keys and values as they are stored: (layers, tokens, heads, features)."""
        slots = self._table[seq_id].slots
        stop = integer(len(slots) if stop is None else stop, "the end", 0, len(slots))
        slots = slots[integer(start, "the start", 0, stop) : stop]
        layers = range(self._store.layers)
        for layer in layers:
            self._require_stored(layer, seq_id, slots)
        keys, values = zip(*(self._store.read(layer, slots) for layer in layers), strict=True)
        return np.stack(keys).swapaxes(1, 2), np.stack(values).swapaxes(1, 2)

    # What a model calls. Its tensors are (tokens, heads, features), for the whole batch.

    def query_positions(self) -> Array:
        steps = self._current().steps
        return np.concatenate([step.positions[step.past :] for step in steps], dtype="int32")

    def attention_with_fused_qkv(self, layer: int, scale: float, qkv: Array, out: Array) -> None:
        """Store the new keys and values, and attend to all. Queries' heads come first in `qkv`."""
        batch, kv_heads, dim = self._current(layer), self._store.heads, self._store.dim
        if self._store.is_latent:
            raise RunError("this cache is for latent attention", "use `append_mla_kv`")
        heads = self._heads(self._tokens(out, "the output", None, dim), kv_heads)
        self._tokens(qkv, "`qkv`", heads + 2 * kv_heads, dim)
        for step in batch.steps:
            self._require_stored(layer, step.seq_id, step.index(0, step.past))
        for step in batch.steps:
            stop, by_head = len(step.slots), qkv[step.rows].swapaxes(0, 1)
            qk, v = by_head[:-kv_heads], by_head[-kv_heads:]
            if self.rope_mode == RopeMode.NORMAL:
                qk = self._turned(qk, step, step.past, stop)
            self._store.write(layer, step.index(step.past, stop), qk[heads:], v)
            q, kv = qk[:heads].swapaxes(0, 1), self._store.read(layer, step.index(0, stop))
            self._attend(layer, step, scale, q, *kv, 0, out, None)

    def append_mla_kv(self, layer: int, kv: Array) -> PagedCache:
        batch = self._current(layer)
        if not self._store.is_latent:
            raise RunError("this cache is not for latent attention", 'make one of the kind "mla"')
        self._tokens(kv, "`kv`", self._store.dim)
        for step in batch.steps:
            self._store.write(layer, step.index(step.past, len(step.slots)), kv[step.rows])
        return self

    def self_attention(
        self, layer: int, scale: float, q: Array, k: Array, v: Array, out: Array, lse: Array
    ) -> None:
        """Attend among the new tokens, and store nothing."""
        batch = self._current(layer)
        self._tokens(k, "`k`", None, self._tokens(q, "`q`", None, None).shape[2])
        self._tokens(v, "`v`", k.shape[1], None)
        self._check_results(out, lse, self._heads(q, k.shape[1]), v.shape[2])
        if batch.saw_itself.setdefault(layer, "self") != "self":
            message = "in a decode, `cross_attention` has attended to the new token already"
            raise RunError(message, "leave `self_attention` out, or call it first")
        for step in batch.steps:
            keys, values = (x[step.rows].swapaxes(0, 1) for x in (k, v))
            self._attend(layer, step, scale, q[step.rows], keys, values, step.past, out, lse)

    def cross_attention(self, layer: int, scale: float, q: Array, out: Array, lse: Array) -> None:
        """Attend to the tokens of earlier passes.

        A decode attends to its own token too, if that is stored and had no `self_attention`.
        """
        batch, kv_heads, dim = self._current(layer), self._store.heads, self._store.dim
        heads = self._heads(self._tokens(q, "`q`", None, dim), kv_heads)
        self._check_results(out, lse, heads, self._store.value_dim)
        for step in batch.steps:
            self._require_stored(layer, step.seq_id, step.index(0, step.past))
        with_new = (
            batch.tokens == len(batch.steps)
            and all(self._store.is_written[layer, step.slots[-1]] for step in batch.steps)
            and batch.saw_itself.setdefault(layer, "cross") == "cross"
        )
        for step in batch.steps:
            kv = self._store.read(layer, step.index(0, step.past + with_new))
            self._attend(layer, step, scale, q[step.rows], *kv, 0, out, lse)

    def _attend(
        self,
        layer: int,
        step: Step,
        scale: float,
        q: Array,
        k: Array,
        v: Array,
        start: int,
        out: Array,
        lse: Array | None,
    ) -> None:
        """`k` and `v` are the sequence's tokens from `start` on, with heads first."""
        stop, window = start + k.shape[1], self._windows[layer]
        q, k, v = (x.astype(self._working, copy=False) for x in (q, k, v))
        if self.rope_mode == RopeMode.INLINE:
            q = self._turned(q.swapaxes(0, 1), step, step.past, len(step.slots)).swapaxes(0, 1)
            k = self._turned(k, step, start, stop)
        is_masked = len(q) > 1 or step.tree or window is not None
        mask = partial(step.sees, start=start, stop=stop, window=window) if is_masked else None
        attend(q * float(scale), k, v, mask, out[step.rows], lse if lse is None else lse[step.rows])

    def _turned(self, x: Array, step: Step, start: int, stop: int) -> Array:
        assert self._batch and self._rotation
        turns, key = self._batch.turns, (step.seq_id, start, stop)
        if key not in turns:
            length = int(step.positions.max()) + 1
            turns[key] = self._rotation.at(step.positions[start:stop], length)
        return turns[key](x.astype(self._working, copy=False))

    def _current(self, layer: int = 0) -> _Batch:
        integer(layer, "the layer", 0, self._store.layers - 1)
        if self._batch is None:
            raise RunError(
                "the cache does not know whose tokens come", "call `begin_forward` first"
            )
        return self._batch

    def _tokens(self, x: Array, what: str, *sizes: int | None) -> Array:
        tokens = self._current().tokens
        if len(tensor(x, what, (None, *sizes), self._store.dtype)) != tokens:
            announced = f"`begin_forward` announced {count(tokens, 'token')}"
            raise ShapeError(f"{announced}, but the model has {len(x)}")
        return x

    def _check_results(self, out: Array, lse: Array, heads: int, dim: int) -> None:
        self._tokens(out, "the output", heads, dim)
        tensor(lse, "`lse`", (len(out), heads), "float32")

    @staticmethod
    def _heads(q: Array, kv_heads: int) -> int:
        if not (q.shape[1] and kv_heads) or q.shape[1] % kv_heads:
            raise ShapeError(f"{q.shape[1]} heads of queries cannot share {kv_heads} of keys")
        return int(q.shape[1])

    def _require_stored(self, layer: int, seq_id: int, slots: slice | Array) -> None:
        if not (is_stored := self._store.is_written[layer, slots]).all():
            raise RunError(
                f"layer {layer} stored nothing for {count((~is_stored).sum(), 'token')} of "
                f"sequence {seq_id}",
                "if a pass failed after `begin_forward`, take its tokens back with `popn`",
            )


def attend(q: Array, k: Array, v: Array, mask: Mask | None, out: Array, lse: Array | None) -> None:
    """Fill `out`, and `lse` with the base-2 logarithm of each softmax's denominator.

    `q`, which is scaled already, and `out` are (tokens, heads, features). `k` and `v` are (heads,
    tokens, features). A query that sees no key gives 0, and an `lse` of minus infinity.
    """
    groups, heads = len(k), q.shape[1]
    for start in range(0, len(q), _BLOCK):
        rows = slice(start, start + _BLOCK)
        sees = None if mask is None else mask(rows)
        count, keys = len(q[rows]), k.shape[1] if sees is None else sees.shape[1]
        # The heads that share keys go into one product.
        grouped = q[rows].swapaxes(0, 1).reshape(groups, -1, q.shape[2])
        scores = grouped @ k[:, :keys].swapaxes(1, 2)
        if sees is not None:
            np.copyto(scores.reshape(heads, count, keys), -np.inf, where=~sees)
        peak = scores.max(2, keepdims=True, initial=np.finfo(scores.dtype).min)
        scores -= peak
        total = np.exp(scores, out=scores).sum(2, keepdims=True)
        mixed = scores @ v[:, :keys] / np.maximum(total, 1)  # The peak alone adds 1.
        out[rows] = mixed.reshape(heads, count, -1).swapaxes(0, 1)
        if lse is not None:
            with np.errstate(divide="ignore"):
                lse[rows] = ((np.log(total) + peak) / log(2)).reshape(heads, count).T


def merge(out: Array, lse: Array, other_out: Array, other_lse: Array) -> None:
    """Make `out` and `lse` those of attention to the keys of both."""
    both = np.logaddexp2(lse, other_lse)
    base = np.where(np.isneginf(both), 0, both)
    out[...] = (
        out * np.exp2(lse - base)[..., None] + other_out * np.exp2(other_lse - base)[..., None]
    )
    lse[...] = both


class _Rotation:
    """A `Rope` on arrays."""

    def __init__(self, rope: Rope) -> None:
        self.rope, d = rope, np.arange(rope.dims)
        pairs = range(rope.dims // 2)
        plain = np.array([evaluate(rope.frequency(pair), {}) for pair in pairs], "float32")
        stretches = rope.stretches() if rope.kind == "longrope" else [1.0] * rope.dims
        both = plain / np.array(stretches, "float32").reshape(2, -1)
        self._long, self._short = both[:, rope.pair(d)]
        self._partners, self._signs = rope.partner(d), np.float32(rope.sign(d))
        self._magnitude = rope.magnitude
        self._longest_short = rope.trained_length if rope.kind == "longrope" else 0

    def at(self, positions: Array, length: int) -> Callable[[Array], Array]:
        """What turns (heads, tokens, features) at these positions of a sequence so long."""
        frequencies = self._long if length > self._longest_short else self._short
        angles = np.outer(positions.astype("float32") * self.rope.scale, frequencies)
        cos, sin = np.cos(angles) * self._magnitude, np.sin(angles) * self._magnitude * self._signs
        dims = self.rope.dims

        def turn(x: Array) -> Array:
            turned: Array = x[..., :dims] * cos + x[..., self._partners] * sin
            return turned if dims == x.shape[-1] else np.concatenate([turned, x[..., dims:]], -1)

        return turn
