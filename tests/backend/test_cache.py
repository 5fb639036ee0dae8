"""Machine code on disk."""

import os
import subprocess
import sys

import numpy as np
import pytest

import rx
from rx import te
from rx.backend import _cache, _native

pytest.importorskip("llvmlite")


def adding(amount):
    x = te.placeholder((5,), name="x")
    return te.create_prim_func([x, te.compute((5,), lambda i: x[i] + amount)])


def result(amount):
    _native._loaded.clear()
    rx.build(adding(amount))(np.zeros(5, "float32"), out := np.empty(5, "float32"))
    return set(out.tolist())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RX_CACHE_DIR", str(tmp_path))
    return tmp_path / "code"


def test_a_second_process_compiles_nothing(folder):
    assert result(2.0) == {2}
    program = """if True:
        import numpy as np, rx
        from rx import te
        from rx.backend._native import NativeKernel
        del NativeKernel.compiled
        y = te.placeholder((5,), name="other_name")
        lib = rx.build(te.create_prim_func([y, te.compute((5,), lambda j: y[j] + 2.0)]))
        lib(np.ones(5, "float32"), out := np.empty(5, "float32"))
        print(out.sum())
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "15.0\n"


def test_kernels_that_differ_in_a_constant_share_no_code(folder):
    assert [result(amount) for amount in (1.0, 2.0, 1.0)] == [{1}, {2}, {1}]
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-1] + b"\xff"])
def test_a_damaged_file_is_compiled_anew(folder, damage):
    result(3.0)
    [path] = folder.iterdir()
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    assert result(3.0) == {3} and path.read_bytes() == whole


def test_the_file_of_another_kernel_is_not_taken(folder):
    result(1.0)
    [first] = folder.iterdir()
    result(2.0)
    [second] = set(folder.iterdir()) - {first}
    second.write_bytes(first.read_bytes())
    assert result(2.0) == {2}


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs POSIX permissions")
def test_a_folder_that_others_can_write_to_is_not_used(folder):
    folder.mkdir()
    folder.chmod(0o777)
    assert result(4.0) == {4} and not list(folder.iterdir())


def test_what_was_used_least_lately_goes(folder, monkeypatch):
    folder.mkdir(0o700)
    for age, name in enumerate(("new", "old")):
        (path := folder / f"{name}.o").write_bytes(bytes(50_000))
        os.utime(path, (1000 - age, 1000 - age))
    monkeypatch.setattr(_cache, "_MOST_BYTES", 80_000)
    result(5.0)
    assert (folder / "new.o").exists() and not (folder / "old.o").exists()
