"""Converting the nodes of one graph, in order and in the precision that PyTorch has."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from rx import op, tir
from rx._lazy import np
from rx.arith import Dim, to_expr
from rx.core import (
    BlockBuilder,
    Call,
    Constant,
    Expr,
    Id,
    PrimStructInfo,
    SeqExpr,
    TensorStructInfo,
    TupleGetItem,
    Var,
    known_struct_info,
)
from rx.frontend._importing import Unsupported, readable_name
from rx.frontend._tensors import Complex, Tensor, cast, dims_of, dtype_of, reshape
from rx.frontend.torch._registry import (
    ASSERTIONS,
    Converter,
    FxNode,
    arguments_of,
    converter_of,
    converts,
    is_complex,
    operator_name,
)
from rx.frontend.torch._sizes import Sizes, dtype_from_torch, is_symbolic
from rx.ir import DataType, Error, Op, UnsupportedError

CustomConverters = Mapping[Any, Callable[[FxNode, "Importer"], Any]]

ASSUMED = "the export assumed otherwise"
FAILED = object()  # The value of a node that could not be converted, and of those that use it.


class Builder(BlockBuilder):
    """Names each intermediate value after its operator."""

    def __init__(self) -> None:
        super().__init__()
        self.learned: set[Id] = set()  # The variables that name a parameter's constant.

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
    """The calls that the outputs and the assertions need."""
    live, calls = {output for output in outputs if hasattr(output, "meta")}, []
    for node in reversed(graph.nodes):
        if node in live or (
            node.op == "call_function" and operator_name(node.target) in ASSERTIONS
        ):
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


def _is_exact(sinfo: Any, expected: TensorStructInfo) -> bool:
    """Whether rx has inferred all that `expected` says of a tensor, though maybe otherwise."""
    if not isinstance(sinfo, TensorStructInfo) or sinfo.dims is None:
        return False
    is_alike = (sinfo.ndim, sinfo.dtype) == (expected.ndim, expected.dtype)
    return is_alike and all(size is not None for size in sinfo.dims)


class Importer:
    """What a converter sees. A custom one uses `block_builder`, `env` and `retrieve_args`."""

    def __init__(
        self, builder: Builder, sizes: Sizes, custom: CustomConverters, unsupported: Unsupported
    ) -> None:
        self.block_builder = builder
        self.sizes = sizes
        self.env: dict[FxNode, Any] = {}
        self.node: FxNode = None
        # Under `from_fx`: the layers by path, and the value of each of their weights.
        self.named_modules: dict[str, Any] = {}
        self.params: dict[Any, Expr] = {}
        self.checked_indices: dict[Tensor, Tensor] = {}
        self._custom = custom
        self._unsupported = unsupported
        self._shared: dict[Hashable, Tensor] = {}
        self._unbound: dict[FxNode, tuple[list[FxNode], str]] = {}
        self._loose: set[FxNode] = set()

    def add_weight(self, nodes: list[FxNode], name: str, weight: Expr) -> None:
        """Give placeholders a value, to be bound to its name just before its first use."""
        self.env.update(dict.fromkeys(nodes, weight))
        self._unbound.update(dict.fromkeys(nodes, (nodes, name)))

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

    def emit(self, expr: Expr, name: str = "") -> Tensor:
        """Bind a value now. A nest of calls needs this only for its name or its place."""
        return expr if isinstance(expr, (Var, Constant)) else self.block_builder.emit(expr, name)

    def shared(self, key: Hashable, expr: Expr) -> Tensor:
        """Bind a value that many nodes need, unless an earlier node has done so."""
        if key not in self._shared:
            self._shared[key] = self.emit(expr)
        return self._shared[key]

    def require(self, condition: Any, message: str = "") -> None:
        """Check a claim about sizes, or a boolean tensor of rank 0, when the function runs."""
        if condition is not True:
            self.emit(op.require((), condition, message), "checked")

    def unless(self, x: Expr, is_bad: Expr, message: str) -> Tensor:
        """`x`, once it is checked that no element of `is_bad` is true."""
        return self.emit(op.require(x, op.equal(op.sum(is_bad), 0), message), "checked")

    def loosen(self) -> None:
        """Keep the result's own shape: the traced one holds only for sizes of 2 or more."""
        self._loose.add(self.node)

    @property
    def has_loose_operand(self) -> bool:
        return not self._loose.isdisjoint(self.node.all_input_nodes)

    def pin_operands(self) -> None:
        """Check that the operands have their traced shapes, before relying on the trace."""
        for operand in self.node.all_input_nodes:
            if operand in self._loose and isinstance(value := self.env[operand], Expr):
                traced = self.sizes.dims(operand.meta["val"])
                for size, assumed in zip(dims_of(value), traced, strict=True):
                    if size != assumed:
                        self.require(tir.EQ(to_expr(size), to_expr(assumed)), ASSUMED)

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
    def working(self) -> DataType:
        """The dtype that it is computed in."""
        return self.dtype.working

    @property
    def dims(self) -> list[Dim]:
        """The shape that PyTorch gives the current node's first result."""
        self.pin_operands()
        return self.sizes.dims(self._result)

    @property
    def _result(self) -> Any:
        traced = self.node.meta["val"]
        return traced[0] if isinstance(traced, (tuple, list)) else traced

    def is_used(self, index: int) -> bool:
        """Whether anything reads this one of the current node's results."""
        return any(user.args[1:] == (index,) and user.users for user in self.node.users)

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
        if argument in self._unbound:
            self._bind_weight(*self._unbound[argument])
        return self.env[argument]

    def _bind_weight(self, nodes: list[FxNode], name: str) -> None:
        value = self.env[nodes[0]]
        if isinstance(value, Constant):
            value = self.block_builder.emit(value, name)
            if nodes[0].meta["val"].requires_grad:
                self.block_builder.learned.add(value.vid)
        if nodes[0].meta["val"].is_complex():
            value = Complex(*map(self.emit, Complex.from_pairs(value)))
        for node in nodes:
            self.env[node] = value
            del self._unbound[node]

    def _reads_data(self, node: FxNode) -> bool:
        """Whether a scalar comes from a tensor's elements, whatever PyTorch knows of its value."""
        name = operator_name(node.target)
        has_tensor = any(isinstance(self.env[each], Expr) for each in node.all_input_nodes)
        return has_tensor and not name.startswith("aten.sym_") and name != "python.getitem"

    def _converted(self, node: FxNode) -> Any:
        traced = node.meta.get("val")
        is_scalar = is_symbolic(traced) or isinstance(traced, (int, float))
        if is_scalar and self.sizes.knows(traced) and not self._reads_data(node):
            self.pin_operands()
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
        if self.has_loose_operand:
            self.loosen()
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
        sinfo: Any = value.struct_info
        if self.node in self._loose and sinfo != expected and _is_exact(sinfo, expected):
            return value
        self._loose.discard(self.node)
        if sinfo == expected:
            return value
        return self.block_builder.match_cast(value, expected, name)


# Formulas on narrow floats compute in `DataType.working` and round once, as PyTorch's do.


def computes(
    names: str, only_if: Callable[[FxNode], bool] | None = None
) -> Callable[[Converter], Converter]:
    """`converts`, for a formula: it gets its operands widened, and works in `g.working`."""

    def register(formula: Converter) -> Converter:
        @converts(names, only_if)
        def convert(g: Importer, *args: Any, **options: Any) -> Any:
            return _rounded(g, formula(g, *map(_widened, args), **options), g.node.meta["val"])

        return formula

    return register


def accumulator(g: Importer) -> DataType | None:
    """The `out_dtype` of a product that more steps follow. Widening would copy the weights."""
    return g.working if g.working != g.dtype else None


def _widened(x: Any) -> Any:
    return cast(x, dtype_of(x).working) if isinstance(x, Expr) else x


def _rounded(g: Importer, result: Any, traced: Any) -> Any:
    if isinstance(traced, (tuple, list)):
        return [_rounded(g, *pair) for pair in zip(result, traced, strict=False)]
    dtype = dtype_from_torch(traced.dtype.to_real())
    narrow = _in_one_step(g, result, dtype) if dtype != dtype.working else None
    return cast(result if narrow is None else narrow, dtype)


def _in_one_step(g: Importer, value: Expr, dtype: DataType) -> Expr | None:
    """The same value without the casts, if it takes one operator: each keeps the policy itself."""
    if isinstance(value, TupleGetItem):
        whole = _in_one_step(g, value.tuple_value, dtype)
        return None if whole is None else TupleGetItem(whole, value.index)
    narrow = _exactly(g, value, dtype)
    if narrow is not None or not isinstance(value, Call) or "dtype" in (value.attrs or ()):
        return narrow
    operands = [_exactly(g, operand, dtype) for operand in value.args]
    exact = [operand for operand in operands if operand is not None]
    return Call(value.op, exact, value.attrs) if len(exact) == len(operands) else None


def _exactly(g: Importer, x: Expr, dtype: DataType) -> Expr | None:
    """A widened operand in the narrow dtype again, if that loses nothing."""
    if not isinstance(known_struct_info(x), TensorStructInfo) or not dtype_of(x).is_float:
        return x
    value = x if isinstance(x, (Call, Constant)) else g.block_builder.lookup_binding(x)
    if isinstance(value, Constant) and not value.data.shape:
        number = np.asarray(value.data).item()
        narrow: Any = cast(number, dtype)
        return narrow if float(np.asarray(narrow.data)) == number else None
    if isinstance(value, Call) and value.op is Op.get("relax.astype"):
        return value.args[0] if dtype_of(value.args[0]) == dtype else None
    if isinstance(value, Call) and value.op is Op.get("relax.full"):
        fill = _exactly(g, value.args[1], dtype)
        return None if fill is None else op.full(value.args[0], fill, dtype)
    return None
