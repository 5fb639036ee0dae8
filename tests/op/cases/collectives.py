from support.operators import Case, floats

from rx import op

# On one worker, each gives its operand.
CASES = [
    Case(make, floats(2, 3), reference=lambda x: x)
    for make in (
        lambda x: op.ccl.allreduce(x, "max"),
        lambda x: op.ccl.allgather(x, 1),
        lambda x: op.ccl.broadcast_from_worker0(x),
        lambda x: op.ccl.scatter_from_worker0(x, 1, axis=1),
    )
]
