"""A-normal form: every operand is a leaf, and every expression has its StructInfo.

The leaves are variables, constants, shapes, scalars, and tuples of leaves.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rx.core._expr import (
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    Id,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
    bindings_of,
    fresh_binding,
    set_struct_info,
)
from rx.core._infer import infer_call, name_of, namesakes_in, reject_item
from rx.core._lattice import lca, substitute_in
from rx.core._scope import Scope
from rx.core._struct_info import StructInfo, TupleStructInfo, declared_result, keep_if_same
from rx.ir import (
    Error,
    GlobalVar,
    IRModule,
    Op,
    Steps,
    WellFormedError,
    post_order,
    set_field,
    trampoline,
)

_NEEDS_BINDING = (Call, TupleGetItem, If, SeqExpr, Function)
_COMPOUND = frozenset((*_NEEDS_BINDING, Tuple))


class _OpenBlock:
    __slots__ = ("bindings", "bound", "is_dataflow")

    def __init__(self, is_dataflow: bool) -> None:
        self.is_dataflow = is_dataflow
        self.bindings: list[Binding] = []
        # The variable for each operand bound here, by `id`, so that a shared one is bound once.
        self.bound: dict[int, tuple[Expr, Expr]] = {}


class Normalizer:
    """The part of `BlockBuilder` that holds open blocks and brings expressions to normal form."""

    def __init__(self, module: IRModule) -> None:
        self.module = module
        self.scope = Scope()  # The symbolic variables, and the facts about them.
        self._blocks: list[_OpenBlock] = []
        self.bound_values: dict[Id, Expr] = {}
        self._name_counts: dict[str, int] = {}
        # Off for a program that is wrong on purpose: a call is then taken at its word.
        self.checks_declarations = True
        # On where kernels need not be TVM's: each then asserts all that its operator requires.
        self.asserts_inequalities = False
        self.inferred: dict[Any, Any] = {}  # For operators' rules to cache their results in.
        self.contents: dict[int, Any] = {}  # The same, for the elements of shape tensors.

    def get_unique_name(self, name_prefix: str) -> str:
        """`name_prefix`, with a number if this builder has given it out before."""
        counts = self._name_counts
        name, count = name_prefix, counts.get(name_prefix, 0)
        while name in counts:
            count += 1
            # The second `layers_1` must not pass for `layers_11`.
            is_indexed = name_prefix[-1:].isdigit() and name_prefix.rstrip("0123456789")[-1:] == "_"
            name = f"{name_prefix}_{count}" if is_indexed else f"{name_prefix}{count}"
        counts[name] = 0
        counts[name_prefix] = count
        return name

    def begin_block(self, dataflow: bool = False) -> None:
        """Collect the bindings that are emitted until `end_block`. Blocks may nest."""
        self._blocks.append(_OpenBlock(dataflow))

    def end_block(self) -> BindingBlock:
        block = self._blocks.pop()
        return (DataflowBlock if block.is_dataflow else BindingBlock)(block.bindings)

    @property
    def open_bindings(self) -> list[Binding]:
        """The bindings of the innermost open block."""
        return self._open_block().bindings

    def _open_block(self) -> _OpenBlock:
        if not self._blocks:
            raise Error(
                "a value needs a variable, but no function is being built",
                "work inside `with bb.function(...)`, or emit the operands one by one",
            )
        return self._blocks[-1]

    def _bind(self, value: Expr, name_hint: str = "", is_output: bool = False) -> Var:
        block = self._blocks[-1] if self._blocks else self._open_block()
        is_local = block.is_dataflow and not is_output
        name = self.get_unique_name(name_hint or ("lv" if is_local else "gv"))
        binding = fresh_binding(DataflowVar if is_local else Var, name, value)
        block.bindings.append(binding)
        self.bound_values[binding.var.vid] = value
        return binding.var

    def append(self, binding: Binding) -> None:
        """Add a binding in normal form to the open block."""
        (self._blocks[-1] if self._blocks else self._open_block()).bindings.append(binding)
        if type(binding) is MatchCast:
            self.check_cast(binding.value, binding.struct_info)
        else:
            self.bound_values[binding.var.vid] = binding.value

    def check_cast(self, value: Expr, target: StructInfo) -> None:
        """Refuse a `match_cast` that can never hold, and define its new symbolic variables."""
        subject, actual = name_of(value, "the value"), value.struct_info
        self.scope.check(
            target,
            actual,
            subject,
            lambda: f"{subject} is {actual}, which can never match {target}",
            defines=True,
        )

    def _normalize(self, expr: Expr) -> Expr:
        if type(expr) is Call and type(expr.op) is Op and "FNormalize" not in expr.op._attrs:
            for arg in expr.args:  # The usual cases, without the cost of generators.
                if type(arg) in _COMPOUND or arg.struct_info_ is None:
                    return self._nested_call(expr)
            return self._with_struct_info(expr)
        return trampoline(self._expression(expr)) if type(expr) in _COMPOUND else self._leaf(expr)

    def _nested_call(self, call: Call) -> Expr:
        args, is_same = [], True
        for arg in call.args:
            leaf = self._shallow_operand(arg)
            if leaf is None:
                return trampoline(self._expression(call))
            args.append(leaf)
            is_same = is_same and leaf is arg
        if not is_same:
            call = Call(call.op, args, call.attrs, call.sinfo_args, call.span)
        return self._with_struct_info(call)

    def normalize_operand(self, expr: Expr) -> Expr:
        """The leaf that stands for an expression, which is bound to a variable if need be."""
        return trampoline(self._operands([expr]))[0]

    def _leaf(self, expr: Expr) -> Expr:
        if expr.struct_info_ is None and type(expr) is not Op:
            if isinstance(expr, GlobalVar) and expr in self.module:
                return self.module.get_global_var(expr.name_hint)
            if isinstance(expr, Var):
                raise WellFormedError(f"`{expr}` has no StructInfo", "annotate it", expr.span)
        return expr

    def _with_struct_info(self, call: Call) -> Call:
        if call.struct_info_ is None:
            self.scope.span = call.span
            try:
                set_struct_info(call, infer_call(call, self))  # type: ignore[arg-type]
            except Error as error:
                if self.checks_declarations or not call.sinfo_args:
                    error.message += namesakes_in(call, self.bound_values)
                    raise error.at(call.span) from None
                set_field(call, "struct_info_", declared_result(call))
        return call

    def _infer_in_place(self, expr: Expr) -> StructInfo | None:
        """Infer a nest of calls and tuples without binding anything, as far as that is possible."""

        def pending(node: Expr) -> list[Expr]:
            parts: Iterable[Expr] = ()
            if isinstance(node, (Call, Tuple)):
                parts = node.args if isinstance(node, Call) else node.fields
            elif isinstance(node, TupleGetItem):
                parts = (node.tuple_value,)
            return [part for part in parts if part.struct_info_ is None and type(part) is not Op]

        if expr.struct_info_ is None:
            for node in post_order(expr, pending) if pending(expr) else (expr,):
                if pending(node):
                    return None
                if isinstance(node, Call) and (type(node.op) is Op or node.op.struct_info_):
                    self._with_struct_info(node)
                else:
                    node._derive()
        return expr.struct_info_

    def _operands(self, exprs: Iterable[Expr]) -> Steps[list[Expr]]:
        leaves = []
        for expr in exprs:
            leaf = self._shallow_operand(expr)
            if leaf is None:
                leaf = self._as_operand(expr, (yield self._expression(expr)))
            leaves.append(leaf)
        return leaves

    def _shallow_operand(self, expr: Expr) -> Expr | None:
        """The leaf that stands for an operand, unless finding it takes a descent."""
        if type(expr) not in _COMPOUND:
            return expr if expr.struct_info_ is not None else self._leaf(expr)
        if self._blocks and id(expr) in self._blocks[-1].bound:
            return self._blocks[-1].bound[id(expr)][0]
        return self._as_operand(expr, self._normalize(expr)) if _is_flat_call(expr) else None

    def _as_operand(self, expr: Expr, normalized: Expr) -> Expr:
        leaf = self._bind(normalized) if isinstance(normalized, _NEEDS_BINDING) else normalized
        if self._blocks:
            self._blocks[-1].bound[id(expr)] = leaf, expr
        return leaf

    def _expression(self, expr: Expr) -> Steps[Expr]:
        if isinstance(expr, Call):
            op, *args = yield self._operands((expr.op, *expr.args))
            if op is not expr.op or keep_if_same(expr.args, args) is not expr.args:
                expr = Call(op, args, expr.attrs, expr.sinfo_args, expr.span)
            self._with_struct_info(expr)
            rewrite = expr.op._attrs.get("FNormalize") if type(expr.op) is Op else None
            rewritten = rewrite(self, expr) if rewrite else expr
            return expr if rewritten is expr else (yield self._expression(rewritten))
        if isinstance(expr, Tuple):
            fields = keep_if_same(expr.fields, (yield self._operands(expr.fields)))
            is_done = fields is expr.fields and expr.struct_info_ is not None
            return expr if is_done else Tuple(fields, expr.span)
        if isinstance(expr, TupleGetItem):
            (source,) = yield self._operands((expr.tuple_value,))
            if source is not expr.tuple_value or expr.struct_info_ is None:
                expr = TupleGetItem(source, expr.index, expr.span)
            if not isinstance(source.struct_info, TupleStructInfo):
                raise reject_item(expr).at(expr.span)
            return expr
        if isinstance(expr, SeqExpr):
            return (yield self._sequence(expr))  # type: ignore[no-any-return]
        if isinstance(expr, If):
            (cond,) = yield self._operands((expr.cond,))
            arms = (
                (yield self._sequence(expr.true_branch)),
                (yield self._sequence(expr.false_branch)),
            )
            if (
                cond is expr.cond
                and arms == (expr.true_branch, expr.false_branch)
                and expr.struct_info_
            ):
                return expr
            return self.make_if(cond, *arms, expr.span)
        if isinstance(expr, Function):
            self.scope.enter(expr.params)
            try:
                body = yield self._sequence(expr.body)
            finally:
                self.scope.leave()
            if body is expr.body:
                return expr
            return Function(
                expr.params, body, expr.ret_struct_info, expr.is_pure, expr.attrs, expr.span
            )
        return self._leaf(expr)

    def make_if(self, cond: Expr, then: SeqExpr, otherwise: SeqExpr, span: Any = None) -> If:
        """The `If` of normalised parts, with its StructInfo."""
        result = If(cond, then, otherwise, span)
        sinfo = lca(then.struct_info, otherwise.struct_info, self.scope.facts)
        set_field(result, "struct_info_", sinfo)
        return result

    def _sequence(self, seq: SeqExpr) -> Steps[SeqExpr]:
        depth, blocks = len(self._blocks), []
        self.scope.enter()
        try:
            for block in seq.blocks:
                self._blocks.append(_OpenBlock(isinstance(block, DataflowBlock)))
                for binding in block.bindings:
                    value = binding.value
                    if type(value) in _COMPOUND and not _is_flat_call(value):
                        value = yield self._expression(value)
                    else:
                        value = self._normalize(value)
                    self._rebind(binding, value)
                is_same = keep_if_same(block.bindings, self._blocks[-1].bindings) is block.bindings
                rebuilt = self.end_block()
                blocks.append(block if is_same else rebuilt)
            self.begin_block()
            (body,) = yield self._operands((seq.body,))
            blocks.append(self.end_block())
        except BaseException:
            del self._blocks[depth:]
            self.scope.leave()
            raise
        return self.end_sequence(blocks, body, seq)

    def _rebind(self, binding: Binding, value: Expr) -> None:
        if binding.var.struct_info_ is None:
            sinfo = binding.struct_info if isinstance(binding, MatchCast) else value.struct_info
            set_field(binding.var, "struct_info_", sinfo)
        self.append(binding if value is binding.value else binding._replace(value=value))

    def end_sequence(
        self, blocks: Iterable[BindingBlock], body: Expr, original: SeqExpr | None = None
    ) -> SeqExpr:
        """Leave the current scope, and make the SeqExpr of its normalised blocks and result."""
        inner_variables = self.scope.leave()
        merged = merge_blocks(blocks)
        is_same = original and body is original.body and merged == list(original.blocks)
        if original and is_same and original.struct_info_:
            return original
        seq = SeqExpr(merged, body, original.span if original else None)

        def visible(shape: Var) -> Var | None:
            return None if any(b.var.vid is shape.vid for b in bindings_of(seq)) else shape

        sinfo = body.struct_info_ and substitute_in(body.struct_info, inner_variables, visible)
        set_field(seq, "struct_info_", sinfo)
        return seq


def is_hand_built(body: SeqExpr) -> bool:
    """Only the normaliser gives StructInfo to a sequence with blocks, and it binds the result."""
    if body.struct_info_ is None:
        return True
    results = body.body.fields if isinstance(body.body, Tuple) else (body.body,)
    return any(isinstance(r, _NEEDS_BINDING) for r in results)


def _is_flat_call(expr: Expr) -> bool:
    return type(expr) is Call and type(expr.op) is Op and _COMPOUND.isdisjoint(map(type, expr.args))


def merge_blocks(blocks: Iterable[BindingBlock]) -> list[BindingBlock]:
    """Splice in nested sequences, join neighbours of one kind, and drop empty blocks."""
    runs: list[list[BindingBlock]] = []
    for block in (piece for outer in blocks for piece in _spliced(outer) if piece.bindings):
        if runs and type(runs[-1][0]) is type(block):
            runs[-1].append(block)
        else:
            runs.append([block])
    return [
        type(run[0])([b for block in run for b in block.bindings]) if run[1:] else run[0]
        for run in runs
    ]


def _spliced(block: BindingBlock) -> list[BindingBlock]:
    if SeqExpr not in [type(binding.value) for binding in block.bindings]:
        return [block]
    kind, pieces = type(block), []
    for binding in block.bindings:
        if isinstance(binding.value, SeqExpr):
            for inner in binding.value.blocks:
                pieces.append(kind(inner.bindings) if kind is DataflowBlock else inner)
            binding = binding._replace(value=binding.value.body)
        pieces.append(kind([binding]))
    return pieces
