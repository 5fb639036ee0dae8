"""Turning each "Primitive" function into one kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rx.analysis import walk
from rx.arith import variables_in
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Call,
    Constant,
    Expr,
    Function,
    PrimStructInfo,
    PrimValue,
    Rewriter,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VarBinding,
    bindings_of,
    bounds_of,
    copy_with_new_vars,
    has_open_annotation,
    substitute_in,
)
from rx.dpl import Match
from rx.ir import HANDLE, INT64, GlobalVar, IRModule, Op, Span
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.rewrite import canonicalize
from rx.runtime import origins_of, outputs_read_first
from rx.tir import Buffer, PrimFunc
from rx.transform._clean_up import eliminate_dead_code
from rx.transform._kernel_splicer import KernelSplicer, Unfusable
from rx.transform._outline import kernel_called_by
from rx.transform._pass import StandardModulePass, graph_functions

# What a graph-level value is inside a kernel: a Buffer, a scalar expression, a ShapeExpr, a tuple
# of values, or None if a kernel cannot take it.
Value = Any


@makes_pass
def FuseTIR() -> Pass:
    """Replace each "Primitive" function by a kernel, and its calls by `call_tir`.

    A function stays as it is unless it only calls kernels, on provably the right shapes.
    """
    return StandardModulePass(_fuse_all, PassInfo(0, "FuseTIR"))


def _fuse_all(mod: IRModule, context: PassContext) -> IRModule:
    fused = {}
    passed_as_values = _passed_as_values(mod)
    for name, func in graph_functions(mod):
        if func.attrs.get("Primitive") and name not in passed_as_values and not bounds_of(func):
            try:
                fused[name] = _Fused(name, copy_with_new_vars(func), mod)
            except Unfusable:
                continue
    while True:
        rewriter = _CallSites(fused)
        callers = {n: rewriter.rewrite(f) for n, f in graph_functions(mod) if n not in fused}
        if not rewriter.refused:
            break
        fused = {name: entry for name, entry in fused.items() if name not in rewriter.refused}
    mod.update({entry.variable: entry.kernel for entry in fused.values()})
    mod.update({name: canonicalize(func) for name, func in callers.items()})
    return eliminate_dead_code(mod, ())


def _passed_as_values(mod: IRModule) -> set[str]:
    mentions: Counter[str] = Counter()
    for node in (node for _, func in graph_functions(mod) for node in walk(func)):
        if isinstance(node, GlobalVar):
            mentions[node.name_hint] += 1
        elif isinstance(node, Call) and isinstance(node.op, GlobalVar):
            mentions[node.op.name_hint] -= 1
    return set(+mentions)


def _leaves(value: Value) -> Iterator[Value]:
    if isinstance(value, tuple):
        for field in value:
            yield from _leaves(field)
    else:
        yield value


class _Fused:
    """The kernel for one function, found by running the function on buffers instead of arrays."""

    def __init__(self, name: str, func: Function, mod: IRModule) -> None:
        self._signature = TupleStructInfo(param.struct_info for param in func.params)
        self._splicer = KernelSplicer()
        self._struct_info: dict[Buffer, TensorStructInfo] = {}
        self._constants: dict[Constant, Buffer] = {}
        self._values = {p.vid: self._declare(p.name_hint, p.struct_info) for p in func.params}
        self._params = tuple(self._values.values())
        self._overwritten: list[Buffer] = []
        for binding in bindings_of(func.body):
            if not isinstance(binding, VarBinding) or has_open_annotation(binding):
                raise Unfusable
            self._values[binding.var.vid] = self._evaluate(binding.value, mod)
        self._result = self._evaluate(func.body.body, mod)
        self.kernel = self._make_kernel()
        self.variable = GlobalVar(name, self.kernel.struct_info)

    def _declare(self, name: str, sinfo: StructInfo) -> Value:
        if isinstance(sinfo, TupleStructInfo):
            return tuple(
                self._declare(f"{name}_{i}", field) for i, field in enumerate(sinfo.fields)
            )
        if isinstance(sinfo, PrimStructInfo):
            return ScalarVar(name, sinfo.dtype) if sinfo.value is None else sinfo.value
        if isinstance(sinfo, ShapeStructInfo) and sinfo.values is not None:
            return ShapeExpr(sinfo.values)
        if isinstance(sinfo, TensorStructInfo) and sinfo.dtype and sinfo._all_dims() is not None:
            buffer = Buffer(sinfo.dims, sinfo.dtype, name)
            self._struct_info[buffer] = sinfo
            return buffer
        return None

    def _evaluate(self, expr: Expr, mod: IRModule) -> Value:
        if isinstance(expr, Var):
            return self._values[expr.vid]
        if isinstance(expr, Tuple):
            return tuple(self._evaluate(field, mod) for field in expr.fields)
        if isinstance(expr, TupleGetItem):
            return self._evaluate(expr.tuple_value, mod)[expr.index]
        if isinstance(expr, Constant):
            return self._constants.setdefault(expr, self._declare("constant", expr.struct_info))
        if isinstance(expr, Call) and (kernel := kernel_called_by(expr)):
            return self._run_kernel(mod[kernel], expr, mod)
        if not isinstance(expr, (ShapeExpr, PrimValue)):
            raise Unfusable
        return self._declare("", expr.struct_info)

    def _run_kernel(self, kernel: object, call: Call, mod: IRModule) -> Value:
        inputs, *shape = (self._evaluate(arg, mod) for arg in call.args[1:])
        if (
            not isinstance(kernel, PrimFunc)
            or None in shape
            or outputs_read_first(kernel, len(inputs))
        ):
            raise Unfusable
        (sinfo,) = call.sinfo_args
        infos = sinfo.fields if isinstance(sinfo, TupleStructInfo) else (sinfo,)
        reused = call.attrs["inplace_indices"] if call.attrs else [-1] * len(infos)
        later_buffers = (kernel.buffer_map.get(param) for param in kernel.params[len(inputs) :])
        outputs, fresh = [], []
        for info, index in zip(infos, reused, strict=True):
            if index < 0:
                name = getattr(next(later_buffers, None), "name", "output")
                fresh.append(self._declare(f"{name}_intermediate", info))
            else:
                self._overwritten.append(inputs[index])
            outputs.append(fresh[-1] if index < 0 else inputs[index])
        arguments = [*inputs, *fresh, *(shape[0] if shape else ())]
        self._splicer.append(kernel, arguments, fresh, origins_of(call.span))
        return tuple(outputs) if isinstance(sinfo, TupleStructInfo) else outputs[0]

    def _make_kernel(self) -> PrimFunc:
        """Its parameters are the inputs that it uses, the outputs, and then the missing sizes."""
        used = self._splicer.arguments
        returned = list(_leaves(self._result))
        given = [*_leaves(self._params), *self._constants.values()]
        valueless = self._valueless_scalars()
        self._inputs = [v for v in given if v in used and (isinstance(v, Buffer) or v in valueless)]
        overwritten = [buffer for buffer in self._overwritten if buffer in self._inputs]
        written = {*self._splicer.temporaries, *overwritten}
        self._outputs = list(dict.fromkeys(b for b in (*returned, *overwritten) if b in written))
        # The call must be part of the result, or else it would be lost.
        if written.isdisjoint(returned) or not all(isinstance(leaf, Buffer) for leaf in returned):
            raise Unfusable

        fresh = [buffer for buffer in self._outputs if buffer not in self._inputs]
        names = {buffer: f"p_output{index}" for index, buffer in enumerate(fresh)}
        handles = {
            value: ScalarVar(names.get(value, f"p_{value.name}"), HANDLE)
            for value in (*self._inputs, *fresh)
            if isinstance(value, Buffer)
        }
        plain = (dim for value in self._inputs for dim in getattr(value, "shape", (value,)))
        defined = {dim for dim in plain if isinstance(dim, ScalarVar)}
        mentioned = (var for value in used for var in _sizes_in(value))
        # The order in which TVM lists them.
        self._sizes = [var for var in dict.fromkeys(mentioned) if var not in defined][::-1]
        if any(size.dtype != INT64 for size in self._sizes):
            raise Unfusable
        return PrimFunc(
            [*(handles.get(value, value) for value in (*self._inputs, *fresh)), *self._sizes],
            self._splicer.root_block(outputs=fresh),
            buffer_map={handle: buffer for buffer, handle in handles.items()},
            attrs={"tirx.noalias": True},
        )

    def _valueless_scalars(self) -> set[Value]:
        """The scalar parameters that have no symbolic value, and so cannot go in `tir_vars`."""
        symbolic = set(variables_in(self._signature))
        scalars = (leaf for leaf in _leaves(self._params) if isinstance(leaf, ScalarVar))
        return {scalar for scalar in scalars if scalar not in symbolic or scalar.dtype != INT64}

    def call(self, args: Sequence[Expr], span: Span | None) -> Expr | None:
        """What replaces a call of the function, or None if the arguments' shapes are in doubt."""
        found = Match().with_struct_info(self._signature, Tuple(args).struct_info)
        if found is None or found.postponed or not found.sizes.keys() >= set(self._sizes):
            return None
        actual: dict[Value, Expr] = {buffer: const for const, buffer in self._constants.items()}
        actual.update(_arguments(self._params, Tuple(args)))
        operands = [self.variable, Tuple(actual[value] for value in self._inputs)]
        operands += [ShapeExpr(found.sizes[size] for size in self._sizes)] if self._sizes else []
        infos = [substitute_in(self._struct_info[buffer], found.sizes) for buffer in self._outputs]
        is_tuple = len(infos) > 1 or self._result == tuple(self._outputs)
        declared = [TupleStructInfo(infos)] if is_tuple else infos
        reused = [self._inputs.index(b) if b in self._inputs else -1 for b in self._outputs]
        if max(reused) < 0:
            call = Call(Op.get("relax.call_tir"), operands, None, declared, span)
        else:
            attrs = {"inplace_indices": reused}
            call = Call(Op.get("relax.call_tir_inplace"), operands, attrs, declared, span)
        if self._result == tuple(self._outputs):
            return call
        for index, buffer in enumerate(self._outputs):
            actual[buffer] = TupleGetItem(call, index) if is_tuple else call
        return _as_expr(self._result, actual)


def _sizes_in(value: Value) -> Iterator[ScalarVar]:
    for scalar in value.shape if isinstance(value, Buffer) else (value,):
        yield from variables_in(scalar)


def _arguments(value: Value, arg: Expr) -> Iterator[tuple[Value, Expr]]:
    """Each leaf of a parameter, with the expression that gets it out of the argument."""
    if not isinstance(value, tuple):
        yield value, arg
        return
    for index, field in enumerate(value):
        part = arg.fields[index] if isinstance(arg, Tuple) else TupleGetItem(arg, index)
        yield from _arguments(field, part)


def _as_expr(value: Value, leaves: dict[Value, Expr]) -> Expr:
    return Tuple(_as_expr(f, leaves) for f in value) if isinstance(value, tuple) else leaves[value]


class _CallSites(Rewriter):
    def __init__(self, fused: dict[str, _Fused]) -> None:
        super().__init__()
        self._fused = fused
        self.refused: set[str] = set()  # Functions with a call that no `call_tir` can replace.

    def visit_call_(self, op: Call) -> Any:
        if isinstance(op.op, GlobalVar) and op.op.name_hint in self._fused:
            call = self._fused[op.op.name_hint].call(tuple(map(self.visit_expr, op.args)), op.span)
            if call is not None:
                return call
            self.refused.add(op.op.name_hint)
        return super().visit_call_(op)
