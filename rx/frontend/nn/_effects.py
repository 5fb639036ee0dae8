"""The effects that come with rx: the order of debugging calls, and a growing cache."""

from __future__ import annotations

from collections.abc import Sequence

from rx import op as R
from rx.core import BlockBuilder, ObjectStructInfo, PrimValue, ShapeExpr, TensorStructInfo, Var
from rx.frontend.nn._module import Effect
from rx.frontend.nn._tensor import IntExpr, Tensor, get_default_dtype, wrap
from rx.frontend.nn._trace import emit
from rx.ir import KindError, WellFormedError

__all__ = ["IOEffect", "KVCache"]


class _OneObject(Effect):
    _state: Var | None = None

    @property
    def state(self) -> Var:
        if self._state is None:
            remedy = 'keep it in an attribute of a layer, and use no `effect_mode` of "none"'
            raise WellFormedError(f"this {type(self).__name__} is no part of the function", remedy)
        return self._state

    def create(self, name_hint: str) -> list[Var]:
        return [Var(name_hint, ObjectStructInfo())]

    def set_state(self, state_vars: list[Var]) -> None:
        (self._state,) = state_vars

    def finalize(self) -> list[Var]:
        last, self._state = self.state, None
        return [last]


class IOEffect(_OneObject):
    """Each debugging call takes the last one's result, so that none is dropped or moved."""

    def emit_init(self, name_hint: str, builder: BlockBuilder) -> list[Var]:
        return [builder.emit(R.null_value(), f"{name_hint}_io")]

    def create(self, name_hint: str) -> list[Var]:
        return super().create(f"{name_hint}_io")


class KVCache(_OneObject):
    """Rows of `unit_shape` that last from call to call. It grows past `init_seq_len` as needed."""

    def __init__(
        self, init_seq_len: int, unit_shape: Sequence[int], dtype: str | None = None
    ) -> None:
        self.init_seq_len, self.unit_shape = init_seq_len, list(map(int, unit_shape))
        self.dtype = dtype or get_default_dtype()

    def emit_init(self, name_hint: str, builder: BlockBuilder) -> list[Var]:
        room = ShapeExpr([self.init_seq_len, *self.unit_shape])
        args = R.zeros(room, self.dtype), room, PrimValue(0)
        create = "vm.builtin.attention_kv_cache_create"
        cache = R.call_pure_packed(create, *args, sinfo_args=ObjectStructInfo())
        return [builder.emit(cache, name_hint)]

    def to(self, dtype: str | None = None) -> None:
        self.dtype = dtype or self.dtype

    def view(self, seq_len: IntExpr) -> Tensor:
        """All the rows so far, which must be `seq_len`."""
        shape = ShapeExpr([seq_len, *self.unit_shape])
        sinfo, view = TensorStructInfo(shape, self.dtype), "vm.builtin.attention_kv_cache_view"
        return wrap(R.call_pure_packed(view, self.state, shape, sinfo_args=sinfo), "view")

    def append(self, new_element: Tensor) -> None:
        if new_element.dtype != self.dtype:
            raise KindError(f"the cache holds {self.dtype}, and cannot take {new_element.dtype}")
        append = R.call_inplace_packed(
            "vm.builtin.attention_kv_cache_append",
            self.state,
            new_element._expr,
            inplace_indices=[0],
            sinfo_args=ObjectStructInfo(),
        )
        self.set_state([emit(append, "cache")])
