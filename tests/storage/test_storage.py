import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support.scripts import bindings, parse

import rx
from rx import tir
from rx.testing import random_module

WEIGHT = np.arange(32, dtype="float32").reshape(4, 8)
X = np.ones((3, 4), "float32")


def dense(weight=WEIGHT):
    function = parse("return R.matmul(x, w) + R.matmul(x, w)", w=rx.const(weight))
    return rx.IRModule({"main": function.with_attr("global_symbol", "main")})


@pytest.fixture
def path(tmp_path):
    rx.save(dense(), tmp_path / "model.rx")
    return tmp_path / "model.rx"


def test_the_first_format_still_opens():
    module = rx.load(Path(__file__).with_name("version1.rx"))
    result, halves = rx.run(module, X)
    np.testing.assert_array_equal(result, 2 * (X @ WEIGHT))
    assert halves.dtype == ml_dtypes.bfloat16
    np.testing.assert_array_equal(halves.astype("float32"), np.arange(20) / 2)


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize(
    ("dtype", "bits"),
    [("float32", 0x7FC00001), ("float32", 0x7F800001), ("float16", 0xFE00), ("bfloat16", 0x7FFF)],
)
def test_a_small_constant_keeps_the_bits_of_a_nan(tmp_path, dtype, bits, shape):
    data = np.full(shape, bits, f"uint{dtype[-2:]}").view(dtype)
    rx.save(parse("return c", c=rx.const(data)), tmp_path / "nan.rx")
    assert rx.run(rx.load(tmp_path / "nan.rx"), X).tobytes() == data.tobytes()


def test_the_file_is_plain_safetensors_and_the_same_each_time(path):
    tensors = load_file(path)
    assert sorted(tensors) == ["script", "tensor_0"]
    np.testing.assert_array_equal(tensors["tensor_0"], WEIGHT)
    assert b'R.const(stored("tensor_0"))' in tensors["script"].tobytes()
    first = path.read_bytes()
    rx.save(rx.load(path), path)
    assert path.read_bytes() == first


@pytest.mark.parametrize(
    "dtype", "bool int8 uint64 float16 float64 bfloat16 float8_e4m3fn float8_e5m2".split()
)
def test_every_dtype_and_layout_comes_back(dtype, path):
    array = (np.arange(60).reshape(5, 12) % 7).astype(rx.DataType(dtype).numpy)
    views = [array, array.T, array[::-1, ::2], np.broadcast_to(array[0], (3, 12)), array[:0]]
    function = parse("return all", all=rx.Tuple([rx.Constant(view) for view in views]))
    function = function.with_attr("params", [rx.runtime.tensor(array)]).with_attr("note", "naïve")
    rx.save(function, path)
    rx.assert_structural_equal(rx.load(path), function)


@pytest.mark.parametrize("seed", range(3))
def test_lowered_modules_come_back(seed, path):
    module = rx.get_pipeline("zero")(random_module(seed))
    rx.save(module, path)
    rx.assert_structural_equal(rx.load(path), module)


def test_a_weight_is_read_and_checked_at_its_first_use(path):
    path.write_bytes(path.read_bytes().replace(WEIGHT.tobytes(), (-WEIGHT).tobytes()))
    module = rx.transform.LegalizeOps()(rx.load(path))
    assert "shape=(4, 8)" in module.script(abbreviate=True)
    assert bindings(module["main"])
    with pytest.raises(rx.ArgumentError, match="model.rx is damaged.*tensor_0"):
        rx.run(module, X)


def test_a_file_that_is_cut_short_after_loading(path):
    module = rx.load(path)
    path.write_bytes(b"")
    with pytest.raises(rx.ArgumentError, match="model.rx is damaged.*tensor_0"):
        rx.run(module, X)


@pytest.mark.skipif(os.name != "posix", reason="an open file cannot be replaced")
def test_a_loaded_module_outlives_its_file(path):
    path.chmod(0o640)
    old = rx.load(path)
    rx.save(dense(-WEIGHT), path)
    np.testing.assert_array_equal(rx.run(old, X), -rx.run(rx.load(path), X))
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def fail(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="no space"):
        rx.save(dense(-WEIGHT), path)
    assert list(path.parent.iterdir()) == [path]
    rx.assert_structural_equal(rx.load(path), dense())


def not_normalised():
    x = rx.Var("x", rx.TensorStructInfo([4, 8], "float32"))
    return rx.Function([x], rx.op.exp(x + rx.const(WEIGHT)), x.struct_info)


def without_a_root_block():
    buffer, i = tir.decl_buffer((4,), "int32"), tir.Var("i", "int32")
    block = tir.SBlock([], [], [], "b", tir.BufferStore(buffer, i, [i]))
    return tir.PrimFunc([buffer], tir.For(i, 0, 4, 0, tir.SBlockRealize([], True, block)))


def too_deep_for_python():
    branch = x = rx.Var("x", rx.PrimStructInfo("bool"))
    for _ in range(120):
        branch = rx.If(x, x, branch)
    return rx.BlockBuilder().normalize(rx.Function([x], branch, x.struct_info))


@pytest.mark.parametrize(
    "make", [not_normalised, without_a_root_block, too_deep_for_python, lambda: rx.ExternFunc("f")]
)
def test_what_no_script_gives_comes_back_too(make, path):
    rx.save(function := make(), path)
    rx.assert_structural_equal(rx.load(path), function)


def test_the_nodes_share_the_weights_with_the_script(path):
    rx.save(not_normalised(), path)
    tensors = load_file(path)
    assert sorted(tensors) == ["nodes", "script", "tensor_0"]
    assert b'{"stored":"tensor_0"}' in tensors["nodes"].tobytes()
    path.write_bytes(path.read_bytes().replace(b"relax.exp", b"relax.abs"))
    with pytest.raises(rx.ArgumentError, match="damaged.*nodes"):
        rx.load(path)


def test_weights_of_one_shape_are_not_compared_with_each_other(path, monkeypatch):
    comparisons, same_as = [], rx.runtime.Tensor.same_as
    monkeypatch.setattr(
        rx.runtime.Tensor, "same_as", lambda a, b: comparisons.append(a) or same_as(a, b)
    )
    weights = [WEIGHT + index for index in range(200)]
    rx.save(parse("return all", all=rx.Tuple([*map(rx.Constant, weights * 2)])), path)
    assert len(load_file(path)) == 1 + 200
    assert len(comparisons) <= 2 * 400


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:40],
        lambda data: data[:-1],
        lambda data: data + b"more",
        lambda data: data.replace(b"R.add", b"R.abs"),
        lambda data: data.replace(b"crc32", b"crc64"),
        lambda data: data.replace(b"float32\\", b"flaot32\\"),
    ],
)
def test_damage_gives_one_line(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(rx.ArgumentError, match="^[^\n]*model.rx is damaged[^\n]*$"):
        rx.load(path)


def test_newer_and_foreign_files(path):
    tensors = load_file(path)
    with safe_open(path, "numpy") as file:
        manifest = json.loads(file.metadata()["rx"])
    other = path.with_name("other.rx")
    save_file(tensors, other, {"rx": json.dumps(manifest | {"version": 2})})
    with pytest.raises(rx.UnsupportedError, match="version 2.*up to version 1"):
        rx.load(other)
    save_file(tensors, other)
    with pytest.raises(rx.ArgumentError, match="no module"):
        rx.load(other)
    with pytest.raises(FileNotFoundError, match="absent.rx"):
        rx.load(path.with_name("absent.rx"))
    with pytest.raises(FileNotFoundError, match="absent"):
        rx.save(dense(), path.parent / "absent" / "model.rx")
    with pytest.raises(TypeError, match="takes a module"):
        rx.save(path, dense())


def test_a_kernel_from_a_schedule_is_still_one(tmp_path):
    x = rx.te.placeholder((2, 3))
    plain = rx.te.create_prim_func([x, rx.te.compute((2, 3), x, "copy")]).without_attr(
        "global_symbol"
    )
    sch = rx.tir.Schedule(plain)
    sch.reorder(*reversed(sch.get_loops(sch.get_sblock("copy"))))
    rx.save(sch.mod["main"], tmp_path / "kernel")
    rx.save(rx.IRModule({"main": sch.mod["main"], "plain": plain}), tmp_path / "module")
    module = rx.load(tmp_path / "module")
    assert rx.load(tmp_path / "kernel").is_scheduled and module["main"].is_scheduled
    assert not module["plain"].is_scheduled
