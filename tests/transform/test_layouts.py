"""ConvertLayout, AlterOpImpl, OptimizeLayoutTransform and ToMixedPrecision."""

import os
from math import inf

import numpy as np
import pytest
from support import corpus
from support.operator_layouts import (
    ABS,
    ALTER,
    FUZZED,
    LAYOUTS,
    READERS,
    after_convolution,
    converting,
    program,
    round_trips,
    with_named_kernels,
)
from support.scripts import assert_round_trips, bindings

import rx
from rx import transform
from rx.op import Trait, make_call, operator
from rx.script import from_source

NHWC, _, PACKED, _ = map(converting, LAYOUTS)


def calls(module):
    values = (binding.value for binding in bindings(module["main"]))
    return [value.op.name.rpartition(".")[2] for value in values if isinstance(value, rx.Call)]


def leaves(value):
    return [x for field in value for x in leaves(field)] if isinstance(value, tuple) else [value]


def assert_kept(before, after, tolerance=1e-4):
    rx.analysis.well_formed(after)
    draw = np.random.default_rng(0).standard_normal
    shapes = ([getattr(d, "value", 6) for d in p.struct_info.dims] for p in before["main"].params)
    args = [draw(shape).astype("float32") for shape in shapes]
    results = (leaves(rx.run(module, *map(np.copy, args))) for module in (after, before))
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("reader", READERS, ids=lambda reader: reader.strip()[:30])
def test_every_reader_gets_the_right_elements(reader):
    module = after_convolution(reader)
    for layouts in LAYOUTS:
        after = converting(layouts)(module)
        assert f'data_layout="{layouts[0]}"' in after.script()
        assert_kept(module, after)
    assert_round_trips(after)


@pytest.mark.parametrize("step", [NHWC, PACKED, transform.ToMixedPrecision()], ids=str)
def test_a_real_model_keeps_its_outputs(step):
    module, args = from_source(corpus.source("resnet")), corpus.arguments("resnet")
    after = step(module)
    assert not rx.structural_equal(after, module)
    (actual, *_), (expected, *_) = leaves(rx.run(after, *args)), leaves(rx.run(module, *args))
    np.testing.assert_allclose(actual, expected, atol=0.01 * abs(expected).max())


def test_packed_layouts_are_lowered():
    module = after_convolution("R.nn.max_pool2d(R.nn.relu(c) + x, 2)")
    lowered = transform.LegalizeOps()(PACKED(module))
    assert set(calls(lowered)) == {"call_tir"}
    assert_kept(module, lowered)


@pytest.mark.parametrize(("channels", "is_packed"), [("2 * n", True), ("n", False), (3, False)])
def test_only_full_blocks_are_packed(channels, is_packed):
    shapes = {"s": ("n",), "x": (1, channels, 2, 2), "w": (2, channels, 1, 1)}
    module = program("out = R.nn.conv2d(x, w)", **shapes)
    assert ("NCHW2c" in PACKED(module).script()) == is_packed


@operator("layouts.cube", scalar=lambda x: x * x * x)
def cube(x):
    return make_call(cube, x)


def centring(name, traits):
    @operator(name, decompose=lambda x, axis: x - rx.op.mean(x, axis, True), traits=traits)
    def centre(x, axis):
        return make_call(centre, x, axis=axis)


centring("layouts.centre", Trait.NAMES_AXES)
centring("layouts.unmarked", Trait.NONE)


def test_users_operators_follow_by_their_definitions():
    module = after_convolution(
        'R.call_op("layouts.unmarked", R.call_op("layouts.centre", R.call_op("layouts.cube", c),'
        " axis=1), axis=2)"
    )
    assert calls(NHWC(module))[2:] == ["conv2d", "cube", "centre", "permute_dims", "unmarked"]
    assert_kept(module, NHWC(module))
    assert calls(transform.ToMixedPrecision("float16")(module))[2:5] == ["conv2d", "cube", "astype"]


@pytest.mark.parametrize("step", [NHWC, PACKED, transform.ToMixedPrecision()], ids=str)
@pytest.mark.parametrize("written", ["c", "x"])
def test_a_write_in_place_is_seen(step, written):
    rx.register_func("layouts.clear", lambda x: (np.asarray(x).fill(1), x)[1], override=True)
    module = program(
        "c = R.nn.conv2d(x, w)",
        f'd = R.call_inplace_packed("layouts.clear", {written}, inplace_indices=0, '
        'sinfo_args=R.Tensor((1, 2, 3, 3), "float32"))',
        "out = R.nn.conv2d(x, w) + c + d",
        x=(1, 2, 3, 3),
        w=(2, 2, 1, 1),
    )
    assert_kept(module, step(module), 0.01)


@pytest.mark.parametrize(
    ("layouts", "message"),
    [
        ({"relax.nn.conv2D": ["NHWC", "OHWI"]}, "no operator is named"),
        ({"relax.add": ["NHWC"]}, "has no layout"),
        ({"relax.nn.conv2d": "NHWC"}, "list of strings"),
        ({"relax.nn.conv2d": ["NHWC"]}, "do not match"),
        ({"relax.nn.conv2d": ["NHWC", "NHWC"]}, "does not arrange the axes 'OIHW'"),
    ],
)
def test_wrong_layouts_are_refused(layouts, message):
    with pytest.raises(rx.Error, match=message):
        transform.ConvertLayout(layouts)(after_convolution("c"))


def test_a_packed_layout_is_kept_or_refused():
    packed = PACKED(after_convolution("c"))
    rx.assert_structural_equal(PACKED(packed), packed)
    with pytest.raises(rx.UnsupportedError, match="packed layout NCHW2c"):
        NHWC(packed)


@pytest.mark.parametrize("length", [8, 6, "n"])
def test_kernels_are_replaced_and_then_hand_on_their_layout(length):
    module = with_named_kernels(program("out = R.abs(R.abs(x))", x=(length,)))
    altered = ALTER(module)
    optimized = transform.OptimizeLayoutTransform()(altered)
    cropping = ["call_tir"] * (length != 8)
    assert calls(altered) == ["layout_transform", "call_tir", "layout_transform", *cropping] * 2
    assert calls(optimized) == [
        "layout_transform",
        *["call_tir"] * 2,
        *calls(altered)[2:][:1],
        *cropping,
    ]
    for after in (altered, optimized):
        assert_kept(module, after)
        assert_round_trips(after)


@pytest.mark.parametrize(
    ("maps", "message"),
    [
        ({"relax.abs": [lambda i: (i // 4, i % 4)]}, "has 2 tensors"),
        ({"relax.exp": []}, "no kernel"),
        ({"relax.abs": [lambda i: (i % 8 // 4, i % 4)] * 2}, "in one place"),
    ],
)
def test_wrong_index_maps_are_refused(maps, message):
    module = with_named_kernels(program("out = R.abs(x)", x=(16,)))
    with pytest.raises(rx.Error, match=message):
        transform.AlterOpImpl({"relax.abs": ABS}, maps)(module)


def test_only_a_true_round_trip_is_removed():
    modules = round_trips()
    optimized = list(map(transform.OptimizeLayoutTransform(), modules))
    assert [len(calls(module)) for module in optimized] == [1, 3, 3, 3, 3, 3]
    assert_kept(modules[0], optimized[0])


def test_padding_that_another_reader_sees_is_written_again():
    lines = "y = R.abs(x)", "out = R.layout_transform(y, lambda i: (i // 4, i % 4))"
    altered = ALTER(with_named_kernels(program(*lines, x=(6,))))
    rx.assert_structural_equal(transform.OptimizeLayoutTransform()(altered), altered)


@pytest.mark.parametrize(
    "result",
    [
        "(x @ x) * 0 + 1e-9",
        "(x @ x) * 1e-6 * 1e6",
        "x @ R.const([1e6, 0, 0, 0], 'float32')",
        "R.astype(R.astype(x * 999, 'int32') @ R.astype(x * 999, 'int32'), 'float32')",
    ],
)
def test_what_float16_cannot_hold_stays_wide(result):
    module = program(f"out = {result}", x=(4, 4))
    x = np.abs(np.random.default_rng(0).standard_normal((4, 4))).astype("float32")
    after = transform.ToMixedPrecision()(module)
    np.testing.assert_allclose(rx.run(after, x), rx.run(module, x), rtol=5e-3)


def test_parameters_become_float16():
    module = program("out = x @ w + R.sum(w), w", x=(2, 2), w=(2, 2))
    after = transform.ToMixedPrecision(fp16_input_names=["w"])(module)
    total, w = rx.run(after, np.eye(2, dtype="float32"), np.float16([[1, 2], [3, 4]]))
    np.testing.assert_array_equal(total, np.float32([[11, 12], [13, 14]]), strict=True)
    assert w.dtype == "float32"
    with pytest.raises(rx.Error, match="no function has a parameter `W`"):
        transform.ToMixedPrecision(fp16_input_names=["W"])(module)
    with pytest.raises(rx.Error, match="out_dtype"):
        transform.ToMixedPrecision("int8")


@pytest.mark.parametrize("name", FUZZED)
def test_generated_programs_keep_their_results(name):
    step, examples = FUZZED[name]
    given = examples()[:3]
    programs = 8 * int(os.environ.get("RX_FUZZ", "1"))
    assert rx.testing.fuzz(step, inf, programs=programs, examples=given, trials=2).checked
