"""Shrinking a module for as long as it shows a failure."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rx.analysis import bindings_in, named_functions, reachable, uses, walk, well_formed
from rx.arith import substitute, variables_in
from rx.arith.nodes import IntImm, PrimExpr, int64
from rx.core import (
    Binding,
    Call,
    Constant,
    DataflowBlock,
    Expr,
    Function,
    Id,
    If,
    ShapeExpr,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    Var,
    bindings_of,
    scalars_in,
)
from rx.ir import ArgumentError, Error, IRModule, check_callback
from rx.testing._assertions import Program
from rx.testing._edit import Edit, called_names
from rx.verify import as_module

__all__ = ["reduce"]

Change = Callable[[IRModule], IRModule]


def reduce(module: Program, still_fails: Callable[[IRModule], object]) -> IRModule:
    """The smallest well-formed module found, from this one, for which `still_fails` is true.

    It has fewer functions, bindings, operands and dimensions, and maybe other parameters. A module
    on which `still_fails` raises an error shows another failure, and is passed over. Ctrl-C ends
    the search, and returns the best so far.
    """
    reduction = Reduction(as_module(module), still_fails)
    with suppress(KeyboardInterrupt):
        reduction.run()
    return reduction.best


class Size(NamedTuple):
    """What is minimised, most important first."""

    functions: int
    bindings: int
    operands: int
    dimensions: int
    symbols: int
    extents: int
    details: int  # Dataflow blocks, attributes of functions, and elements other than 1.


def size_of(module: IRModule) -> Size:
    functions = [func for _, func in named_functions(module)]
    nodes = [node for func in functions for node in walk(func)]
    dims = _dimensions(module)
    return Size(
        len(module.by_name),
        sum(isinstance(node, Binding) for node in nodes),
        sum(isinstance(node, Expr) for node in nodes) + len(_params(module)),
        len(dims),
        sum(not isinstance(dim, IntImm) for dim in dims),
        sum(dim.value for dim in dims if isinstance(dim, IntImm)),
        sum(isinstance(node, DataflowBlock) for node in nodes)
        + sum(len(func.attrs) for func in functions)
        + sum(int((each.data.numpy() != 1).sum()) for each in _constants(module)),
    )


class Reduction:
    """A search in which `best` is always well formed, and fails."""

    def __init__(self, module: IRModule, still_fails: Callable[[IRModule], object]) -> None:
        check_callback(still_fails, "`still_fails`", "module")
        well_formed(module)
        if not still_fails(module.clone()):
            remedy = "`still_fails` must return True for a module that shows the failure"
            raise ArgumentError("the module does not fail, so there is nothing to reduce", remedy)
        self.best, self._size, self._still_fails = module, size_of(module), still_fails

    def run(self) -> None:
        before = None
        while self._size != before:
            before = self._size
            self._remove_in_chunks(lambda module: list(module.by_name), _without_functions)
            self._remove_in_chunks(_bound_ids, _without_bindings)
            self._remove_in_chunks(_unused_params, lambda chunk: [Edit(unused=chunk)])
            for changes in (_calls, _branches, _results, _operands, _shapes, _details):
                self._try_each(changes)

    def _remove_in_chunks(
        self,
        parts_of: Callable[[IRModule], Sequence[Any]],
        removals: Callable[[set[Any]], Sequence[Change]],
    ) -> None:
        """Delta debugging: all parts at once, then halves, and so on. The last go first."""
        parts = parts_of(self.best)
        length = len(parts)
        while length:
            end = len(parts)
            while end > 0:
                start = max(end - length, 0)
                if any(map(self._accepts, removals(set(parts[start:end])))):
                    parts = parts_of(self.best)
                end = min(start, len(parts))
            length = min(length // 2, len(parts))

    def _try_each(self, changes_of: Callable[[IRModule], Iterator[Change]]) -> None:
        changes, position = list(changes_of(self.best)), 0
        while position < len(changes):
            if self._accepts(changes[position]):
                changes = list(changes_of(self.best))
            else:
                position += 1

    def _accepts(self, change: Change) -> bool:
        try:
            candidate = _without_orphans(change(self.best), self.best)
            size = size_of(candidate)
            if not (size < self._size and well_formed(candidate)):
                return False
        except Error:
            return False
        try:
            if not self._still_fails(candidate.clone()):
                return False
        except Exception:  # Another failure.
            return False
        self.best, self._size = candidate, size
        return True


def _without_orphans(module: IRModule, before: IRModule) -> IRModule:
    """Drop the private functions that have just lost their last caller."""
    was_called = called_names(before)
    roots = (
        n for n, f in module.by_name.items() if "global_symbol" in f.attrs or n not in was_called
    )
    return _only(module, reachable(module, roots))


def _only(module: IRModule, names: set[str]) -> IRModule:
    functions = {name: func for name, func in module.by_name.items() if name in names}
    return IRModule(functions, module.attrs, module.global_infos)


def _without_functions(names: set[str]) -> list[Change]:
    def remove(module: IRModule, keeps_a_main: bool) -> IRModule:
        rest = _only(module, module.by_name.keys() - names)
        called = called_names(rest)
        for name in [name for name, _ in named_functions(rest) if name not in called]:
            entry = "main" if keeps_a_main and "main" not in rest else name
            function = rest[name].with_attr("global_symbol", entry)
            del rest[name]
            rest[entry] = function
        if not rest.by_name:
            raise Error("a module without functions shows nothing")
        return rest

    return [partial(remove, keeps_a_main=keeps) for keeps in ("main" in names, False)]


def _without_bindings(chunk: set[Id]) -> list[Change]:
    edit = Edit(removed=chunk)
    return [replace(edit, bypasses=True), replace(edit, exposes=True), edit]


def _calls(module: IRModule) -> Iterator[Change]:
    def inline(callee: str, module: IRModule) -> IRModule:
        inlined = _only(module, module.by_name.keys() - {callee})
        for name, func in named_functions(inlined):
            inlined[name] = func.inline_functions({callee: module[callee]})
        return inlined

    called = called_names(module)
    yield from (partial(inline, name) for name, _ in named_functions(module) if name in called)
    closures = {b.var.vid: b.value for b in _bindings(module) if isinstance(b.value, Function)}
    for binding in _bindings(module):
        call = binding.value
        if isinstance(call, Call) and isinstance(call.op, Var) and call.op.vid in closures:
            closure = closures[call.op.vid]
            arguments = {p.vid: arg for p, arg in zip(closure.params, call.args, strict=True)}
            yield Edit({call.op.vid}, values={binding.var.vid: closure.body}, aliases=arguments)


def _branches(module: IRModule) -> Iterator[Change]:
    for binding in _bindings(module):
        if isinstance(value := binding.value, If):
            yield Edit(values={binding.var.vid: value.true_branch})
            yield Edit(values={binding.var.vid: value.false_branch})


def _results(module: IRModule) -> Iterator[Change]:
    for name, func in named_functions(module):
        for result in _shorter_tuples(func.body.body):
            yield Edit(results={name: result})
        if not isinstance(func.body.body, Var):
            yield from (Edit(results={name: b.var}) for b in bindings_of(func.body))


def _operands(module: IRModule) -> Iterator[Change]:
    bindings = _bindings(module)
    values = {binding.var.vid: binding.value for binding in bindings}
    for binding in bindings:
        vid, value = binding.var.vid, binding.value
        if isinstance(value, TupleGetItem) and isinstance(value.tuple_value, Var):
            source = values.get(value.tuple_value.vid)
            if isinstance(source, Tuple):
                yield Edit(aliases={vid: source.fields[value.index]})
        if isinstance(value, (Constant, ShapeExpr, Tuple)):
            yield Edit(aliases={vid: value})
        if not isinstance(value, (If, Function)):
            yield from (Edit(aliases={vid: operand}) for operand in uses(value))
        yield from (Edit(values={vid: shorter}) for shorter in _shorter_tuples(value))
        for index, arg in enumerate(value.args if isinstance(value, Call) else ()):
            for shorter in _shorter_tuples(arg):
                args = (*value.args[:index], shorter, *value.args[index + 1 :])  # type: ignore[attr-defined]
                yield Edit(values={vid: value._replace(args=args)})
    for func in _entries(module):
        for index, param in enumerate(func.params):
            twins = (p for p in func.params[:index] if p.struct_info == param.struct_info)
            if (twin := next(twins, None)) is not None:
                yield Edit(aliases={param.vid: twin})


def _shorter_tuples(value: Expr) -> Iterator[Expr]:
    if isinstance(value, Tuple):
        fields = value.fields
        yield from fields
        yield from (Tuple(fields[:i] + fields[i + 1 :]) for i in range(len(fields)) if fields[1:])


def _shapes(module: IRModule) -> Iterator[Change]:
    tensors = [p for func in _entries(module) for p in func.params if _dims(p)]
    for group in [tensors, *([param] for param in tensors if tensors[1:])]:
        for axis in range(-max((len(_dims(param)) for param in group), default=0), 0):
            yield Edit(retyped={param.vid: _without_axis(param, axis) for param in group})
    for axis in (0, -1):
        retyped = {p.vid: _without_axis(p, -1 if axis else -len(_dims(p))) for p in tensors}
        yield Edit(retyped=retyped, constant=partial(_first_slice, axis))
        yield Edit(constant=partial(_first_slice, axis))
    dims = _dimensions(module)
    for symbol in dict.fromkeys(var for dim in dims for var in variables_in(dim)):
        for size in (1, 2, 3, 4):
            yield Edit(scalar=partial(substitute, vmap={symbol: int64(size)}))
    extents = sorted({dim.value for dim in dims if isinstance(dim, IntImm)}, reverse=True)
    for extent in extents:
        for smaller in sorted(n for n in {1, 2, 3, extent // 2, extent - 1} if 0 < n < extent):
            yield Edit(
                scalar=partial(_resized, extent, smaller),
                constant=partial(_cropped, extent, smaller),
            )
    for param in tensors:
        for axis, dim in enumerate(dims := list(_dims(param))):
            for size in (1, 2) if isinstance(dim, IntImm) else ():
                shape = [*dims[:axis], size, *dims[axis + 1 :]]
                yield Edit(retyped={param.vid: _with_shape(param, shape)})


def _dims(var: Var) -> Sequence[Any]:
    return (isinstance(sinfo := var.struct_info, TensorStructInfo) and sinfo.dims) or ()


def _with_shape(param: Any, dims: Sequence[Any]) -> TensorStructInfo:
    return TensorStructInfo(dims, param.struct_info.dtype, param.struct_info.vdevice)


def _without_axis(param: Var, axis: int) -> TensorStructInfo:
    dims = _dims(param)
    return _with_shape(param, [dim for i, dim in enumerate(dims, -len(dims)) if i != axis])


def _resized(extent: int, smaller: int, dim: PrimExpr) -> PrimExpr:
    return IntImm(dim.dtype, smaller) if isinstance(dim, IntImm) and dim.value == extent else dim


def _cropped(extent: int, smaller: int, constant: Constant) -> Constant:
    data = constant.data.numpy()
    window = (slice(smaller if size == extent else None) for size in data.shape)
    return Constant(data[(*window, ...)].copy())


def _first_slice(axis: int, constant: Constant) -> Constant:
    data = constant.data.numpy()
    return Constant(np.asarray(data.take(0, axis))) if data.ndim and data.size else constant


def _details(module: IRModule) -> Iterator[Change]:
    def filled_with_ones(target: Constant, constant: Constant) -> Constant:
        return Constant(np.ones_like(target.data.numpy())) if constant is target else constant

    def without_attr(name: str, key: str, module: IRModule) -> IRModule:
        module = module.clone()
        module[name] = module[name].without_attr(key)
        return module

    yield Edit(keeps_dataflow=False)
    yield from (Edit(constant=partial(filled_with_ones, each)) for each in _constants(module))
    for name, func in named_functions(module):
        yield from (partial(without_attr, name, k) for k in func.attrs if k != "global_symbol")


def _entries(module: IRModule) -> list[Function]:
    called = called_names(module)
    return [func for name, func in named_functions(module) if name not in called]


def _bindings(module: IRModule) -> list[Binding]:
    return [binding for _, func in named_functions(module) for binding in bindings_in(func)]


def _bound_ids(module: IRModule) -> list[Id]:
    return [binding.var.vid for binding in _bindings(module)]


def _params(module: IRModule) -> list[Var]:
    return [param for _, func in named_functions(module) for param in func.params]


def _unused_params(module: IRModule) -> list[Id]:
    used = {var.vid for _, func in named_functions(module) for var in uses(func)}
    return [param.vid for param in _params(module) if param.vid not in used]


def _constants(module: IRModule) -> list[Constant]:
    nodes = (node for _, func in named_functions(module) for node in walk(func))
    return [node for node in nodes if isinstance(node, Constant)]


def _dimensions(module: IRModule) -> list[PrimExpr]:
    values = (*_params(module), *(b.var for b in _bindings(module)), *_constants(module))
    return [dim for value in values for dim in scalars_in(value.struct_info)]
