"""Operators that call kernels, registered functions and closures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rx._lazy import np
from rx.arith.nodes import IntImm
from rx.core import (
    OBJECT,
    Call,
    Expr,
    ExternFunc,
    PrimStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    StringImm,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    argument_names,
    as_struct_info,
    convert_to_expr,
    declared_result,
    derive_call_ret_struct_info,
    name_of,
    signature_of,
)
from rx.ir import (
    ArgumentError,
    BoundsError,
    Error,
    GlobalVar,
    KindError,
    Op,
    ShapeError,
    count,
    get_global_func,
)
from rx.op._arguments import Ints, integers
from rx.op._definition import Spelling, Trait, call_op, make_call, operator
from rx.op._rule import Context

__all__ = [
    "call_builtin_with_ctx",
    "call_dps_packed",
    "call_inplace_packed",
    "call_packed",
    "call_pure_packed",
    "call_py_func",
    "call_tir",
    "call_tir_inplace",
    "call_tir_with_grad",
    "invoke_closure",
    "invoke_pure_closure",
    "make_closure",
]

Annotations = Any  # One StructInfo, or a list of them.


def _callee(func: Any) -> Expr:
    return ExternFunc(func) if isinstance(func, str) else convert_to_expr(func)


def _packed(args: Any) -> Expr:
    """The arguments as one tuple. A lone value is a tuple of one."""
    args = convert_to_expr(args)
    is_tuple = isinstance(args, Tuple) or isinstance(args.struct_info_, TupleStructInfo)
    return args if is_tuple else Tuple([args])


def _listed(sinfo: Annotations, renamed: Annotations = None) -> list[StructInfo]:
    """`renamed` is the same argument under its name in TVM 0.27."""
    if sinfo is not None and renamed is not None:
        raise ArgumentError("the result is described twice, under both names of the argument")
    sinfo = renamed if sinfo is None else sinfo
    items = sinfo if isinstance(sinfo, (list, tuple)) else [] if sinfo is None else [sinfo]
    return [as_struct_info(item) for item in items]


def _outputs(sinfo: Annotations, renamed: Annotations = None) -> list[StructInfo]:
    """The one `sinfo_args` entry of a call that allocates its outputs."""
    outputs = _listed(sinfo, renamed)
    if sinfo is None and renamed is None:
        raise ArgumentError("the call does not say what it returns", "give `out_sinfo`")
    for output in outputs:
        for tensor in _fields(output):
            if not isinstance(tensor, TensorStructInfo) or tensor.shape is None:
                raise ArgumentError(f"an output must be a tensor of known shape, not {tensor}")
    return outputs if len(outputs) == 1 else [TupleStructInfo(outputs)]


def _fields(sinfo: StructInfo) -> tuple[StructInfo, ...]:
    return sinfo.fields if isinstance(sinfo, TupleStructInfo) else (sinfo,)


def _sizes(tir_vars: Any) -> list[Expr]:
    if tir_vars is None:
        return []
    return [tir_vars if isinstance(tir_vars, Expr) else ShapeExpr(tir_vars)]


def _declared_output(ctx: Context) -> StructInfo:
    if len(ctx.call.sinfo_args) != 1:
        raise ArgumentError(f"it needs one `out_sinfo`, but has {len(ctx.call.sinfo_args)}")
    return ctx.call.sinfo_args[0]


def _argument_tuple(args: Expr) -> tuple[StructInfo, ...]:
    if not isinstance(args.struct_info, TupleStructInfo):
        raise KindError(f"the arguments must be a tuple, but `{args}` is {args.struct_info}")
    return args.struct_info.fields


def _infer_kernel_call(
    ctx: Context,
    func: Expr,
    args: Expr,
    tir_vars: Expr | None = None,
    *,
    inplace_indices: Sequence[int] | None = None,
) -> StructInfo:
    result, inputs = _declared_output(ctx), _argument_tuple(args)
    if not isinstance(func, GlobalVar):
        remedy = "use `R.call_dps_packed` for a registered function"
        raise KindError(f"it calls a kernel of the module, not `{func}`", remedy)
    outputs = _fields(result)
    if inplace_indices is not None:
        _check_inplace(ctx, inputs, outputs, inplace_indices)
        outputs = tuple(o for o, index in zip(outputs, inplace_indices, strict=True) if index < 0)
    sizes: list[StructInfo] = []
    if tir_vars is not None:
        if not isinstance(tir_vars.struct_info, ShapeStructInfo):
            raise KindError(f"`tir_vars` must be a shape, but is {tir_vars.struct_info}")
        sizes = [PrimStructInfo("int64", dim) for dim in tir_vars.struct_info.dims or ()]
    if func.struct_info_ is None and func not in ctx.builder.get():
        return result
    signature = signature_of(func, ctx.builder)
    # A model calls the same kernel on the same shapes in every layer.
    key = id(signature), ctx.builder.scope.generation, *map(id, (*inputs, *outputs, *sizes))
    if signature.params is not None and key not in ctx.builder.inferred:
        names = (
            argument_names(args.fields) if isinstance(args, Tuple) else ["an input"] * len(inputs)
        )
        names += [f"output {index}" for index in range(len(outputs))] + ["a size"] * len(sizes)
        # A kernel's scalar may be narrower than int64, since a shape has no other type to offer.
        first_size = len(inputs) + len(outputs)
        for index, param in enumerate(signature.params[first_size:][: len(sizes)]):
            if isinstance(param, PrimStructInfo) and param.dtype.is_int and param.dtype.bits < 64:
                sizes[index] = param
        ctx.builder.scope.apply(func.name_hint, signature, [*inputs, *outputs, *sizes], names)
        if not sizes:
            ctx.builder.inferred[key] = signature, inputs, outputs  # These keep the ids alive.
    return result


def _check_inplace(
    ctx: Context,
    inputs: Sequence[StructInfo],
    outputs: Sequence[StructInfo],
    indices: Sequence[int],
) -> None:
    reused = [index for index in indices if index != -1]
    if len(indices) != len(outputs):
        raise ArgumentError(
            f"{list(indices)} must give an index for each of {count(len(outputs), 'output')}"
        )
    if not reused or len(set(reused)) < len(reused):
        raise ArgumentError(f"{list(indices)} must name at least one input, and none twice")
    for output, index in zip(outputs, indices, strict=True):
        if not -1 <= index < len(inputs):
            raise BoundsError(
                f"the in-place index {index} names none of {count(len(inputs), 'input')}"
            )
        if index >= 0:
            ctx.builder.scope.check(
                output,
                inputs[index],
                f"input {index}",
                lambda: f"an output is {output}, but is written over {inputs[index]}",  # noqa: B023
            )


def _allocate(sinfo: Any) -> Any:
    dims = sinfo.dims
    if dims is None or not all(isinstance(dim, IntImm) for dim in dims) or not sinfo.dtype:
        raise Error(f"cannot allocate an output of {sinfo}", "give its shape and dtype")
    if any(dim.value < 0 for dim in dims):
        raise ShapeError(f"its operands do not fit each other: the result would be {sinfo}")
    return np.zeros([dim.value for dim in dims], sinfo.dtype.numpy)


def _run_into_outputs(
    func: Callable[..., Any],
    args: Sequence[Any],
    tir_vars: Sequence[int] = (),
    *,
    result: StructInfo,
    inplace_indices: Sequence[int] | None = None,
) -> Any:
    fields = _fields(result)
    sources = list(zip(fields, inplace_indices or [-1] * len(fields), strict=True))
    outputs = [_allocate(sinfo) if index < 0 else args[index] for sinfo, index in sources]
    fresh = (output for output, (_, index) in zip(outputs, sources, strict=True) if index < 0)
    func(*args, *fresh, *tir_vars)
    return tuple(outputs) if isinstance(result, TupleStructInfo) else outputs[0]


def _spelled(call: Call, args: Sequence[Expr], keywords: dict[str, Any]) -> Spelling:
    callee: Any = call.args[0]
    if isinstance(callee, (StringImm, ExternFunc)):
        callee = callee.value if isinstance(callee, StringImm) else callee.global_symbol
    return call.op.name.removeprefix("relax."), [callee, *args], keywords


def _attrs(call: Call) -> dict[str, Any]:
    return {k: list(v) if isinstance(v, tuple) else v for k, v in (call.attrs or {}).items()}


def _spell_with_outputs(call: Call) -> Spelling | None:
    if len(call.sinfo_args) != 1 or not 2 <= len(call.args) <= 3:
        return None
    (result,) = call.sinfo_args
    is_list = isinstance(result, TupleStructInfo) and len(result.fields) != 1
    keywords = {"out_sinfo": list(_fields(result)) if is_list else result, **_attrs(call)}
    if call.args[2:]:
        keywords["tir_vars"] = call.args[2]
    return _spelled(call, call.args[1:2], keywords)


def _spell_with_results(call: Call) -> Spelling | None:
    results = {"sinfo_args": call.sinfo_args} if call.sinfo_args else {}
    return _spelled(call, call.args[1:], _attrs(call) | results) if call.args else None


_kernel_call = partial(
    operator,
    infer=_infer_kernel_call,
    run=_run_into_outputs,
    spell=_spell_with_outputs,
    traits=Trait.CALLS | Trait.PASSES_OUTPUTS,
)


@_kernel_call("relax.call_tir")
def call_tir(
    gvar: GlobalVar | str,
    args: Any,
    out_sinfo: Annotations = None,
    tir_vars: Any = None,
    *,
    out_ty: Annotations = None,
) -> Call:
    """Allocate the outputs, and call a kernel on the arguments, the outputs and `tir_vars`."""
    if isinstance(gvar, str):  # How scripts of early 2023 called a registered function.
        return call_dps_packed(gvar, args, out_sinfo, out_ty=out_ty)
    outputs = _outputs(out_sinfo, out_ty)
    return call_op("relax.call_tir", gvar, _packed(args), *_sizes(tir_vars), sinfo_args=outputs)


@_kernel_call("relax.call_tir_inplace")
def call_tir_inplace(
    gvar: GlobalVar,
    args: Any,
    inplace_indices: Ints,
    out_sinfo: Annotations = None,
    tir_vars: Any = None,
    *,
    out_ty: Annotations = None,
) -> Call:
    """`call_tir` where output i overwrites the argument `inplace_indices[i]`, unless that is -1."""
    return call_op(
        "relax.call_tir_inplace",
        gvar,
        _packed(args),
        *_sizes(tir_vars),
        sinfo_args=_outputs(out_sinfo, out_ty),
        inplace_indices=integers(inplace_indices, "inplace_indices"),
    )


@_kernel_call("relax.call_tir_with_grad")
def call_tir_with_grad(
    gvar: GlobalVar,
    args: Any,
    out_sinfo: Annotations,
    te_grad_name: str,
    te_grad_kwargs: dict[str, Any] | None = None,
    tir_vars: Any = None,
) -> Call:
    """`call_tir`, with the name of the kernel's gradient."""
    return call_op(
        "relax.call_tir_with_grad",
        gvar,
        _packed(args),
        *_sizes(tir_vars),
        sinfo_args=_outputs(out_sinfo),
        te_grad_name=te_grad_name,
        te_grad_kwargs=te_grad_kwargs or {},
    )


def _inline_arguments(builder: Any, call: Call) -> Call:
    """Passes read a kernel's arguments off the call, so they must be a tuple written there."""
    func, args, *sizes = call.args
    if isinstance(args, Tuple):
        return call
    inline = args
    while (bound := builder.lookup_binding(inline)) is not None:
        inline = bound
    if not isinstance(inline, Tuple):
        inline = Tuple([TupleGetItem(args, index) for index in range(len(_argument_tuple(args)))])
    return Call(call.op, [func, inline, *sizes], call.attrs, call.sinfo_args, call.span)


for _name in ("call_tir", "call_tir_inplace", "call_tir_with_grad"):
    Op.get(f"relax.{_name}").set_attr("FNormalize", _inline_arguments)


def _infer_dps_call(ctx: Context, func: Expr, args: Expr) -> StructInfo:
    _argument_tuple(args)
    return _declared_output(ctx)


@operator(
    "relax.call_dps_packed",
    infer=_infer_dps_call,
    run=_run_into_outputs,
    spell=_spell_with_outputs,
    traits=Trait.CALLS | Trait.PASSES_OUTPUTS,
)
def call_dps_packed(
    func: str | Expr, args: Any, out_sinfo: Annotations = None, *, out_ty: Annotations = None
) -> Call:
    """Allocate the outputs, and call a registered function on the arguments and the outputs."""
    outputs = _outputs(out_sinfo, out_ty)
    return call_op("relax.call_dps_packed", _callee(func), _packed(args), sinfo_args=outputs)


def call_packed(
    func: str | Expr,
    *args: Any,
    sinfo_args: Annotations = None,
    ty_args: Annotations = None,
    attrs_type_key: str | None = None,
    **kwargs: Any,
) -> Call:
    """Call a registered function, which may have effects. Other keywords become attributes.

    All attributes are of one class, so `attrs_type_key` has none to choose.
    """
    return Call(_callee(func), map(convert_to_expr, args), kwargs, _listed(sinfo_args, ty_args))


def _infer_packed_call(
    ctx: Context, func: Expr, *args: Expr, inplace_indices: Sequence[int] | None = None
) -> StructInfo:
    signature = signature_of(func, ctx.builder)
    if signature.params is not None:
        raise KindError(f"{name_of(func, 'the callee')} is no packed function", "call it directly")
    result = derive_call_ret_struct_info(
        signature, Call(func, args, None, ctx.call.sinfo_args), ctx.builder
    )
    if inplace_indices is not None:
        outputs = _fields(result) if len(inplace_indices) > 1 else (result,)
        _check_inplace(ctx, [arg.struct_info for arg in args], outputs, inplace_indices)
    return result


_packed_call = partial(
    operator,
    infer=_infer_packed_call,
    run=lambda f, *args: f(*args),
    spell=_spell_with_results,
    traits=Trait.CALLS,
)


@_packed_call("relax.call_pure_packed")
def call_pure_packed(
    func: str | Expr, *args: Any, sinfo_args: Annotations = None, ty_args: Annotations = None
) -> Call:
    """Call a registered function, with the promise that it has no effects."""
    results = _listed(sinfo_args, ty_args)
    return call_op("relax.call_pure_packed", _callee(func), *args, sinfo_args=results)


@_packed_call("relax.call_inplace_packed")
def call_inplace_packed(
    func: str | Expr,
    *args: Any,
    inplace_indices: Ints,
    sinfo_args: Annotations = None,
    ty_args: Annotations = None,
) -> Call:
    """`call_pure_packed` where result i is the argument `inplace_indices[i]`, unless that is -1."""
    return call_op(
        "relax.call_inplace_packed",
        _callee(func),
        *args,
        sinfo_args=_listed(sinfo_args, ty_args),
        inplace_indices=integers(inplace_indices, "inplace_indices"),
    )


def _infer_as_declared(ctx: Context, func: Expr, args: Expr) -> StructInfo:
    _argument_tuple(args)
    return declared_result(ctx.call)


def _infer_builtin_call(ctx: Context, func: Expr, args: Expr) -> StructInfo:
    return _infer_as_declared(ctx, func, args) if ctx.call.sinfo_args else TupleStructInfo(())


@operator(
    "relax.call_builtin_with_ctx",
    infer=_infer_builtin_call,
    run=lambda func, args: func(None, *args),
    spell=_spell_with_results,
    traits=Trait.CALLS,
    pure=False,
)
def call_builtin_with_ctx(
    func: str | Expr, args: Any, *, sinfo_args: Annotations = None, ty_args: Annotations = None
) -> Call:
    """Call a registered function whose first parameter is the machine's context, None in rx."""
    results = _listed(sinfo_args, ty_args)
    return call_op("relax.call_builtin_with_ctx", _callee(func), _packed(args), sinfo_args=results)


@operator(
    "relax.call_py_func",
    infer=_infer_as_declared,
    run=lambda name, args: get_global_func(name)(*args),
    traits=Trait.CALLS,
    spell=_spell_with_outputs,
)
def call_py_func(func_name: str | StringImm, args: Any, out_sinfo: Annotations) -> Call:
    """Call a registered Python function on arrays, and take its result."""
    return call_op("relax.call_py_func", func_name, _packed(args), sinfo_args=_outputs(out_sinfo))


def _infer_closure(ctx: Context, func: Expr, args: Expr) -> StructInfo:
    _argument_tuple(args)
    return OBJECT


@operator(
    "relax.make_closure",
    infer=_infer_closure,
    run=lambda func, captured: lambda *args: func(*args, *captured),
    traits=Trait.CALLS,
)
def make_closure(func: Expr, args: Any) -> Call:
    """A function value that passes `args` after the arguments that it is invoked with."""
    return make_call(make_closure, func, _packed(args))


_closure_call = partial(
    operator,
    infer=_infer_as_declared,
    run=lambda f, args: f(*args),
    spell=_spell_with_results,
    traits=Trait.CALLS,
)


@_closure_call("relax.invoke_closure", pure=False)
def invoke_closure(
    closure: Expr, args: Any, sinfo_args: Annotations = None, *, ty_args: Annotations = None
) -> Call:
    """Call a closure."""
    results = _listed(sinfo_args, ty_args)
    return call_op("relax.invoke_closure", closure, _packed(args), sinfo_args=results)


@_closure_call("relax.invoke_pure_closure")
def invoke_pure_closure(
    closure: Expr, args: Any, sinfo_args: Annotations = None, *, ty_args: Annotations = None
) -> Call:
    """Call a closure, with the promise that it has no effects."""
    results = _listed(sinfo_args, ty_args)
    return call_op("relax.invoke_pure_closure", closure, _packed(args), sinfo_args=results)
