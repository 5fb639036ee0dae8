import pickle

import numpy as np
import pytest
from support.programs import random_module
from support.scripts import assert_round_trips, parse

import rx
from rx.ir._node import Node
from rx.ir._walk import post_order, rewrite
from rx.script import relax as R

SEEDS = range(25)


def assert_alike(a, b, **options):
    rx.assert_structural_equal(a, b, **options)
    rx.assert_structural_equal(b, a, **options)
    assert rx.structural_hash(a, **options) == rx.structural_hash(b, **options)


@pytest.mark.parametrize("seed", SEEDS)
def test_print_then_parse_gives_an_equal_module(seed):
    module = random_module(seed)
    assert_alike(rx.script.from_source(module.script()), module)


@pytest.mark.parametrize("seed", SEEDS)
def test_names_do_not_count(seed):
    module = random_module(seed)
    assert_alike(module, random_module(seed, prefix="class."))
    assert_alike(module, pickle.loads(pickle.dumps(module)))
    assert_alike(module["main"], rx.copy_with_new_vars(module["main"]))
    assert_round_trips(random_module(seed, prefix="1 "))


def mutated(node):
    """The node with one thing changed, or None."""
    if isinstance(node, rx.tir.IntImm):
        return rx.tir.IntImm(node.dtype, node.value + 1)
    if isinstance(node, rx.ir.Op):
        return rx.ir.Op.get("relax.sign")
    if isinstance(node, rx.Constant):
        return rx.Constant(-np.asarray(node.data))
    if isinstance(node, rx.TupleGetItem):
        return node._replace(index=1 - node.index)
    if isinstance(node, rx.Call) and len(node.args) == 2 and node.args[0] is not node.args[1]:
        return node._replace(args=node.args[::-1])
    if isinstance(node, rx.BindingBlock):
        return node._replace(bindings=node.bindings[:-1])
    if isinstance(node, rx.Function):
        return node._replace(is_pure=not node.is_pure)
    return None


@pytest.mark.parametrize("seed", range(8))
def test_any_single_mutation_is_noticed(seed):
    function = random_module(seed, length=3)["main"]
    targets = [node for node in post_order(function) if isinstance(mutated(node), Node)]
    assert len(targets) > 5
    for target in targets:
        other = rewrite(function, lambda old, new, t=target: mutated(t) if old is t else new)
        assert not rx.structural_equal(function, other)
        assert rx.structural_hash(function) != rx.structural_hash(other)
        with pytest.raises(rx.MismatchError):
            rx.assert_structural_equal(other, function)


def test_dimensions_compare_by_value():
    def function(first, second):
        return parse("return y", f"x: R.Tensor(({first!r},)), y: R.Tensor(({second!r}, 'n', 'm'))")

    assert_alike(function("n * 2 + m", "n"), function("m + n + n", "2 * n - n"))
    assert_alike(function("min(n, m) + max(n, m)", "4"), function("n + m", "n - n + 4"))
    assert not rx.structural_equal(function("n * 2 + m", "n"), function("m * 2 + n", "n"))


def test_free_variables_correspond_only_on_request():
    a, b = rx.tir.Var("a", "int64"), rx.tir.Var("b", "int64")
    assert not rx.structural_equal(R.Tensor((a + 1, a)), R.Tensor((b + 1, b)))
    assert_alike(R.Tensor((a + 1, a)), R.Tensor((1 + b, b)), map_free_vars=True)
    assert not rx.structural_equal(R.Tensor((a, a)), R.Tensor((a, b)), map_free_vars=True)


def test_floats_compare_by_what_they_are():
    assert_alike(rx.const([float("nan")]), rx.const([-float("nan")]))
    assert not rx.structural_equal(rx.const(0.0), rx.const(-0.0))
    assert not rx.structural_equal(rx.ir.Attrs(a=1), rx.ir.Attrs(a=True))
    assert not rx.structural_equal(rx.ir.Attrs(a=0.0), rx.ir.Attrs(a=-0.0))


def test_the_path_leads_to_the_difference():
    left, right = rx.get_first_structural_mismatch(R.Tensor((2, 3)), R.Tensor((2, 4)))
    assert str(left) == str(right) == "<root>.dims[1].value"


def test_depth_and_sharing_cost_neither_stack_nor_time():
    def nest(depth):
        x = value = rx.Var("x", R.Tensor((2,), "float32"))
        for _ in range(depth):
            value = R.add(value, value)
        return rx.Function([x], value, R.Object)

    assert_alike(nest(3000), nest(3000))
    normal = rx.BlockBuilder().normalize(nest(3000))
    assert len(normal.body.blocks[0].bindings) == 3000


KERNELS = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 2, 6, 6), "float32"), w: R.Tensor((3, 2, 3, 3), "float32")):
        y = R.nn.softmax(R.nn.conv2d(x, w, padding=1))
        return R.astype(R.reshape(y, (-1, 36)), "int32")
"""


TIED = ("params", "iter_vars", "iter_values")  # Their lengths must agree with other fields.


def changed_fields(node):
    """Copies of a node, each with one field of plain data changed or one item dropped."""
    for name in node._fields:
        value = getattr(node, name)
        if isinstance(value, rx.DataType) and not isinstance(
            node, (rx.tir.Var, rx.tir.BinaryOpExpr)
        ):
            yield node._replace(**{name: rx.DataType("uint8")})
        elif type(value) in (int, float, str):
            yield node._replace(**{name: value * 2 + type(value)(3)})
        elif isinstance(value, tuple) and value and name not in TIED:
            yield node._replace(**{name: value[:-1]})
    if isinstance(node, rx.tir.For):
        yield node._replace(kind=rx.tir.ForKind.UNROLLED)
        yield node._replace(annotations=rx.ir.Attrs(note=1))
        yield node._replace(loop_var=rx.tir.Var("other", node.loop_var.dtype))


def test_any_single_mutation_of_a_kernel_is_noticed():
    lowered = rx.transform.LegalizeOps()(rx.script.from_source(KERNELS))
    twin, tried = rx.script.from_source(lowered.script()), 0
    assert_alike(lowered, twin)
    for name in ("conv2d", "softmax", "reshape", "cast"):
        nodes = [node for node in post_order(twin[name]) if not isinstance(node, rx.ir.Op)]
        for target, change in ((node, new) for node in nodes for new in changed_fields(node)):
            other = rewrite(twin[name], lambda old, new, t=target, c=change: c if old is t else new)
            assert not rx.structural_equal(lowered[name], other)
            assert not rx.structural_equal(other, lowered[name])
            tried += 1
    assert tried > 200


def test_a_size_that_one_side_binds_is_not_the_other_sides_free_one():
    n, k = rx.tir.Var("n", "int64"), rx.tir.Var("k", "int64")

    def of(size):
        x = rx.Var("x", rx.TensorStructInfo((size,), "float32"))
        return rx.Function([x], rx.ShapeExpr([n + 1]), rx.ShapeStructInfo(ndim=1))

    assert not rx.structural_equal(of(n), of(k)) and not rx.structural_equal(of(k), of(n))
