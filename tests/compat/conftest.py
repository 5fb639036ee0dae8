import importlib

import pytest

import rx


@pytest.fixture
def tvm():
    rx.compat.install()
    yield importlib.import_module("tvm")
    rx.compat.uninstall()
