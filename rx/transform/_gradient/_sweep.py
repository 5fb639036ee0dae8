"""Emitting a body's bindings, and then the gradients of its variables in reverse."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from rx.analysis import free_vars, has_effect, uses
from rx.core import (
    Binding,
    BlockBuilder,
    Call,
    Expr,
    Function,
    Id,
    If,
    MatchCast,
    PrimStructInfo,
    Rewriter,
    SeqExpr,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VarBinding,
    bindings_of,
    const,
    definable_variables,
    is_void,
    operator_name,
)
from rx.ir import (
    Error,
    GlobalVar,
    Op,
    ShapeError,
    UnknownNameError,
    UnsupportedError,
    set_field,
    suggest,
)
from rx.op import (
    added,
    call_op,
    display_name,
    fields,
    info,
    logical_and,
    logical_not,
    logical_or,
    may_be_float,
    partials,
    where,
    with_field,
    with_named_sizes,
    zeros_like,
    zeros_of,
)

_START, _END = "relax.grad.start_checkpoint", "relax.grad.end_checkpoint"
_INVOKING = ("relax.invoke_closure", "relax.invoke_pure_closure")
_AS_TENSOR = "keep it a tensor of rank 0, or stop the gradient with `R.grad.no_grad`"
# The function that takes a callee's arguments and its result's gradient, and gives theirs.
# It is told the results that nothing reads, and comes with the arguments that then have no say.
Backward = Callable[[GlobalVar, tuple[int, ...]], tuple[GlobalVar, Container[int]]]
TeGradient = Callable[..., Any]
_REGISTERED: dict[str, TeGradient] = {}


class _Copier(Rewriter):
    """Emits bindings again, with new variables of the kind that the open block takes."""

    def __init__(self, builder: BlockBuilder) -> None:
        self.builder_ = builder

    def visit_var_def(self, var: Var) -> Var:
        return Var(var.name_hint, self.visit_struct_info(var.struct_info), var.span)

    def copy(self, binding: Binding, value: Expr, is_local: bool, suffix: str = "") -> Binding:
        old = binding.var
        sinfo = self.visit_struct_info(old.struct_info)
        kind = type(old) if is_local else Var
        var = self.replacements[old.vid] = kind(old.name_hint + suffix, sinfo, old.span)
        copy = binding._replace(var=var, value=value)
        if isinstance(binding, MatchCast):
            copy = copy._replace(struct_info=self.visit_struct_info(binding.struct_info))
        self.builder_.append(copy)
        return copy


class Sweep:
    """One body's way forward and back, in the open block of a builder."""

    def __init__(self, builder: BlockBuilder, backward: Backward, closures: dict[Id, Call]) -> None:
        self._builder, self._backward = builder, backward
        self._closures = dict(closures)  # By variable: the `make_closure` that it holds.
        self._copier = _Copier(builder)
        self._bindings: list[Binding] = []
        self._active: set[Id] = set()
        self._adjoints: dict[Id, Expr] = {}
        # Where only one arm of a branch reaches a variable: whether that ran. If not, its adjoint
        # is zeros, which must not meet a slope that is infinite.
        self._only_if: dict[Id, Expr | None] = {}
        self._dropped: dict[Id, Binding] = {}  # What checkpoints do not keep.
        self._recomputer = _Copier(builder)

    def copy_of(self, var: Var) -> Var:
        return self._copier.visit_expr(var)  # type: ignore[no-any-return]

    def forward(self, body: SeqExpr, is_repeat: bool, wanted: Iterable[Var] = ()) -> Expr:
        """Emit a copy of the body. A repeat leaves out the effects, which have happened."""
        apart = _told_apart(body, wanted)
        inside: set[Id] = set()  # Variables whose readers a checkpoint does not keep.
        is_dataflow = self._builder.current_block_is_dataflow()
        for binding in bindings_of(body):
            if is_repeat and has_effect(binding.value):
                if is_void(binding.var.struct_info):
                    continue
                remedy = "compute it in the function that is differentiated, outside any branch"
                message = "the gradient of a branch or call runs it again, and this has an effect"
                raise UnsupportedError(message, remedy, binding.value.span or binding.span)
            mark, value = operator_name(binding.value), self._forward_value(binding.value)
            is_inside = any(var.vid in inside for var in uses(binding.value))
            if mark == _START or (is_inside and mark != _END):
                inside.add(binding.var.vid)
            if mark in (_START, _END):
                (value,) = value.args
                if mark == _START:
                    self._dropped.pop(value.vid, None)
                is_output = is_dataflow and type(binding.var) is Var
                if not is_output and binding.var.vid not in apart:
                    self._copier.replacements[binding.var.vid] = value
                    continue
            copy = self._copier.copy(binding, value, is_dataflow)
            self._bindings.append(copy)
            if is_inside and mark not in (_START, _END) and _can_repeat(copy):
                self._dropped[copy.var.vid] = copy
            held = self._closures.get(value.vid) if isinstance(value, Var) else value
            if operator_name(held) == "relax.make_closure":
                self._closures[copy.var.vid] = held  # type: ignore[assignment]
        return self._copier.visit_expr(body.body)  # type: ignore[no-any-return]

    def _forward_value(self, value: Any) -> Any:
        value = self._copier.visit_expr(value)
        if operator_name(value) in _INVOKING:
            closure, args = value.args
            if made := self._closures.get(getattr(closure, "vid", None)):  # type: ignore[arg-type]
                direct = Call(made.args[0], [*fields(args), *fields(made.args[1])], span=value.span)
                return self._builder.normalize(direct)
        return value

    def reverse(self, target: Expr, seed: Expr, wanted: Iterable[Var]) -> None:
        self._active = {var.vid for var in wanted if may_be_float(var.struct_info)}
        if isinstance(target, TupleGetItem) and self._active.isdisjoint(
            v.vid for v in uses(target)
        ):
            target = self._field(target) or target
        for binding in self._bindings:
            is_reached = any(var.vid in self._active for var in uses(binding.value))
            is_stopped = operator_name(binding.value) == "relax.grad.no_grad"
            if is_reached and not is_stopped and may_be_float(binding.var.struct_info):
                self._active.add(binding.var.vid)
                _require_no_symbolic_float(binding)
        self._add(target, seed)
        for binding in reversed(self._bindings):
            g = self._adjoints.get(binding.var.vid)
            if g is not None and any(var.vid in self._active for var in uses(binding.value)):
                emitted = len(self._builder.open_bindings)
                span = binding.value.span or binding.span or binding.var.span
                try:
                    self._through(binding, g)
                except Error as error:
                    raise _blamed(error, binding, span) from None
                for new in self._builder.open_bindings[emitted:]:
                    if type(new.value) is Call and new.value.span is None:
                        set_field(new.value, "span", span)

    def reaches(self, var: Var) -> bool:
        return var.vid in self._adjoints

    def adjoint_of(self, var: Var) -> Expr:
        if self.reaches(var):
            return self._adjoints[var.vid]
        return self._builder.emit(zeros_of(var), f"{var.name_hint}_adjoint")

    def _emit(self, var: Var, adjoint: Expr, only_if: Expr | None) -> None:
        earlier = self._only_if.get(var.vid, only_if)
        if earlier is None or only_if is None:
            only_if = None
        elif earlier is not only_if:
            only_if = self._builder.emit(logical_or(earlier, only_if))
        self._only_if[var.vid] = only_if
        self._adjoints[var.vid] = self._builder.emit(adjoint, f"{var.name_hint}_adjoint")

    def _add(self, value: Expr, partial: Expr | None, only_if: Expr | None = None) -> None:
        """Add to the adjoint of a variable, or of each in a tuple."""
        if isinstance(value, TupleGetItem) and partial is not None:
            self._through_item(value, partial, only_if)
        elif isinstance(value, Tuple) and partial is not None:
            for field, part in zip(value.fields, fields(partial), strict=True):
                self._add(field, part, only_if)
        elif isinstance(value, Var) and value.vid in self._active:
            if _has_scalar(value.struct_info):
                raise UnsupportedError(f"`{value}` has a float that is no tensor", _AS_TENSOR)
            # Zeros go no further, since 0 times an infinite slope is NaN. In TVM's form they do.
            is_as_tvm = self._builder.current_block_is_dataflow()
            if partial is not None and (is_as_tvm or not self._is_zero(partial)):
                earlier = self._adjoints.get(value.vid)
                self._emit(value, partial if earlier is None else added(earlier, partial), only_if)

    def _field(self, item: TupleGetItem) -> Expr | None:
        whole = self._source(item.tuple_value)
        return whole.fields[item.index] if isinstance(whole, Tuple) else None

    def _source(self, value: Expr) -> Expr:
        """What a value is, behind its variables and the tuples that it has passed through."""
        bound = self._builder.lookup_binding
        while True:
            found = self._field(value) if isinstance(value, TupleGetItem) else bound(value)
            if found is None:
                return value
            value = found

    def _is_zero(self, adjoint: Expr) -> bool:
        return operator_name(self._source(adjoint)) in ("relax.zeros", "relax.zeros_like")

    def _through(self, binding: Binding, g: Expr) -> None:
        value, only_if = binding.value, self._only_if[binding.var.vid]
        if isinstance(value, (Var, Tuple, TupleGetItem)):
            self._add(value, g, only_if)
        elif isinstance(value, If):
            self._through_branch(value, g, only_if)
        elif isinstance(value, Call):
            result = self._recomputed(binding.var)
            call = value._replace(args=tuple(map(self._recomputed, value.args)))
            for arg, partial in zip(value.args, self._partials(call, result, g), strict=True):
                self._add(arg, self._masked(partial, only_if), only_if)
        else:
            raise UnsupportedError("only direct calls of a function have gradients")

    def _masked(self, partial: Expr | None, only_if: Expr | None) -> Any:
        if partial is None or only_if is None or self._is_zero(partial):
            return partial
        if isinstance(info(partial), TupleStructInfo):
            return Tuple([self._masked(field, only_if) for field in fields(partial)])
        return where(only_if, partial, zeros_like(partial))

    def _through_item(self, item: TupleGetItem, g: Expr, only_if: Expr | None) -> None:
        whole = item.tuple_value
        if isinstance(whole, Tuple):
            self._add(whole.fields[item.index], g, only_if)
        elif isinstance(whole, Var) and whole.vid in self._active:
            earlier = self._adjoints.get(whole.vid)
            change = (lambda _: g) if earlier is None else (lambda field: added(field, g))
            self._emit(whole, with_field(whole, item.index, change, earlier), only_if)

    def _partials(self, call: Call, result: Expr, g: Expr) -> Sequence[Expr | None]:
        bb = self._builder
        if isinstance(call.op, GlobalVar) and isinstance(bb.get()[call.op], Function):
            parts = fields(g) if isinstance(result.struct_info, TupleStructInfo) else []
            unread = tuple(at for at, part in enumerate(parts) if self._is_zero(part))
            backward, idle = self._backward(call.op, unread)
            found = fields(bb.emit(Call(backward, [*call.args, g]), "adjoints"))
            return [None if at in idle else partial for at, partial in enumerate(found)]
        if not isinstance(call.op, Op):
            raise UnsupportedError("it calls something other than a graph-level function")
        if call.op.name == "relax.call_tir_with_grad":
            return [None, _te_gradient(bb, call, g), *[None] * (len(call.args) - 2)]
        if any(map(_lacks_sizes, (arg.struct_info for arg in (result, *call.args)))):
            args = [with_named_sizes(bb, arg) for arg in call.args]
            call = bb.normalize(Call(call.op, args, call.attrs, call.sinfo_args))
            result = self._as(result, call)
        return partials(call, result, self._as(g, result), bb)

    def _as(self, value: Expr, like: Expr) -> Expr:
        """A value with names for its sizes: those of another that has its shape, or new ones."""
        if not _lacks_sizes(value.struct_info):
            return value
        if _lacks_sizes(like.struct_info):
            return self._builder.normalize(with_named_sizes(self._builder, value))  # type: ignore[no-any-return]
        return self._builder.match_cast(value, like.struct_info)

    def _through_branch(self, branch: If, g: Expr, only_if: Expr | None) -> None:
        """The arm that ran runs again, and gives the adjoints of all that either arm reads."""
        bb = self._builder
        read = [var for var in free_vars(branch) if var.vid in self._active]
        made = (self._closures.get(var.vid) for var in read)
        captured = [var for call in made if call for var in uses(call.args[1])]
        is_plain = {var.vid: var for var in (*read, *captured) if var.vid not in self._closures}
        read = [var for var in is_plain.values() if var.vid in self._active]

        def arm(body: SeqExpr, inner: Sweep) -> SeqExpr:
            bb.begin_scope()
            bb.begin_block()
            inner.reverse(inner.forward(body, is_repeat=True), g, read)
            adjoints = bb.normalize(Tuple(list(map(inner.adjoint_of, read))))
            return bb.end_sequence([bb.end_block()], adjoints)

        first, second = (Sweep(bb, self._backward, self._closures) for _ in range(2))
        arms = arm(branch.true_branch, first), arm(branch.false_branch, second)
        adjoints = bb.emit(bb.make_if(branch.cond, *arms), "adjoints")
        taken = bb.emit(If(branch.cond, const(True), const(False)), "taken")
        conditions = {(True, True): only_if}  # By which of the arms reach a variable.
        for key, ran in (((True, False), taken), ((False, True), logical_not(taken))):
            conditions[key] = bb.emit(ran if only_if is None else logical_and(only_if, ran), "ran")
        for var, partial in zip(read, fields(adjoints), strict=True):
            if (key := (first.reaches(var), second.reaches(var))) in conditions:
                self._add(var, self._masked(partial, only_if), conditions[key])

    def _recomputed(self, value: Expr) -> Any:
        """A value for a rule to read, computed again if a checkpoint has not kept it."""
        pending, again = [value], self._recomputer
        while pending:
            top = pending[-1]
            binding = self._dropped.get(top.vid) if isinstance(top, Var) else None
            reads = uses(binding.value if binding else top)
            if waiting := [var for var in reads if var.vid in self._dropped]:
                pending.append(waiting[0])
                continue
            pending.pop()
            if binding:
                is_dataflow = self._builder.current_block_is_dataflow()
                again.copy(binding, again.visit_expr(binding.value), is_dataflow, "_cp")
                del self._dropped[binding.var.vid]
        return again.visit_expr(value) if again.replacements else value


def _told_apart(body: SeqExpr, wanted: Iterable[Var]) -> set[Id]:
    """Checkpoints' marks that must stay variables, lest a wanted gradient count other readers."""
    bindings: Sequence[Any] = bindings_of(body)
    marked = (binding for binding in bindings if operator_name(binding.value) in (_START, _END))
    marks = {binding.var.vid: binding.value.args[0].vid for binding in marked}
    if not marks or marks.keys().isdisjoint(var.vid for var in wanted):
        return set()
    values = [*(binding.value for binding in bindings), body.body]
    readers = Counter(var.vid for value in values for var in uses(value))
    return {mark for mark, source in marks.items() if readers[source] > 1}


def _can_repeat(binding: Binding) -> bool:
    return type(binding) is VarBinding and not (
        has_effect(binding.value) or isinstance(binding.value, If)
    )


def _require_no_symbolic_float(binding: Binding) -> None:
    """What reads a symbolic variable names no binding, so the sweep could not follow it."""
    patterns = [binding.struct_info] if isinstance(binding, MatchCast) else []
    for var in definable_variables(patterns):
        if var.dtype.is_float:
            error = UnsupportedError(f"cannot differentiate `{var}`: it is no tensor", _AS_TENSOR)
            raise error.at(binding.value.span or binding.span)


def _has_scalar(sinfo: Any) -> bool:
    return isinstance(sinfo, PrimStructInfo) and may_be_float(sinfo)


def _lacks_sizes(sinfo: Any) -> bool:
    if isinstance(sinfo, TupleStructInfo):
        return any(map(_lacks_sizes, sinfo.fields))
    return isinstance(sinfo, TensorStructInfo) and sinfo.ndim >= 0 and sinfo._all_dims() is None


def _blamed(error: Error, binding: Binding, span: Any) -> Error:
    if not error.message.startswith("cannot differentiate"):
        op = getattr(binding.value, "op", None)
        what = display_name(op) if isinstance(op, Op) else "the call"
        error.message = f"cannot differentiate {what} of `{binding.var}`: {error.message}"
        remedy = "use an operator with a `gradient`, or wrap the result in `R.grad.no_grad`"
        error.remedy = error.remedy or remedy
    return error.at(span)


def register_te_gradient(te_grad_name: str, te_grad_func: TeGradient | None = None) -> Any:
    """Name a function from a kernel's output gradient and inputs, as `te.Tensor`s, to their
    gradients. `R.call_tir_with_grad` refers to it. Also a decorator.
    """

    def register(function: TeGradient) -> TeGradient:
        _REGISTERED[te_grad_name] = function
        return function

    return register(te_grad_func) if te_grad_func else register


def _te_gradient(builder: BlockBuilder, call: Call, g: Expr) -> Expr:
    """The tuple of the gradients of a `call_tir_with_grad`'s inputs."""
    attrs: Any = call.attrs
    name, inputs = attrs.te_grad_name, fields(call.args[1])
    if name not in _REGISTERED:
        remedy = suggest(name, _REGISTERED) or "use `rx.training.register_te_gradient`"
        raise UnknownNameError(f"no gradient is registered as {name!r}", remedy)
    options = {**attrs.te_grad_kwargs, "primfunc_name_hint": name}
    found = builder.emit_te(_REGISTERED[name], g, *inputs, **options)
    partials = found if isinstance(found.struct_info, TupleStructInfo) else Tuple([found])
    given, wanted = (builder.normalize(x).struct_info for x in (partials, call.args[1]))
    if not wanted.is_base_of(given):
        raise ShapeError(f"{name!r} gives {given}, for inputs that are {wanted}")
    return partials


class WithoutTeGradients(Rewriter):
    def new_value(self, binding: Any) -> Any:
        value = super().new_value(binding)
        if operator_name(value) == "relax.call_tir_with_grad":
            return call_op("relax.call_tir", *value.args, sinfo_args=value.sinfo_args)
        return value
