import numpy as np
from support.operators import Case, floats

from rx import op
from rx.runtime import ShapeTuple

A, B = ShapeTuple((7, 4, 3)), ShapeTuple((2, 4, 1))
EXTENTWISE = {
    op.add_shape: (9, 8, 4),
    op.sub_shape: (5, 0, 2),
    op.mul_shape: (14, 16, 3),
    op.div_floor_shape: (3, 1, 3),
    op.div_ceil_shape: (4, 1, 3),
}

CASES = [
    *(Case(f, A, B, reference=lambda a, b, shape=shape: shape) for f, shape in EXTENTWISE.items()),
    Case(lambda: op.const_shape([2, 0]), reference=lambda: (2, 0)),
    Case(lambda x: op.dim(x, -1), floats(2, 3), reference=lambda x: (3,)),
    Case(op.concat_shape, A, ShapeTuple(), B, reference=lambda a, empty, b: a + b),
    Case(op.get_extent, A, -2, reference=lambda shape, i: shape[i]),
    Case(op.get_extent, A, np.array(2), reference=lambda shape, i: shape[i]),
    Case(lambda a, b: op.from_extents(a, 4, b), 0, np.array(3), reference=lambda a, b: (0, 4, 3)),
    Case(lambda x: op.item(x, "float64"), np.float32([[2.5]]), reference=lambda x: 2.5),
    Case(lambda x: op.item(x, "int64"), np.array(-2.5), reference=lambda x: -2),
    Case(op.with_shape, floats(7, 4, 3), A, reference=lambda x, shape: (x, shape)),
    Case(op.value_of, (floats(7, 4, 3), A), reference=lambda pair: pair[0]),
    Case(op.shape_of, (floats(7, 4, 3), A), reference=lambda pair: A),
]
