"""Rules for the element-wise operators whose gradients TVM's users spell out in their tests.

Each gives gradients in the result's shape.
"""

from __future__ import annotations

from typing import Any

from rx._lazy import np
from rx.core import Constant
from rx.op._binary import greater_equal, less, not_equal, power
from rx.op._gradient._rules import RULES, Partials, Rule, number, rule
from rx.op._ternary import where
from rx.op._unary import cos, log, sigmoid, sin


def _unless(condition: Any, g: Any) -> Any:
    return where(condition, number(0, g), g)


_FORMULAS: dict[str, Rule] = {
    "add": lambda g, y, a, b: [g, g],
    "subtract": lambda g, y, a, b: [g, -g],
    "multiply": lambda g, y, a, b: [g * b, g * a],
    "divide": lambda g, y, a, b: [g / b, -g * y / b],
    "maximum": lambda g, y, a, b: [_unless(less(a, b), g), _unless(greater_equal(a, b), g)],
    "minimum": lambda g, y, a, b: [_unless(greater_equal(a, b), g), _unless(less(a, b), g)],
    "where": lambda g, y, c, a, b: [None, where(c, g, number(0, g)), _unless(c, g)],
    "abs": lambda g, y, x: [g * where(less(x, number(0, x)), -number(1, x), number(1, x))],  # type: ignore[operator]
    # Their definitions take another route at a tie or at 0, which has a slope of its own.
    "log_add_exp": lambda g, y, a, b: [g * sigmoid(a - b), g * sigmoid(b - a)],
    "sign": lambda g, y, x: [None],
    "negative": lambda g, y, x: [-g],
    "sin": lambda g, y, x: [g * cos(x)],
    "cos": lambda g, y, x: [-g * sin(x)],
    "exp": lambda g, y, x: [g * y],
    "log": lambda g, y, x: [g / x],
    "sqrt": lambda g, y, x: [number(0.5, g) * g / y],
    "sigmoid": lambda g, y, x: [g * y * (number(1, y) - y)],
    "tanh": lambda g, y, x: [g * (number(1, y) - y * y)],
    "nn.relu": lambda g, y, x: [_unless(less(x, number(0, x)), g)],
    "astype": lambda g, y, x: [g],  # The caller casts each gradient to its operand's dtype.
    "wrap_param": lambda g, y, x: [g],
}
RULES.update({f"relax.{name}": formula for name, formula in _FORMULAS.items()})


@rule("nn.silu")
def _silu(g: Any, y: Any, x: Any) -> Partials:
    gate: Any = sigmoid(x)
    return [g * (gate + y * (number(1, x) - gate))]


@rule("power")
def _power(g: Any, y: Any, base: Any, exponent: Any) -> Partials:
    """Where a constant is 0, the plain formulas would multiply 0 by an infinity."""

    def nonzero(x: Any) -> Any:
        has_zero = isinstance(x, Constant) and not np.all(np.asarray(x.data))
        return where(not_equal(x, number(0, x)), x, number(1, x)) if has_zero else x

    lowered = power(base, nonzero(exponent) - number(1, base))
    return [g * exponent * lowered, g * y * log(nonzero(base))]
