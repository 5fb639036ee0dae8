"""Seeded arguments from their descriptions. TVM's Python imports this, so it does without rx."""

import numpy as np


def draw(seed, arg):
    random = np.random.RandomState(seed)
    sample = random.uniform if "float" in arg["dtype"] else random.randint
    return np.asarray(sample(arg["low"], arg["high"], arg["shape"])).astype(arg["dtype"])
