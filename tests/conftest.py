import gc

import pytest


def pytest_collection_finish():
    """What is collected lasts to the end, so spare every later scan of the heap from it."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RX_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
