"""Relax's spellings of 2022, which course material still has, and what took their place.

Every error for one of them takes its remedy from here. docs/mlc-course.md has the same table.
"""

from __future__ import annotations

from typing import NoReturn

from rx.ir._errors import UnknownNameError

# By the last part of a name, or for the arguments of a call as "function(parameter)".
_INSTEAD = {
    "_": '`"?"` for a size that is unknown',
    "dataflow": "`R.dataflow()`",
    "output": "`R.output(y)`",
    "call_tir(dtype)": "`R.call_tir(f, args, R.Tensor(shape, dtype))`",
    "match_shape MatchShape": "`R.match_cast(x, R.Tensor(shape, dtype))`",
    "RuntimeDepShape": "`R.Tensor(ndim=rank, dtype=dtype)`",
    "Var(type)": "`Var(name, R.Tensor(shape, dtype))`",
    "dense": "`relax.op.linear(x, w)`, which a pass sees as `matmul(x, permute_dims(w))`",
    "shape_": "`x.struct_info.shape`",
    "checked_type checked_type_ _checked_type_": "`x.struct_info`, which has `ndim` and `dtype`",
    "ret_type ret_shape": "`f.ret_struct_info`",
    "TuneConfig ReplayTraceConfig EvolutionarySearchConfig": (
        "`db = tune_tir(mod, target, work_dir, max_trials_global)`, "
        "then `sch = compile_tir(db, mod, target)`"
    ),
}
_REMEDIES = {old: f"write {new}" for olds, new in _INSTEAD.items() for old in olds.split()}


def in_place_of(spelling: str) -> str:
    """The remedy for a former spelling, or "" for any other."""
    return _REMEDIES.get(spelling.rpartition(".")[2], "")


class FormerAttribute:
    """An attribute that does not exist, and says what does. `__getattr__` would slow all others."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, _: object, owner: type) -> NoReturn:
        message = f"this {owner.__name__} has no attribute `{self._name}`"
        raise UnknownNameError(message, in_place_of(self._name))
