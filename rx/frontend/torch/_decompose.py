"""Having PyTorch rewrite a program in the operators that have converters."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Hashable
from typing import Any

from rx.frontend.torch._importer import CustomConverters, custom_converter, outputs_of
from rx.frontend.torch._interface import identity, placeholders, tensor_of
from rx.frontend.torch._registry import (
    ASSERTIONS,
    COMPLEX_CONVERTERS,
    CONDITIONS,
    CONVERTERS,
    FxNode,
    arguments_of,
    converter_of,
    operator_name,
)
from rx.frontend.torch._sizes import is_symbolic, sizes_in
from rx.ir import ArgumentError, UnsupportedError, import_extra

# Their schemas do not say that they update the running statistics, which they take at this place.
_NORMS = {"aten.batch_norm.default", "aten.native_batch_norm.default", "aten.instance_norm.default"}
_RUNNING_MEAN, _IS_TRAINING = 3, 5
_DROPOUTS = {f"aten.{kind}dropout.default" for kind in ("", "alpha_", "feature_", "feature_alpha_")}


def _writes(node: FxNode) -> bool:
    name = operator_name(node.target)
    if name in _NORMS:
        args, _ = arguments_of(node)
        return args[_RUNNING_MEAN] is not None and bool(args[_IS_TRAINING])
    is_mutable = hasattr(node.target, "_schema") and node.target._schema.is_mutable
    return is_mutable and name != "aten.detach_.default"


def _needs_converter(node: FxNode) -> bool:
    """Sizes become formulas, and a call without users or effects is dropped."""
    has_effect = _writes(node) or operator_name(node.target) in ASSERTIONS
    is_dead = not node.users and hasattr(node.target, "_schema") and not has_effect
    return not is_dead and not is_symbolic(node.meta.get("val"))


def prepared(program: Any, custom: CustomConverters, may_decompose: bool) -> Any:
    """An equivalent program that writes nothing in place, in operators that have converters."""
    _restore_ranges(program)
    calls = list(filter(_needs_converter, _calls(program)))
    writers = {node.target for node in calls if _writes(node)}
    for target in writers:
        if custom_converter(custom, target):
            message = f"`{target}` writes in place, which a converter cannot pass on to views"
            raise ArgumentError(message, "give the converter for the form that returns a copy")
    if writers:
        program = _retargeted(program, _drops_nothing, "alias")
    declined = writers | {
        node.target
        for node in calls
        if not converter_of(node)
        or ((condition := CONDITIONS.get(operator_name(node.target))) and not condition(node))
    }

    def is_kept(target: Any) -> bool:
        name = operator_name(target)
        is_built_in = (name in CONVERTERS or name in COMPLEX_CONVERTERS) and target not in declined
        return is_built_in or bool(custom_converter(custom, target))

    # Decomposing takes as long as exporting did, which is why some operators outside the core set
    # have converters: those that nearly every model uses.
    if may_decompose and not all(is_kept(node.target) for node in calls):
        return _decomposed(program, lambda target: not is_kept(target))
    return _decomposed(program, writers.__contains__) if writers else program


def _with_one_name_each(program: Any) -> Any:
    """A copy in which a tensor that is both a buffer and a plain attribute is only the buffer.

    The caches of `transformers` are, and PyTorch cannot follow a write to such a pair.
    """
    torch = import_extra("torch", "torch")
    program, signature = copy.copy(program), program.graph_signature
    pairs = placeholders(program, "BUFFER") + placeholders(program, "CONSTANT_TENSOR")
    firsts: dict[Hashable, str] = {}
    first_of = {
        node.name: firsts.setdefault(identity(tensor_of(program, spec)), node.name)
        for node, spec in pairs
    }
    repeats = {name: first for name, first in first_of.items() if name != first}
    if repeats:
        graph = copy.deepcopy(program.graph)
        nodes = {node.name: node for node in graph.find_nodes(op="placeholder")}
        for name, first in repeats.items():
            nodes[name].replace_all_uses_with(nodes[first])
            graph.erase_node(nodes[name])
        dropped = {spec.target for node, spec in pairs if node.name in repeats}
        meta = program.graph_module.meta
        program._graph_module = torch.fx.GraphModule(program.graph_module, graph)
        program._graph_module.meta.update(meta)
        inputs = [spec for spec in signature.input_specs if spec.arg.name not in repeats]
        program._graph_signature = type(signature)(inputs, signature.output_specs)
        program._constants, program._state_dict = (
            {name: tensor for name, tensor in tensors.items() if name not in dropped}
            for tensors in (program.constants, program.state_dict)
        )
    return program


def _restore_ranges(program: Any) -> None:
    """Export traces as if no size were 0 or 1, and loading forgets that.

    The traced shapes rest on it, and without it decomposing would guard against a size of 1.
    """
    for node, _ in placeholders(program, "USER_INPUT"):
        for size in sizes_in(node.meta.get("val")):
            env = size.node.shape_env
            for symbol in size.node.expr.free_symbols:
                if env.backed_var_to_val.get(symbol, 0) >= 2:
                    env.constrain_symbol_range(symbol, 2, env.var_to_range[symbol].upper)


def _decomposed(program: Any, is_wanted: Callable[[Any], bool]) -> Any:
    table = import_extra("torch", "torch").export.default_decompositions().materialize()
    program = _with_one_name_each(program)
    # With examples, PyTorch would trace the guards too, and assume more to get through them.
    program._example_inputs = None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # They are about PyTorch's own calls.
            return program.run_decompositions({t: d for t, d in table.items() if is_wanted(t)})
    except MemoryError:
        raise
    except Exception as error:  # PyTorch has no class of its own for these.
        reason = str(error).partition("\n")[0][:200]
        remedy = "one cause is a write to a buffer or an input that shares memory with another"
        raise UnsupportedError(f"PyTorch cannot decompose the program: {reason}", remedy) from error


def with_plain_detaches(program: Any) -> Any:
    """The program with `detach` for `detach_` and after `no_grad`, which decomposing would drop."""
    return _retargeted(program, _is_stop, "detach")


def _retargeted(program: Any, is_chosen: Callable[[FxNode], bool], view: str) -> Any:
    """The program with a view, of ATen, in place of some calls."""
    if not any(map(is_chosen, _calls(program))):
        return program
    program = copy.copy(program)
    program._graph_module = copy.deepcopy(program.graph_module)
    chosen = list(filter(is_chosen, _calls(program)))
    for node in chosen:
        # It may be an output, so keeps its name.
        if operator_name(node.target) == "python.getitem":
            with node.graph.inserting_before(node):
                node.args = (node.graph.node_copy(node),)
        node.target = getattr(import_extra("torch", "torch").ops.aten, view).default
        node.args = node.args[:1]
    for module in {node.graph.owning_module for node in chosen}:
        module.recompile()
    return program


def _calls(program: Any) -> list[FxNode]:
    nodes = (node for module in program.graph_module.modules() for node in module.graph.nodes)
    return [node for node in nodes if node.op == "call_function"]


def _drops_nothing(node: FxNode) -> bool:
    """Such a dropout gives its operand, to which a write then goes. Decomposing would copy it."""
    return operator_name(node.target) in _DROPOUTS and not all(arguments_of(node)[0][1:])


def _is_stop(node: FxNode) -> bool:
    name = operator_name(node.target)
    if name not in ("aten.detach_.default", "python.getitem"):
        return False
    source = operator_name(node.args[0].target) if node.args[0].op == "call_function" else ""
    if name != "python.getitem":
        return source != "aten.lift_fresh_copy.default"  # That is how `torch.tensor` ends.
    region, index = node.args
    if source != "higher_order.wrap_with_set_grad_enabled" or region.args[0]:
        return False
    made = outputs_of(getattr(node.graph.owning_module, region.args[1].target))[index]
    while getattr(getattr(made.target, "_schema", None), "is_mutable", False):
        made = made.args[0]
    # A tensor from outside that is written to in the region keeps its gradient.
    return made.op != "placeholder" and hasattr(node.meta.get("val"), "shape")
