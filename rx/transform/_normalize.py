"""Bringing hand-built IR to normal form."""

from __future__ import annotations

from rx.core import builder_over, with_public_names
from rx.ir.transform import ModulePass, Pass, PassInfo
from rx.transform._pass import StandardFunctionPass


def Normalize() -> Pass:
    """Bind nested calls to variables, join neighbouring blocks, and infer missing StructInfo."""
    return StandardFunctionPass(
        lambda func, mod, _: builder_over(mod).normalize(func), PassInfo(1, "Normalize")
    )


def NormalizeGlobalVar() -> Pass:
    """Name each public function after its "global_symbol", renaming private ones in the way."""
    return ModulePass(lambda mod, _: with_public_names(mod), PassInfo(0, "NormalizeGlobalVar"))
