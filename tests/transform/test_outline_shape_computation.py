import numpy as np
from support import corpus

import rx
from rx.runtime._interpreter import Interpreter
from rx.script import I, R, T
from rx.transform import AnnotateShapes, OutlineShapeComputation, outline_shape_computation

Cube = R.Tensor(("?", 4, "?"), "float32")
Slab = R.Tensor((2, 4, "?"), "float32")
Rows = R.Tensor(("?", 4), "float32")
Stack = R.Tensor(("?", 4, 5), "float32")
Found = R.Tensor((2, "?"), "int64")
Vector = R.Tensor(("?",), "float32")
Shaped = R.Tuple(Vector, R.Shape(ndim=1))


def check(before, expected, *records):
    after, mapping = outline_shape_computation(before)
    rx.assert_structural_equal(after, expected)
    rx.assert_structural_equal(OutlineShapeComputation()(before), expected)
    rx.assert_structural_equal(rx.script.from_source(after.script()), after)
    assert rx.analysis.well_formed(after)
    assert str(mapping).splitlines() == [f"shape of {record}" for record in records]
    return after, mapping


def zeros(*shape):
    return np.zeros(shape, "float32")


def test_a_direct_shape_and_a_computed_one():
    @I.ir_module
    class Before:
        @R.function
        def main(x: Cube, y: Slab):
            s = R.shape_of(x)
            depth = R.get_extent(s, 2)
            a = R.abs(x)
            b = R.concat([R.value_of(R.with_shape(a, s)), y])
            rows = R.get_extent(s, 0) + 2
            return R.value_of(R.with_shape(b, R.from_extents(rows, 4, depth)))

    @I.ir_module
    class Expected:
        @R.function
        def main(x: Cube, y: Slab):
            return R.concat([R.abs(x), y])

        @R.function(private=True)
        def shape_cal_0(x: Cube):
            return R.shape_of(x)

        @R.function(private=True)
        def shape_cal_1(x: Cube):
            s = R.shape_of(x)
            depth = R.get_extent(s, 2)
            return R.from_extents(R.get_extent(s, 0) + 2, 4, depth)

    after, mapping = check(Before, Expected, "a: shape_cal_0(x)", "b: shape_cal_1(x)")
    record = mapping[after["main"].body.body]
    assert record.inputs == [after["main"].params[0]]
    assert rx.run(after[record.func], zeros(3, 4, 7)) == (5, 4, 7)


def test_two_values_share_a_function():
    @I.ir_module
    class Before:
        @R.function
        def main(x: Cube, y: Slab):
            s = R.shape_of(x)
            depth = R.get_extent(s, 2)
            a = R.concat([x, y])
            joined = R.from_extents(R.get_extent(s, 0) + 2, 4, depth)
            b = R.abs(R.value_of(R.with_shape(a, joined)))
            return R.value_of(R.with_shape(b, joined))

    @I.ir_module
    class Expected:
        @R.function
        def main(x: Cube, y: Slab):
            return R.abs(R.concat([x, y]))

        @R.function(private=True)
        def shape_cal_0(x: Cube):
            s = R.shape_of(x)
            depth = R.get_extent(s, 2)
            return R.from_extents(R.get_extent(s, 0) + 2, 4, depth)

    check(Before, Expected, "a: shape_cal_0(x)", "b: shape_cal_0(x)")


def test_a_source_inside_the_function_becomes_the_argument():
    @I.ir_module
    class Before:
        @R.function
        def main(x: Rows):
            found = R.nonzero(x)
            s = R.shape_of(found)
            a = R.abs(R.value_of(R.with_shape(found, s)))
            b = R.negative(R.value_of(R.with_shape(a, s)))
            return R.value_of(R.with_shape(b, s))

    @I.ir_module
    class Expected:
        @R.function
        def main(x: Rows):
            return R.negative(R.abs(R.nonzero(x)))

        @R.function(private=True)
        def shape_cal_0(found: Found):
            return R.shape_of(found)

    check(Before, Expected, *(f"{name}: shape_cal_0(found)" for name in ("found", "a", "b")))


def test_a_shape_parameter_is_returned_as_it_is():
    @I.ir_module
    class Before:
        @R.function
        def main(x: Rows, s: R.Shape(ndim=2)):
            found = R.nonzero(x)
            return R.value_of(R.with_shape(found, s))

    @I.ir_module
    class Expected:
        @R.function
        def main(x: Rows, s: R.Shape(ndim=2)):
            return R.nonzero(x)

        @R.function(private=True)
        def shape_cal_0(s: R.Shape(ndim=2)):
            return s

    check(Before, Expected, "found: shape_cal_0(s)")


def test_what_the_program_needs_stays_and_constants_are_copied():
    @I.ir_module
    class Before:
        @R.function
        def main(x: Stack, y: Stack, z: Stack):
            first = R.prim_value(0)
            sx, sy, sz = R.shape_of(x), R.shape_of(y), R.shape_of(z)
            joined = R.concat([x, y, z])
            some = R.get_extent(sx, first) + R.get_extent(sy, first)
            rest = R.get_extent(sz, first)
            s = R.from_extents(some + rest, 4, 5)
            return R.value_of(R.with_shape(joined, s)), some

    @I.ir_module
    class Expected:
        @R.function
        def main(x: Stack, y: Stack, z: Stack):
            first = R.prim_value(0)
            sx, sy = R.shape_of(x), R.shape_of(y)
            joined = R.concat([x, y, z])
            return joined, R.get_extent(sx, first) + R.get_extent(sy, first)

        @R.function(private=True)
        def shape_cal_0(z: Stack, some: R.Prim("int64")):
            first = R.prim_value(0)
            return R.from_extents(some + R.get_extent(R.shape_of(z), first), 4, 5)

    after, _ = check(Before, Expected, "joined: shape_cal_0(z, some)")
    assert rx.run(after["shape_cal_0"], zeros(3, 4, 5), 8) == (11, 4, 5)


def test_computation_that_two_shapes_reuse_goes_to_both():
    @I.ir_module
    class Before:
        @R.function
        def main(x: Rows, y: Rows):
            sx, sy = R.shape_of(x), R.shape_of(y)
            a, b = R.concat([x, y]), R.concat([x, y])
            n = R.get_extent(sx, 0)
            both = n + R.get_extent(sy, 0)
            short = R.from_extents(both, 4)
            a1, b1 = R.value_of(R.with_shape(a, short)), R.value_of(R.with_shape(b, short))
            c, d = R.concat([x, a]), R.concat([x, b])
            long = R.from_extents(both + n, 4)
            return a1, b1, R.value_of(R.with_shape(c, long)), R.value_of(R.with_shape(d, long))

    @I.ir_module
    class Expected:
        @R.function
        def main(x: Rows, y: Rows):
            a, b = R.concat([x, y]), R.concat([x, y])
            return a, b, R.concat([x, a]), R.concat([x, b])

        @R.function(private=True)
        def shape_cal_0(x: Rows, y: Rows):
            sx, sy = R.shape_of(x), R.shape_of(y)
            return R.from_extents(R.get_extent(sx, 0) + R.get_extent(sy, 0), 4)

        @R.function(private=True)
        def shape_cal_1(x: Rows, y: Rows):
            sx, sy = R.shape_of(x), R.shape_of(y)
            n = R.get_extent(sx, 0)
            return R.from_extents(n + R.get_extent(sy, 0) + n, 4)

    records = (f"{name}: shape_cal_{index // 2}(x, y)" for index, name in enumerate("abcd"))
    check(Before, Expected, *records)


def test_a_pair_is_not_paired_again():
    @I.ir_module
    class Before:
        @R.function
        def main(p: Shaped, q: Shaped):
            return R.value_of(R.with_shape(q, R.shape_of(p)))

    @I.ir_module
    class Expected:
        @R.function
        def main(p: Shaped, q: Shaped):
            return R.value_of(q)

        @R.function(private=True)
        def shape_cal_0(p: Shaped):
            return R.shape_of(p)

    check(Before, Expected, "q: shape_cal_0(p)")


def test_symbolic_sizes_come_from_what_defines_them():
    @I.ir_module
    class Before:
        @R.function
        def main(w: Rows, x: R.Tensor(("n",), "float32"), y: R.Tensor(("m",), "float32")):
            n, m = T.int64(), T.int64()
            with R.dataflow():
                a = R.concat([x, y])
                out = R.value_of(R.with_shape(a, (m + n,)))
                R.output(out)
            return out

    @I.ir_module
    class Expected:
        @R.function
        def main(w: Rows, x: R.Tensor(("n",), "float32"), y: R.Tensor(("m",), "float32")):
            with R.dataflow():
                a = R.concat([x, y])
                R.output(a)
            return a

        @R.function(private=True)
        def shape_cal_0(y: R.Tensor(("m",), "float32"), x: R.Tensor(("n",), "float32")):
            n, m = T.int64(), T.int64()
            return R.shape([m + n])

    check(Before, Expected, "a: shape_cal_0(y, x)")


def test_a_pair_that_is_returned_stays_and_names_do_not_clash():
    @I.ir_module
    class Before:
        @R.function
        def shape_cal_0(x: Rows):
            s = R.shape_of(x)
            return R.with_shape(x, s)

    after, mapping = outline_shape_computation(Before)
    rx.assert_structural_equal(after["shape_cal_0"], Before["shape_cal_0"])
    assert str(mapping) == "shape of x: shape_cal_1(s)"


def test_effects_stay_and_branches_are_outlined():
    @I.ir_module
    class Before:
        @R.function(pure=False)
        def main(c: R.Tensor((), "bool"), x: Rows):
            s = R.call_packed("measure", x, sinfo_args=R.Shape(ndim=2))
            if c:
                a = R.abs(x)
                y = R.value_of(R.with_shape(a, R.mul_shape(s, R.const_shape([1, 1]))))
            else:
                y = R.exp(x)
            return y

    @I.ir_module
    class Expected:
        @R.function(pure=False)
        def main(c: R.Tensor((), "bool"), x: Rows):
            s = R.call_packed("measure", x, sinfo_args=R.Shape(ndim=2))
            if c:  # noqa: SIM108
                y = R.abs(x)
            else:
                y = R.exp(x)
            return y

        @R.function(private=True)
        def shape_cal_0(s: R.Shape(ndim=2)):
            return R.mul_shape(s, R.const_shape([1, 1]))

    check(Before, Expected, "a: shape_cal_0(s)")


def observe(mod, args):
    values = dict(zip((p.vid for p in mod["main"].params), args, strict=True))

    class Noting(Interpreter):
        def bind(self, binding, value):
            values[binding.var.vid] = value
            return value

    return Noting(mod).run(*args), values


def assert_outlined_shapes_arise(mod, argument_lists):
    annotated = AnnotateShapes()(mod)
    rx.assert_structural_equal(AnnotateShapes()(annotated), annotated)
    after, mapping = outline_shape_computation(annotated)
    assert rx.analysis.well_formed(annotated) and rx.analysis.well_formed(after)
    rx.assert_structural_equal(after["main"], mod["main"])
    for args in argument_lists:
        result, values = observe(after, args)
        np.testing.assert_equal(result, rx.run(annotated, *args))
        for var, record in mapping.items():
            if var.vid in values:
                inputs = [values[given.vid] for given in record.inputs]
                assert rx.run(after[record.func], *inputs) == values[var.vid].shape
    return mapping


def test_annotation_follows_the_rules_through_unknown_sizes():
    @I.ir_module
    class Module:
        @R.function
        def main(
            x: Rows, pair: R.Tuple(Rows, Rows), k: R.Prim("int64"), flag: R.Tensor((), "bool")
        ):
            with R.dataflow():
                joined = R.concat([x, pair[1]])
                thinned = joined[1::2]
                head = x[:k]
                found = R.nonzero(thinned)
                doubled = R.tile(found, [1, 2])
                fixed = R.sum(x, axis=0)
                R.output(doubled, fixed, head)
            flat = R.flatten(doubled)
            if flag:  # noqa: SIM108
                chosen = R.concat([flat, flat])
            else:
                chosen = R.squeeze(flat)
            return R.abs(chosen), fixed, head

    ones = np.ones((9, 4), "float32")
    sizes = [(0, 0, 0), (1, 0, -1), (3, 6, 2), (9, 2, -4)]
    argument_lists = [(ones[:n], (ones, ones[:m]), k, np.array(k > 0)) for n, m, k in sizes]
    mapping = assert_outlined_shapes_arise(Module, argument_lists)
    inputs = {var.name_hint: [v.name_hint for v in r.inputs] for var, r in mapping.items()}
    assert inputs["thinned"] == ["x", "pair"]
    assert inputs["doubled"] == ["found"]
    assert "fixed" not in inputs


def test_a_real_model():
    name = "encoder"
    mod = rx.script.from_source(corpus.source(name))
    arguments, params = corpus.arguments(name), mod["main"].params
    is_dynamic = [not isinstance(p.struct_info.dims[0], rx.tir.IntImm) for p in params]

    def at_size(shape):
        return [np.resize(a, shape) if d else a for a, d in zip(arguments, is_dynamic, strict=True)]

    sizes = [(1, 1), (2, 5), (3, 2)]
    mapping = assert_outlined_shapes_arise(mod, map(at_size, sizes))
    assert len({record.func for record in mapping.values()}) < 30 < len(mapping)
    shapes = [a.shape for a in at_size((2, 5))]
    outputs = rx.run(mod, *at_size((2, 5)))
    assert rx.analysis.shape_function(mod["main"])(*shapes) == tuple(o.shape for o in outputs)
