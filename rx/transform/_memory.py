"""The passes that spell out allocations and effects, for a virtual machine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from rx.analysis import (
    FORCE_PURE,
    Aliases,
    bindings_in,
    calls_operator_with,
    contains_impure_call,
    free_vars,
    known_dims,
    needs,
    uses,
)
from rx.arith import Dim, product
from rx.core import (
    VIEW_FUNC,
    Binding,
    BlockBuilder,
    Call,
    Constant,
    DataTypeImm,
    Expr,
    ExternFunc,
    Function,
    Id,
    If,
    ObjectStructInfo,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    StringImm,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    bindings_of,
    is_void,
    operator_name,
)
from rx.ir import GlobalVar, IRModule, Op, Trait
from rx.ir.transform import Pass, PassInfo, makes_pass
from rx.op import builtin, call_builtin_with_ctx, call_packed, fields, memory, vm
from rx.rewrite import canonicalize
from rx.runtime import outputs_read_first
from rx.tir import PrimFunc
from rx.transform._dataflow import without_dataflow
from rx.transform._pass import StandardFunctionPass, StandardRewriter

ALLOC_TENSOR = "relax.builtin.alloc_tensor"
_allocates_outputs = partial(calls_operator_with, Trait.PASSES_OUTPUTS)
_Kill = Callable[[Expr], Call]
_KILLS: list[_Kill] = [memory.kill_tensor, memory.kill_storage, vm.kill_object]  # In this order.


class _EffectRewriter(StandardRewriter):
    """Spells pure values with impure calls. A function that gains one keeps its promise."""

    def visit_function_(self, op: Function) -> Any:
        func = super().visit_function_(op)
        if func.is_pure and FORCE_PURE not in func.attrs and contains_impure_call(func):
            func = self.finished(func.with_attr(FORCE_PURE, True))
        return func


def _lowering_pass(
    name: str, is_lowered: Callable[[Expr], bool], rewriter: type[_EffectRewriter]
) -> Pass:
    """A pass over the functions that bind a value to lower, which lose their dataflow blocks."""

    def lower(func: Function, mod: IRModule, aliases: Aliases) -> Function:
        if not any(is_lowered(binding.value) for binding in bindings_in(func)):
            return func
        return rewriter.apply(without_dataflow(func), mod, aliases)

    return StandardFunctionPass(lower, PassInfo(0, name))


def emit_storage(builder: BlockBuilder, allocation: Call, size: Dim, dtype: Expr | str) -> Var:
    """A storage of `size` bytes, where a call of `R.builtin.alloc_tensor` asks for its tensor."""
    device, scope = placement(allocation)
    return builder.emit(memory.alloc_storage(ShapeExpr([size]), device, scope, dtype), "storage")


def placement(allocation: Call) -> tuple[Expr, Expr]:
    """The device index and the storage scope of a call of `R.builtin.alloc_tensor`."""
    device, *scope = allocation.args[2:]
    return device, scope[0] if scope else StringImm("global")


def placed_in(storage: Var, allocation: Call) -> Call:
    """A call of `R.builtin.alloc_tensor`, as a tensor at the start of a storage."""
    shape, dtype, device = allocation.args[:3]
    return memory.alloc_tensor(storage, 0, shape, dtype, device)


@makes_pass
def RemovePurityChecking() -> Pass:
    """Mark pure functions "relax.force_pure", and unwrap the calls that promise purity.

    Calls inside dataflow blocks keep their wrappers, so run `ToNonDataflow` first.
    """
    return StandardFunctionPass(_Unwrapper.apply, PassInfo(0, "RemovePurityChecking"))


class _Unwrapper(StandardRewriter):
    def visit_function_(self, op: Function) -> Any:
        return super().visit_function_(op.with_attr(FORCE_PURE, True) if op.is_pure else op)

    def new_value(self, binding: Binding) -> Any:
        call = super().new_value(binding)
        if not (name := operator_name(call)) or self.builder_.current_block_is_dataflow():
            return call
        if name in ("relax.call_pure_packed", "relax.call_inplace_packed"):
            call = Call(call.args[0], call.args[1:], None, call.sinfo_args, call.span)
        elif name == "relax.invoke_pure_closure":
            call = call._replace(op=Op.get("relax.invoke_closure"))
        return self.builder_.normalize(call)


@makes_pass
def CallTIRRewrite() -> Pass:
    """Split `call_tir` and `call_dps_packed` into `R.builtin.alloc_tensor` and a direct call."""
    return _lowering_pass("CallTIRRewrite", _allocates_outputs, _Allocator)


class _Allocator(_EffectRewriter):
    def new_value(self, binding: Binding) -> Any:
        call = super().new_value(binding)
        if not _allocates_outputs(call):
            return call
        callee, packed, *sizes = call.args
        inputs, result = fields(packed), call.struct_info
        kernel = self.aliases.functions.get(callee.name_hint) if type(callee) is GlobalVar else None
        if isinstance(kernel, PrimFunc) and outputs_read_first(kernel, len(inputs)):
            return call  # It is refused when it runs, which a direct call would not be.
        wanted = result.fields if isinstance(result, TupleStructInfo) else (result,)
        reused = (call.attrs or {}).get("inplace_indices", [-1] * len(wanted))
        outputs = [
            self._allocate(sinfo) if index < 0 else inputs[index]
            for sinfo, index in zip(wanted, reused, strict=True)
        ]
        args = [*inputs, *(out for out, index in zip(outputs, reused, strict=True) if index < 0)]
        if sizes:
            direct = vm.call_tir_dyn(callee, Tuple([*args, *sizes]))._replace(span=call.span)
        else:
            direct = Call(callee, args, span=call.span)
        self.builder_.emit(direct, "_")
        return Tuple(outputs) if isinstance(result, TupleStructInfo) else outputs[0]

    def _allocate(self, sinfo: Any) -> Expr:
        vdevice, known = sinfo.vdevice, self.mod.global_infos.get("vdevice", ())
        device = known.index(vdevice) if vdevice in known else 0
        scope = "global" if vdevice is None else vdevice.memory_scope
        allocation = builtin.alloc_tensor(sinfo.shape, sinfo.dtype, device, scope, [sinfo])
        return self.builder_.emit(allocation, "alloc")


@makes_pass
def LowerAllocTensor() -> Pass:
    """Split `R.builtin.alloc_tensor` into `R.memory.alloc_storage` and `R.memory.alloc_tensor`.

    A call stays as it is if no expression gives its size.
    """
    return StandardFunctionPass(_Splitter.apply, PassInfo(0, "LowerAllocTensor"))


class _Splitter(StandardRewriter):
    def new_value(self, binding: Binding) -> Any:
        call = super().new_value(binding)
        if operator_name(call) != ALLOC_TENSOR:
            return call
        dims, dtype = known_dims(call.struct_info), call.struct_info.dtype
        if dims is None or not dtype:
            return call
        storage = emit_storage(self.builder_, call, product(dims) * dtype.itemsize, "uint8")
        return self.builder_.normalize(placed_in(storage, call))


@makes_pass
def KillAfterLastUse() -> Pass:
    """Kill each tensor, storage and object that a function makes, right after its last use."""

    def insert(func: Function, mod: IRModule, aliases: Aliases) -> Function:
        func = canonicalize(without_dataflow(func), mod)
        return _Killer(mod, aliases, func).rewrite(func)

    return StandardFunctionPass(insert, PassInfo(0, "KillAfterLastUse"))


def _kill_for(binding: Binding) -> _Kill | None:
    sinfo = binding.var.struct_info_
    if calls_operator_with(Trait.ALLOCATES, binding.value) and isinstance(sinfo, ObjectStructInfo):
        return memory.kill_storage
    if isinstance(sinfo, TensorStructInfo):
        return None if isinstance(binding.value, Constant) else memory.kill_tensor
    return vm.kill_object if isinstance(sinfo, (ObjectStructInfo, TupleStructInfo)) else None


def _is_kill(value: Expr) -> bool:
    return isinstance(value, Call) and type(value.op) is Op and value.op.get_attr("FMake") in _KILLS


class _Killer(_EffectRewriter):
    def __init__(self, mod: IRModule, aliases: Aliases, func: Function) -> None:
        super().__init__(mod, aliases)
        self._dying: dict[Id, list[tuple[_Kill, Expr]]] = defaultdict(list)
        # A closure may run at any later time, so what it captures must stay.
        self._spared = {
            var.vid
            for binding in bindings_in(func)
            if _is_kill(binding.value) or isinstance(binding.value, Function)
            for var in free_vars(binding.value)
        }

    def visit_seq_expr_(self, op: SeqExpr) -> Any:
        bindings = bindings_of(op)
        last_user = {var.vid: binding for binding in bindings for var in needs(binding)}
        for var in uses(op.body):
            last_user.pop(var.vid, None)
        for binding in bindings:
            kill, user = _kill_for(binding), last_user.get(binding.var.vid)
            if kill is None or user is None or binding.var.vid in self._spared:
                continue
            if not isinstance(user.value, If):  # As in TVM, a branch ends nothing from outside.
                self._dying[user.var.vid].append((kill, binding.var))
        return super().visit_seq_expr_(op)

    def visit_binding(self, binding: Binding) -> None:
        super().visit_binding(binding)
        dying = self._dying.pop(binding.var.vid, ())
        for kill, var in sorted(dying, key=lambda pair: _KILLS.index(pair[0])):
            self.builder_.emit(kill(self.visit_expr(var)), "_")


@makes_pass
def LowerRuntimeBuiltin() -> Pass:
    """Turn memory, shape and closure operators into `R.vm` operators and "vm.builtin" calls."""
    return _lowering_pass("LowerRuntimeBuiltin", lambda v: operator_name(v) in _LOWERINGS, _Lowerer)


class _Lowerer(_EffectRewriter):
    def new_value(self, binding: Binding) -> Any:
        value = super().new_value(binding)
        lower = _LOWERINGS.get(operator_name(value))
        # The builtin would always share, whereas the operator copies what is overwritten.
        if lower is None or (_may_copy(value) and self.aliases.touched_by(binding.var)):
            return value
        return self.builder_.normalize(lower(value))


def _may_copy(call: Any) -> bool:
    return bool(call.op.has_trait(Trait.VIEW) and not call.op.has_trait(Trait.ALIAS))


def _packed(name: str, call: Call, args: Iterable[Any]) -> Call:
    return call_packed(name, *args, sinfo_args=call.struct_info)._replace(span=call.span)


def _builtin(call: Call, args: Iterable[Any] | None = None) -> Call:
    """The call of the builtin that is named after the operator."""
    name = operator_name(call).rpartition(".")[2]
    return _packed(f"vm.builtin.{name}", call, call.args if args is None else args)


def _spread(call: Any) -> list[Expr]:
    """A callee, and then the fields of its tuple of arguments."""
    callee, args = call.args
    return [callee, *fields(args)]


def _invoke_closure(call: Call) -> Call:
    name = "vm.builtin.invoke_closure"
    return call_builtin_with_ctx(name, Tuple(_spread(call)), sinfo_args=call.struct_info)


def _alloc_storage(call: Call) -> Call:
    size, device, scope, _ = call.args
    return vm.alloc_storage(size, device, "uint8", scope)


def _to_device(call: Any) -> Call:
    vdevice = call.attrs.dst_vdevice
    place = vdevice.target.get_target_device_type(), vdevice.vdevice_id, vdevice.memory_scope
    return _packed("vm.builtin.to_device", call, [*call.args, *place])


def _view(call: Any) -> Expr:
    data, *given = call.args
    if all(is_void(operand.struct_info) for operand in given):
        return data  # type: ignore[no-any-return]
    result = call.struct_info
    if result.shape is None or not result.dtype:
        return call  # type: ignore[no-any-return]
    shape, _, offset = given
    operands = (
        data,
        result.shape if is_void(shape.struct_info) else shape,
        DataTypeImm(result.dtype),
        PrimValue(0) if is_void(offset.struct_info) else offset,
    )
    return Call(ExternFunc("runtime.TVMTensorCreateView", VIEW_FUNC), operands, span=call.span)


_LOWERINGS: dict[str, Callable[[Call], Expr]] = {
    "relax.reshape": _builtin,
    "relax.shape_of": _builtin,
    "relax.tensor_to_shape": _builtin,
    "relax.memory.ensure_zero_offset": _builtin,
    "relax.call_py_func": lambda call: _builtin(call, [Tuple(call.args)]),
    "relax.make_closure": lambda call: _builtin(call, _spread(call)),
    "relax.vm.call_tir_dyn": lambda call: _builtin(call, _spread(call)),
    "relax.invoke_closure": _invoke_closure,
    "relax.to_vdevice": _to_device,
    "relax.memory.view": _view,
    "relax.memory.alloc_storage": _alloc_storage,
    "relax.memory.alloc_tensor": lambda call: vm.alloc_tensor(*call.args),
    "relax.memory.kill_storage": lambda call: vm.kill_object(*call.args),
    "relax.memory.kill_tensor": lambda call: vm.kill_object(*call.args),
}
