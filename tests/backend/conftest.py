import pytest

from rx.backend import _llvm, _native


@pytest.fixture
def compiled(monkeypatch):
    """The LLVM text of each kernel that gets compiled, with no cache on disk."""
    texts, compile_text = [], _llvm.compile_text

    def noted(text, *form):
        texts.extend([text] * ("@kernel" in text))
        return compile_text(text, *form)

    _native._loaded.clear()
    monkeypatch.setenv("RX_CACHE_DIR", "")
    monkeypatch.setattr(_llvm, "compile_text", noted)
    return texts
