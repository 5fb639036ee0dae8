import numpy as np
from support.operators import Case, by_torch, floats, ints

from rx import op

PRODUCTS = [
    ((2, 3), (3, 4)),
    ((3,), (3,)),
    ((3,), (2, 3, 4)),
    ((2, 4, 3), (3,)),
    ((2, 5, 3), (3, 4)),
    ((2, 1, 4, 3), (5, 3, 2)),
    ((4, 0), (0, 2)),
    ((2, 0, 3), (3, 2)),
]
EINSUMS = {
    "bij,bjk->bik": [(2, 3, 4), (2, 4, 5)],
    "ij,kj": [(2, 3), (4, 3)],
    "ji": [(2, 3)],
    "ii": [(3, 3)],
    "ii->i": [(3, 3)],
    "ij->": [(2, 3)],
    "i,j": [(2,), (3,)],
    ",ij": [(), (2, 3)],
    "...ij, ...jk -> ...ik": [(2, 1, 3, 4), (5, 4, 2)],
    "i...i": [(2, 3, 2)],
    "ij,ij->j": [(1, 3), (2, 3)],
    "ij,kl,jk->li": [(2, 3), (4, 5), (3, 4)],
    "abc,cd->d": [(2, 3, 0), (0, 2)],
}


def einsum(subscripts, *operands):
    return Case(
        lambda *xs: op.einsum(xs, subscripts),
        *operands,
        reference=lambda *xs: np.einsum(subscripts, *xs),
    )


def in_dtype(dtype):
    return lambda a, b: a.astype(dtype) @ b.astype(dtype)


CASES = [
    *(Case(op.matmul, floats(*a), floats(*b), reference=np.matmul) for a, b in PRODUCTS),
    *(
        Case(
            op.matmul,
            floats(2, 600, low=0, dtype=t),
            floats(600, 2, low=0, dtype=t),
            reference=in_dtype("f"),
        )
        for t in ("float16", "bfloat16")
    ),
    *(
        Case(
            op.matmul,
            ints(2, 9, high=99, dtype=t),
            ints(9, 2, high=99, dtype=t),
            reference=np.matmul,
        )
        for t in ("int8", "uint16", "int32", "uint64")
    ),
    Case(op.matmul, np.array([2**60 + 1, 1]), np.array([1, 2]), reference=np.matmul),
    *(
        Case(lambda a, b, t=t: op.matmul(a, b, t), a, b, reference=in_dtype(t))
        for a, b, t in [
            (ints(2, 9, high=127, dtype="int8"), ints(9, 2, high=255, dtype="uint8"), "int32"),
            (floats(2, 3, dtype="float16"), floats(3, 2, dtype="float16"), "float32"),
            (floats(2, 3), ints(3, 2, dtype="int8"), "float64"),
        ]
    ),
    Case(
        op.linear,
        floats(2, 5, 3),
        floats(4, 3),
        floats(4),
        reference=by_torch(lambda torch, *xs: torch.nn.functional.linear(*xs)),
    ),
    Case(op.outer, floats(2), floats(3), reference=np.outer),
    *(einsum(text, *(floats(*shape) for shape in shapes)) for text, shapes in EINSUMS.items()),
    einsum("ij,jk", ints(2, 3, dtype="int16"), ints(3, 4, dtype="int16")),
]
