import numpy as np
from support.operators import Case, bools, by_torch, floats, ints

from rx import op

REDUCTIONS = {
    op.sum: np.sum,
    op.prod: np.prod,
    op.max: np.max,
    op.min: np.min,
    op.mean: np.mean,
    op.variance: np.var,
    op.std: np.std,
}
WITH_NAN = np.array([[3, np.nan, 1], [2, 5, 4]], "float32")


def reduction(f, x, axis=None, keepdims=False):
    def reference(x):
        exact = REDUCTIONS[f](x.astype("float64"), axis=axis, keepdims=keepdims)
        return np.asarray(exact).astype(x.dtype)

    return Case(lambda x: f(x, axis, keepdims), x, reference=reference)


def median(x, *axis, keepdims=False):
    keywords = {"keepdim": keepdims} if axis else {}
    return Case(
        lambda x: op.median(x, *axis, keepdims=keepdims),
        x,
        reference=by_torch(lambda torch, x: torch.median(x, *axis, **keywords)),
    )


CASES = [
    *(reduction(f, floats(2, 3, 4), (0, -1), True) for f in REDUCTIONS),
    *(reduction(f, floats(2, 3)) for f in REDUCTIONS),
    *(reduction(f, WITH_NAN, 1) for f in REDUCTIONS),
    *(reduction(f, ints(3, 2, dtype="int8"), 1) for f in REDUCTIONS),
    *(reduction(f, floats(2, 0), 1) for f in (op.sum, op.prod)),
    *(reduction(f, floats()) for f in (op.sum, op.variance)),
    *(reduction(f, bools(4, 2), 1) for f in (op.max, op.min)),
    Case(lambda x: op.sum(x > -x), floats(4, 2), reference=lambda x: np.sum(x > -x)),
    # Adding these one by one in their own dtype would stall long before the end.
    *(
        reduction(f, floats(5000, low=0.5, high=1, dtype=dtype))
        for f in (op.sum, op.mean, op.variance)
        for dtype in ("float16", "bfloat16")
    ),
    reduction(op.mean, ints(4, 9, low=90, high=120, dtype="uint8"), 1),
    reduction(op.sum, floats(2, 3), ()),
    reduction(op.max, np.full((2, 3), -np.inf, "float32"), 0),
    Case(lambda x: op.max(x, 0), floats(0, 2), reference=lambda x: x.max(0, initial=-np.inf)),
    Case(op.min, ints(0, dtype="uint8"), reference=lambda x: x.min(initial=255)),
    median(floats(3, 4), 0),
    median(floats(3, 4), -1, keepdims=True),
    median(WITH_NAN, 1),
    median(ints(3, 4)),
    Case(lambda x: op.median(x, (0, 2)), floats(3, 2, 3), reference=lambda x: np.median(x, (0, 2))),
    Case(op.cumsum, floats(2, 3), reference=np.cumsum),
    Case(
        lambda x: op.cumsum(x, -1, "int64"), bools(2, 3), reference=lambda x: x.cumsum(-1, "int64")
    ),
    Case(
        lambda x: op.cumsum(x, 1, exclusive=True), ints(2, 3), reference=lambda x: x.cumsum(1) - x
    ),
    Case(lambda x: op.cumsum(x, 0, exclusive=True), floats(0, 3), reference=np.copy),
    Case(op.cumsum, np.ones(3000, "float16"), reference=lambda x: np.arange(1.0, 3001)),
    Case(lambda x: op.cumprod(x, 0), floats(3, 2), reference=lambda x: x.cumprod(0)),
    Case(
        lambda x: op.cumprod(x, exclusive=True),
        ints(4, low=1),
        reference=lambda x: x.cumprod() // x,
    ),
]
