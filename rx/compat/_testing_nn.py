"""`tvm.relax.testing.nn`: small layers that emit into the current `BlockBuilder`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from rx import topi
from rx.arith.nodes import IntImm
from rx.core import METHOD_FOR, BlockBuilder, Expr, TensorStructInfo, Var
from rx.frontend.nn import call_subroutine
from rx.ir import Error, IRModule, KindError, Tensor
from rx.op import grad
from rx.runtime import empty

__all__ = [
    "Linear",
    "LogSoftmax",
    "Module",
    "Parameter",
    "Placeholder",
    "ReLU",
    "Sequential",
    "checkpoint",
    "emit",
    "emit_checkpoint",
    "emit_checkpoint_sequential",
    "emit_te",
    "init_params",
]


def _builder() -> BlockBuilder:
    if (builder := BlockBuilder.current()) is None:
        raise Error("no function is being built", "work inside `with bb.function(...)`")
    return builder


def emit(expr: Expr, name_hint: str = "") -> Var:
    return _builder().emit(expr, name_hint)


def emit_te(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Var:
    return _builder().emit_te(func, *args, **kwargs)


def _unique(name: str) -> str:
    builder = BlockBuilder.current()
    return name if builder is None else builder.get_unique_name(name)


class Placeholder(Var, same_kind=True):
    """An input of a model."""

    __slots__ = ()

    def __init__(self, shape: Sequence[Any], dtype: str = "float32", name: str = "data") -> None:
        super().__init__(_unique(name), TensorStructInfo(shape, dtype))


class Parameter(Var, same_kind=True):
    """A weight of a model."""

    __slots__ = ()

    def __init__(self, shape: Sequence[Any], dtype: str = "float32", name: str = "param") -> None:
        super().__init__(_unique(name), TensorStructInfo(shape, dtype))


METHOD_FOR[Placeholder] = METHOD_FOR[Parameter] = METHOD_FOR[Var]  # Visitors go by the exact class.


class Module:
    """A layer. With `define_subroutine`, it becomes a private function that each use calls."""

    define_subroutine = False

    def parameters(self) -> list[Var]:
        """The weights among the attributes, and in the layers, lists and dicts there."""
        return list(dict.fromkeys(_parameters_in(vars(self))))

    def forward(self, input: Expr) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `forward`")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.define_subroutine:
            return self.forward(*args, **kwargs)
        call = inspect.signature(self.forward).bind(*args, **kwargs)

        def body(own: dict[str, Var]) -> Any:
            call.arguments.update(own)
            return self.forward(*call.args, **call.kwargs)

        inputs = {name: value for name, value in call.arguments.items() if isinstance(value, Expr)}
        return call_subroutine(self, inputs, self.parameters(), body)


def _parameters_in(value: object) -> Iterator[Var]:
    if isinstance(value, Parameter):
        yield value
    elif isinstance(value, Module):
        yield from value.parameters()
    elif isinstance(value, (dict, list, tuple)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parameters_in(item)


class Sequential(Module):
    def __init__(self, *modules: Module) -> None:
        self.modules = modules

    def forward(self, input: Expr) -> Any:
        for module in self.modules:
            input = module(input)
        return input


class ReLU(Module):
    def forward(self, input: Expr) -> Var:
        return emit_te(topi.nn.relu, input)


class LogSoftmax(Module):
    def forward(self, input: Expr) -> Var:
        return emit_te(topi.nn.log_softmax, input)


class Linear(Module):
    """`input @ weight + bias`"""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter((in_features, out_features), name="linear_weight")
        self.bias = Parameter((out_features,), name="linear_bias") if bias else None

    def forward(self, input: Expr) -> Var:
        product = emit_te(topi.matmul, input, self.weight)
        return product if self.bias is None else emit_te(topi.add, product, self.bias)


def init_params(mod: IRModule) -> list[Tensor]:
    """Zeros for each parameter of `main` whose name does not start with "data"."""
    tensors = []
    for param in mod["main"].params:
        if not param.name_hint.startswith("data"):
            shape = getattr(param.struct_info, "shape", None)
            if shape is None or not all(isinstance(extent, IntImm) for extent in shape):
                raise KindError(f"`{param.name_hint}` is no tensor of a fixed shape")
            tensors.append(empty(shape, param.struct_info.dtype))
    return tensors


def _marked(mark: Callable[[Expr], Expr], values: Any, suffix: str | None) -> Any:
    """Each expression among some values under a checkpoint's mark. With a suffix, it is bound."""
    if isinstance(values, (list, tuple)):
        return [_marked(mark, value, suffix) for value in values]
    if not isinstance(values, Expr):
        return values
    var = values if isinstance(values, Var) else emit(values)
    return mark(var) if suffix is None else emit(mark(var), var.name_hint + suffix)


def _checkpointed(suffixes: Any, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    start = partial(_marked, grad.start_checkpoint, suffix=suffixes[0])
    result = func(*map(start, args), **{name: start(value) for name, value in kwargs.items()})
    return _marked(grad.end_checkpoint, result, suffixes[1])


def checkpoint(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `func`, whose values `Gradient` is to compute again rather than keep."""
    return _checkpointed((None, None), func, *args, **kwargs)


def emit_checkpoint(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`checkpoint`, with a variable for each mark."""
    return _checkpointed(("_scp", "_ecp"), func, *args, **kwargs)


def emit_checkpoint_sequential(
    functions: Sequence[Callable[..., Any]],
    segments: int | Sequence[int],
    input: Var,
    checkpoint_last: bool = False,
) -> Any:
    """Apply functions in turn, in so many checkpoints, or in ones that start at these places."""
    if isinstance(segments, int):
        segments = range(0, len(functions), max(len(functions) // segments, 1))
    starts, value = sorted({0, *segments} - {len(functions)}), input
    for start, end in pairwise([*starts, len(functions)]):
        part = Sequential(*functions[start:end])  # type: ignore[arg-type]
        is_kept = end == len(functions) and not checkpoint_last
        value = part(value) if is_kept else emit_checkpoint(part, value)
    return value if isinstance(value, Var) else emit(value)
