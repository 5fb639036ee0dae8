"""PyTorch's dtypes, and its symbolic scalars, which are SymPy expressions, as rx's."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

from rx import tir
from rx.arith import Dim, normal_form
from rx.frontend._importing import distinct, readable_name
from rx.ir import DataType, Error, UnsupportedError, import_extra


def _to_float(value: Any) -> Any:
    return value.astype("float64")


def _rounded(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: function(_to_float(value)).astype("int64")


def _chained(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: reduce(function, values)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": _chained(operator.add),
    "Mul": _chained(operator.mul),
    "Max": _chained(tir.max),
    "Min": _chained(tir.min),
    "And": _chained(tir.all),
    "Or": _chained(tir.any),
    "Not": tir.Not,
    "Abs": lambda value: tir.max(value, -value),
    "Identity": lambda value: value,
    "ToFloat": _to_float,
    "FloorToInt": _rounded(tir.floor),
    "CeilToInt": _rounded(tir.ceil),
    "TruncToInt": _rounded(tir.trunc),
    "RoundToInt": _rounded(tir.nearbyint),
    "OpaqueUnaryFn_sqrt": lambda value: tir.sqrt(_to_float(value)),
    "Equality": tir.EQ,
    "Unequality": tir.NE,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), operator.pow),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), lambda a, b: _to_float(a) / _to_float(b)),
}


def is_symbolic(value: Any) -> bool:
    """Whether a value is a `SymInt`, a `SymFloat` or a `SymBool`."""
    return hasattr(value, "node")


def dtype_from_torch(dtype: Any) -> DataType:
    name = str(dtype).removeprefix("torch.")
    try:
        return DataType(name)
    except Error:
        raise UnsupportedError(f"rx has no dtype {name}") from None


def promoted(a: Any, b: Any) -> DataType:
    """The dtype in which PyTorch combines two traced tensors or numbers."""
    examples = (x.node.pytype(1) if is_symbolic(x) else x for x in (a, b))
    return dtype_from_torch(import_extra("torch", "torch").result_type(*examples))


def symbols_in(value: Any) -> list[Any]:
    return sorted(value.node.expr.free_symbols, key=str) if is_symbolic(value) else []


def sizes_in(value: Any) -> list[Any]:
    """The symbolic sizes of a tensor, or a symbolic scalar itself."""
    return [size for size in getattr(value, "shape", [value]) if is_symbolic(size)]


def constants(values: Iterable[Any], what: str) -> list[int]:
    """Sizes that an rx operator takes as attributes."""
    listed = list(values)
    if not all(isinstance(value, int) for value in listed):
        raise UnsupportedError(f"symbolic {what}")
    return listed


def with_sizes_of_one(values: list[Any]) -> Iterator[list[Any]]:
    """The values with each symbol that may be 1 in turn as 1, and the others as in the example."""
    symbols = {each: value.node.shape_env for value in values for each in symbols_in(value)}
    examples = {each: env.backed_var_to_val.get(each) for each, env in symbols.items()}
    if None not in examples.values():  # Nothing is assumed of sizes that depend on data.
        for symbol, env in symbols.items():
            if env.var_to_range[symbol].lower == 2:
                sizes = examples | {symbol: 1}
                yield [int(x.node.expr.subs(sizes)) if is_symbolic(x) else x for x in values]


def _declared_name(size: Any) -> str | None:
    """The name of the `torch.export.Dim` that a size came from. A saved program has lost it."""
    shape_env = size.node.shape_env
    for source in shape_env.var_to_sources.get(size.node.expr, ()):
        key = source.name() if callable(source.name) else source.name
        if (name := shape_env.source_name_to_debug_name.get(key, "")).isidentifier():
            return str(name)
    return None


class Sizes:
    """The variable of each symbol that the function has defined so far."""

    def __init__(self) -> None:
        self.variables: dict[Any, tir.Var] = {}

    def knows(self, value: Any) -> bool:
        return all(symbol in self.variables for symbol in symbols_in(value))

    def define(self, symbol: Any, name: str) -> tir.Var:
        taken = (variable.name for variable in self.variables.values())
        *_, name = distinct([*taken, readable_name(name)])  # Bounds go by name.
        variable = self.variables[symbol] = tir.Var(name, "int64")
        return variable

    def define_if_new(self, size: Any, name: str) -> bool:
        """Give a variable to a size that is a lone symbol, and say whether that was needed."""
        is_new = not self.knows(size) and size.node.expr.is_Symbol
        if is_new:
            self.define(size.node.expr, _declared_name(size) or name)
        return bool(is_new)

    def scalar(self, value: Any) -> Any:
        """A Python number, a dimension, or an expression of type float64 or bool."""
        if not is_symbolic(value):
            return value
        if value.node.expr.is_number or value.node.expr in (True, False):
            return value.node.pytype(value.node.expr)
        converted = self.converted(value.node.expr)
        return normal_form(converted) if value.node.pytype is int else converted

    def dims(self, tensor: Any) -> list[Dim]:
        return [self.scalar(size) for size in tensor.shape]

    def converted(self, expr: Any) -> Any:
        """A SymPy expression in the known symbols."""
        if expr in self.variables:
            return self.variables[expr]
        if expr.is_Integer:
            return tir.const(int(expr), "int64")
        if expr.is_Number:
            return tir.const(float(expr), "float64")
        function = _FUNCTIONS.get(type(expr).__name__)
        if function is None:
            raise UnsupportedError(f"the size `{expr}`")
        return function(*map(self.converted, expr.args))
