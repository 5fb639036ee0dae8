"""Default schedules under TVM's names, and users' own rules."""

import numpy as np
import pytest

import rx
from rx import te, topi


def kernels():
    x, w = te.placeholder((16, 32), name="x"), te.placeholder((32, 16), name="w")
    v, k = te.placeholder((32,), name="v"), te.reduce_axis((0, 32), "k")
    made = {
        "product": [x, w, te.compute((16, 16), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k))],
        "vector": [x, v, te.compute((16,), lambda i: te.sum(x[i, k] * v[k], axis=k))],
        "softmax": [x, topi.nn.softmax(x)],
        "transpose": [x, topi.transpose(x)],
        "exp": [x, topi.exp(x)],
    }
    named = {n: te.create_prim_func(t).with_attr("global_symbol", n) for n, t in made.items()}
    return rx.IRModule(named)


def marked(mod):
    return {name for name, func in mod.by_name.items() if func.attrs.get("tirx.is_scheduled")}


def results(kernel):
    rng = np.random.default_rng(0)
    arrays = [rng.random([*map(int, b.shape)], "float32") for b in kernel.buffer_map.values()]
    rx.run(kernel, *arrays)
    return arrays[-1]


@pytest.mark.parametrize(
    ("rule", "target", "taken"),
    [
        ("gpu.Matmul", "cuda", "product"),
        ("gpu.GEMV", "metal", "vector softmax"),
        ("gpu.RMSNorm", "opencl", "softmax"),
        ("gpu.Transpose", "cuda", "transpose"),
        ("gpu.Fallback", "cuda", "product vector softmax transpose exp"),
        ("gpu.Fallback", "llvm", ""),
        ("cpu.GEMV", "llvm", "vector softmax"),
        ("cpu.GEMV", "cuda", ""),
    ],
)
def test_a_rule_takes_and_marks_the_kernels_of_its_kind(tvm, rule, target, taken):
    family, name = rule.split(".")
    rule, before = getattr(getattr(tvm.dlight, family), name)(), kernels()
    with tvm.target.Target(target):
        after = tvm.dlight.ApplyDefaultSchedule(rule)(before)
    assert marked(after) == set(taken.split())
    for name in taken.split():
        assert ("threadIdx.x" in after[name].script()) == (family == "gpu")
        np.testing.assert_allclose(results(after[name]), results(before[name]), rtol=1e-5)


def test_the_first_rule_wins_and_a_later_pass_fills_the_gaps(tvm):
    dl = tvm.s_tir.dlight

    @dl.ScheduleRule.from_callable("Rows")
    def rows(func, target, tunable):
        sch = tvm.s_tir.Schedule(func)
        blocks = dl.try_inline(sch, dl.normalize_prim_func(sch))
        if [block.dom_kind() for block in blocks] != ["SR"]:
            return None
        sch.bind(blocks[0].get_loops()[0], "threadIdx.z")
        return [sch]

    with tvm.target.Target("cuda"):
        some = dl.ApplyDefaultSchedule(rows, dl.gpu.Reduction())(kernels())
        every = tvm.s_tir.transform.DefaultGPUSchedule()(some)
    assert marked(some) == {"vector", "softmax"} and marked(every) == set(every.by_name)
    assert "threadIdx.z" in every["vector"].script() and every["softmax"] is some["softmax"]


def test_a_kernel_may_name_its_target_and_else_needs_one(tvm):
    apply = tvm.dlight.ApplyDefaultSchedule(tvm.dlight.gpu.Fallback())
    with pytest.raises(rx.ArgumentError, match="needs a target"):
        apply(kernels())
    own = kernels()["exp"].with_attr("target", tvm.target.Target("cuda"))
    assert marked(apply(rx.IRModule({"exp": own}))) == {"exp"}
    with pytest.raises(rx.KindError, match="is no rule"):
        tvm.dlight.ApplyDefaultSchedule(tvm.dlight.gpu.Fallback)


def test_blocks_are_described_without_their_unit_axes(tvm):
    x, k = te.placeholder((1, 1, 8), name="x"), te.reduce_axis((0, 8), "k")
    total = te.compute((1, 1), lambda i, j: te.sum(x[i, j, k], axis=k), name="total")
    part = te.compute((1, 8), lambda i, j: x[i, 0, j] / total[i, 0], name="part")
    kernel = te.create_prim_func([x, te.compute((8,), lambda i: part[0, i] + 1, name="last")])
    sch = tvm.s_tir.Schedule(kernel)
    infos = tvm.dlight.normalize_prim_func(sch)
    described = [(info.name, info.dom_kind(), info.dom()) for info in infos]
    assert described == [("total", "SR", [1, 8]), ("part", "S", [8]), ("last", "S", [8])]
    left = tvm.dlight.try_inline_contiguous_spatial(sch, infos)
    assert [(info.name, info.is_reduction()) for info in left] == [("total", True), ("last", False)]
    np.testing.assert_allclose(results(sch.mod["main"]), results(kernel))
    sch.split(left[1].iters[0].loop_rv, [2, 4])
    assert tvm.dlight.normalize_prim_func(sch) is None
