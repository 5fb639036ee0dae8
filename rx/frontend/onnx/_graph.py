"""Converting the nodes of a graph, of its subgraphs and of the functions that it calls."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from inspect import Parameter, Signature, signature
from typing import Any, Literal, get_args, get_origin, get_type_hints

from typing_extensions import Unpack

from rx.core import Constant, Expr, Tuple, TupleStructInfo
from rx.frontend._importing import Unsupported, readable_name
from rx.frontend.onnx import (  # noqa: F401  (they fill the table of converters)
    _control,
    _convolution,
    _creation,
    _elementwise,
    _images,
    _movement,
    _products,
    _quantization,
    _reduction,
    _transformers,
)
from rx.frontend.onnx._emitter import Converter, Emitter, Node, Value, converter_of, in_working
from rx.frontend.onnx._proto import TensorReader, domain_of, onnx, opsets_of, type_proto
from rx.ir import ArgumentError, Error, KindError, UnsupportedError, count, refuse_misspelt

_MOST_NESTED_CALLS = 64
_DEFINED_FLAGS = {"interleaved", "periodic"}  # Each `Flag` of an operator without a converter.
_UNCONVERTED = object()  # In place of the outputs of an unsupported node.
# Converters rely on an operator's specification. This is how they fail on a node that breaks it.
_SYMPTOMS = ArithmeticError, LookupError, TypeError, ValueError, onnx.shape_inference.InferenceError


class _Blocked(Exception):
    """A node cannot be converted, for a reason that is on record already."""


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph or function body see."""

    values: ChainMap[str, Value]
    opsets: Mapping[str, int]
    attributes: Mapping[str, Any] = field(default_factory=dict)  # Of the calling node.
    prefix: str = ""  # Of variables' names.
    depth: int = 0

    def lookup(self, name: str) -> Value:
        if name and name not in self.values:
            raise ArgumentError(f"`{name}` is used before any node defines it")
        value = self.values[name] if name else None
        if value is _UNCONVERTED:
            raise _Blocked
        return value


class GraphConverter:
    """Emits a model's nodes. Functions, the model's own and those that define operators, inline."""

    def __init__(
        self, model: Any, emitter: Emitter, reader: TensorReader, custom: Mapping[str, Converter]
    ) -> None:
        self._emitter = emitter
        self._reader = reader
        self._custom = custom
        self._functions = {(domain_of(f), f.name, f.overload): f for f in model.functions}

    def convert(self, graph: Any, scope: Scope) -> list[Value]:
        """The outputs of the main graph. It goes on past unsupported nodes, to report them all."""
        self._refuse_misspelt_keys(graph.node)
        unsupported = Unsupported()
        for node in self._without_converter(graph.node, scope.opsets):
            unsupported.add(_operator(node), _label(node))
        for node in graph.node:
            try:
                self._convert_node(node, scope)
            except (UnsupportedError, _Blocked) as error:
                if isinstance(error, UnsupportedError):
                    unsupported.add(error.message, _label(node))
                scope.values.update(dict.fromkeys(node.output, _UNCONVERTED))
        unsupported.raise_if_any('pass `custom_convert_map={"Operator": converter}`')
        return [scope.lookup(output.name) for output in graph.output]

    def _refuse_misspelt_keys(self, nodes: Sequence[Any]) -> None:
        """One map may serve many models, so a key need not be among this one's operators."""
        used = {name for node in nodes for name in (node.op_type, _operator(node))}
        unknown = [key for key in self._custom.keys() - used if not onnx.defs.has(key)]
        left = {node.op_type for node in nodes if not self._custom_converter(node)}
        refuse_misspelt(unknown, left, "custom_convert_map")

    def _without_converter(self, nodes: Iterable[Any], opsets: Mapping[str, int]) -> Iterator[Any]:
        bodies, called = [(nodes, opsets)], set()
        for body, versions in bodies:
            for node in body:
                key = domain_of(node), node.op_type, node.overload
                if self._custom_converter(node):
                    continue
                if key in self._functions and key not in called:
                    called.add(key)
                    bodies.append((self._functions[key].node, opsets_of(self._functions[key])))
                elif not (
                    key in called or _built_in(node, versions) or _defining_schema(node, versions)
                ):
                    yield node
                bodies += [(a.g.node, versions) for a in node.attribute if a.HasField("g")]

    def _custom_converter(self, node: Any) -> Converter | None:
        return self._custom.get(_operator(node)) or self._custom.get(node.op_type)

    def _convert_node(self, node: Any, scope: Scope) -> None:
        emitter, outer = self._emitter, self._emitter.node
        names = [_variable_name(scope.prefix, output) for output in node.output]
        if not names:
            return
        try:
            inputs = [scope.lookup(name) for name in node.input]
            used = max((i + 1 for i, output in enumerate(node.output) if output), default=0)
            opset, schema = _opset(node, scope.opsets), _schema(node, scope.opsets)
            emitter.node = Node(names[0], opset, used, len(names), schema, node.name)
            results = self._results(node, inputs, scope)
            if len(results) < used:
                raise UnsupportedError(count(used, "output"))
            for output, name, result in zip(node.output, names, results, strict=False):
                if output:
                    scope.values[output] = emitter.emit(result, name)
        except UnsupportedError as error:
            error.message = f"{_operator(node)} with {error.message}"
            raise
        except Error as error:
            error.message = f"{_operator(node)} at `{_label(node)}`: {error.message}"
            raise
        finally:
            emitter.node = outer

    def _results(self, node: Any, inputs: list[Value], scope: Scope) -> Sequence[Value]:
        attributes = _resolved(node.attribute, scope.attributes)
        if custom := self._custom_converter(node):
            return self._custom_results(custom(*inputs, **self._values(attributes, scope)))
        if function := self._functions.get((domain_of(node), node.op_type, node.overload)):
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return self._inline(function, inputs, defaults | attributes, scope)
        try:
            return self._standard_results(node, inputs, attributes, scope)
        except Error:
            raise
        except _SYMPTOMS as error:
            raise ArgumentError(f"its inputs or attributes are not valid ({error})") from error

    def _standard_results(
        self, node: Any, inputs: list[Value], attributes: dict[str, Any], scope: Scope
    ) -> Sequence[Value]:
        if converter := _built_in(node, scope.opsets):
            values = self._values(attributes, scope)
            values.pop("consumed_inputs", None)  # An old hint about memory.
            _check_call(converter, inputs, values)
            result = converter(self._emitter, *inputs, **values)
            if result is not NotImplemented:  # Which leaves a rare case to the definition.
                return result if isinstance(result, tuple) else (result,)
        if schema := _defining_schema(node, scope.opsets):
            expand = in_working(lambda _, *x: self._expand(schema, node, [*x], attributes, scope))
            return expand(self._emitter, *inputs)  # type: ignore[no-any-return]
        raise _Blocked

    def _custom_results(self, result: Any) -> Sequence[Value]:
        results = result if isinstance(result, (tuple, list)) else [result]
        if not all(isinstance(value, Expr) for value in results):
            raise KindError(f"the converter must return expressions, not `{result!r}`")
        if len(results) == 1 and self._emitter.node.output_count > 1:
            whole = self._emitter.emit(results[0])
            if isinstance(whole, Tuple) or isinstance(whole.struct_info, TupleStructInfo):
                return [whole[i] for i in range(len(whole.struct_info.fields))]
        return results

    def _values(self, attributes: Mapping[str, Any], scope: Scope) -> dict[str, Any]:
        """Attributes as Python values. A subgraph is a function from its inputs to its outputs."""
        return {
            name: partial(self._subgraph, attribute.g, scope)
            if attribute.HasField("g")
            else self._reader.attribute(attribute)
            for name, attribute in attributes.items()
        }

    def _subgraph(self, graph: Any, outer: Scope, *inputs: Value) -> tuple[Value, ...]:
        values = {name: Constant(weight) for name, weight in self._reader.weights(graph).items()}
        if len(inputs) > len(graph.input):
            raise ArgumentError(f"its body takes {len(graph.input)} inputs, not {len(inputs)}")
        values.update(
            zip((i.name for i in graph.input), self._emitter.emit([*inputs]), strict=False)
        )
        scope = replace(outer, values=outer.values.new_child(values))
        return self._body(graph.node, [output.name for output in graph.output], scope)

    def _body(
        self, nodes: Iterable[Any], outputs: Iterable[str], scope: Scope
    ) -> tuple[Value, ...]:
        for node in nodes:
            self._convert_node(node, scope)
        return tuple(map(scope.lookup, outputs))

    def _inline(
        self, function: Any, inputs: list[Value], attributes: Mapping[str, Any], caller: Scope
    ) -> tuple[Value, ...]:
        if caller.depth >= _MOST_NESTED_CALLS:
            raise ArgumentError(f"`{function.name}` calls itself")
        if len(inputs) > len(function.input):
            raise ArgumentError(f"it takes {len(function.input)} inputs, not {len(inputs)}")
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        values |= {name: None for name in function.output if name not in values}
        opsets, node = {**caller.opsets, **opsets_of(function)}, self._emitter.node
        scope = Scope(ChainMap(values), opsets, attributes, node.name, caller.depth + 1)
        return self._body(function.node, function.output, scope)

    def _expand(
        self, schema: Any, node: Any, inputs: list[Value], attributes: dict[str, Any], scope: Scope
    ) -> tuple[Value, ...]:
        """Inline the function by which ONNX defines an operator."""
        if unknown := attributes.keys() - schema.attributes.keys():
            raise UnsupportedError(f"the attribute `{min(unknown)}`")
        for name in attributes.keys() & _DEFINED_FLAGS:
            if attributes[name].i not in (0, 1):
                raise UnsupportedError(f"`{name}` set to {attributes[name].i}")
        opset = self._emitter.node.opset
        if schema.has_context_dependent_function:
            call = onnx.helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
            for name, attribute in attributes.items():
                call.attribute.append(attribute)
                call.attribute[-1].name = name
            body = schema.get_context_dependent_function_with_opset_version(
                _nearest(schema.context_dependent_function_opset_versions, opset),
                call.SerializeToString(),
                [self._type_of(value).SerializeToString() for value in inputs],
            )
        else:
            version = _nearest(schema.function_opset_versions, opset)
            body = schema.get_function_with_opset_version(version)
        if not body:
            raise UnsupportedError("operands for which ONNX has no definition")
        function = onnx.FunctionProto.FromString(body)
        for missing in self._without_converter(function.node, opsets_of(function)):
            raise UnsupportedError(f"{_operator(missing)} in its definition")
        declared = {name: attribute.default_value for name, attribute in schema.attributes.items()}
        defaults = {name: value for name, value in declared.items() if value.type}
        return self._inline(function, inputs, defaults | attributes, scope)

    def _type_of(self, value: Value) -> Any:
        if value is None:
            return onnx.TypeProto()
        if isinstance(value, list):
            return onnx.helper.make_sequence_type_proto(self._type_of(value[0] if value else None))
        dims = [dim if isinstance(dim, int) else None for dim in self._emitter.dims(value)]
        return type_proto(self._emitter.dtype(value), dims)


def _operator(node: Any) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node) else str(node.op_type)


def _label(node: Any) -> str:
    return str(node.name or next(iter(node.output), ""))


def _variable_name(prefix: str, output: str) -> str:
    # TorchScript's exporter names each value after its node, with this suffix.
    return readable_name(f"{prefix}_{output.removesuffix('_output_0')}")


def _opset(node: Any, opsets: Mapping[str, int]) -> int:
    return opsets.get(domain_of(node), 1)


def _built_in(node: Any, opsets: Mapping[str, int]) -> Converter | None:
    return converter_of(_operator(node), _opset(node, opsets))


def _schema(node: Any, opsets: Mapping[str, int]) -> Any:
    try:
        return onnx.defs.get_schema(node.op_type, _opset(node, opsets), domain_of(node))
    except onnx.defs.SchemaError:
        return None


def _defining_schema(node: Any, opsets: Mapping[str, int]) -> Any:
    """The schema of an operator that ONNX defines as a function, or None."""
    schema = _schema(node, opsets)
    has_body = schema and (schema.function_opset_versions or schema.has_context_dependent_function)
    return schema if has_body else None


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _resolved(attributes: Iterable[Any], callers: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes by name. A reference gives the caller's attribute, if the caller has it."""
    return {
        attribute.name: callers[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
        for attribute in attributes
        if not attribute.ref_attr_name or attribute.ref_attr_name in callers
    }


def _check_call(converter: Converter, inputs: list[Value], attributes: Mapping[str, Any]) -> None:
    try:
        _signature(converter).bind(None, *inputs, **attributes)
    except TypeError:
        unknown = [name for name in attributes if name not in _signature(converter).parameters]
        given = f"{count(len(inputs), 'input')} and the attributes {list(attributes)}"
        raise UnsupportedError(f"the attribute `{unknown[0]}`" if unknown else given) from None
    for name, parameter in _signature(converter).parameters.items():
        hint = parameter.annotation
        if (
            name in attributes
            and get_origin(hint) is Literal
            and attributes[name] not in get_args(hint)
        ):
            raise UnsupportedError(f"`{name}` set to {attributes[name]!r}")


@cache
def _signature(converter: Converter) -> Signature:
    """With a parameter for each key of a `TypedDict` that annotates its `**`."""
    found = signature(converter, eval_str=True)
    *others, last = found.parameters.values()
    if get_origin(last.annotation) is not Unpack:
        return found
    hints = get_type_hints(*get_args(last.annotation)).items()
    keys = (Parameter(key, last.KEYWORD_ONLY, default=None, annotation=hint) for key, hint in hints)
    return found.replace(parameters=[*others, *keys])
