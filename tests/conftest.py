import gc
from collections import defaultdict
from math import ceil
from random import Random

import pytest
from support.sweep import SWEEP


def pytest_collection_modifyitems(config, items):
    """Without a sweep or `-k`, keep a seeded sample of the cases of each `one_in` test."""
    cases = defaultdict(list)
    for item in () if SWEEP or config.option.keyword else items:
        if marker := item.get_closest_marker("one_in"):
            cases[item.nodeid.partition("[")[0], marker.args[0]].append(item)
    left_out = set()
    for (name, share), group in cases.items():
        left_out.update(Random(name).sample(group, len(group) - ceil(len(group) / share)))
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    """What is collected lasts to the end, so spare every later scan of the heap from it."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RX_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
