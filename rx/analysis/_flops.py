"""How much arithmetic a function does. An operator counts as the kernels that it lowers to."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rx import tir
from rx.analysis._aliases import callee_and_arguments
from rx.analysis._effects import calls_operator_with
from rx.analysis._interface import described_leaves
from rx.analysis._layers import operator_name
from rx.analysis._variables import bindings_in
from rx.arith import (
    OPAQUE,
    VARIABLE,
    Atom,
    Dim,
    as_atom,
    atoms,
    dim_max,
    nodes,
    normal_form,
    replace,
    scalar_operands,
    variables_in,
)
from rx.core import (
    Binding,
    BlockBuilder,
    Call,
    Expr,
    Function,
    Id,
    ObjectStructInfo,
    PrimStructInfo,
    SeqExpr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    Var,
    align,
)
from rx.ir import Error, IRModule, Op, Trait, children, post_order, structural_equal
from rx.op import definition_of

_MOST_ENUMERATED = 1024  # Iterations of a loop whose inner loops vary in length.
_NO_ARITHMETIC = Trait.VIEW, Trait.ALLOCATES


class Work(NamedTuple):
    """Operations on floats, and the multiply-adds of sums of products, in any dtype."""

    flops: Dim = 0
    multiply_adds: Dim = 0

    def plus(self, other: Work) -> Work:
        return Work(self.flops + other.flops, self.multiply_adds + other.multiply_adds)


def total(works: Iterable[Work]) -> Work:
    result = Work()
    for work in works:
        result = result.plus(work)
    return result


class Item(NamedTuple):
    operator: str
    work: Work | None  # None if it cannot be counted.


class _Uncountable(Exception):
    pass


class WorkCounter:
    """Counts both arms of a branch, and a function once for each call."""

    def __init__(self, module: IRModule) -> None:
        self._module = module
        self._local: dict[Id, Function] = {}
        self._open: set[int] = set()
        self._of_operators: dict[Hashable, Work | None] = {}
        self._of_kernels: dict[int, Work | None] = {}

    def of_function(self, func: Function) -> dict[Id, list[Item]]:
        """The operators and kernels that each binding runs."""
        found: dict[Id, list[Item]] = {}
        defined: set[Id] = set()  # In local functions, which count where they are called.
        self._open.add(id(func))
        for binding in bindings_in(func):
            if isinstance(binding.value, Function):
                self._local[binding.var.vid] = binding.value
                defined.update(inner.var.vid for inner in bindings_in(binding.value))
            elif type(binding.value) is Call and binding.var.vid not in defined:
                found[binding.var.vid] = list(self._items(binding, binding.value))
        self._open.remove(id(func))
        return found

    def _items(self, binding: Binding, call: Call) -> Iterator[Item]:
        callee, args = callee_and_arguments(call, self._module.by_name)
        callee = self._local.get(callee.vid) if isinstance(callee, Var) else callee
        name, infos = operator_name(binding), [arg.struct_info for arg in args]
        if isinstance(callee, Function) and id(callee) not in self._open:
            patterns = [param.struct_info for param in callee.params]
            for items in self.of_function(callee).values():
                yield from (Item(op, _passed(work, patterns, infos)) for op, work in items)
        elif isinstance(callee, tir.PrimFunc):
            if id(callee) not in self._of_kernels:
                self._of_kernels[id(callee)] = work_of_kernel(callee)
            if calls_operator_with(Trait.PASSES_OUTPUTS, call):
                infos += _further_arguments(call)
            patterns = list(_signature(callee))
            yield Item(name, _passed(self._of_kernels[id(callee)], patterns, infos))
        elif type(call.op) is Op and not call.op.has_trait(Trait.CALLS):
            key = call.op, call.attrs, *map(_key, call.args)
            if key not in self._of_operators:
                self._of_operators[key] = _of_operator(call)
            yield Item(name, self._of_operators[key])
        else:
            yield Item(name, None)


def _key(arg: Expr) -> Hashable:
    sinfo = arg.struct_info
    # Not the StructInfo itself, to which all names of sizes are alike.
    return sinfo, tuple(size._atom for size in variables_in(sinfo))


def _further_arguments(call: Call) -> list[StructInfo]:
    """What `call_tir` hands a kernel after the inputs: new outputs, and sizes."""
    outputs = list(described_leaves(call.struct_info))
    reused = (call.attrs or {}).get("inplace_indices", [-1] * len(outputs))
    sizes = [dim for shape in call.args[2:] for dim in getattr(shape.struct_info, "dims", ())]
    return [
        *(output for output, index in zip(outputs, reused, strict=True) if index < 0),
        *(PrimStructInfo("int64") if dim is None else PrimStructInfo(value=dim) for dim in sizes),
    ]


def _signature(kernel: tir.PrimFunc) -> Iterator[StructInfo]:
    for param in kernel.params:
        if buffer := kernel.buffer_map.get(param):
            yield TensorStructInfo(buffer.shape, buffer.dtype)
        else:
            yield PrimStructInfo(value=param) if param.dtype.is_int else ObjectStructInfo()


def sizes_passed(
    patterns: Sequence[StructInfo], given: Sequence[StructInfo]
) -> dict[Atom, Dim | None]:
    """What each size in a signature is in a caller's terms, or None if that is not known."""
    sizes: dict[Atom, Dim | None] = {}
    for pattern, actual in zip(patterns, given, strict=False):
        for expected, value, *_ in align(pattern, actual, ""):
            atom = as_atom(normal_form(expected))
            if atom and atom.kind == VARIABLE and sizes.get(atom) is None:
                sizes[atom] = None if value is None else normal_form(value)
    return sizes


def in_callers_terms(dim: Dim, sizes: Mapping[Atom, Dim | None]) -> Dim | None:
    used = {atom: sizes.get(atom) for atom in atoms(dim) if atom.kind == VARIABLE}
    known = {atom: size for atom, size in used.items() if size is not None}
    return replace(dim, known) if len(known) == len(used) else None


def _passed(
    work: Work | None, patterns: Sequence[StructInfo], given: Sequence[StructInfo]
) -> Work | None:
    if work is None:
        return None
    sizes = sizes_passed(patterns, given)
    flops, multiply_adds = (in_callers_terms(dim, sizes) for dim in work)
    return None if flops is None or multiply_adds is None else Work(flops, multiply_adds)


def _of_operator(call: Any) -> Work | None:
    results = list(described_leaves(call.struct_info))
    only_moves = not any(isinstance(result, TensorStructInfo) for result in results) or any(
        map(call.op.has_trait, _NO_ARITHMETIC)
    )
    if only_moves and getattr(definition_of(call.op), "is_built_in", False):
        return Work()
    if (lowered := _lowered(call)) is None:
        infos = (*results, *(leaf for a in call.args for leaf in described_leaves(a.struct_info)))
        dtypes = [sinfo.dtype for sinfo in infos if isinstance(sinfo, TensorStructInfo)]
        return Work() if dtypes and all(d and not d.is_float for d in dtypes) else None
    counter = WorkCounter(lowered)
    works = [work for items in counter.of_function(lowered["main"]).values() for _, work in items]
    result = total(filter(None, works))
    named = {size._atom for arg in call.args for size in variables_in(arg.struct_info)}
    is_named = all(a in named for dim in result for a in atoms(dim) if a.kind == VARIABLE)
    return result if is_named and None not in works else None


def _lowered(call: Any) -> IRModule | None:
    """A module that computes the call without its operator."""
    lower, builder = call.op.get_attr("FLegalize"), BlockBuilder()
    params: list[Var] = []

    def stand_in(arg: Expr) -> Expr:
        if isinstance(arg, Tuple):
            return Tuple(map(stand_in, arg.fields))
        params.append(Var("operand", arg.struct_info))
        return params[-1] if isinstance(arg, Var) else arg

    args = list(map(stand_in, call.args))
    builder.begin_scope(params)
    builder.begin_block()
    try:
        with builder.activated():
            alone = builder.normalize(Call(call.op, args, call.attrs, call.sinfo_args))
            result = builder.emit(lower(builder, alone) if lower else alone)
    except Error:  # It has no kernel for these operands.
        return None
    block = builder.end_block()
    if any(getattr(binding.value, "op", None) is call.op for binding in block.bindings):
        return None
    module = builder.module.clone()
    module["main"] = Function(params, SeqExpr([block], result), result.struct_info)
    return module


def work_of_kernel(kernel: tir.PrimFunc) -> Work | None:
    try:
        return _of_statement(kernel.body, {})
    except _Uncountable:
        return None


def _of_statement(stmt: Any, values: dict[Atom, Dim]) -> Work:
    """`values` has what the integers that blocks and assignments name are equal to."""
    if isinstance(stmt, tir.While):
        raise _Uncountable
    if isinstance(stmt, tir.For):
        return _of_loop(stmt.loop_var, (stmt.min, stmt.extent), stmt.body, values)
    if isinstance(stmt, tir.AttrStmt) and isinstance(stmt.node, tir.IterVar):  # Threads.
        return _of_loop(stmt.node.var, (nodes.int64(0), stmt.value), stmt.body, values)
    if isinstance(stmt, tir.SBlockRealize):
        for axis, value in zip(stmt.block.iter_vars, stmt.iter_values, strict=True):
            values[axis.var._atom] = replace(normal_form(value), values)
        return _of_statement(stmt.block.body, values)
    if isinstance(stmt, tir.Bind) and stmt.var.dtype.is_int:
        values[stmt.var._atom] = replace(normal_form(stmt.value), values)
    parts = children(stmt)
    own = total(_of_scalar(part) for part in parts if isinstance(part, nodes.PrimExpr))
    inner = [_of_statement(part, values) for part in parts if isinstance(part, tir.Stmt)]
    if isinstance(stmt, tir.IfThenElse) and inner[1:]:
        inner = [Work(*map(dim_max, *inner))]
    return total([own, *inner, Work(0, int(_is_multiply_add(stmt)))])


def _of_loop(
    var: nodes.Var, bounds: Sequence[nodes.PrimExpr], stmt: tir.Stmt, values: dict[Atom, Dim]
) -> Work:
    body, index = _of_statement(stmt, values), var._atom
    start, extent = (replace(normal_form(bound), values) for bound in bounds)
    if body != Work() and any(atom.kind == OPAQUE for atom in atoms(extent)):
        raise _Uncountable

    def summed(each: Dim) -> Dim:
        def at(step: Dim) -> Dim:
            return replace(each, {index: start + step})

        if index not in atoms(each):
            return each * extent
        if isinstance(extent, int) and extent <= _MOST_ENUMERATED:
            return sum(map(at, range(extent)))
        first, slope = at(0), at(1) - at(0)
        if each != first + slope * (index.poly - start):
            raise _Uncountable
        return first * extent + slope * (extent * (extent - 1) // 2)

    return Work(*map(summed, body))


def _of_scalar(expr: nodes.PrimExpr) -> Work:
    return Work(sum(map(_is_on_floats, post_order(expr, scalar_operands))))


def _is_on_floats(expr: nodes.PrimExpr) -> bool:
    if isinstance(expr, nodes.BinaryOpExpr):
        return expr.a.dtype.is_float
    if isinstance(expr, nodes.Call) and "call_" in expr.op.name:  # Of foreign code.
        raise _Uncountable
    is_function = isinstance(expr, nodes.Call) and expr.op.name != "tirx.if_then_else"
    return is_function and any(arg.dtype.is_float for arg in scalar_operands(expr))


def _is_multiply_add(stmt: tir.Stmt) -> bool:
    """Whether a statement is `c[i] += a[j] * b[k]`. A sum of squares is none."""
    if not (isinstance(stmt, tir.BufferStore) and isinstance(both := stmt.value, nodes.Add)):
        return False
    for kept, term in ((both.a, both.b), (both.b, both.a)):
        while isinstance(term, nodes.Cast):
            term = term.value
        is_sum = isinstance(kept, tir.BufferLoad) and kept.buffer is stmt.buffer
        if is_sum and isinstance(term, nodes.Mul) and not structural_equal(term.a, term.b):
            return all(
                any(isinstance(part, tir.BufferLoad) for part in post_order(side, scalar_operands))
                for side in (term.a, term.b)
            )
    return False
