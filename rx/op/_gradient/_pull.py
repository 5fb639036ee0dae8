"""The gradients of a call's operands: by its rule, or else through its definition."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Any

from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    BlockBuilder,
    Call,
    Expr,
    PrimStructInfo,
    PrimValue,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    convert_to_expr,
    operator_name,
)
from rx.ir import KindError, ShapeError, UnsupportedError, count, post_order
from rx.op._cast import astype
from rx.op._create import full, zeros, zeros_like
from rx.op._definition import (
    Definition,
    Kind,
    applied,
    call_op,
    default_gradient,
    definition_of,
    display_name,
)
from rx.op._gradient import _movement
from rx.op._gradient._formulas import Stages, as_tensor, derivative, without_lets
from rx.op._gradient._rules import RULES, Partials, dims, in_pairs, info, rule, same
from rx.op._lowering import formulas
from rx.op._rule import fields


def may_be_float(sinfo: StructInfo) -> bool:
    """Whether a gradient could pass through a value. An object may hold anything."""
    if isinstance(sinfo, TupleStructInfo):
        return any(map(may_be_float, sinfo.fields))
    if isinstance(sinfo, (TensorStructInfo, PrimStructInfo)):
        return not sinfo.dtype or sinfo.dtype.is_float
    return not isinstance(sinfo, ShapeStructInfo)


def zeros_of(value: Expr) -> Expr:
    """The gradient of a value that has no say. What is no tensor gets an empty tuple."""
    sinfo = info(value)
    if isinstance(sinfo, TupleStructInfo):
        return Tuple(list(map(zeros_of, fields(value))))
    if not isinstance(sinfo, TensorStructInfo):
        return Tuple([])
    is_known = sinfo.dtype and sinfo._all_dims() is not None and not sinfo.vdevice
    return zeros(dims(value), sinfo.dtype) if is_known else zeros_like(value)


def added(a: Expr, b: Expr) -> Expr:
    if isinstance(info(a), TupleStructInfo):
        return Tuple(list(map(added, fields(a), fields(b))))
    return call_op("relax.add", a, b)


def partials(call: Call, result: Expr, g: Expr, builder: BlockBuilder | None = None) -> Partials:
    """For each operand, its gradient or None, from the gradient `g` of the call's `result`."""
    if (registered := call.op.get_attr("FPrimalGradient")) not in (None, default_gradient):
        found = list(registered(result, call, g, builder or BlockBuilder.current()))
        _check_fit(call, found)
        return _padded([None if _is_no_grad(partial) else partial for partial in found], call)
    return _defined(call, result, g, builder)


def primal_gradient(result: Expr, call: Call, g: Expr, builder: BlockBuilder) -> list[Expr]:
    """Each operator's attribute "FPrimalGradient", unless another is registered."""
    found = _defined(builder.normalize(call), result, g, builder)
    pairs = zip(found, call.args[: _needed(call)], strict=False)
    return [call_op("relax.grad.no_grad", arg) if x is None else x for x, arg in pairs]


def _needed(call: Call) -> int:
    """How many gradients a rule must give. As in TVM, scalars at the end need none."""
    scalars = takewhile(lambda arg: isinstance(arg, PrimValue), reversed(call.args[1:]))
    return len(call.args) - len(list(scalars))


def _is_no_grad(value: Any) -> bool:
    return value is None or operator_name(value) == "relax.grad.no_grad"


def _defined(call: Call, result: Expr, g: Expr, builder: BlockBuilder | None) -> Partials:
    definition = definition_of(call.op)
    if not (may_be_float(info(result)) and any(may_be_float(info(x)) for x in call.args)):
        return [None] * len(call.args)
    if definition and definition.gradient:
        given = applied(definition.gradient, call, [g, *call.args])
        own = list(given) if isinstance(given, (list, tuple)) else [given]
        _check_fit(call, own, may_broadcast=definition.kind is Kind.ELEMENTWISE)
        found: Partials | None = own
    else:
        known = RULES.get(call.op.name)
        found = applied(known, call, [g, result, *call.args]) if known else None
    if found is None:
        found = derived(call, g)
    broadcasts = call.op.name == "relax.matmul" or bool(definition and definition.scalar)
    if builder and broadcasts:  # Their operands are bound before any of them is, as in TVM.
        found = [None if x is None else builder.normalize(x) for x in found]
    pairs = zip(_padded(found, call), call.args, strict=True)
    return [_fitted(x, arg, broadcasts) for x, arg in pairs]


def _padded(found: Partials, call: Call) -> Partials:
    return [*found, *[None] * (len(call.args) - len(found))]


def _check_fit(call: Call, found: Sequence[Any], may_broadcast: bool = False) -> None:
    """A user's rule must give each operand a gradient of its shape."""
    if not _needed(call) <= len(found) <= len(call.args):
        operands = count(len(call.args), "operand")
        raise KindError(f"its rule gives {count(len(found), 'gradient')} for {operands}")
    for position, (partial, arg) in enumerate(zip(found, call.args, strict=False)):
        if _is_no_grad(partial) or may_broadcast:
            continue
        given, wanted = info(convert_to_expr(partial)), info(arg)
        if given and not (given.is_base_of(wanted) or wanted.is_base_of(given)):
            raise ShapeError(f"its rule gives {given} for operand {position}, which is {wanted}")


def _fitted(partial: Any, operand: Expr, broadcasts: bool) -> Expr | None:
    wanted = info(operand)
    if partial is None or not isinstance(wanted, (TensorStructInfo, TupleStructInfo)):
        return None
    if isinstance(wanted, TensorStructInfo):
        if not may_be_float(wanted):
            return None
        if broadcasts and info(partial).dims != wanted.dims:
            own, shape = dims(partial), dims(operand)
            if len(own) != len(shape) or not all(map(same, own, shape)):
                partial = _movement.collapsed(partial, shape)
        if wanted.dtype and info(partial).dtype != wanted.dtype:
            partial = astype(partial, wanted.dtype)
    return convert_to_expr(partial)


def derived(call: Call, g: Expr) -> Partials:
    """The gradients that follow from what an operator's definition says it computes."""
    definition = definition_of(call.op)
    if definition and definition.scalar:
        return _by_derivative(definition, call, g)
    args = list(map(_spelled_out, call.args))
    call = Call(call.op, args, call.attrs, call.sinfo_args)
    is_tuple = isinstance(info(call), TupleStructInfo)
    if definition and definition.decompose:
        return _pulled_back(definition.decomposed(call), g, args)
    if call.op.name == "relax.einsum" and len(factors := fields(args[0])) > 2:
        return _pulled_back(in_pairs(factors, call.attrs.subscripts), g, args)
    tensors = definition and definition.lower and formulas(call).tensors
    if not tensors:
        raise UnsupportedError("it has no rule, and its definition gives none")
    outputs = list(map(Stages(), tensors))
    return _pulled_back(Tuple(outputs) if is_tuple else outputs[0], g, args)


def _spelled_out(value: Expr) -> Expr:
    if not isinstance(info(value), TupleStructInfo):
        return value
    spelled = Tuple(list(map(_spelled_out, fields(value))))
    info(spelled)
    return spelled


def _by_derivative(definition: Definition, call: Call, g: Any) -> Partials:
    variables = [ScalarVar("x", info(arg).dtype.working) for arg in call.args]
    values = {id(v): _in(v.dtype, arg) for v, arg in zip(variables, call.args, strict=True)}
    formula = without_lets(definition.element(call, *variables))
    slopes = (derivative(formula, var) if var.dtype.is_float else None for var in variables)
    g = _in(formula.dtype, g)
    return [None if slope is None else g * as_tensor(slope, values) for slope in slopes]


def _in(dtype: str, value: Expr) -> Any:
    if isinstance(info(value), PrimStructInfo):
        return full((), value, dtype)
    return value if info(value).dtype == dtype else astype(value, dtype)


def _parts(node: Any) -> Sequence[Expr]:
    if isinstance(node, TupleGetItem):
        return [node.tuple_value]
    return node.args if isinstance(node, Call) else node.fields if isinstance(node, Tuple) else ()


def _leaves(value: Expr) -> Iterator[Expr]:
    for field in value.fields if isinstance(value, Tuple) else ():
        yield from _leaves(field)
    if not isinstance(value, Tuple):
        yield value


def _pulled_back(nest: Expr, g: Expr, operands: Sequence[Expr]) -> Partials:
    """The gradients of the operands that a nest of calls starts from."""
    leaves = {id(leaf) for operand in operands for leaf in _leaves(operand)}
    info(nest)
    order = list(post_order(nest, lambda node: () if id(node) in leaves else _parts(node)))
    active: set[int] = set()
    for node in order:
        is_reached = id(node) in leaves or any(id(part) in active for part in _parts(node))
        active.update([id(node)] if is_reached and may_be_float(info(node)) else [])
    adjoints = {id(nest): g}
    for node in reversed(order):
        if id(node) in leaves or id(node) not in active or id(node) not in adjoints:
            continue
        for part, partial in zip(_parts(node), _through(node, adjoints[id(node)]), strict=True):
            if partial is not None and id(part) in active:
                earlier = adjoints.get(id(part))
                adjoints[id(part)] = partial if earlier is None else added(earlier, partial)

    def taken(operand: Expr) -> Any:
        """An operand that is given twice gets all of its gradient the first time."""
        if not isinstance(operand, Tuple):
            return adjoints.pop(id(operand), None)
        found = zip(map(taken, operand.fields), operand.fields, strict=True)
        return Tuple([zeros_of(field) if x is None else x for x, field in found])

    return list(map(taken, operands))


def _through(node: Expr, g: Expr) -> Partials:
    if isinstance(node, Call):
        try:
            return partials(node, node, _fitted(g, node, False) or g)
        except UnsupportedError as error:
            error.message = f"it is made of {display_name(node.op)}, and {error.message}"
            raise
    if isinstance(node, TupleGetItem):
        return [with_field(node.tuple_value, node.index, lambda _: g)]
    return fields(g)


def with_field(
    whole: Expr, index: int, change: Callable[[Expr], Expr], adjoint: Expr | None = None
) -> Expr:
    """A tuple's adjoint, which starts as zeros, with one field changed."""
    old = fields(zeros_of(whole) if adjoint is None else adjoint)
    return Tuple([change(field) if at == index else field for at, field in enumerate(old)])


# These name their gradients as TVM does. Each of those operators is defined as what is derived.


@rule("nn.max_pool2d")
def _max_pool(g: Any, y: Any, x: Any, **attrs: Any) -> Partials:
    return [call_op("relax.grad.max_pool2d_backward", g, x, **attrs)]


@rule("nn.avg_pool2d")
def _avg_pool(g: Any, y: Any, x: Any, **attrs: Any) -> Partials:
    return [call_op("relax.grad.avg_pool2d_backward", g, x, **attrs)]


@rule("nn.nll_loss")
def _nll_loss(g: Any, y: Any, *operands: Any, **attrs: Any) -> Partials:
    """The weights have a gradient too, which TVM leaves at zero."""
    of_weights = derived(call_op("relax.nn.nll_loss", *operands, **attrs), g)[2:]
    return [call_op("relax.grad.nll_loss_backward", g, *operands, **attrs), None, *of_weights]
