"""Which values may share memory, which bindings overwrite it, and the order that this forces.

Values that may share are merged into one class, across the whole module and in any order, as in
Steensgaard's analysis. The arguments that a module is called with are taken not to overlap.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from rx.analysis._effects import calls_operator_with
from rx.analysis._symbolic import mentioned_symbolic_vars
from rx.analysis._variables import bindings_in, free_vars, needs, uses
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Binding,
    Call,
    Expr,
    ExternFunc,
    Function,
    Id,
    If,
    MatchCast,
    PrimStructInfo,
    ShapeStructInfo,
    Tuple,
    TupleGetItem,
    Var,
    definable_variables,
    is_impure_call,
    is_void,
)
from rx.ir import BaseFunc, GlobalVar, Op, Trait
from rx.tir import PrimFunc
from rx.tir.analysis import written_parameters

_ON_MEMORY = Trait.CALLS | Trait.ALLOCATES
Memory: TypeAlias = Hashable  # Names a class.
_Layout: TypeAlias = "Id | str | tuple[_Layout, ...]"  # A tuple keeps its fields apart.


class Aliases:
    """Answers about some functions. It does no work until a question needs it."""

    def __init__(self, functions: Mapping[str, BaseFunc]) -> None:
        self.functions = dict(functions)
        self._graphs = [func for func in functions.values() if isinstance(func, Function)]
        self._classes: _Classes | None = None
        self._overwritten: set[Memory] | None = None

    def memory_of(self, value: Expr) -> set[Memory]:
        """The classes of a variable, or of a tuple of them."""
        if self._classes is None:
            self._classes = _Classes(self.functions, self._graphs)
        return self._classes.of(value)

    @property
    def overwritten(self) -> set[Memory]:
        """What changes after it has its value. The first call to get an allocation fills it."""
        if self._overwritten is None:
            found: set[Memory] = set()
            for func in self._graphs:
                unfilled: set[Id] = set()
                for binding in bindings_in(func):
                    op = getattr(binding.value, "op", None)
                    if type(op) is Op and not (unfilled or op.has_trait(_ON_MEMORY)):
                        continue  # Most calls are such.
                    for target in self._targets(binding.value):
                        if not (isinstance(target, Var) and target.vid in unfilled):
                            found |= self.memory_of(target)
                    if _may_be_kept(binding.value, self.functions):
                        found |= self.memory_of(binding.var)
                    if unfilled and not isinstance(binding.value, (If, Function)):
                        unfilled.difference_update(var.vid for var in uses(binding.value))
                    if calls_operator_with(Trait.ALLOCATES, binding.value):
                        unfilled.add(binding.var.vid)
            self._overwritten = found
        return self._overwritten

    def touched_by(self, value: Expr) -> set[Memory]:
        """The overwritten memory that a value uses, or that a variable may hold."""
        if not (overwritten := self.overwritten):
            return set()
        return {memory for var in uses(value) for memory in self.memory_of(var) & overwritten}

    def written_by(self, value: Expr) -> set[Memory]:
        """The memory that computing a value may write to, apart from what it allocates."""
        if isinstance(value, If):
            inner = (binding.value for binding in bindings_in(value) if type(binding.value) is Call)
            return set().union(*map(self.written_by, inner))
        callee, args = callee_and_arguments(value, self.functions)
        targets = self._targets(value)
        if isinstance(callee, Function):
            pairs = zip(args, callee.params, strict=False)
            targets = [arg for arg, param in pairs if self.touched_by(param)]
        written = set().union(*map(self.memory_of, targets))
        return written | self.touched_by(value) if isinstance(callee, Var) else written

    def _targets(self, value: Any) -> list[Expr]:
        """The arguments that a kernel writes. A registered function with effects may write any."""
        callee, args = callee_and_arguments(value, self.functions)
        if callee is None or isinstance(callee, Function):
            return []
        positions = set((value.attrs or {}).get("inplace_indices", ()))
        if isinstance(callee, PrimFunc):
            positions |= written_parameters(callee)
        elif is_impure_call(value):
            return list(args)
        return [arg for position, arg in enumerate(args) if position in positions]


def _may_be_kept(value: Any, functions: Mapping[str, BaseFunc]) -> bool:
    """A registered function with effects may give a tensor of its own, and write to it later."""
    is_registered = isinstance(callee_and_arguments(value, functions)[0], ExternFunc)
    return is_registered and is_impure_call(value) and not is_void(value.struct_info_)


def callee_and_arguments(
    value: Any, functions: Mapping[str, BaseFunc]
) -> tuple[Any, Sequence[Expr]]:
    """What a value calls, directly or through an operator. None if it calls no function."""
    if type(value) is not Call:
        return None, ()
    if type(value.op) is not Op:
        callee, args = value.op, value.args
    elif value.op.has_trait(Trait.CALLS):
        callee, args = value.args[0], value.args[1:]
        is_packed = value.op.has_trait(Trait.PASSES_OUTPUTS) or len(args) == 1
        if is_packed and isinstance(args[0], Tuple):
            args = args[0].fields
    else:
        return None, ()
    if isinstance(callee, (GlobalVar, ExternFunc)):
        name = callee.name_hint if isinstance(callee, GlobalVar) else callee.global_symbol
        callee = functions.get(name, callee)
    return callee, args


class _Classes:
    def __init__(self, functions: Mapping[str, BaseFunc], graphs: Sequence[Function]) -> None:
        self._functions = functions
        self._layouts: dict[Id, _Layout] = {}
        self._parents: dict[Memory, Memory] = {}
        self._joins: list[Sequence[Expr]] = []  # They wait until every variable has its layout.
        self._function_values: set[str] = set()
        for func in graphs:
            used = {var.vid for var in uses(func)}
            for binding in bindings_in(func):
                self._bind(binding, binding.var.vid in used)
        for values in self._joins:
            roots = list(set().union(*map(self.of, values)))
            self._parents.update((root, roots[0]) for root in roots[1:])

    def of(self, value: Expr) -> set[Memory]:
        return set(map(self._root, _leaves(self._layout(value))))

    def _root(self, memory: Memory) -> Memory:
        path = []
        while memory in self._parents:
            path.append(memory)
            memory = self._parents[memory]
        self._parents.update(dict.fromkeys(path, memory))
        return memory

    def _layout(self, value: Expr) -> _Layout:
        if isinstance(value.struct_info_, (ShapeStructInfo, PrimStructInfo)):
            return ()
        if isinstance(value, Var):
            return self._layouts.get(value.vid, value.vid)
        if isinstance(value, Tuple):
            return tuple(map(self._layout, value.fields))
        if isinstance(value, TupleGetItem):
            whole = self._layout(value.tuple_value)
            return whole[value.index] if isinstance(whole, tuple) and whole else whole
        if isinstance(value, GlobalVar):
            name, func = value.name_hint, self._functions.get(value.name_hint)
            if isinstance(func, Function):
                if name not in self._function_values:
                    self._function_values.add(name)
                    self._joins.append([value, *func.params, func.body.body])
                return name
        return ()

    def _bind(self, binding: Binding, is_used: bool) -> None:
        var, value = binding.var, binding.value
        if isinstance(value, (Var, GlobalVar, Tuple, TupleGetItem)):
            self._layouts[var.vid] = self._layout(value) or var.vid
        elif isinstance(value, If):
            self._joins.append([var, value.true_branch.body, value.false_branch.body])
        elif isinstance(value, Function):
            self._joins.append([var, *value.params, value.body.body, *free_vars(value)])
        elif calls_operator_with(Trait.VIEW, value):
            self._joins.append([var, *value.args])  # type: ignore[attr-defined]
        elif isinstance(value, Call):
            self._call(var, value, is_used and not is_void(value.struct_info_))

    def _call(self, var: Var, call: Call, gives_value: bool) -> None:
        callee, args = callee_and_arguments(call, self._functions)
        if calls_operator_with(Trait.PASSES_OUTPUTS, call):
            reused = (call.attrs or {}).get("inplace_indices", ())
            self._joins.append([var, *(args[index] for index in reused if index >= 0)])
        elif isinstance(callee, Function) and type(call.op) is not Op:
            self._joins += [*zip(args, callee.params, strict=False), (var, callee.body.body)]
        elif isinstance(callee, (Var, Function)) or (callee is not None and gives_value):
            # It may give back anything that it has been given.
            self._joins.append([var, call.op, *call.args])


def _leaves(layout: _Layout) -> Iterator[Memory]:
    pending = [layout]
    while pending:
        if isinstance(item := pending.pop(), tuple):
            pending += item
        else:
            yield item


def prerequisites(
    bindings: Sequence[Binding], aliases: Aliases, known_sizes: Iterable[ScalarVar] = ()
) -> list[list[int]]:
    """For each of some pure bindings, the positions of those that must run before it.

    They define the variables and dimensions that it uses, or share memory that one overwrites.
    """
    position_of = {binding.var.vid: position for position, binding in enumerate(bindings)}
    known = set(known_sizes)
    definer_of: dict[ScalarVar, int] = {}
    readers: dict[Memory, list[int]] = {}
    writer: dict[Memory, int] = {}
    found = []
    for position, binding in enumerate(bindings):
        used = [var.vid for var in needs(binding)]
        earlier = [position_of[vid] for vid in used if vid in position_of]
        if definer_of:
            earlier += (definer_of[v] for v in mentioned_symbolic_vars(binding) if v in definer_of)
        if isinstance(binding, MatchCast):
            for size in definable_variables([binding.struct_info]):
                if size not in known:
                    definer_of.setdefault(size, position)
        if touched := aliases.touched_by(binding.value):
            earlier += sorted(writer[memory] for memory in touched if memory in writer)
            for memory in touched:
                readers.setdefault(memory, []).append(position)
            written = touched & aliases.written_by(binding.value)
            earlier += sorted(other for memory in written for other in readers.pop(memory))
            writer.update(dict.fromkeys(written, position))
        found.append([other for other in earlier if other != position])
    return found
