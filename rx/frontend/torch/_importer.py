"""Converting the nodes of one graph, in order."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rx import op
from rx.arith import Dim, to_expr
from rx.core import (
    BlockBuilder,
    Call,
    Constant,
    Expr,
    PrimStructInfo,
    SeqExpr,
    TensorStructInfo,
    Var,
)
from rx.frontend._names import readable_name
from rx.frontend._unsupported import Unsupported
from rx.frontend.torch._registry import (
    FxNode,
    arguments_of,
    converter_of,
    is_complex,
    operator_name,
)
from rx.frontend.torch._sizes import Sizes, is_symbolic
from rx.frontend.torch._tensors import cast, dtype_from_torch, reshape
from rx.ir import DataType, Error, Op, UnsupportedError

CustomConverters = Mapping[Any, Callable[[FxNode, "Importer"], Any]]

FAILED = object()  # The value of a node that could not be converted, and of those that use it.


@dataclass(frozen=True)
class Complex:
    """The value of a node whose tensor is complex."""

    real: Expr
    imag: Expr

    def __iter__(self) -> Iterator[Expr]:
        return iter((self.real, self.imag))


class Builder(BlockBuilder):
    """Names each intermediate value after its operator."""

    def _bind(self, value: Expr, name_hint: str = "", is_output: bool = False) -> Var:
        if not name_hint and isinstance(value, Call) and isinstance(value.op, Op):
            name_hint = value.op.name.rpartition(".")[2]
        return super()._bind(value, name_hint or "lv", is_output)

    def branch(self, build: Callable[[], Expr]) -> SeqExpr:
        """What `build` emits and returns, as an arm of an `If`."""
        self.begin_scope()
        self.begin_block()
        result = self.emit(build())
        block = self.end_block()
        self.end_scope()
        return SeqExpr([block], result)


def custom_converter(custom: CustomConverters, target: Any) -> Any:
    """The user's converter, which may be filed under the operator or either of its names."""
    keys = target, operator_name(target), target.__name__
    return next((custom[key] for key in keys if key in custom), None)


def outputs_of(module: Any) -> list[Any]:
    *_, output = module.graph.nodes
    (results,) = output.args
    return list(results) if isinstance(results, (tuple, list)) else [results]


def live_calls(graph: Any, outputs: Sequence[Any]) -> list[FxNode]:
    """The calls that the outputs need. That leaves out assertions, and sizes that only they use."""
    live, calls = {output for output in outputs if hasattr(output, "meta")}, []
    for node in reversed(graph.nodes):
        if node in live:
            live.update(node.all_input_nodes)
            if node.op == "call_function":
                calls.append(node)
    return calls[::-1]


def _name_of(node: FxNode) -> str:
    """The path of the module that made a value, with the operator unless it is a stock layer."""
    if operator_name(node.target) == "python.getitem":
        node = node.args[0]
    path, kind = [("", ""), *(node.meta.get("nn_module_stack") or {}).values()][-1]
    is_layer = path and str(kind).startswith("torch.nn.")
    return readable_name(
        path if is_layer else f"{path}_{node.target.__name__.partition('.')[0].strip('_')}"
    )


class Importer:
    """What a converter sees. A custom one uses `block_builder`, `env` and `retrieve_args`."""

    def __init__(
        self, builder: Builder, sizes: Sizes, custom: CustomConverters, unsupported: Unsupported
    ) -> None:
        self.block_builder = builder
        self.sizes = sizes
        self.env: dict[FxNode, Any] = {}
        self.node: FxNode = None
        self._custom = custom
        self._unsupported = unsupported
        self._shared: dict[Hashable, Expr] = {}
        self._weight_names: dict[FxNode, str] = {}

    def add_weight(self, node: FxNode, name: str, weight: Constant) -> None:
        """Give a placeholder a value, to be bound to its name just before its first use."""
        self.env[node] = weight
        self._weight_names[node] = name

    def convert(self, module: Any, outputs: Sequence[Any]) -> list[Any]:
        """The values of some outputs of a graph module whose placeholders are in `env`."""
        self.env.update(
            {n: getattr(module, n.target) for n in module.graph.nodes if n.op == "get_attr"}
        )
        for node in live_calls(module.graph, outputs):
            self.node = node
            try:
                self.env[node] = self._converted(node)
            except UnsupportedError as error:
                self._refuse(f"{operator_name(node.target)} ({error.message})")
            except Error as error:
                error.message = f"`{node.name}` ({operator_name(node.target)}): {error.message}"
                raise
        return list(self._retrieved(outputs))

    def convert_nested(self, module: Any, operands: Sequence[Any]) -> list[Any]:
        """The outputs of a subgraph."""
        nested = Importer(self.block_builder, self.sizes, self._custom, self._unsupported)
        placeholders = (node for node in module.graph.nodes if node.op == "placeholder")
        nested.env.update(zip(placeholders, operands, strict=True))
        return nested.convert(module, outputs_of(module))

    def retrieve_args(self, node: FxNode) -> list[Any]:
        """A node's positional arguments, with a value in place of each node."""
        return list(self._retrieved(node.args))

    def emit(self, expr: Expr, name: str = "") -> Expr:
        """Bind a value, so that it can be used more than once."""
        return expr if isinstance(expr, (Var, Constant)) else self.block_builder.emit(expr, name)

    def shared(self, key: Hashable, expr: Expr) -> Expr:
        """Bind a value that many nodes need, unless an earlier node has done so."""
        if key not in self._shared:
            self._shared[key] = self.emit(expr)
        return self._shared[key]

    def size_from(self, x: Expr, traced: Any) -> None:
        """Let a size that PyTorch could not know be the one element of a tensor."""
        self.sizes.define_if_new(traced, "count")
        number = op.get_extent(op.tensor_to_shape(reshape(cast(x, "int64"), [1])), 0)
        sinfo = PrimStructInfo(value=to_expr(self.sizes.scalar(traced)))
        self.block_builder.match_cast(number, sinfo, "item")

    @property
    def dtype(self) -> DataType:
        """The dtype that PyTorch gives the current node's first result, or each of its parts."""
        return dtype_from_torch(self._result.dtype.to_real())

    @property
    def dims(self) -> list[Dim]:
        """The shape that PyTorch gives the current node's first result."""
        return self.sizes.dims(self._result)

    @property
    def _result(self) -> Any:
        traced = self.node.meta["val"]
        return traced[0] if isinstance(traced, (tuple, list)) else traced

    def traced_argument(self, index: int) -> Any:
        """An argument of the current node as PyTorch traced it: a fake tensor or a number."""
        argument = arguments_of(self.node)[0][index]
        return argument.meta["val"] if hasattr(argument, "meta") else argument

    def _refuse(self, what: str) -> None:
        self._unsupported.add(what, self.node.name)
        self.env[self.node] = FAILED

    def _retrieved(self, argument: Any) -> Any:
        if isinstance(argument, (tuple, list)):
            return [self._retrieved(item) for item in argument]
        if not hasattr(argument, "meta"):
            return argument
        if name := self._weight_names.pop(argument, None):
            self.env[argument] = self.block_builder.emit(self.env[argument], name)
        return self.env[argument]

    def _converted(self, node: FxNode) -> Any:
        traced = node.meta.get("val")
        is_scalar = is_symbolic(traced) or isinstance(traced, (int, float))
        if is_scalar and self.sizes.knows(traced):
            return self.sizes.scalar(traced)  # The formula stands for the arithmetic that made it.
        custom, converter = custom_converter(self._custom, node.target), converter_of(node)
        is_blocked = any(self.env[operand] is FAILED for operand in node.all_input_nodes)
        if not (custom or converter or (is_scalar and is_blocked)):
            self._refuse(operator_name(node.target) + " (complex)" * is_complex(node))
            return FAILED
        if is_blocked:
            return FAILED
        if custom:
            value = custom(node, self)
        else:
            assert converter is not None
            args, options = arguments_of(node)
            options = {key: self._retrieved(option) for key, option in options.items()}
            value = converter(self, *self._retrieved(args), **options)
        if isinstance(value, Complex):
            name = _name_of(node)
            return Complex(*map(self.emit, value, (f"{name}_real", f"{name}_imag")))
        if not isinstance(value, Expr):
            return value
        value = self.emit(value, _name_of(node))
        return self._with_traced_shape(value, traced) if hasattr(traced, "shape") else value

    def _with_traced_shape(self, value: Expr, traced: Any) -> Expr:
        """Name the sizes that depend on data, and assert what PyTorch knows but rx cannot infer."""
        name = _name_of(self.node)
        for size in traced.shape:
            self.sizes.define_if_new(size, f"{self.node.name}_size")
        expected = TensorStructInfo(self.sizes.dims(traced), dtype_from_torch(traced.dtype))
        if value.struct_info == expected:
            return value
        return self.block_builder.match_cast(value, expected, name)
