import numpy as np
from support.operators import Case

from rx import op
from rx.runtime import ShapeTuple

CASES = [
    Case(
        lambda shape: op.random_uniform(shape, "float32", seed=3),
        ShapeTuple((2, 3)),
        reference=lambda shape: np.random.RandomState(3).rand(*shape).astype("float32"),
    ),
    Case(
        lambda shape: op.random_normal(shape, "float64", seed=0),
        ShapeTuple((4,)),
        reference=lambda shape: np.random.RandomState(0).randn(*shape),
    ),
]
