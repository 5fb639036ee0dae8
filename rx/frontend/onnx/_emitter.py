"""What converters are written with.

A converter takes the `Emitter`, the node's inputs by position and its attributes by keyword, and
returns a value or a tuple of them. So an attribute that a later opset made an input is one
parameter, and an attribute that the converter does not name is refused rather than ignored. So
is a value outside the `Literal` that annotates one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from math import inf
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from rx import op
from rx.arith import Claim, Dim, as_claim, normal_form, to_expr
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    BlockBuilder,
    Call,
    Constant,
    Expr,
    Id,
    SeqExpr,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    Var,
    const,
    rounded_const,
)
from rx.frontend.onnx._folding import (
    Twin,
    Twins,
    comparison_of_sizes,
    folded,
    is_small,
    truth_unless_empty,
)
from rx.ir import BoundsError, DataType, KindError, Op, ShapeError, UnsupportedError
from rx.op import contents_of

# A tensor expression, a list of them for a sequence, or None for what is optional and absent.
Value: TypeAlias = Any
Converter: TypeAlias = Callable[..., Value]
Subgraph: TypeAlias = Callable[..., tuple[Value, ...]]  # From its inputs to its outputs.
Flag: TypeAlias = Literal[0, 1]  # Runtimes differ on whether another number is true.

_Function = TypeVar("_Function", bound=Converter)

_CONVERTERS: dict[str, dict[float, Converter]] = {}  # By the first opset that each is not for.


def converts(*operators: str, before: float = inf) -> Callable[[_Function], _Function]:
    """Register a converter by operators' names, with any domain but ONNX's own before them."""

    def register(converter: _Function) -> _Function:
        for operator in operators:
            _CONVERTERS.setdefault(operator, {})[before] = converter
        return converter

    return register


def converter_of(operator: str, opset: int) -> Converter | None:
    forms = _CONVERTERS.get(operator, {})
    return forms.get(min((before for before in forms if opset < before), default=inf))


class Node(NamedTuple):
    """The node that is being converted."""

    name: str  # For the variables that it binds.
    opset: int
    output_count: int  # Up to the last that has a name.
    output_slots: int = 0  # With those after it.
    schema: Any = None
    label: str = ""  # Its name in the model.


class Emitter:
    """Binds expressions, folding what it can and naming each size that inference leaves open."""

    def __init__(self, builder: BlockBuilder) -> None:
        self.builder = builder
        self.node = Node("", 0, 0)
        self._emitted: dict[int, tuple[Expr, Expr]] = {}  # By `id`, which the second keeps alive.
        self.twins = Twins()
        self.is_in_loop = False
        self._checked_weights: set[Id] = set()  # In the current scope.

    def emit(self, expr: Value, name: str = "") -> Value:
        """Bind a nest of calls, each once, and return the variable or constant for the result."""
        if isinstance(expr, list):
            return [self.emit(item, name) for item in expr]
        if not isinstance(expr, (Call, Tuple, TupleGetItem)):
            return expr
        if id(expr) not in self._emitted:
            self._emitted[id(expr)] = self._emit(expr, name), expr
        return self._emitted[id(expr)][0]

    def _emit(self, expr: Call | Tuple | TupleGetItem, name: str) -> Expr:
        if isinstance(expr, Tuple):
            return Tuple(map(self.emit, expr.fields))
        if isinstance(expr, TupleGetItem):
            return self._bind(TupleGetItem(self.emit(expr.tuple_value), expr.index), name)
        args = map(self.emit, expr.args)
        call = self.builder.normalize(Call(expr.op, args, expr.attrs, expr.sinfo_args))
        if not (isinstance(call, Call) and isinstance(call.op, Op)):
            return self._bind(call, name)
        name = name or f"{self.node.name}_{call.op.name.rpartition('.')[2]}"
        if (result := self._folded(call, name)) is None:
            result = self._bind(call, name)
            if self.twins:
                self._fold_twin(result, call, name)
        return result

    def _folded(self, call: Call, name: str) -> Expr | None:
        elements = folded(call, self.builder)
        return None if elements is None else self.tensor(elements, self._info(call).dtype, name)

    def _fold_twin(self, var: Var, call: Call, name: str) -> None:
        args, weights = self.twins.of_each(call.args)
        if weights and is_small(call):
            twin: Any = self.builder.normalize(Call(call.op, args, call.attrs, call.sinfo_args))
            if (value := self._folded(twin, name)) is not None:
                self.twins.add(var, Twin(value, weights))

    def _bind(self, value: Expr, name: str) -> Var:
        name = name or self.node.name
        return self.with_named_sizes(self.builder.emit(value, name), name)

    def with_named_sizes(self, var: Var, name: str) -> Var:
        sinfo = var.struct_info
        if (
            not isinstance(sinfo, TensorStructInfo)
            or sinfo.ndim < 0
            or sinfo._all_dims() is not None
        ):
            return var
        dims = [self.new_size() if dim is None else dim for dim in sinfo.dims or ()]
        return self.builder.match_cast(var, TensorStructInfo(dims, sinfo.dtype), name)

    def new_size(self, name: str = "size") -> ScalarVar:
        return ScalarVar(self.builder.get_unique_name(name), "int64")

    def tensor(self, elements: Any, dtype: str = "int64", name: str = "") -> Value:
        """A tensor of numbers or of `Dim`s."""
        array = np.asarray(elements)
        if array.dtype != object or all(isinstance(element, int) for element in array.flat):
            return Constant(array.astype(DataType(dtype).numpy, copy=False))
        value = op.shape_to_tensor(ShapeExpr(array.flat))
        value = value if array.ndim == 1 else op.reshape(value, array.shape)
        value = value if dtype == "int64" else op.astype(value, dtype)
        return self.builder.emit(value, name or f"{self.node.name}_sizes")

    def require(self, condition: PrimExpr | Expr, reason: str) -> None:
        """Have the run check an assumption, unless it is proved."""
        if isinstance(condition, Expr):
            condition = self.emit(condition)
        elif self.proves(as_claim(condition)):
            return
        self.builder.emit(op.require((), condition, reason), f"{self.node.name}_check")

    def require_each(self, holds: Value, reason: str) -> None:
        """`require`, for all the elements of a boolean tensor."""
        failures = op.sum(op.astype(op.logical_not(holds), "int64"))
        if self.constants(failures) != [0]:
            self.require(op.equal(failures, self.tensor(0)), reason)

    def require_equal(self, given: Sequence[Dim], wanted: Sequence[Dim], what: str) -> None:
        """For sizes that would otherwise broadcast, or be passed over."""
        reason = f"{what} must be {list(wanted)}, not {list(given)}"
        if len(given) != len(wanted):
            raise ShapeError(reason)
        for size, other in zip(given, wanted, strict=True):
            if size != other:
                self.require(to_expr(size) == to_expr(other), reason)

    def operand_of(self, x: Value, name: str) -> Value:
        """What an operator made a variable from, or None if it has another origin."""
        call = self.builder.lookup_binding(x) if isinstance(x, Var) else None
        return call.args[0] if isinstance(call, Call) and call.op is Op.get(name) else None

    def stated(self, truth: Value) -> PrimExpr | Expr:
        """A boolean tensor of rank 0, or the formula for it if it compares two sizes."""
        call = self.builder.lookup_binding(truth) if isinstance(truth, Var) else None
        formula = comparison_of_sizes(call, self.builder)
        return truth if formula is None else formula

    def _require_unchanged(self, weight: Var) -> None:
        if weight.vid not in self._checked_weights:
            self._checked_weights.add(weight.vid)
            value = self.twins.of(weight).value
            reason = f"`{weight.name_hint}` decides a shape, so it must be {self.known(value)}"
            self.require_each(op.equal(weight, value), reason)

    def proves(self, claim: Claim) -> bool:
        return self.builder.scope.facts.proves(claim)

    def _info(self, x: Value) -> TensorStructInfo:
        sinfo = x.struct_info_ if isinstance(x, Expr) else None
        sinfo = sinfo or getattr(self.emit(x), "struct_info", None)
        if not isinstance(sinfo, TensorStructInfo):
            raise KindError(f"expected a tensor, got {sinfo or type(x).__name__}")
        return sinfo

    def dtype(self, x: Value) -> DataType:
        return self._info(x).dtype

    def dims(self, x: Value) -> list[Dim]:
        dims: Any = self._info(self.emit(x))._normal_dims()
        if dims is None:
            raise UnsupportedError("an operand of unknown rank")
        return list(dims)

    def rank(self, x: Value) -> int:
        return len(self.dims(x))

    def static(self, dim: Dim, what: str) -> int:
        if not isinstance(dim, int):
            raise UnsupportedError(f"{what} that is not constant")
        return dim

    def axis(self, x: Value, axis: int, added: int = 0) -> int:
        """An axis of `x`, or of a result with `added` more axes, counted from the first."""
        rank = self.rank(x) + added
        if not -rank <= axis < rank:
            raise BoundsError(f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def contents(self, x: Value) -> list[Any] | None:
        """The elements, as numbers or `Dim`s, of an attribute or of a tensor that folds."""
        if not isinstance(x, Expr):
            return list(x) if isinstance(x, Iterable) else [x]
        x = self.emit(x)
        array = np.asarray(x.data) if isinstance(x, Constant) else contents_of(x, self.builder)
        return None if array is None else array.ravel().tolist()

    def known(self, x: Value) -> list[Any] | None:
        """`contents`, for what decides a shape. It may rest on kept weights, and checks those."""
        if isinstance(x, Expr):
            x, weights = self.twins.of(self.emit(x))
            for weight in weights:
                self._require_unchanged(weight)
        return self.contents(x)

    def constants(self, x: Value) -> list[Any] | None:
        """`contents`, if no element is symbolic."""
        return _if_numbers(self.contents(x))

    def numbers(self, x: Value) -> list[Any] | None:
        """`known`, if no element is symbolic."""
        return _if_numbers(self.known(x))

    def required(self, x: Value, what: str) -> list[Any]:
        """`numbers`, for an input that cannot be left to run time."""
        numbers = self.numbers(x)
        if numbers is None:
            raise UnsupportedError(f"{what} computed at run time")
        return numbers

    def sizes(self, x: Value) -> list[Dim]:
        """The elements of a tensor of sizes. Those that only the run knows get new names."""
        if (elements := self.known(x)) is not None:
            if any(isinstance(size, int) and size < 0 for size in elements):
                raise ShapeError(f"a size cannot be negative: {elements}")
            return elements
        vector = self.emit(op.reshape(self.cast(x, "int64"), [-1]))
        self.require_each(vector >= 0, f"`{self.node.name}` has a negative size")
        names = [self.new_size() for _ in range(self.length(vector))]
        shape = self.emit(op.tensor_to_shape(vector))
        self.builder.match_cast(shape, ShapeStructInfo(names), f"{self.node.name}_shape")
        return list(map(normal_form, names))

    def length(self, vector: Value) -> int:
        """How many axes a vector of sizes or axes speaks of."""
        return self.static((self.dims(vector) or [1])[0], "a number of axes")

    def cast(self, x: Value, dtype: str) -> Value:
        """A tensor, number or list of numbers as a tensor of `dtype`."""
        if not isinstance(x, Expr):
            return rounded_const(x, dtype)
        return x if self.dtype(x) == dtype else op.astype(x, dtype)

    def like(self, value: Value, x: Value) -> Value:
        return self.cast(value, self.dtype(x))

    def widened(self, x: Value) -> Value:
        return self.cast(x, self.dtype(x).working)

    def reshape(self, x: Value, dims: Sequence[Dim]) -> Value:
        return x if self.dims(x) == list(dims) else op.reshape(self.emit(x), dims)

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """A vector, shaped to broadcast along one axis of a tensor of this rank."""
        return self.reshape(vector, self.dims(vector) + [1] * (rank - axis - 1))

    def branch(
        self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        """One of two results, each a tensor or a tuple. A constant condition builds only one."""
        if (known := self.numbers(condition)) is not None:
            return then() if known[0] else otherwise()
        condition = self.emit(condition)
        choice = self.choice(condition, then, otherwise)
        if _has_lost_rank(choice.struct_info):
            # This is how PyTorch squeezes an axis such as min(n, 1).
            call = self.builder.lookup_binding(condition)
            if usual := truth_unless_empty(call, self.known, self.builder.scope.facts):
                truth, assumption = usual
                self.require(assumption, "an empty input takes a branch of another rank")
                return then() if truth else otherwise()
        result = self._bind(choice, "")
        fields = getattr(result.struct_info, "fields", None)
        return result if fields is None else tuple(result[i] for i in range(len(fields)))

    def choice(
        self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Expr:
        """An `If`, not yet bound."""
        condition = self.emit(self.reshape(condition, []))
        arms = self.sequence(then), self.sequence(otherwise)
        return self.builder.make_if(condition, *arms)

    def sequence(self, build: Callable[[], Value]) -> SeqExpr:
        """What `build` emits and returns, in a scope of its own."""
        builder, outside = self.builder, (self._emitted, self._checked_weights)
        self._emitted, self._checked_weights = {}, set(self._checked_weights)
        with builder.activated():
            builder.scope.enter()
            builder.begin_block()
            result = build()
            fields = result if isinstance(result, tuple) else [result]
            if not all(isinstance(field, Expr) for field in fields):
                raise UnsupportedError("a sequence or optional value from a run-time branch")
            result = self.emit(Tuple(result) if isinstance(result, tuple) else result)
            result = result if isinstance(result, Var) else builder.emit(result, self.node.name)
            arm = builder.end_sequence([builder.end_block()], result)
        self._emitted, self._checked_weights = outside
        return arm

    @contextmanager
    def in_loop(self) -> Iterator[None]:
        outside, self.is_in_loop = self.is_in_loop, True
        try:
            yield
        finally:
            self.is_in_loop = outside

    def on_axis(
        self, x: Value, axis: Value, build: Callable[[int], Value], spared: int = 0
    ) -> Value:
        """`build(axis)`, with a branch for each axis of `x` if only the run knows which it is.

        It is none of the last `spared`.
        """
        if (known := self.numbers(axis)) is not None:
            (only,) = known
            return build(self.axis(x, only))
        rank = self.rank(x)
        position = self.emit(op.take(self.tensor(range(rank)), self.reshape(axis, []), 0))
        self.require(position < rank - spared, f"the axis of `{self.node.name}` is out of range")

        def starting_at(first: int) -> Value:
            if first == rank - spared - 1:
                return build(first)
            is_first = op.equal(position, const(first, "int64"))
            return self.branch(is_first, lambda: build(first), lambda: starting_at(first + 1))

        return starting_at(0)

    def by_axis(self, values: Value, axes: Value, defaults: Value) -> Value:
        """A vector with an entry for every axis: `values` for `axes`, and elsewhere `defaults`."""
        values, axes, defaults = (self.cast(x, "int64") for x in (values, axes, defaults))
        uses = op.scatter_elements(op.zeros_like(defaults), axes, op.ones_like(axes), 0, "add")
        self.require_each(uses <= 1, f"`{self.node.name}` lists an axis twice")
        return op.scatter_elements(defaults, axes, values)


def _if_numbers(elements: list[Any] | None) -> list[Any] | None:
    is_constant = elements is not None and all(isinstance(e, (int, float)) for e in elements)
    return elements if is_constant else None


def _has_lost_rank(sinfo: StructInfo) -> bool:
    return any(getattr(field, "ndim", 0) < 0 for field in getattr(sinfo, "fields", [sinfo]))


def in_working(converter: Converter) -> Converter:
    """Have a converter of several steps compute in `DataType.working` and round once."""

    @wraps(converter)
    def convert(g: Emitter, *inputs: Value, **attributes: Any) -> Value:
        wide = [g.emit(g.widened(x)) if _is_half(g, x) else x for x in inputs]
        result = converter(g, *wide, **attributes)
        if result is NotImplemented or not any(_is_half(g, x) for x in inputs):
            return result
        results = result if isinstance(result, tuple) else (result,)
        return tuple(_narrowed(g, y, _model(g, i, inputs)) for i, y in enumerate(results))

    return convert


def _is_half(g: Emitter, x: Value) -> bool:
    """Narrower floats are only stored, and a node that takes them converts them itself."""
    return isinstance(x, Expr) and g.dtype(x) in ("float16", "bfloat16")


def _narrowed(g: Emitter, result: Value, model: Value) -> Value:
    is_due = _is_half(g, model) and isinstance(result, Expr) and g.dtype(result).is_float
    return g.like(result, model) if is_due else result


def _model(g: Emitter, output: int, inputs: tuple[Value, ...]) -> Value:
    """The input whose type an output has: by the schema, or else the first of floats."""
    tensors = [x for x in inputs if isinstance(x, Expr) and g.dtype(x).is_float]
    if schema := g.node.schema:
        wanted = schema.outputs[min(output, len(schema.outputs) - 1)].type_str
        pairs = zip(schema.inputs, inputs, strict=False)
        tensors[:0] = (x for formal, x in pairs if formal.type_str == wanted and x is not None)
    return tensors[0]
