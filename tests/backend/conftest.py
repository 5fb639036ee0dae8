import pytest

from rx.backend import _llvm, _native


@pytest.fixture
def compiled(monkeypatch):
    """The LLVM text of each module that gets compiled."""
    texts = []
    _native._program.cache_clear()
    monkeypatch.setattr(
        _native, "MachineCode", lambda text: texts.append(text) or _llvm.MachineCode(text)
    )
    return texts
