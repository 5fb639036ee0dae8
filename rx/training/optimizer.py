"""Optimizers. Each makes a function that takes one step, and holds the state for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from typing_extensions import Self

from rx import op
from rx._lazy import np
from rx.arith.nodes import IntImm
from rx.core import (
    BlockBuilder,
    Expr,
    Function,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    const,
)
from rx.ir import ArgumentError, DataType, Error, ShapeError, Tensor
from rx.runtime import empty, tensor

__all__ = ["SGD", "Adam", "MomentumSGD", "Optimizer"]


def fixed_shape(var: Var) -> list[int]:
    shape = getattr(var.struct_info, "shape", None)
    if shape is None or not all(isinstance(size, IntImm) for size in shape):
        raise ShapeError(f"`{var}` needs a fixed shape to start from, but is {var.struct_info}")
    return [size.value for size in shape]


class Optimizer:
    """A subclass extends `init` to set `state`, and defines `get_function`.

    state: The last argument of that function, and the last of its results.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.param_list: Any = None
        self.dtype: Any = None
        self.state: Any = None

    def init(self, params: Var | Sequence[Var]) -> Self:
        """Choose the parameters, which are floats of one dtype, and start the state afresh."""
        chosen: list[Any] = list(params) if isinstance(params, (list, tuple)) else [params]
        dtypes, seen = {}, set()
        for param in chosen:
            sinfo = param.struct_info_ if isinstance(param, Var) else None
            if not (isinstance(sinfo, TensorStructInfo) and sinfo.dtype.is_float):
                what = f"`{param}` is {sinfo}" if sinfo else f"`{param}` is none"
                raise ArgumentError(f"a parameter must be a variable of floats, and {what}")
            if param.vid in seen:
                raise ArgumentError(f"the parameter `{param}` is given twice")
            seen.add(param.vid)
            dtypes[sinfo.dtype] = param
        if not chosen:
            raise ArgumentError("there are no parameters to optimize")
        if len(dtypes) > 1:
            found = " and ".join(f"`{param}` is {dtype}" for dtype, param in dtypes.items())
            raise ArgumentError(f"the parameters must have one dtype, but {found}")
        self.param_list, (self.dtype,) = chosen, dtypes
        return self

    def get_function(self) -> Function:
        """From tuples of the parameters, their gradients and the state, to the new two."""
        raise NotImplementedError(f"{type(self).__name__} must define `get_function`")

    def _check_init(self) -> None:
        if self.param_list is None:
            raise Error("the optimizer has no parameters yet", "call its `init` first")


def _rate(name: str, value: float, below: float = math.inf) -> float:
    if not 0 <= value < below:
        raise ArgumentError(f"`{name}` must be at least 0 and below {below}, not {value}")
    return float(value)


def _complement(rate: float) -> float:
    """In decimal, so that it is 0.2 for 0.8 and not 0.19999999999999996."""
    return float(1 - Decimal(str(rate)))


# Binds a value, and names it after the parameter that is being updated.
Named = Callable[[Any, str], Any]


class _Descent(Optimizer):
    """Steps each parameter against a direction that follows from its gradient and its moments.

    The state is the count of steps, the power of each decay, and each moment of each parameter.
    It is float32 for narrower parameters, in which 0.999 would be 1 or a square would vanish.
    """

    _moments = ""  # A letter for each.
    _decays: Sequence[float] = ()

    def __init__(self, name: str, lr: float, weight_decay: float) -> None:
        super().__init__(name)
        self.lr, self.weight_decay = _rate("lr", lr), _rate("weight_decay", weight_decay)

    def init(self, params: Var | Sequence[Var]) -> Self:
        super().init(params)
        dtype = DataType(self.dtype).working
        powers = [tensor(dtype.numpy.type(1)) for _ in self._decays]
        moments = [empty(fixed_shape(x), dtype) for _ in self._moments for x in self.param_list]
        self.state: tuple[Tensor, ...] = (empty((), "int64"), *powers, *moments)
        return self

    def get_function(self) -> Function:
        self._check_init()
        sinfo = TupleStructInfo([param.struct_info for param in self.param_list])
        held = TupleStructInfo([TensorStructInfo(list(x.shape), x.dtype) for x in self.state])
        params = [Var("params", sinfo), Var("gradients", sinfo), Var("optim_states", held)]
        bb = BlockBuilder()
        with bb.function(self.name, params):
            with bb.dataflow():
                values, state = self._step(bb, *params)
                values = bb.emit_output(values, "params_new")
                state = bb.emit_output(state, "optim_states_new")
            bb.emit_func_output((values, state))
        return bb.get()[self.name]  # type: ignore[no-any-return]

    def _step(self, bb: BlockBuilder, params: Any, gradients: Any, state: Any) -> tuple[Expr, Expr]:
        count: Any = bb.emit(state[0], "num_steps")
        count = bb.emit(count + const(1, "int64"), "num_steps_new")
        powers = [
            bb.emit(state[at] * self._number(decay), f"beta{at}_prod")
            for at, decay in enumerate(self._decays, 1)
        ]
        rows = []
        for at, param in enumerate(self.param_list):

            def named(value: Any, suffix: str, name: str = param.name_hint) -> Any:
                return bb.emit(value, name + suffix)

            x, g = named(params[at], ""), named(gradients[at], "_grad")
            places = range(1 + len(powers) + at, len(self.state), len(self.param_list))
            moments = [named(state[i], f"_{m}") for i, m in zip(places, self._moments, strict=True)]
            x, g = (_cast(each, self.dtype, self.dtype.working) for each in (x, g))
            if self.weight_decay:
                g = named(self._number(self.weight_decay) * x + g, "_grad_new")
            direction, *moments = self._direction(named, g, *moments, *powers)
            x = _cast(x - self._number(self.lr) * direction, self.dtype.working, self.dtype)
            rows.append([named(x, "_new"), *moments])
        values, *columns = zip(*rows, strict=True)
        return Tuple(values), Tuple([count, *powers, *(x for column in columns for x in column)])

    def _direction(self, named: Named, g: Any, /, *state: Any) -> Sequence[Any]:
        """From a gradient, the moments and the powers: the direction and the new moments."""
        return [g]

    def _number(self, value: float) -> Any:
        return const(value, self.dtype.working)


def _cast(x: Any, old: DataType, new: DataType) -> Any:
    return x if old == new else op.astype(x, new)


class SGD(_Descent):
    """Steps against the gradient, to which `weight_decay` times the parameter is added."""

    def __init__(self, lr: float, weight_decay: float = 0) -> None:
        super().__init__("SGD", lr, weight_decay)


class MomentumSGD(_Descent):
    """Steps against `v = momentum * v + (1 - dampening) * gradient`, which starts from 0.

    nesterov: Steps against `gradient + momentum * v`.
    """

    _moments = "v"

    def __init__(
        self,
        lr: float,
        momentum: float,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__("MomentumSGD", lr, weight_decay)
        self.momentum, self.dampening = _rate("momentum", momentum), _rate("dampening", dampening)
        self.nesterov = nesterov

    def _direction(self, named: Named, g: Any, /, *state: Any) -> Sequence[Any]:
        (v,), momentum = state, self._number(self.momentum)
        push = self._number(_complement(self.dampening)) * g if self.dampening else g
        v = named(momentum * v + push, "_v_new")
        return named(g + momentum * v, "_g_nest") if self.nesterov else v, v


class Adam(_Descent):
    """Steps against the running mean of the gradient, over the root of that of its square.

    betas: How much of each mean is kept at a step.
    """

    _moments = "mv"

    def __init__(
        self,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__("Adam", lr, weight_decay)
        if np.shape(betas) != (2,):
            raise ArgumentError(f"`betas` must be two numbers, not {betas!r}")
        self._decays = self.beta1, self.beta2 = [_rate("betas", beta, below=1) for beta in betas]
        self.eps = _rate("eps", eps)

    def _direction(self, named: Named, g: Any, /, *state: Any) -> Sequence[Any]:
        (m, v, power1, power2), number = state, self._number
        m = named(number(self.beta1) * m + number(_complement(self.beta1)) * g, "_m_new")
        v = named(number(self.beta2) * v + number(_complement(self.beta2)) * (g * g), "_v_new")
        m_hat = named(m / (number(1) - power1), "_m_hat")
        v_hat = named(v / (number(1) - power2), "_v_hat")
        return m_hat / (op.sqrt(v_hat) + number(self.eps)), m, v
