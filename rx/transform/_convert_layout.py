"""Giving operators the layouts that are asked for, which then spread to their readers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any, NamedTuple

from rx.analysis import Aliases
from rx.core import (
    Binding,
    BlockBuilder,
    Call,
    DataflowVar,
    Expr,
    Function,
    MatchCast,
    PrimValue,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
)
from rx.ir import (
    ArgumentError,
    Error,
    IRModule,
    KindError,
    Op,
    Trait,
    UnsupportedError,
    check_callback,
)
from rx.ir.transform import Pass, PassInfo, makes_pass
from rx.op import Kind, Layout, definition_of, display_name
from rx.transform._arrangement import (
    Arrangement,
    arranged,
    as_written,
    blocks_of,
    layout_name,
    rearranged,
    unless_written,
    with_axes,
    without_axes,
)
from rx.transform._pass import StandardFunctionPass
from rx.transform._reforming import (
    Form,
    Held,
    Reforming,
    field_form,
    inferred_alone,
    tensors_of,
    tuple_form,
)

Layouts = Mapping[str, Sequence[str]]

# The attributes that give the layouts of the first operands, and then that of the result.
_LAYOUT_KEYS = ("layout", "data_layout", "kernel_layout", "out_layout")
_AXIS_KEYS = ("channel_axis", "axis", "axes")


@makes_pass
def ConvertLayout(
    desired_layouts: Layouts, layout_cb: Callable[[Call], Layouts | None] | None = None
) -> Pass:
    """Change layouts in dataflow blocks, as in `{"relax.nn.conv2d": ["NHWC", "OHWI"]}`.

    A list has the layouts of the data, of the kernel if there is one, and optionally of the result.
    If `layout_cb` is given, it takes the place of `desired_layouts`: it gets each call that has a
    layout, and returns such a mapping.
    """
    fixed = _checked(desired_layouts)
    if layout_cb is not None:
        check_callback(layout_cb, "`layout_cb`", "call")

    def wanted(call: Call) -> Layouts:
        return fixed if layout_cb is None else _checked(layout_cb(call) or {})

    def convert(func: Function, mod: IRModule, aliases: Aliases) -> Function:
        return _Converter(mod, aliases, wanted).rewrite(func)

    return StandardFunctionPass(convert, PassInfo(0, "ConvertLayout"))


def _checked(layouts: Any) -> Layouts:
    if not isinstance(layouts, Mapping):
        raise KindError(f"expected a mapping from operators' names to layouts, not {layouts!r}")
    for name, given in layouts.items():
        operator = Op.get(name)
        keys = _layout_keys(_parameters(operator)) if operator.has_trait(Trait.NAMES_AXES) else []
        if not keys:
            raise ArgumentError(f"{display_name(operator)} has no layout that can be converted")
        if not isinstance(given, (list, tuple)) or not all(isinstance(x, str) for x in given):
            raise KindError(f"the layouts of {name} must be a list of strings, not {given!r}")
        if len(given) not in (len(keys), len(keys) - ("out_layout" in keys)):
            raise ArgumentError(f"the layouts {list(given)} do not match {name}'s {keys}")
    return layouts


def _parameters(operator: Any) -> list[str]:
    return list(signature(operator.get_attr("FMake")).parameters)


def _layout_keys(names: Any) -> list[str]:
    return [key for key in _LAYOUT_KEYS if key in names]


class _Plan(NamedTuple):
    """A call that gives the same result, in the form `result`, from operands in `forms`."""

    operands: Sequence[Held]
    forms: Sequence[Form]
    changes: Mapping[str, Any]  # Of attributes.
    result: Form


class _Converter(Reforming):
    def __init__(self, mod: IRModule, aliases: Aliases, wanted: Callable[[Call], Layouts]) -> None:
        super().__init__(mod, aliases)
        self._wanted = wanted

    def convert(self, tensor: Expr, source: Form, target: Form) -> Expr:
        return rearranged(tensor, source, target)

    def reform(self, binding: Binding, call: Call) -> Held | None:
        """The same for every `binding`: an output is converted back afterwards."""
        plan = self._plan(call, [self.held(arg) for arg in call.args])
        if plan is None:
            return None
        attrs = {**call.attrs, **plan.changes} if call.attrs else None
        if not _holds(plan, call, attrs):
            return None
        operands = list(map(self.operand, plan.operands, plan.forms))
        return Held(Call(call.op, operands, attrs, call.sinfo_args, call.span), plan.result)

    def _plan(self, call: Any, operands: list[Held]) -> _Plan | None:
        names_axes = call.op.has_trait(Trait.NAMES_AXES)
        if names_axes and _layout_keys(call.attrs or ()):
            return _by_layouts(call, operands, self._wanted(call).get(call.op.name))
        definition = definition_of(call.op)
        if definition is None or not any(operand.form for operand in operands):
            return None
        if definition.kind is Kind.ELEMENTWISE:
            return _elementwise(operands)
        if call.op is Op.get("relax.permute_dims"):
            return _permutation(call, operands[0])
        return _by_axes(call, operands) if names_axes else None

    def visit_match_cast_(self, binding: MatchCast) -> None:
        value, form = self.held(binding.value)
        target = binding.struct_info
        if (
            isinstance(form, tuple)
            and not blocks_of(form)
            and isinstance(target, TensorStructInfo)
            and target.shape_var is None
            and target.dims is not None
            and self.may_reform(binding)
        ):
            dims = [target.dims[axis] for axis, _ in form]
            target = TensorStructInfo(dims, target.dtype, target.vdevice)
            var = DataflowVar(binding.var.name_hint, target, binding.var.span)
            self.builder_.append(MatchCast(var, value, target, binding.span))
            self.reformed[binding.var.vid] = Held(var, form)
        else:
            super().visit_match_cast_(binding)


def _holds(plan: _Plan, call: Call, attrs: Any) -> bool:
    """Whether each tensor fits its form, and the operator's own rule gives the planned result."""
    stand_ins = []
    try:
        for arg, operand, form in zip(call.args, plan.operands, plan.forms, strict=True):
            is_tensor = any(tensors_of(operand))
            stand_ins.append(Var("_", _in_form(arg.struct_info, form)) if is_tensor else operand[0])
        expected = _in_form(inferred_alone(call, call.args, call.attrs), plan.result)
        return bool(_shapes(inferred_alone(call, stand_ins, attrs)) == _shapes(expected))
    except Error:
        return False


def _in_form(sinfo: StructInfo, form: Form) -> StructInfo:
    if isinstance(sinfo, TupleStructInfo):
        fields = enumerate(sinfo.fields)
        return TupleStructInfo([_in_form(field, field_form(form, i)) for i, field in fields])
    return arranged(sinfo, form) if isinstance(sinfo, TensorStructInfo) else sinfo


def _shapes(sinfo: Any) -> Any:
    if isinstance(sinfo, TupleStructInfo):
        return list(map(_shapes, sinfo.fields))
    return sinfo._normal_dims()


def _by_layouts(call: Any, operands: list[Held], wanted: Sequence[str] | None) -> _Plan | None:
    """For an operator whose attributes say what each axis means."""
    keys = _layout_keys(call.attrs)
    written = [call.attrs[key] for key in keys]
    inputs = len(keys) - ("out_layout" in keys)
    if wanted is None:
        forms = [operand.form for operand in operands[:inputs]]
        forms += forms[:1] * (len(keys) - inputs)
        # Only operators that can give another layout than they take have kernels for blocks.
        if not all(map(str.isalpha, written)) or (blocks_of(forms[0]) and inputs == len(keys)):
            return None
    else:
        forms = list(map(_arrangement, written, [*wanted, wanted[0]]))
    if not any(forms):
        return None
    changes = dict(zip(keys, map(layout_name, written, forms), strict=True))
    result = forms[-1] if inputs < len(keys) else forms[0]
    return _Plan(operands, forms[:inputs] + [None] * (len(operands) - inputs), changes, result)


def _arrangement(written: str, wanted: str) -> Arrangement | None:
    if wanted == written:
        return None
    if not written.isalpha():
        remedy = "convert the module in which the layouts had no blocks"
        raise UnsupportedError(f"cannot convert the packed layout {written} to {wanted}", remedy)
    return unless_written(Layout(wanted, written).parts)


def _elementwise(operands: list[Held]) -> _Plan | None:
    """Any layout will do, if all have it but scalars. Most operands keep theirs, or the packed."""
    tensors = [x for operand in operands for x in tensors_of(operand) if _rank(x) != 0]
    forms = [tensor.form for tensor in tensors]
    form = max(forms, key=lambda each: (forms.count(each), bool(blocks_of(each))))
    if form is None:
        return None
    # A single block would broadcast against several, which the whole axis does not.
    if any(len({_length(tensor, axis) for tensor in tensors}) > 1 for axis in blocks_of(form)):
        return None
    return _Plan(operands, [form if _rank(x) else None for x in operands], {}, form)


def _rank(held: Held) -> int:
    """As written. It is 0 for what is no tensor."""
    sinfo = held.value.struct_info
    return sinfo.ndim - len(blocks_of(held.form)) if isinstance(sinfo, TensorStructInfo) else 0


def _length(held: Held, axis: int) -> Any:
    dims = held.value.struct_info._normal_dims() or ()  # type: ignore[attr-defined]
    lengths = dict(zip(held.form or as_written(len(dims)), dims, strict=True))
    length = lengths.get((axis, 0))
    return None if length is None else length * blocks_of(held.form).get(axis, 1)


def _permutation(call: Any, operand: Held) -> _Plan | None:
    """One permutation does the work of two."""
    if blocks_of(parts := operand.form):
        return None
    order = call.attrs.get("axes") or range(len(parts))[::-1]
    axes = [parts.index((axis % len(parts), 0)) for axis in order]
    return _Plan([operand], [parts], {"axes": axes}, None)


def _by_axes(call: Any, operands: list[Held]) -> _Plan | None:
    """For an operator that treats alike all axes but those that it names."""
    data = next(tensors_of(operands[0]), None)
    named = _named_axes(call)
    if data is None or data.form is None or named is None:
        return None
    parts, rank, blocks = data.form, _rank(data), blocks_of(data.form)
    results = list(tensors_of(Held(call)))
    growth = _rank(results[0]) - rank
    axes = [axis % (rank + max(growth, 0)) for each in named.values() for axis in each]
    # An operand of the data's rank lies as the data does. Others have just the named axes.
    ranks = [{_rank(tensor) for tensor in tensors_of(operand)} for operand in operands]
    forms = [parts if each == {rank} else None for each in ranks]
    if any(forms[1:]) and len(axes) == rank:
        return None
    if blocks and not _suits_blocks(call, operands[0], axes, growth):
        return None

    def placed(key: str) -> Any:
        places = [parts.index((axis % rank, 0)) for axis in named[key]]
        if growth < 0 or "keepdims" in call.attrs:
            places = [place for place, (axis, _) in enumerate(parts) if axis in axes]
        return places[0] if isinstance(call.attrs.get(key), int) else places

    changes: dict[str, Any] = {}
    result = without_axes(parts, axes) if growth < 0 else parts
    if isinstance(repeats := call.attrs.get("repeats"), tuple):  # One for each of the last axes.
        result = with_axes(parts, range(growth))
        repeats = (1,) * (len(result) - len(repeats)) + repeats
        changes["repeats"] = [repeats[axis] for axis, _ in result]
    elif not axes:
        return None
    elif growth > 0:
        result = with_axes(parts, axes)
    else:
        changes = {key: placed(key) for key in named}
    if "axes" in changes and "axes" not in call.attrs:
        operands = operands.copy()
        places = Tuple([PrimValue(place) for place in changes.pop("axes")])
        operands[_parameters(call.op).index("axes")] = Held(BlockBuilder().normalize(places))
    form = unless_written(result)
    if isinstance(call.struct_info, TupleStructInfo):
        each = [form if _rank(tensor) == rank + growth else None for tensor in results]
        return _Plan(operands, forms, changes, tuple_form(each))
    return _Plan(operands, forms, changes, form)


def _named_axes(call: Any) -> dict[str, Sequence[int]] | None:
    """The axes in each attribute or operand that names some. None if it is not known which."""
    named = {key: call.attrs[key] for key in _AXIS_KEYS if key in (call.attrs or ())}
    operands = dict(zip(_parameters(call.op), call.args, strict=False))
    if "axes" in operands and "axes" not in named:
        fields = getattr(operands["axes"], "fields", [None])
        named["axes"] = [getattr(getattr(x, "value", None), "value", None) for x in fields]
    listed: dict[str, Sequence[int]] = {
        key: axes if isinstance(axes, (list, tuple)) else [axes] for key, axes in named.items()
    }
    is_known = all(isinstance(axis, int) for axes in listed.values() for axis in axes)
    return listed if is_known and call.attrs else None


def _suits_blocks(call: Any, first: Held, axes: Sequence[int], growth: int) -> bool:
    data, *others = tensors_of(first)
    if growth > 0 or not axes or any(other.form != data.form for other in others):
        return False
    if blocks_of(data.form).keys().isdisjoint(axes) or call.op.has_trait(Trait.JOINS):
        return True
    return growth < 0 and "keepdims" in call.attrs and not isinstance(call.attrs.axis, int)
