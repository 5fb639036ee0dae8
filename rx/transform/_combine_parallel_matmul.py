"""Making one matrix product of several that share their left operand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, TypeAlias

from rx import op
from rx.analysis import Aliases, bindings_in, known_dims, prerequisites, uses
from rx.arith.nodes import IntImm
from rx.core import Binding, Call, Expr, Function, Id, TupleGetItem, Var, VarBinding, operator_name
from rx.dpl import rewrite_until_settled, same_dims
from rx.ir import IRModule
from rx.ir.transform import Pass, PassInfo, makes_pass
from rx.transform._pass import StandardFunctionPass

Check: TypeAlias = Callable[[Var, list[Expr], list[Expr], dict[Var, Expr]], bool]

_ACTIVATIONS = {f"relax.nn.{name}" for name in ("relu", "gelu", "gelu_tanh", "silu")}


@makes_pass
def CombineParallelMatmul(check: Check | None = None) -> Pass:
    """Turn `x @ a` and `x @ b` into the parts of `x @ concat([a, b])`.

    A bias or an activation that follows every product is applied before the split too.
    `check(x, weights, biases, values)` may refuse a group. `values` has each variable's value.
    """

    def combine(func: Function, mod: IRModule, _: object) -> Function:
        values = [*(binding.value for binding in bindings_in(func)), func.body.body]
        readers = Counter(var.vid for value in values for var in uses(value))
        return rewrite_until_settled(func, lambda run: _Run(run, readers).combined(check), mod)

    return StandardFunctionPass(combine, PassInfo(0, "CombineParallelMatmul"))


class _Run:
    def __init__(self, bindings: Sequence[Binding], readers: Counter[Id]) -> None:
        plain: list[Any] = [binding for binding in bindings if isinstance(binding, VarBinding)]
        self._values = {binding.var: binding.value for binding in plain}
        self._sole_reader = {v.vid: b for b in plain for v in uses(b.value) if readers[v.vid] == 1}
        self._groups = list(_parallel(plain))
        # What needs one of the products cannot be an operand of theirs.
        self._late = {binding.var.vid for group in self._groups for binding in group}
        for binding, earlier in zip(bindings, prerequisites(bindings, Aliases({})), strict=True):
            if any(bindings[position].var.vid in self._late for position in earlier):
                self._late.add(binding.var.vid)

    def combined(self, check: Check | None) -> dict[Id, Expr]:
        replacements: dict[Id, Expr] = {}
        for group in self._groups:
            ready = [binding for binding in group if self._is_ready(binding.value.args[1])]
            fixed = [binding for binding in ready if isinstance(_width(binding), IntImm)]
            # A split is at constant places, so only its last part can be of a symbolic width.
            symbolic = [binding for binding in ready if not isinstance(_width(binding), IntImm)]
            if len(products := fixed + symbolic[:1]) > 1:
                replacements |= self._as_one(products, check)
        return replacements

    def _as_one(self, products: list[Any], check: Check | None) -> dict[Id, Expr]:
        x, result = products[0].value.args[0], products[0].value.struct_info
        weights = [binding.value.args[1] for binding in products]
        biases = [bias for bias in map(self._bias, products) if bias is not None]
        biases = biases if len(biases) == len(products) else []
        if check is not None and not check(x, weights, biases, self._values):
            return {}
        ends = products
        whole = op.matmul(x, op.concat(weights, weights[0].struct_info.ndim - 1), result.dtype)
        if biases:
            ends, whole = self._readers(ends), op.add(whole, op.concat(biases, 0))
        after = self._readers(ends)
        names = {operator_name(binding.value) for binding in after}
        if len(after) == len(ends) and len(names) == 1 and names <= _ACTIVATIONS:
            ends, whole = after, Call(after[0].value.op, [whole], after[0].value.attrs)
        cuts = list(accumulate(_width(binding).value for binding in products[:-1]))
        parts = op.split(whole, cuts, result.ndim - 1)
        return {end.var.vid: TupleGetItem(parts, index) for index, end in enumerate(ends)}

    def _readers(self, bindings: list[Any]) -> list[Any]:
        return [self._sole_reader[b.var.vid] for b in bindings if b.var.vid in self._sole_reader]

    def _bias(self, product: Any) -> Expr | None:
        for reader in self._readers([product]):
            for arg in reader.value.args if operator_name(reader.value) == "relax.add" else ():
                dims, dtype = getattr(arg.struct_info, "dims", None), arg.struct_info.dtype
                fits = same_dims(dims, [_width(product)]) and dtype == product.var.struct_info.dtype
                if fits and self._is_ready(arg):
                    return arg  # type: ignore[no-any-return]
        return None

    def _is_ready(self, value: Expr) -> bool:
        return not any(var.vid in self._late for var in uses(value))


def _parallel(bindings: Sequence[Any]) -> Iterator[list[Any]]:
    """The groups of products of one variable, whose right operands differ in width at most."""
    groups: dict[object, list[Any]] = {}
    for binding in bindings:
        if operator_name(call := binding.value) == "relax.matmul":
            x, weight = call.args[0], call.args[1].struct_info
            dims = known_dims(weight) or ()
            if isinstance(x, Var) and len(dims) > 1 and call.struct_info.ndim > 0:
                key = x.vid, dims[:-1], weight.dtype, call.struct_info.dtype
                groups.setdefault(key, []).append(binding)
    return (group for group in groups.values() if len(group) > 1)


def _width(product: Any) -> Any:
    return product.value.args[1].struct_info.dims[-1]
