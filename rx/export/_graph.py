"""An ONNX graph under construction, in plain Python objects."""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rx.ir import INT64, DataType, UnsupportedError, dtype_of
from rx.tir.special import cast, truncating_dtype

_MOST_FOLDED = 64  # Larger constants are weights: they are neither compared nor computed with.
_FOLDS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Equal": operator.eq,
    "LessOrEqual": operator.le,
    "GreaterOrEqual": operator.ge,
    "Max": np.maximum,
    "Min": np.minimum,
    "Cast": lambda x, to, saturate: cast(x, to),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}
_RESULT_DTYPES = {
    **dict.fromkeys("Equal Less LessOrEqual Greater GreaterOrEqual IsNaN IsInf".split(), "bool"),
    **dict.fromkeys("Shape Size ArgMax ArgMin NonZero".split(), "int64"),
}
# What ONNX Runtime lacks in float64, and in uint64.
_ONLY_SINGLE = """
    Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cosh Erf Gelu Sinh Tan
""".split()
_ONLY_SIGNED = "Einsum MatMul Neg Trilu Where".split()
# These compute no new floats.
_MOVES = """
    Concat Expand Flatten Gather GatherElements GatherND If Loop Reshape Slice Squeeze Transpose
    Unsqueeze
""".split()


def _infix(op_type: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    return lambda a, b: a.graph.op(op_type, *((b, a) if reflected else (a, b)))


@dataclass(eq=False)
class Value:
    """A tensor in the graph. A scalar is one of rank 0, and a shape is an int64 vector."""

    graph: Graph
    name: str
    dtype: DataType
    dims: tuple[int | None, ...] | None = None  # The rank and the constant sizes, where known.
    data: Any = None  # The array, if this is a constant.

    __add__, __radd__ = _infix("Add"), _infix("Add", reflected=True)
    __sub__, __rsub__ = _infix("Sub"), _infix("Sub", reflected=True)
    __mul__, __rmul__ = _infix("Mul"), _infix("Mul", reflected=True)
    __truediv__, __rtruediv__ = _infix("Div"), _infix("Div", reflected=True)  # Towards zero.
    __lt__, __le__ = _infix("Less"), _infix("LessOrEqual")
    __gt__, __ge__ = _infix("Greater"), _infix("GreaterOrEqual")
    __and__, __or__, __xor__ = _infix("And"), _infix("Or"), _infix("Xor")
    __matmul__, equals = _infix("MatMul"), _infix("Equal")

    def __neg__(self) -> Value:
        return self.graph.op("Neg", self)

    def __invert__(self) -> Value:
        return self.graph.op("Not", self)

    def __mod__(self, other: Any) -> Value:
        if not self.dtype.is_float:
            return self.graph.op("Mod", self, other)
        rest = self.graph.op("Mod", self, other, fmod=1)
        has_wrong_sign = rest * self.graph.op("Sign", other) < 0
        return self.graph.op("Where", has_wrong_sign, rest + other, rest)

    def __floordiv__(self, other: Any) -> Value:
        g, quotient = self.graph, self / other
        if self.dtype.is_float:  # The quotient may have rounded up to a whole number.
            rest = g.op("Mod", self, other, fmod=1)
            has_wrong_sign = rest * g.op("Sign", other) < 0
            whole = g.op("Round", (self - rest) / other) - has_wrong_sign.cast(self.dtype)
            return g.op("Where", g.op("Equal", other, 0), quotient, whole)
        was_rounded_up = ~(self % other).equals(self - quotient * other)
        return self.graph.op("Sub", quotient, was_rounded_up.cast(self.dtype))

    @property
    def ndim(self) -> int:
        if self.dims is None:
            raise UnsupportedError("an operand's rank is unknown", "`R.match_cast` it to a rank")
        return len(self.dims)

    @property
    def is_tiny(self) -> bool:
        """Whether ONNX Runtime can do little with the dtype but cast it."""
        return self.dtype.bits < (16 if self.dtype.is_float else 8)

    @property
    def _roomy(self) -> Value:
        return self.cast("float32" if self.dtype.is_float else "int32") if self.is_tiny else self

    @property
    def keeps_zeros(self) -> bool:
        """Whether it is certain to hold no -0.0."""
        is_known = self.data is not None
        return is_known and not (np.signbit(self.data) & (self.data == 0)).any()

    @property
    def shape(self) -> Value:
        if self.dims is not None and None not in self.dims:
            return self.graph.vector(self.dims)
        # ONNX Runtime has no Shape for 4 bits, and drops a cast that stands just before one.
        return self.graph.op("Shape", -self._roomy if self.dtype.endswith("int4") else self)

    @property
    def sizes(self) -> list[Value]:
        return [self.size(axis) for axis in range(self.ndim)]

    def size(self, axis: int) -> Value:
        known = None if self.dims is None else self.dims[axis]
        return self.shape.at(axis) if known is None else self.graph.constant(known, INT64)

    def at(self, index: int) -> Value:
        """An element of a vector."""
        if self.data is not None:
            return self.graph.constant(self.data[index])
        return self.graph.op("Gather", self, self.graph.constant(index, INT64))

    def item(self) -> Any:
        """The Python number of a scalar that ONNX needs to be constant."""
        if self.data is None:
            raise UnsupportedError("an operand that ONNX needs to be constant is computed")
        return self.data.item()

    def cast(self, dtype: str) -> Value:
        if dtype in ("", self.dtype):
            return self
        if dtype == "bool" and self.dtype.startswith("float8"):  # ONNX Runtime takes -0 for true.
            return self.cast("float32").cast(dtype)
        if self.dtype.is_float and DataType(dtype).is_int:
            return replace(self._truncated(DataType(dtype)).cast(dtype), dims=self.dims)
        is_float8 = dtype.startswith("float8")
        source = self.cast("float32")._overflowing(DataType(dtype)) if is_float8 else self
        result = self.graph.op(
            "Cast", source, to=DataType(dtype), saturate=0 if is_float8 else None
        )
        result.dtype, result.dims = DataType(dtype), self.dims
        return result

    astype = cast

    def _truncated(self, dtype: DataType) -> Value:
        """As `special.cast`. ONNX leaves a float that does not fit undefined."""
        g, x, whole = self.graph, self.cast(self.dtype.working), truncating_dtype(dtype)
        if x.data is not None and x.data.size <= _MOST_FOLDED:
            return g.constant(cast(x.data, dtype))
        end = 2.0 ** (whole.bits - 1)
        if dtype == "uint64":
            x -= g.op("Where", (x >= end) & (x < 2 * end), g.constant(2 * end, x.dtype), 0)
        fitting = g.op("Where", ~(g.op("Abs", x) < end), -end, x)
        (result,) = g.node("Cast", [fitting], [whole], to=whole)
        return g.op("BitwiseAnd", result, -1)  # Or ONNX Runtime merges this cast with the next.

    def _overflowing(self, dtype: DataType) -> Value:
        """Infinite where too large for a float8. ONNX Runtime misses what is only just so."""
        g, highest = self.graph, dtype.finfo.max
        halfway = np.float32(1.5 * float(highest) - 0.5 * float(np.nextafter(highest, -highest)))
        size = g.op("Abs", self)
        is_beyond = size > halfway if np.isfinite(halfway.astype(dtype.numpy)) else size >= halfway
        return g.op("Where", is_beyond, self * np.inf, self)

    def as_index(self) -> Value:
        """In int64, where a huge index must not become one that counts from the end."""
        fitting = self.graph.op("Min", self, 2**63 - 1) if self.dtype == "uint64" else self
        return replace(fitting.cast(INT64), dims=self.dims)

    def reshape(self, shape: Value | Sequence[Any]) -> Value:
        return self.graph.op("Reshape", self, shape, allowzero=1)

    def expand(self, shape: Value) -> Value:
        # ONNX Runtime optimises away an expansion of 1 to 0, unless the rank changes too.
        is_empty = shape.data is not None and 0 in shape.data
        return self.graph.op(
            "Expand", self.graph.constant(0, self.dtype) if is_empty else self, shape
        )

    def transpose(self, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return self
        result = self.graph.op("Transpose", self, perm=tuple(order))
        result.dims = tuple(self.dims[i] if self.dims else None for i in order)
        return result

    def unsqueeze(self, *axes: int) -> Value:
        return self.graph.op("Unsqueeze", self, axes) if axes else self


@dataclass(eq=False)
class Body:
    """The nodes and results of the main graph, of a branch or of a loop."""

    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    checks: dict[str, Value] = field(default_factory=dict)  # Each is a 1 that may fail, by name.


@dataclass(eq=False)
class Node:
    op_type: str
    inputs: list[Value | None]
    outputs: list[Value]
    attrs: dict[str, Any]
    name: str = ""


class Graph:
    """Makes nodes, each distinct one once. Those that no result needs are dropped later."""

    def __init__(self) -> None:
        self.body = Body()
        self.hint = "value"  # What new values are named after.
        self._suffixes: dict[str, int] = {}
        self._made: ChainMap[Hashable, list[Value]] = ChainMap()
        self._constants: dict[Hashable, Value] = {}
        self._origins: dict[str, Node] = {}
        self._unrounded: dict[str, Value] = {}
        self.draws = False  # Whether a node is random.

    def fresh_name(self, hint: str) -> str:
        name = hint = hint or "value"
        while name in self._suffixes:
            self._suffixes[hint] += 1
            name = f"{hint}_{self._suffixes[hint]}"
        self._suffixes[name] = 0
        return name

    def new_value(self, dtype: str) -> Value:
        return Value(self, self.fresh_name(self.hint), DataType(dtype))

    def constant(self, data: Any, dtype: str = "") -> Value:
        array = np.asarray(data)
        array = array.astype(DataType(dtype).numpy) if dtype else array
        is_small = array.size <= _MOST_FOLDED
        contents = array.tobytes() if is_small else (array.ctypes.data, array.strides)
        key = (array.dtype, array.shape, contents)
        if key not in self._constants:
            name = self.fresh_name("const" if is_small else f"{self.hint}_weight")
            self._constants[key] = Value(self, name, dtype_of(array), array.shape, array)
        return self._constants[key]

    def vector(self, items: Sequence[Any]) -> Value:
        """An int64 vector of ints and scalars."""
        if not any(isinstance(item, Value) for item in items):
            return self.constant(items, INT64)
        scalars = (self._operand(item, INT64).cast(INT64) for item in items)
        return self.op("Concat", *(scalar.unsqueeze(0) for scalar in scalars), axis=0)

    def arange(self, count: Any) -> Value:
        return self.op("Range", self.constant(0, INT64), count, 1)

    def op(self, op_type: str, *operands: Any, **attrs: Any) -> Value:
        """A node with one result.

        A number takes the dtype of the tensors beside it, a list is an int64 vector, and None is
        an omitted input.
        """
        typed = operands[1:] if op_type == "Where" else operands
        dtype = next((x.dtype for x in typed if isinstance(x, Value)), INT64)
        inputs = [None if x is None else self._operand(x, dtype) for x in operands]
        if dtype == "float64" and op_type in _ONLY_SINGLE:
            raise UnsupportedError(f"ONNX Runtime has no {op_type} in float64", "cast to float32")
        if dtype == "uint64" and op_type in _ONLY_SIGNED:
            converted = (x.cast(INT64) if x and x.dtype == dtype else x for x in inputs)
            return self.op(op_type, *converted, **attrs).cast(dtype)
        if op_type == "Where" and dtype.is_float:
            return self._chosen(*inputs)  # type: ignore[arg-type]
        arrays: list[Any] = [x and x.data for x in inputs]
        if op_type in _FOLDS and all(x is not None and x.size <= _MOST_FOLDED for x in arrays):
            with np.errstate(all="ignore"):
                return self.constant(_FOLDS[op_type](*arrays, **attrs))
        return self.node(op_type, inputs, [_RESULT_DTYPES.get(op_type, dtype)], **attrs)[0]

    def node(
        self, op_type: str, inputs: list[Value | None], dtypes: Sequence[str], **attrs: Any
    ) -> list[Value]:
        """A node with a result for each of `dtypes`. Attributes that are None are left out."""
        attrs = {name: value for name, value in attrs.items() if value is not None}
        key = (op_type, *(x and x.name for x in inputs), len(dtypes), *attrs.items())
        self.draws |= (is_random := op_type.startswith("Random"))
        if key not in self._made or is_random:
            self._made[key] = outputs = [self.new_value(dtype) for dtype in dtypes]
            self.body.nodes.append(node := Node(op_type, inputs, outputs, attrs))
            self._origins.update((output.name, node) for output in outputs)
        return self._made[key]

    def _chosen(self, condition: Value, a: Value, b: Value) -> Value:
        """ONNX Runtime's Where may turn -0.0 into 0.0, unless its first choice is a constant."""

        def where(condition: Value, a: Value, b: Value) -> Value:
            origin = self._origins.get(condition.name)
            if origin and origin.op_type == "Not":  # It would drop that, and swap the choices.
                condition = self.op("Xor", *origin.inputs, True)
            return self.node("Where", [condition, a, b], [a.dtype])[0]

        if a.keeps_zeros and (b.keeps_zeros or a.data.size == 1):
            return where(condition, a, b)
        origin = self._origins.get(condition.name)
        opposite: Any = origin.inputs[0] if origin and origin.op_type == "Not" else ~condition
        if b.keeps_zeros and b.data.size == 1:
            return where(opposite, b, a)
        one = self.constant(1, a.dtype)
        return where(opposite, one, a) * where(condition, one, b)

    def rounded(self, value: Value) -> Value:
        """A result in float16, as the next operator must see it.

        On a CPU, ONNX Runtime computes in float32 and drops the casts between nodes. It keeps them
        around two nodes that only change the shape.
        """
        origin = self._origins.get(value.name)
        if value.dtype != "float16" or origin is None or origin.op_type in _MOVES:
            return value
        result = self.op("Squeeze", value.unsqueeze(0), [0])
        self._unrounded[result.name] = value
        return replace(result, dims=value.dims)

    def require(self, condition: Value, message: str) -> None:
        """Make a run fail unless a scalar is true, at a node that has the message for its name."""
        if condition.data is not None and condition.item():
            return
        count = len(self.body.nodes)
        one = self.op("Gather", [1], (~condition).cast(INT64))  # An index out of range is an error.
        if (node := self._origins[one.name]) in self.body.nodes[count:]:
            node.name = self.fresh_name(f"check: {message}")
            self.body.checks[one.name] = one

    def guarded(self, value: Value, condition: Value, message: str) -> Value:
        """The value, which is there only once `require` has passed."""
        if condition.data is None:
            self.require(condition, message)
            return self._after_checks(value)
        if not condition.item():
            raise UnsupportedError(message)
        return value

    def keep_checks_of(self, bodies: Iterable[Body], results: Sequence[Value]) -> None:
        """Make a branch or a loop run for its checks, even if nothing reads its results."""
        if any(body.checks for body in bodies):
            one = self.op("Min", self.op("Size", results[0]) + 1, 1)
            self.body.checks[one.name] = one

    def passed(self) -> Value:
        """A 1 that needs all the checks of the current body."""
        first, *others = self.body.checks.values() or [self.constant(1, INT64)]
        return self.op("Min", first, *others) if others else first

    def _after_checks(self, value: Value) -> Value:
        """The value, made to need the checks so far, which would otherwise be dead code."""
        x = value._roomy
        return replace(x.reshape(x.shape * self.passed()).cast(value.dtype), dims=value.dims)

    def _operand(self, operand: Any, dtype: str) -> Value:
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, (list, tuple)):
            return self.vector(operand)
        return self.constant(operand, dtype)

    def finish(self, results: Sequence[Value], names: Sequence[str]) -> None:
        """Set the results of the current body. Each needs a node and a name of its own."""
        for value, name in zip(results, names, strict=True):
            result = self._unrounded.get(value.name, value)
            result = self._after_checks(result) if self.body.checks else result
            output = Value(self, name, result.dtype)
            copy = Node("Identity", [result], [output], {})
            if result.dtype.endswith("int4"):  # Which ONNX Runtime can only cast.
                copy = Node("Cast", [result._roomy], [output], {"to": result.dtype})
            self.body.nodes.append(copy)
            self.body.outputs.append(output)

    def unless(self, condition: Value, value: Value, otherwise: Callable[[], Value]) -> Value:
        """The value, or another that is computed only if a scalar is true."""
        arms = {}
        for name, result in ("then_branch", otherwise), ("else_branch", lambda: value):
            with self.branch() as arms[name]:
                self.finish([result().cast(value.dtype)], [self.fresh_name(self.hint)])
        return self.node("If", [condition], [value.dtype], **arms)[0]

    @contextmanager
    def branch(self) -> Iterator[Body]:
        outer = self.body, self._made
        self.body, self._made = Body(), self._made.new_child()
        try:
            yield self.body
        finally:
            self.body, self._made = outer
