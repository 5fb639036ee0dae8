"""Making a function refer to other functions of the module."""

from __future__ import annotations

from collections.abc import Mapping

from rx.core import Rewriter
from rx.ir import GlobalVar


class Redirector(Rewriter):
    """Replaces each mention of a function that `targets` has by name."""

    def __init__(self, targets: Mapping[str, GlobalVar]) -> None:
        super().__init__()
        self._targets = targets

    def visit_global_var_(self, op: GlobalVar) -> GlobalVar:
        return self._targets.get(op.name_hint, op)
