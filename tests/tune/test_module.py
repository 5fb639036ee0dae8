"""Whole models, under rx's names and under TVM's."""

import importlib
import math
from functools import partial

import numpy as np
import pytest
from support.tuning import check_product, product

import rx
from rx.script import I, R
from rx.tune import Records, tasks_of, tune_module


def model(rows):
    @I.ir_module
    class Model:
        @R.function
        def main(x: R.Tensor((rows, 32), "float32"), w: R.Tensor((32, 32), "float32")):
            with R.dataflow():
                y = R.nn.softmax(R.nn.relu(R.matmul(R.nn.relu(R.matmul(x, w)), w)))
                R.output(y)
            return y

    return Model


def check(lib, rows):
    x, w = (np.random.default_rng(0).normal(size=(n, 32)).astype("float32") / 4 for n in (rows, 32))
    powers = np.exp(np.maximum(np.maximum(x @ w, 0) @ w, 0))
    result = rx.VirtualMachine(lib, rx.cpu())["main"](x, w).numpy()
    np.testing.assert_allclose(result, powers / powers.sum(1, keepdims=True), rtol=1e-4)


def tuned_in(mod):
    return sorted(name for name, f in mod.by_name.items() if f.attrs.get("tuned"))


def test_tasks_have_their_sizes_and_counts():
    mod = rx.build(model("n")).ir_module
    found = [(task.name, task.sizes, task.calls) for task in tasks_of(mod, {"n": 9})]
    assert found == [("fused_matmul_relu", {"n": 9}, 2), ("softmax", {"n": 9}, 1)]
    for sizes, message in (({}, "depends on n"), ({"m": 1}, "no size"), ({"n": -1}, "count")):
        with pytest.raises(rx.Error, match=message):
            tasks_of(mod, sizes)


@pytest.mark.parametrize(("softmax", "expected"), [(0.01, [6, 0]), (4, [2, 4])])
def test_trials_go_where_the_time_goes(pretender, softmax, expected):
    mod = model("n")
    pretender.cost = lambda kernel: softmax if len(kernel.params) == 2 else 1
    options = {"sizes": {"n": 9}, "records": Records(), "progress": False, "seed": 0}
    records = tune_module(mod, math.inf, trials=6, **options)
    tasks = tasks_of(rx.build(mod).ir_module, {"n": 9})
    assert [sum(r.has_steps for r in records.of(task.kernel)) for task in tasks] == expected
    lib = rx.build(mod, tuning=records)
    assert tuned_in(lib.ir_module) == [t.name for t, n in zip(tasks, expected, strict=True) if n]
    check(lib, 13)


@pytest.fixture
def tvm():
    rx.compat.install()
    yield importlib.import_module("tvm")
    rx.compat.uninstall()


def test_tvms_pipeline_tunes_into_its_folder_and_applies_it_later(tvm, pretender, tmp_path):
    def pipeline(trials):
        options = {"target": "llvm", "total_trials": trials, "work_dir": str(tmp_path)}
        return tvm.relax.get_pipeline("static_shape_tuning", **options)(model(8))

    assert tuned_in(pipeline(0)) == []
    tuned = pipeline(2)
    assert "fused_matmul_relu" in tuned_in(tuned)
    rx.assert_structural_equal(pipeline(0), tuned)
    lib = tvm.compile(tuned, "llvm")
    assert tuned_in(lib.ir_module) == tuned_in(tuned)
    check(lib, 8)


def test_tvms_passes_and_relax_integration(tvm, pretender, tmp_path):
    ms, passes = tvm.s_tir.meta_schedule, tvm.relax.transform
    mod = tvm.relax.get_pipeline("zero")(model(8))
    tasks = ms.relax_integration.extract_tasks(mod, "llvm")
    assert [(t.task_name, t.weight) for t in tasks] == [("fused_matmul_relu", 2), ("softmax", 1)]
    database = ms.relax_integration.tune_relax(mod, {}, "llvm", str(tmp_path), 1, None, ["soft"])
    assert len(database) == len(ms.database.JSONDatabase(work_dir=str(tmp_path))) == 1
    with pytest.warns(RuntimeWarning, match="fused_matmul_relu"):
        lib = ms.relax_integration.compile_relax(database, mod, "llvm", {}, enable_warning=True)
    assert tuned_in(lib.ir_module) == ["softmax"]
    with pytest.raises(rx.Error, match="no current target"):
        passes.MetaScheduleTuneTIR(str(tmp_path), 1)(mod)
    with tvm.target.Target("llvm"), database:
        passes.MetaScheduleTuneTIR(str(tmp_path), 1)(mod)
        assert len(tuned_in(passes.MetaScheduleApplyDatabase()(mod))) == 2


def test_tvms_search_takes_a_gpus_tag(tvm, pretender, tmp_path):
    ms, tag = tvm.meta_schedule, "nvidia/tesla-p100"
    mod, pretender.builds = rx.IRModule({"main": product()}), True
    database = ms.tune_tir(mod, tag, str(tmp_path), 1, num_trials_per_iter=64, task_name="main")
    sch = ms.tir_integration.compile_tir(database, mod, tag)
    assert "threadIdx.x" in sch.mod.script() and not ms.compile_tir(database, mod, "llvm")
    check_product(partial(rx.run, sch.mod["main"]))
