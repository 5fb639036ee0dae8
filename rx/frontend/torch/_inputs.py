"""The parameters that stand for a model's inputs, and the checks of their sizes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rx import tir
from rx.core import PrimStructInfo, ShapeExpr, ShapeStructInfo, TensorStructInfo, Var
from rx.frontend._names import readable_name
from rx.frontend.torch._guards import bounds_of, conditions
from rx.frontend.torch._importer import ASSUMED, Importer
from rx.frontend.torch._interface import Interface
from rx.frontend.torch._registry import FxNode
from rx.frontend.torch._sizes import is_symbolic, symbols_in
from rx.frontend.torch._tensors import dtype_from_torch
from rx.ir import UnsupportedError


class Inputs:
    """A parameter for each tensor and symbolic integer. Export has fixed the other arguments."""

    def __init__(self, importer: Importer, nodes: list[FxNode], source: Any) -> None:
        """`source` is the program as it was exported, since decomposing loses its guards."""
        self._importer, self._sizes, self._source = importer, importer.sizes, source
        self._traced = {node: node.meta.get("val") for node in nodes}
        for node, value in self._traced.items():
            self._sizes.define_if_new(value, node.name)
            for axis, size in enumerate(getattr(value, "shape", ())):
                self._sizes.define_if_new(size, f"{node.name}_dim{axis}")
        self.params = dict(self._declared())

    def _declared(self) -> Iterator[tuple[FxNode, Var]]:
        sizes, env = self._sizes, self._importer.env
        for node, value in self._traced.items():
            name = readable_name(node.name)
            if hasattr(value, "shape"):
                dims = [
                    sizes.scalar(n) if sizes.knows(n) else tir.Var(f"{name}_dim{axis}", "int64")
                    for axis, n in enumerate(value.shape)
                ]
                env[node] = Var(name, TensorStructInfo(dims, dtype_from_torch(value.dtype)))
                yield node, env[node]
            else:
                env[node] = sizes.scalar(value)
                if is_symbolic(value):
                    yield node, Var(name, PrimStructInfo(value=env[node]))

    def bound_attrs(self) -> dict[str, dict[str, int]]:
        """The ranges of the sizes that the signature names."""
        attrs: dict[str, dict[str, int]] = {}
        for symbol, variable in self._sizes.variables.items():
            for side, bound in zip(("lower", "upper"), self._bounds(symbol), strict=True):
                if bound is not None:
                    attrs.setdefault(f"tir_var_{side}_bound", {})[variable.name] = bound
        return attrs

    def _bounds(self, symbol: Any) -> tuple[int | None, int | None]:
        ranges = self._source.range_constraints
        return bounds_of(ranges[symbol]) if symbol in ranges else (None, None)

    def check(self) -> None:
        """Emit the checks that the signature and its attributes cannot state."""
        for node, value in self._traced.items():
            if hasattr(value, "shape"):
                self._solve_sizes(node)
        for relation in conditions(Interface.of(self._source), list(self._traced.values())):
            # The rest are about sizes that depend on data, which have assertions.
            if relation.free_symbols <= self._sizes.variables.keys():
                self._importer.require(self._sizes.converted(relation), ASSUMED)

    def _solve_sizes(self, node: FxNode) -> None:
        """Define each `n` that occurs only in the form `a * n + b`, and check the form."""
        importer, sizes = self._importer, self._sizes
        traced, value, builder = self._traced[node], importer.env[node], importer.block_builder
        for size, given in zip(traced.shape, value.struct_info.dims, strict=True):
            if not sizes.knows(size):
                symbol, *others = symbols_in(size)
                offset, term = size.node.expr.as_coeff_Add()
                factor, rest = term.as_coeff_Mul()
                if others or rest != symbol:
                    raise UnsupportedError(f"cannot solve the size `{size}` of `{node.name}`")
                solution = ShapeExpr([(given - int(offset)) // int(factor)])
                variable = sizes.define(symbol, f"{given}_root")
                builder.match_cast(solution, ShapeStructInfo([variable]), "solved")
                low, high = self._bounds(symbol)
                importer.require(low is None or given >= int(factor * low + offset))
                importer.require(high is None or given <= int(factor * high + offset))
        related = TensorStructInfo(sizes.dims(traced), value.struct_info.dtype)
        if related != value.struct_info:
            importer.env[node] = builder.match_cast(value, related, f"{value.name_hint}_checked")
