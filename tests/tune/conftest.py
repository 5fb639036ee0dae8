import pytest
from support.tuning import Pretender

import rx
from rx.tune._worker import Worker


@pytest.fixture(autouse=True)
def _on_two_threads(monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.setenv("RX_NUM_THREADS", "2")
    with rx.emulate_gpu():
        yield


@pytest.fixture
def pretender(monkeypatch):
    monkeypatch.setattr(Worker, "_start", lambda self: None)
    monkeypatch.setattr(Worker, "call", pretender := Pretender())
    return pretender
