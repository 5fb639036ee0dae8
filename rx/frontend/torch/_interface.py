"""What a program takes and gives: nested inputs and results, guards on sizes, and weights."""

from __future__ import annotations

import ast
import math
import operator
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from rx._lazy import np
from rx.frontend.torch._registry import FxNode
from rx.frontend.torch._sizes import dtype_from_torch, is_symbolic, sizes_in
from rx.ir import Array, KindError, UnsupportedError, import_extra, syntax_tree

Path: TypeAlias = tuple[Any, ...]
Tree: TypeAlias = "dict[Any, Tree] | None"  # A leaf is None.
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class Interface(NamedTuple):
    inputs: list[Path]  # Each starts with the name of an argument.
    outputs: list[Path]
    guards: list[str]  # Python text, which is never executed.

    @staticmethod
    def of(program: Any) -> Interface:
        """`read_archive` leaves it beside the graph, out of PyTorch's reach."""
        if stored := program.graph_module.meta.get(Interface):
            return stored  # type: ignore[no-any-return]
        call = program.module_call_graph[0].signature
        in_tree, out_tree = _tree(call.in_spec), _tree(call.out_spec)
        return Interface.from_trees(in_tree, call.forward_arg_names, out_tree, program._guards_code)

    @staticmethod
    def from_trees(inputs: Any, names: Any, outputs: Tree, guards: list[str]) -> Interface:
        arguments = [*inputs[0].values(), *inputs[1].values()]  # By position, and by name.
        named = dict(zip(names or range(len(arguments)), arguments, strict=True))
        return Interface(_paths(named), _paths(outputs), guards)


def branches(context: Any, children: list[Tree]) -> Tree:
    """The children of a `TreeSpec` by what its context calls them, or else by position."""
    keys = context
    if isinstance(context, list):
        # A dataclass and a `defaultdict` have their keys in a list within the context.
        keys = next((item for item in context if isinstance(item, list)), context)
    is_named = isinstance(keys, (list, tuple)) and len(keys) == len(children)
    is_named = is_named and all(isinstance(key, Hashable) for key in keys)
    return dict(zip(keys, children, strict=True) if is_named else enumerate(children))


def _tree(spec: Any) -> Tree:
    if spec.is_leaf():
        return None
    context = getattr(spec.context or spec.type, "__match_args__", spec.context)  # Named tuples.
    return branches(context, list(map(_tree, spec.children())))


def _paths(tree: Tree) -> list[Path]:
    if tree is None:
        return [()]
    return [(key, *path) for key, child in tree.items() for path in _paths(child)]


def has_names(paths: Iterable[Path]) -> bool:
    return any(isinstance(key, str) for path in paths for key in path)


def output_name(path: Path) -> str:
    """Such as "logits", "hidden_states.2", or "output_0" where there is only a position."""
    first, *rest = path or (0,)
    return ".".join(map(str, [first if isinstance(first, str) else f"output_{first}", *rest]))


# What tracing assumed of the inputs' sizes: the ranges of `Dim`s, and guards


def bounds_of(allowed: Any) -> tuple[int | None, int | None]:
    """PyTorch traces as if no size were 0 or 1, but accepts them: to it, `>= 2` is no bound."""
    low = int(allowed.lower) if allowed.lower > 2 else None
    return low, int(allowed.upper) if allowed.upper < sys.maxsize - 1 else None


def conditions(interface: Interface, traced: list[Any]) -> list[Any]:
    """The guards of a program with these inputs, as SymPy relations.

    A saved program has them only as text, and what decomposing assumed is only with the symbols.
    """
    inputs: dict[Path, Any] = {}
    for position, (path, value) in enumerate(zip(interface.inputs, traced, strict=True)):
        inputs = dict.fromkeys(_other_spellings(path, position), value) | inputs | {path: value}
    # rx's tensors have no strides.
    texts = (text for text in interface.guards if not re.search(r"stride\(|_offset\(", text))
    stated = [_Guard(text, inputs).value for text in texts]
    relations = [guard.node.expr for guard in stated if is_symbolic(guard)]
    environments = {size.node.shape_env for value in traced for size in sizes_in(value)}
    relations += [env.replace(guard.expr) for env in environments for guard in env.guards]
    return [relation for relation in dict.fromkeys(relations) if relation.free_symbols]


def _other_spellings(path: Path, position: int) -> Iterator[Path]:
    yield "flat_args", position
    yield "**", *path  # One of `**kwargs`, whose own name is not recorded.
    name, _, index = str(path[0]).rpartition("_")
    if index.isdigit():  # One of `*args`.
        yield name, int(index), *path[1:]


class _Guard:
    """Python such as `L['x'].size()[0] % 2 == 0`, applied to traced inputs and never executed."""

    def __init__(self, text: str, inputs: Mapping[Path, Any]) -> None:
        torch = import_extra("torch", "torch")
        self._inputs = inputs
        self._functions: dict[str, Callable[..., Any]] = {
            "abs": abs,
            "round": round,
            "not": torch.sym_not,
            "math.sqrt": torch._sym_sqrt,
            "torch._sym_sqrt": torch._sym_sqrt,
            **dict.fromkeys(("float", "torch.sym_float"), torch.sym_float),
            **dict.fromkeys(("max", "torch.sym_max"), lambda *xs: reduce(torch.sym_max, xs)),
            **dict.fromkeys(("min", "torch.sym_min"), lambda *xs: reduce(torch.sym_min, xs)),
            **{f"math.{name}": getattr(math, name) for name in ("floor", "ceil", "trunc")},
        }
        try:
            self.value = self._value(syntax_tree(text, mode="eval").body)
        except (SyntaxError, LookupError, TypeError, AttributeError, ArithmeticError):
            raise UnsupportedError(f"cannot check the program's guard `{text[:200]}`") from None

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.UnaryOp(ast.Not(), operand):
                return self._functions["not"](self._value(operand))
            case ast.UnaryOp(ast.USub(), operand):
                return -self._value(operand)
            case ast.BinOp(a, how, b) | ast.Compare(a, [how], [b]) if type(how) in _OPERATORS:
                return _OPERATORS[type(how)](self._value(a), self._value(b))
            case ast.BoolOp(how, operands):
                return reduce(_OPERATORS[type(how)], map(self._value, operands))
            case ast.Call(function, operands, []) if ast.unparse(function) in self._functions:
                return self._functions[ast.unparse(function)](*map(self._value, operands))
            case ast.Subscript(ast.Call(ast.Attribute(x, "size"), [], []), ast.Constant(int(axis))):
                return self._input(x).shape[axis]
        return self._input(node)

    def _input(self, node: ast.expr) -> Any:
        path = _path_in_guard(node)
        return self._inputs[path if path in self._inputs else ("**", *path[1:])]


def _path_in_guard(node: ast.expr) -> Path:
    """The keys and fields that follow `L`."""
    match node:
        case ast.Name("L"):
            return ()
        case ast.Subscript(parent, ast.Constant(key)) | ast.Attribute(parent, key):
            return *_path_in_guard(parent), key
    raise LookupError


# The program's own tensors


@dataclass
class Weight:
    """One tensor. If it is tied, it has several names and placeholders."""

    tensor: Any
    is_parameter: bool
    names: list[str] = field(default_factory=list)
    nodes: list[FxNode] = field(default_factory=list)

    def array(self, is_shared: bool) -> Array:
        """Its value. A complex one gets a last axis for its two parts."""
        torch = import_extra("torch", "torch")
        tensor = self.tensor.detach().cpu().resolve_conj().resolve_neg()
        tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        # PyTorch will not give bfloat16 or float8 to NumPy, but it will give their bits.
        bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}")).numpy()
        array: Array = bits.view(dtype_from_torch(tensor.dtype).numpy)
        return array if is_shared else np.array(array)


def placeholders(program: Any, *kinds: str) -> list[tuple[FxNode, Any]]:
    """The placeholders of some kinds, each with what the program's signature says of it."""
    nodes = (node for node in program.graph.nodes if node.op == "placeholder")
    pairs = zip(nodes, program.graph_signature.input_specs, strict=True)
    return [(node, spec) for node, spec in pairs if spec.kind.name in kinds]


def tensor_of(program: Any, spec: Any) -> Any:
    torch = import_extra("torch", "torch")
    is_constant = spec.target in program.constants
    tensor = (program.constants if is_constant else program.state_dict)[spec.target]
    if tensor.is_meta:
        raise KindError(f"`{spec.target}` has no data", "load the weights before exporting")
    if tensor.layout != torch.strided or tensor.is_quantized:
        raise UnsupportedError(f"`{spec.target}` is sparse or quantised")
    return tensor


def identity(tensor: Any) -> Hashable:
    """What is equal for two tensors if they are one under two names."""
    place = tensor.data_ptr() or id(tensor), tensor.shape, tensor.stride()
    return *place, tensor.dtype, tensor.is_conj(), tensor.is_neg()


def weights_of(program: Any) -> list[Weight]:
    weights: dict[Hashable, Weight] = {}
    for node, spec in placeholders(program, "PARAMETER", "BUFFER", "CONSTANT_TENSOR"):
        tensor, is_parameter = tensor_of(program, spec), spec.kind.name == "PARAMETER"
        weight = weights.setdefault((identity(tensor), is_parameter), Weight(tensor, is_parameter))
        weight.names.append(spec.target)
        weight.nodes.append(node)
    return list(weights.values())
