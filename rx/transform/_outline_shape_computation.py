"""Moving the computation of shapes out of a function, into functions of their own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Binding,
    BindingBlock,
    Call,
    Constant,
    DataflowVar,
    Expr,
    Function,
    Id,
    If,
    MatchCast,
    PrimValue,
    Rewriter,
    SeqExpr,
    ShapeExpr,
    StructInfo,
    TupleStructInfo,
    Var,
    VarBinding,
    copy_with_new_vars,
    definable_variables,
    erase_to_well_defined,
    is_impure_call,
    operator_name,
)
from rx.ir import GlobalVar, IRModule, Node, Op, children, post_order
from rx.ir.transform import ModulePass, PassInfo, makes_pass
from rx.op import value_of
from rx.transform._pass import StandardModulePass, graph_functions


class ShapeRecord(NamedTuple):
    """How to compute a value's shape: call `func` on `inputs`."""

    func: GlobalVar
    inputs: list[Var]

    def __repr__(self) -> str:
        return f"{self.func.name_hint}({', '.join(var.name_hint for var in self.inputs)})"


class ShapeMapping(Mapping[Var, ShapeRecord]):
    """The record for each annotated value, by its variable before or after outlining."""

    def __init__(self, records: Iterable[tuple[Var, ShapeRecord]]) -> None:
        self._entries = {var.vid: (var, record) for var, record in records}

    def __getitem__(self, var: Var) -> ShapeRecord:
        if not isinstance(var, Var) or var.vid not in self._entries:
            raise KeyError(var)
        return self._entries[var.vid][1]

    def __iter__(self) -> Iterator[Var]:
        return (var for var, _ in self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        lines = (f"shape of {var.name_hint}: {record}" for var, record in self._entries.values())
        return "\n".join(lines) or "no annotated values"


def outline_shape_computation(mod: IRModule) -> tuple[IRModule, ShapeMapping]:
    """Remove `with_shape` and `value_of`, and move what served only them to private functions.

    Returns the new module, and which function gives the shape of each annotated value.
    """
    result, records = mod.clone(), []
    names = (name for index in count() if (name := f"shape_cal_{index}") not in mod)
    for name, function in graph_functions(mod):
        if not any(calls(node, "with_shape") for node in post_order(function)):
            continue
        unpaired = _Unpairer(function, mod)
        program = _Program(unpaired.function, unpaired.annotations)
        result[name] = _Remover(program.moved, mod).visit_expr(unpaired.function)
        shared: dict[object, ShapeRecord] = {}
        for var, shape in unpaired.annotations:
            key = shape.vid if isinstance(shape, Var) else shape.struct_info
            if key not in shared:
                new_name = next(names)
                result[new_name], inputs = program.outlined(shape, mod)
                shared[key] = ShapeRecord(result.get_global_var(new_name), inputs)
            records.append((var, shared[key]))
    return result, ShapeMapping(records)


@makes_pass
def OutlineShapeComputation() -> ModulePass:
    """`outline_shape_computation` as a pass, without the mapping."""

    def outline(mod: IRModule, _: object) -> IRModule:
        return outline_shape_computation(mod)[0]

    return StandardModulePass(outline, PassInfo(0, "OutlineShapeComputation"))


def calls(expr: object, name: str) -> bool:
    return operator_name(expr) == f"relax.{name}"


def _mentions(node: Node) -> list[Any]:
    """The variables of both kinds that an expression or StructInfo uses, in order."""

    def below(part: Node) -> list[Node]:
        return [] if isinstance(part, (Var, GlobalVar, Constant, Op)) else children(part)

    return [part for part in post_order(node, below) if isinstance(part, (Var, ScalarVar))]


def _bindings(function: Function) -> list[Binding]:
    """All bindings, nested ones too, each after those that it uses."""
    return [node for node in post_order(function) if isinstance(node, Binding)]


def _own_uses(node: Any) -> list[Id]:
    """The variables that a binding or a sequence uses, other than in the bindings within it."""
    if isinstance(node, SeqExpr):
        parts: list[Node] = [node.body]
    elif isinstance(node.value, Function):
        parts = [node.value.ret_struct_info]
    else:
        value = node.value.cond if isinstance(node.value, If) else node.value
        parts = [value, node.var.struct_info]
    return [var.vid for part in parts for var in _mentions(part) if isinstance(var, Var)]


class _Unpairer(Rewriter):
    """Reads through each pair, and drops it unless the program uses it whole.

    annotations: Each annotated variable with its shape, in terms of the resulting `function`.
    """

    def __init__(self, function: Function, mod: IRModule) -> None:
        super().__init__(mod)
        self._pairs: dict[Id, tuple[Expr, Expr]] = {}
        self._aliases: dict[Id, Expr] = {}
        self._used_whole: set[Id] = set()
        self._exported: set[Id] = set()
        self._found: dict[object, tuple[Var, Expr]] = {}
        for node in post_order(function):
            if isinstance(node, (Binding, SeqExpr)):
                self._survey(node)
        self.function: Function = self.visit_expr(function)
        self.annotations = list(self._found.values())

    def _original(self, expr: Any) -> Any:
        return self._aliases.get(expr.vid, expr) if isinstance(expr, Var) else expr

    def _pair_read_by(self, value: Any) -> tuple[Expr, Expr] | None:
        is_reader = any(calls(value, name) for name in ("value_of", "shape_of", "with_shape"))
        is_variable = is_reader and isinstance(value.args[0], Var)
        return self._pairs.get(value.args[0].vid) if is_variable else None

    def _survey(self, node: Any) -> None:
        value: Any = node.value if isinstance(node, VarBinding) else None
        pair = self._pair_read_by(value)
        if calls(value, "with_shape"):
            subject, shape = map(self._original, value.args)
            self._pairs[node.var.vid] = pair[0] if pair else subject, shape
        elif pair is None:
            self._used_whole.update(_own_uses(node))
        else:
            part = pair[calls(value, "shape_of")]
            if not isinstance(part.struct_info, TupleStructInfo):
                self._aliases[node.var.vid] = part
            if isinstance(part, Var) and not isinstance(node.var, DataflowVar):
                self._exported.add(part.vid)
        if calls(value, "with_shape") and not isinstance(node.var, DataflowVar):
            self._exported.update(
                p.vid for p in self._pairs[node.var.vid][:1] if isinstance(p, Var)
            )

    def visit_dataflow_var_def_(self, var: DataflowVar) -> Var:
        defined = self.visit_var_def_(var)
        return Var(var.vid, defined.struct_info, var.span) if var.vid in self._exported else defined

    def visit_function_(self, op: Function) -> Any:
        result = super().visit_function_(op)
        # What was inferred from a pair no longer is. What the author declared still stands.
        if op.ret_struct_info is op.body.struct_info_ and result is not op:
            result = self.finished(result._replace(ret_struct_info=result.body.struct_info))
        return result

    def visit_var_binding_(self, binding: VarBinding) -> None:
        vid = binding.var.vid
        if vid in self._aliases:
            self.set_var_remap(vid, self.visit_expr(self._aliases[vid]))
        elif vid in self._pairs:
            subject, shape = map(self.visit_expr, self._pairs[vid])
            if isinstance(subject, Var):
                self._found.setdefault(subject.vid, (subject, shape))
            if vid in self._used_whole:
                self.rebind(binding, Call(binding.value.op, [subject, shape]))  # type: ignore[attr-defined]
        elif pair := self._pair_read_by(binding.value):
            self.rebind(binding, value_of(self.visit_expr(pair[0])))
        else:
            super().visit_var_binding_(binding)


def _is_movable(binding: Binding) -> bool:
    value = binding.value
    if isinstance(binding, MatchCast) or isinstance(value, (If, Function)):
        return False
    return not (isinstance(value, Call) and is_impure_call(value))


def _is_constant(value: Expr) -> bool:
    is_literal = isinstance(value, (Constant, PrimValue, ShapeExpr)) or calls(value, "const_shape")
    return is_literal and not _mentions(value)


class _Program:
    """A function's bindings, divided into those that stay and those that only give shapes."""

    def __init__(self, function: Function, annotations: list[tuple[Var, Expr]]) -> None:
        bindings = _bindings(function)
        self._bindings = {b.var.vid: (position, b) for position, b in enumerate(bindings)}
        self._definers: dict[ScalarVar, Var] = {}
        functions = [function, *(b.value for b in bindings if isinstance(b.value, Function))]
        casts = (binding.var for binding in bindings if isinstance(binding, MatchCast))
        for var in (*(param for f in functions for param in f.params), *casts):
            for size in definable_variables([var.struct_info]):
                self._definers.setdefault(size, var)

        results = (node for node in post_order(function) if isinstance(node, SeqExpr))
        ordinary = {var.vid for var, _ in annotations}.union(*map(_own_uses, results))
        for_shapes = {shape.vid for _, shape in annotations if isinstance(shape, Var)}
        self.moved: set[Id] = set()
        for binding in reversed(bindings):
            vid = binding.var.vid
            if vid in for_shapes and vid not in ordinary and _is_movable(binding):
                self.moved.add(vid)
            (for_shapes if vid in self.moved else ordinary).update(_own_uses(binding))

    def _cluster(self, shape: Expr) -> list[Binding]:
        """The moved bindings and the constants that a shape is computed from, in order."""

        def binding_of(var: object) -> Binding | None:
            entry = self._bindings.get(var.vid) if isinstance(var, Var) else None
            is_constant = entry and _is_movable(entry[1]) and _is_constant(entry[1].value)
            return entry[1] if entry and (is_constant or entry[1].var.vid in self.moved) else None

        def below(node: Any) -> Iterable[Binding]:
            used = _mentions(node.value if isinstance(node, Binding) else node)
            return filter(None, map(binding_of, used))

        found = (node for node in post_order(shape, below) if isinstance(node, Binding))
        return sorted(found, key=lambda binding: self._bindings[binding.var.vid][0])

    def outlined(self, shape: Expr, mod: IRModule) -> tuple[Function, list[Var]]:
        """The function that computes a shape, and the variables to call it with."""
        cluster = self._cluster(shape)
        inner = {binding.var.vid for binding in cluster}
        used = [var for expr in (*(b.value for b in cluster), shape) for var in _mentions(expr)]
        passed = [var for var in used if isinstance(var, Var) and var.vid not in inner]
        readable = set(definable_variables(var.struct_info for var in passed))
        found: dict[Id, Var] = {}
        for var in used:
            if isinstance(var, ScalarVar):
                if var in readable:
                    continue
                var = self._definers[var]
                readable.update(definable_variables([var.struct_info]))
            if var.vid not in inner:
                found.setdefault(var.vid, var)
        inputs = list(found.values())
        return _Extractor(mod, readable).function(inputs, cluster, shape), inputs


class _Extractor(Rewriter):
    """Builds a function from some of another's bindings, knowing only what its inputs tell."""

    def __init__(self, mod: IRModule, readable: set[ScalarVar]) -> None:
        super().__init__(mod)
        self._readable = {size: size for size in readable}

    def _own(self, var: Var, sinfo: StructInfo) -> Var:
        own = self.replacements[var.vid] = Var(var.name_hint, sinfo)
        return own

    def function(self, inputs: list[Var], cluster: list[Binding], shape: Expr) -> Function:
        params = [
            self._own(v, erase_to_well_defined(v.struct_info, self._readable)) for v in inputs
        ]
        bindings = []
        self.builder_.begin_scope(params)
        for binding in cluster:
            value = self.visit_expr(binding.value)
            bindings.append(VarBinding(self._own(binding.var, value.struct_info), value))
        self.builder_.end_scope()
        body = SeqExpr([BindingBlock(bindings)], self.visit_expr(shape))
        return copy_with_new_vars(Function(params, self.builder_.normalize(body)))


class _Remover(Rewriter):
    def __init__(self, removed: set[Id], mod: IRModule) -> None:
        super().__init__(mod)
        self._removed = removed

    def visit_var_binding_(self, binding: VarBinding) -> None:
        if binding.var.vid not in self._removed:
            super().visit_var_binding_(binding)
