"""The rules that every program must keep."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rx.analysis._variables import named_functions
from rx.arith import variables_in
from rx.arith.nodes import IntImm, PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Binding,
    BlockBuilder,
    Call,
    DataflowBlock,
    DataflowVar,
    Expr,
    ExternFunc,
    FuncStructInfo,
    Function,
    Id,
    If,
    MatchCast,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    definable_variables,
    is_impure_call,
    name_of,
    scalars_in,
)
from rx.ir import (
    BaseFunc,
    Error,
    GlobalVar,
    IRModule,
    Op,
    Span,
    Steps,
    WellFormedError,
    namesake,
    suggest,
    trampoline,
)

__all__ = ["check_well_formed", "well_formed"]

FORCE_PURE = "relax.force_pure"
_NORMALIZE = "run `rx.transform.Normalize`"
_NOT_LEAVES = {
    Call: "a call",
    TupleGetItem: "a tuple selection",
    If: "an `if`",
    SeqExpr: "a sequence",
    Function: "a function",
}


class BrokenRulesError(WellFormedError):
    """Several broken rules. The message, remedy and place are those of the first."""

    def __init__(self, faults: list[WellFormedError]) -> None:
        super().__init__(faults[0].message, faults[0].remedy, faults[0].span)
        self.faults = faults
        self.args = (faults,)

    def __str__(self) -> str:
        listed = (f"{number}. {fault}" for number, fault in enumerate(self.faults, 1))
        return "\n".join([f"the program breaks {len(self.faults)} rules", *listed])


def well_formed(obj: IRModule | Function, check_struct_info: bool = True) -> bool:
    """Return True, or raise an error that lists every broken rule with its place and remedy.

    With `check_struct_info`, every call is inferred again and compared with its annotation.
    """
    faults = broken_rules(obj, check_struct_info)
    if faults:
        raise BrokenRulesError(faults) if len(faults) > 1 else faults[0]
    return True


def check_well_formed(obj: IRModule | Function, check_struct_info: bool = True) -> bool:
    """Whether a module or function keeps every rule. `well_formed` says which it breaks."""
    return not broken_rules(obj, check_struct_info)


def broken_rules(obj: IRModule | Function, check_struct_info: bool) -> list[WellFormedError]:
    module = obj if isinstance(obj, IRModule) else None
    checker = _Checker(module, check_struct_info)
    for name, func in named_functions(obj):
        checker.check(name, func)
    return checker.faults


class _Checker:
    def __init__(self, module: IRModule | None, check_struct_info: bool) -> None:
        self.faults: list[WellFormedError] = []
        self._module = module
        self._check_struct_info = check_struct_info
        self._reported: set[object] = set()
        # The function that each parameter and symbolic variable belongs to.
        self._owners: dict[Id | ScalarVar, str] = {}
        self._name = ""
        self._place: Binding | Function | None = None
        # What is in scope, in order of definition, so that leaving a scope pops from the end.
        self._visible: dict[Id | ScalarVar, None] = {}
        self._block_locals: set[Id] = set()
        self._defined_before: set[Id] = set()
        self._checked: dict[int, StructInfo] = {}  # Most bindings share their StructInfo.

    def check(self, name: str, func: Function) -> None:
        self._name, self._place = name, func
        self._defined_before.clear()
        symbol = func.attrs.get("global_symbol", name)
        if symbol != name:
            self._report(
                f"the function `{name}` has the global symbol {symbol!r}",
                "use one name for both, or run `rx.transform.NormalizeGlobalVar`",
            )
        trampoline(self._function(func))
        if self._check_struct_info:
            from rx.analysis._reinfer import Reinference  # The parser has no need of it.

            for binding, error in Reinference(self._module).conflicts(func):
                self._place = binding
                self._report(error.message, error.remedy, error.span)

    def _report(self, message: str, remedy: str, span: Span | None = None) -> None:
        place = self._place
        if isinstance(place, Binding):
            span = span or place.span or place.value.span or place.var.span
        elif place is not None:
            span = span or place.span
        if span is None:
            within = [f"at `{place.var.name_hint}`"] if isinstance(place, Binding) else []
            within += [f"in `{self._name}`"] if self._name else []
            message += f" ({' '.join(within)})" if within else ""
        self.faults.append(WellFormedError(message, remedy, span))

    def _report_once(self, subject: object, message: str, remedy: str) -> None:
        if (self._name, subject) not in self._reported:
            self._reported.add((self._name, subject))
            self._report(message, remedy)

    def _leave_scope(self, size: int) -> None:
        while len(self._visible) > size:
            self._visible.popitem()
        self._checked.clear()

    def _function(self, func: Function) -> Steps[None]:
        size, outer_locals = len(self._visible), self._block_locals
        self._block_locals = set()
        self._define_scalars(param.struct_info for param in func.params)
        for param in func.params:
            if param.vid in self._owners and param.vid not in self._visible:
                self._report(
                    f"`{param.name_hint}` is a parameter of two functions",
                    "give each its own, as `rx.copy_with_new_vars` does",
                )
            self._owners[param.vid] = self._name
            self._define(param, in_dataflow=False)
        for param in func.params:
            self._struct_info(param.struct_info)
        is_forced = func.attrs.get(FORCE_PURE, False)
        if is_forced and not func.is_pure:
            self._report(f'an impure function has the attribute "{FORCE_PURE}"', "remove either")
        yield self._sequence(func.body, must_be_pure=func.is_pure and not is_forced)
        self._struct_info(func.ret_struct_info)
        self._leave_scope(size)
        self._block_locals = outer_locals

    def _sequence(self, seq: SeqExpr, must_be_pure: bool) -> Steps[None]:
        size, outer_place = len(self._visible), self._place
        for block in seq.blocks:
            in_dataflow = type(block) is DataflowBlock
            outer_locals = self._block_locals
            self._block_locals = set(outer_locals)
            for binding in block.bindings:
                self._place = binding
                var, value = binding.var, binding.value
                if type(value) is Call:
                    self._call(value, in_dataflow, must_be_pure)
                elif type(value) is Function:
                    self._define(var, in_dataflow)  # It may call itself.
                    yield self._local_function(var, value)
                    continue
                elif type(value) is If:
                    yield self._if(value, in_dataflow, must_be_pure)
                elif type(value) is TupleGetItem:
                    self._leaves((value.tuple_value,), "what is indexed")
                else:
                    self._leaves((value,), "a bound value")
                if type(binding) is MatchCast:
                    self._define_scalars([binding.struct_info])
                    self._struct_info(binding.struct_info)
                if var.struct_info_ is not None and id(var.struct_info_) not in self._checked:
                    self._struct_info(var.struct_info_)
                if self._check_struct_info and not (var.struct_info_ and value.struct_info_):
                    self._report(f"`{var.name_hint}` or its value has no StructInfo", _NORMALIZE)
                self._define(var, in_dataflow)
            self._block_locals = outer_locals
        self._place = outer_place
        self._leaves((seq.body,), "a result")
        self._leave_scope(size)

    def _local_function(self, var: Var, func: Function) -> Steps[None]:
        # A closure may outlive the block, so it sees none of the block's variables but its own.
        is_local = isinstance(var, DataflowVar)
        if is_local:
            self._visible[var.vid] = None
        yield self._function(func)
        if is_local:
            del self._visible[var.vid]

    def _if(self, branch: If, in_dataflow: bool, must_be_pure: bool) -> Steps[None]:
        if in_dataflow:
            self._report("an `if` is inside a dataflow block", "end the block before the `if`")
        self._leaves((branch.cond,), "a condition")
        yield self._sequence(branch.true_branch, must_be_pure)
        yield self._sequence(branch.false_branch, must_be_pure)

    def _call(self, call: Call, in_dataflow: bool, must_be_pure: bool) -> None:
        op, faults = call.op, len(self.faults)
        self._leaves(call.args, "an argument")
        for sinfo in call.sinfo_args:
            self._struct_info(sinfo)
        if type(op) is not Op:
            self._leaves((op,), "what is called")
        elif ("FNormalize" in op._attrs or "FValidate" in op._attrs) and len(self.faults) == faults:
            self._operator_rules(call)
        is_known = type(op) is Op or op.struct_info_ is not None
        if (in_dataflow or must_be_pure) and is_known and is_impure_call(call):
            self._report_impure(call, in_dataflow)

    def _report_impure(self, call: Call, in_dataflow: bool) -> None:
        callee = name_of(call.op, f"`{getattr(call.op, 'name', '').replace('relax.', 'R.', 1)}`")
        if in_dataflow:
            where, remedy = "a dataflow block", "move the call out of the block"
        else:
            where, remedy = "a pure function", "declare the function with `pure=False`"
        if isinstance(call.op, ExternFunc):
            remedy += ", or use `R.call_pure_packed` if the call has no side effect"
        self._report(f"the impure call of {callee} is inside {where}", remedy, call.span)

    def _operator_rules(self, call: Call) -> None:
        normalize, validate = call.op.get_attr("FNormalize"), call.op.get_attr("FValidate")
        try:
            if normalize is not None:
                builder = BlockBuilder()
                builder.begin_block()
                if normalize(builder, call) is not call:
                    self._report(f"the call of {call.op.name} is not in normal form", _NORMALIZE)
                    return
            if validate is not None:
                validate(call)
        except Error as error:
            self._report(error.message, error.remedy, error.span or call.span)
        except Exception as error:  # A user's rule may object with any exception.
            self._report(f"{call.op.name} rejects this call: {error!r}", "", call.span)

    def _leaves(self, exprs: Iterable[Expr], role: str) -> None:
        pending = [exprs]
        while pending:
            for expr in pending.pop():
                if isinstance(expr, Var):
                    if expr.vid not in self._visible and expr.vid not in self._block_locals:
                        self._report_undefined(expr)
                elif type(expr) is Tuple:
                    pending.append(expr.fields)
                elif type(expr) is ShapeExpr:
                    self._scalars(expr.values)
                elif type(expr) is PrimValue:
                    self._scalars((expr.value,))
                elif type(expr) is GlobalVar:
                    self._global_var(expr)
                elif type(expr) in _NOT_LEAVES:
                    self._report(
                        f"{role} is {_NOT_LEAVES[type(expr)]}, which A-normal form does not allow",
                        f"bind it to a variable first, or {_NORMALIZE}",
                        expr.span,
                    )
                elif isinstance(expr, BaseFunc) and type(expr) is not ExternFunc:
                    self._report("a kernel is written inline", "add it to the module, by name")

    def _report_undefined(self, var: Var) -> None:
        name = var.name_hint
        if var.vid not in self._defined_before:
            problem, remedy = "is not defined", "bind it first, or make it a parameter"
        elif isinstance(var, DataflowVar):
            problem, remedy = "is used outside its dataflow block", f"add it to `R.output({name})`"
        else:
            problem = "is used outside the branch or function that defines it"
            remedy = "make it the result there, or define it further out"
        note = namesake(name, [*self._visible, *self._block_locals])
        self._report_once(var.vid, f"the variable `{name}` {problem}{note}", remedy)

    def _global_var(self, var: GlobalVar) -> None:
        name = var.name_hint
        if self._module is not None and var not in self._module:
            remedy = suggest(name, self._module.by_name) or "add it to the module"
            self._report_once(var, f"the module has no function `{name}`", remedy)
        elif var.struct_info_ is not None and not isinstance(var.struct_info_, FuncStructInfo):
            self._report_once(var, f"the function `{name}` is annotated {var.struct_info_}", "")

    def _define(self, var: Var, in_dataflow: bool) -> None:
        vid = var.vid
        if vid in self._visible or vid in self._block_locals:
            self._report(
                f"`{var.name_hint}` is defined twice", "make a new variable for each value"
            )
        self._defined_before.add(vid)
        if type(var) is not DataflowVar:
            self._visible[vid] = None
        elif in_dataflow:
            self._block_locals.add(vid)
        else:
            self._visible[vid] = None
            self._report(
                f"the DataflowVar `{var.name_hint}` is defined outside a dataflow block",
                "make it a Var",
            )

    def _define_scalars(self, patterns: Iterable[StructInfo]) -> None:
        for var in definable_variables(patterns):
            self._visible[var] = None
            owner = self._owners.setdefault(var, self._name)
            if owner != self._name:
                self._report_once(
                    var,
                    f"the symbolic variable `{var.name}` also belongs to the function `{owner}`",
                    "give each function its own, as `rx.copy_with_new_vars` does",
                )

    def _scalars(self, scalars: Iterable[PrimExpr | None]) -> None:
        for scalar in scalars:
            if scalar is None or type(scalar) is IntImm:
                continue
            for var in variables_in(scalar):
                if var not in self._visible:
                    self._report_once(
                        var,
                        f"the symbolic variable `{var.name}` is not defined"
                        + namesake(var.name, self._visible),
                        f"let `{var.name}` stand alone as a dimension of a parameter "
                        "or in an earlier `R.match_cast`",
                    )

    def _struct_info(self, sinfo: Any) -> None:
        if isinstance(sinfo, TensorStructInfo):
            # The variable that holds a shape may have stayed in a dataflow block that has ended.
            if sinfo.shape_var is None:
                self._scalars(sinfo.dims or ())
            elif sinfo.shape_var.vid not in self._defined_before:
                self._report_undefined(sinfo.shape_var)
            if sinfo.vdevice is not None and sinfo.vdevice.target is not None:
                self._device(sinfo)
        elif isinstance(sinfo, TupleStructInfo):
            for field in sinfo.fields:
                self._struct_info(field)
        elif isinstance(sinfo, FuncStructInfo):
            size, params = len(self._visible), sinfo.params or ()
            self._visible.update(dict.fromkeys(definable_variables(params)))
            self._scalars(s for part in (*params, sinfo.ret) for s in scalars_in(part, False))
            self._leave_scope(size)
        else:
            self._scalars(scalars_in(sinfo))
        self._checked[id(sinfo)] = sinfo

    def _device(self, sinfo: TensorStructInfo) -> None:
        module = self._module
        if module is not None and sinfo.vdevice not in module.global_infos.get("vdevice", ()):
            self._report_once(
                sinfo.vdevice,
                f"the device of {sinfo} is not declared in the module",
                'list it in `I.module_global_infos({"vdevice": [...]})`',
            )
