"""What TVM's models, and their weights, get only under `rx.compat`."""

import importlib

import numpy as np
import pytest

import rx


def test_a_symbolic_size_is_not_known_to_be_one(tvm):
    class Model(rx.nn.Module):
        def forward(self, x):
            return x if x.shape[0] == 1 else -x

    spec = {"forward": {"x": rx.nn.spec.Tensor(["n"], "float32")}}
    assert "R.negative" in Model().export_tvm(spec)[0].script()
    rx.compat.uninstall()
    with pytest.raises(rx.KindError, match="no truth value"):
        Model().export_tvm(spec)


def test_a_tensor_cache_is_written_updated_and_loaded(tvm):
    dump = importlib.import_module("tvm.contrib.tvmjs").dump_tensor_cache
    folder = importlib.import_module("tvm.contrib.utils").tempdir()
    first = {"w_0": np.int8([[1, 2], [3, 4]]).T, "w_1": np.float32([9]), "w_2": np.float32([1.001])}
    dump(first, folder.path, shard_cap_mb=8 / 2**20)
    dump({"w_1": np.float32([0.1])}, folder.path, "raw", update_if_exists=True)
    rx.get_global_func("vm.builtin.tensor_cache.load")(str(folder.path), 1, 0)
    found = rx.get_global_func("vm.builtin.param_array_from_cache")("w", -1)
    rx.get_global_func("vm.builtin.tensor_cache.clear")()
    assert [x.numpy().tolist() for x in found] == [[[1, 3], [2, 4]], [np.float32(0.1)], [1]]
