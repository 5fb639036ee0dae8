import numpy as np
from support.operators import Case, by_torch, floats

from rx import op


def autograd(forward):
    """The gradient of `forward`'s first operand, from that of its result."""

    def backward(torch, g, x, *others):
        return torch.autograd.grad(forward(torch.nn.functional, x.requires_grad_(), *others), x, g)[
            0
        ]

    return by_torch(backward)


TARGETS = np.array([2, 0, 2])
CASES = [
    *(
        Case(mark, floats(2, 3), reference=lambda x: x)
        for mark in (op.grad.no_grad, op.grad.start_checkpoint, op.grad.end_checkpoint)
    ),
    Case(
        lambda g, x, i: op.grad.take_backward(g, x, i, 1),
        *(floats(2, 3, 5), floats(2, 4, 5), TARGETS),
        reference=autograd(lambda F, x, i: x[:, i]),
    ),
    Case(
        op.grad.nll_loss_backward,
        *(floats(), floats(3, 4), TARGETS, floats(4) + 2),
        reference=autograd(lambda F, *operands: F.nll_loss(*operands)),
    ),
    Case(
        lambda g, x: op.grad.max_pool2d_backward(g, x, 3, 2, 1),
        *(floats(1, 2, 3, 3), floats(1, 2, 5, 6).round()),
        reference=autograd(lambda F, x: F.max_pool2d(x, 3, 2, 1)),
    ),
    Case(
        lambda g, x: op.grad.avg_pool2d_backward(g, x, 3, 2, 1),
        *(floats(1, 2, 3, 3), floats(1, 2, 5, 6)),
        reference=autograd(lambda F, x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)),
    ),
]
