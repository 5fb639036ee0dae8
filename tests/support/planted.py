"""Passes with a mistake of a kind that real simplifiers have had. With `wrong=False` they are right."""

from functools import partial

import numpy as np

import rx
from rx import op as R
from rx.analysis import used_vars

PLANTED = {}


def planted(make):
    PLANTED[make.__name__] = make
    return make


def is_call(value, *names):
    return isinstance(value, rx.Call) and getattr(value.op, "name", "")[6:] in names


def rewriting(name, rewriter):
    return rx.transform.function_pass(lambda f, mod, _: rewriter(mod).rewrite(f), 0, name)


def peephole_pass(rule, wrong):
    """`rule(value, source, wrong)` gives a new value or None. `source` looks up an operand."""

    class Peephole(rx.Rewriter):
        def new_value(self, binding):
            value = super().new_value(binding)
            new = rule(value, self.source, wrong) if is_known(binding.var) else None
            return value if new is None else new

        def source(self, var):
            value = self.lookup_binding(var)
            is_hidden = value is not None and not isinstance(var, rx.DataflowVar)
            if is_hidden and any(isinstance(v, rx.DataflowVar) for v in used_vars(value)):
                return None
            return value

    return rewriting(rule.__name__, Peephole)


def peephole(rule):
    PLANTED[rule.__name__] = partial(peephole_pass, rule)


def is_known(var):
    return isinstance(getattr(var.struct_info, "shape", None), rx.ShapeExpr)


def only_number(value):
    if isinstance(value, rx.Constant) and len(numbers := np.unique(value.data.numpy())) == 1:
        return numbers[0]
    return None


def axes_of(call):
    rank = call.struct_info.ndim
    return [int(a) % rank for a in call.attrs.axes or range(rank - 1, -1, -1)]


@peephole
def transposes_in_the_wrong_order(value, source, wrong):
    if is_call(value, "permute_dims") and is_call(inner := source(value.args[0]), "permute_dims"):
        first, second = (axes_of(call) for call in ((value, inner) if wrong else (inner, value)))
        return R.permute_dims(inner.args[0], [first[axis] for axis in second])
    return None


def static_window(call):
    if not is_call(call, "strided_slice") or len(call.args[1]) != 1:
        return None
    axis, begin, end, *step = (part[0].value for part in call.args[1:])
    extent = call.args[0].struct_info.dims[int(axis)]
    if not all(isinstance(n, rx.tir.IntImm) for n in (extent, begin, end)):
        return None
    window = range(int(extent))[int(begin) : int(end) : int(step[0]) if step else 1]
    return (int(axis) % call.struct_info.ndim, window) if window and window.step > 0 else None


@peephole
def slices_without_the_inner_stride(value, source, wrong):
    if (outer := static_window(value)) and (inner := static_window(call := source(value.args[0]))):
        (axis, second), (other, first) = outer, inner
        if axis == other:
            begin = first.start + second.start * (1 if wrong else first.step)
            step = first.step * second.step
            return R.strided_slice(
                call.args[0], [axis], [begin], [begin + step * len(second)], [step]
            )
    return None


@peephole
def casts_through_a_narrower_dtype(value, source, wrong):
    if is_call(value, "astype") and is_call(inner := source(value.args[0]), "astype"):
        start, middle = inner.args[0].struct_info.dtype, inner.struct_info.dtype
        is_wider = middle.is_float and start.is_float and middle.bits > start.bits
        if is_wider or (wrong and middle.bits >= start.bits):
            return R.astype(inner.args[0], value.struct_info.dtype)
    return None


@peephole
def times_one_without_its_broadcast(value, source, wrong):
    if is_call(value, "multiply") and only_number(value.args[1]) == 1:
        return value.args[0] if wrong or value.args[0].struct_info == value.struct_info else None
    return None


@peephole
def pads_of_different_values(value, source, wrong):
    if is_call(value, "nn.pad") and is_call(inner := source(value.args[0]), "nn.pad"):
        a, b = value.attrs, inner.attrs
        if a.pad_mode == b.pad_mode == "constant" and (wrong or a.pad_value == b.pad_value):
            widths = [int(m) + int(n) for m, n in zip(a.pad_width, b.pad_width, strict=True)]
            return R.nn.pad(inner.args[0], widths, pad_value=a.pad_value)
    return None


@peephole
def softmax_moved_over_a_transpose(value, source, wrong):
    if is_call(value, "nn.softmax") and is_call(inner := source(value.args[0]), "permute_dims"):
        axes, axis = axes_of(inner), value.attrs.axis % value.struct_info.ndim
        moved = R.nn.softmax(inner.args[0], axes.index(axis) if wrong else axes[axis])
        return R.permute_dims(moved, axes)
    return None


@peephole
def parts_joined_in_any_order(value, source, wrong):
    if not is_call(value, "concat") or not isinstance(value.args[0], rx.Tuple):
        return None
    items = [source(field) for field in value.args[0]]
    if not all(
        isinstance(i, rx.TupleGetItem) and i.tuple_value is items[0].tuple_value for i in items
    ):
        return None
    split, order = source(items[0].tuple_value), [item.index for item in items]
    if is_call(split, "split") and split.attrs.axis == value.attrs.axis:
        is_whole = (sorted(order) if wrong else order) == [*range(len(split.struct_info.fields))]
        return split.args[0] if is_whole else None
    return None


@peephole
def differences_regrouped(value, source, wrong):
    if is_call(value, "subtract") and is_call(inner := source(value.args[0]), "subtract"):
        (x, a), b = inner.args, value.args[1]
        if isinstance(a, rx.Constant) and isinstance(b, rx.Constant):
            return R.subtract(x, R.subtract(a, b) if wrong else R.add(a, b))
    return None


@peephole
def negative_division_as_a_shift(value, source, wrong):
    is_division = is_call(value, "divide" if wrong else "floor_divide")
    if is_division and value.struct_info.dtype.is_int and only_number(value.args[1]) == 4:
        return R.right_shift(value.args[0], rx.const(value.args[1].data.numpy() // 2))
    return None


@peephole
def common_factor_on_the_wrong_side(value, source, wrong):
    if is_call(value, "add") and all(is_call(source(arg), "matmul") for arg in value.args):
        (x, a), (y, b) = (source(arg).args for arg in value.args)
        if wrong and x is b and a.struct_info == y.struct_info == x.struct_info:
            return R.matmul(x, R.add(a, y))
        if x is y and a.struct_info == b.struct_info:
            return R.matmul(x, R.add(a, b))
    return None


@planted
def merging_that_ignores_attributes(wrong):
    class Merger(rx.Rewriter):
        def visit_dataflow_block_(self, block):
            self.seen = {}
            return super().visit_dataflow_block_(block)

        def new_value(self, binding):
            value = super().new_value(binding)
            if isinstance(value, rx.Call) and isinstance(binding.var, rx.DataflowVar):
                key = value.op, *value.args, value.struct_info, "" if wrong else str(value.attrs)
                return self.seen.get(key) or (self.seen.setdefault(key, binding.var) and value)
            return value

    return rewriting("merging_that_ignores_attributes", Merger)


def dead_code(name, is_needed):
    def remove(func, mod, ctx):
        used = {var.vid for var in used_vars(func)}

        class Remover(rx.Rewriter):
            def visit_var_binding_(self, binding):
                if binding.var.vid in used or is_needed(binding.value):
                    super().visit_var_binding_(binding)

        return Remover(mod).rewrite(func)

    return rx.transform.function_pass(remove, 0, name)


@planted
def dead_code_with_an_effect_in_a_branch(wrong):
    def is_needed(value):
        return not isinstance(value, rx.If if wrong else rx.Tuple)

    return dead_code("dead_code_with_an_effect_in_a_branch", is_needed)


@peephole
def the_wrong_field_of_a_nested_tuple(value, source, wrong):
    if isinstance(value, rx.TupleGetItem) and isinstance(
        whole := source(value.tuple_value), rx.Tuple
    ):
        flat = [
            leaf for field in whole for leaf in (field if isinstance(field, rx.Tuple) else [field])
        ]
        return (flat if wrong else whole)[value.index]
    return None


@peephole
def a_negated_condition_with_its_arms_in_place(value, source, wrong):
    if isinstance(value, rx.If) and is_call(inner := source(value.cond), "logical_not"):
        arms = value.true_branch, value.false_branch
        return rx.If(inner.args[0], *(arms if wrong else arms[::-1]))
    return None


@peephole
def a_symbolic_size_taken_for_a_number(value, source, wrong):
    if is_call(value, "mean") and value.attrs.axis is None and is_known(x := value.args[0]):
        shape = x.struct_info.dims
        if x.struct_info.dtype not in ("float32", "float64"):  # The sum could overflow.
            return None
        if wrong or all(isinstance(dim, rx.tir.IntImm) for dim in shape):
            count = np.prod([int(dim) for dim in shape])
            return R.sum(x, None, value.attrs.keepdims) / rx.const(count, x.struct_info.dtype)
    return None
