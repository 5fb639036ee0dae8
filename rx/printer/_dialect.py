"""How the readers of a script differ in what they can read."""

from __future__ import annotations

from typing import NamedTuple


class Dialect(NamedTuple):
    title: str
    is_tvm: bool = False
    # From TVM 0.27 on, StructInfo is a type and a scalar is its own symbol. So there are no
    # `R.Prim(value=...)`, `tir_vars` and size variables, and some keywords have other names.
    has_struct_info: bool = True


DIALECTS = {
    "rx": Dialect("rx"),
    "tvm-0.25": Dialect("TVM 0.25", is_tvm=True),
    "tvm-0.27": Dialect("TVM 0.27", is_tvm=True, has_struct_info=False),
}
