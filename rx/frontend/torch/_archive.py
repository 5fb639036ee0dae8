"""Reading a `.pt2` archive as data.

`torch.export.load` unpickles sample inputs and some weights, and loads compiled models. This reads
only the graphs, which are JSON, and the tensors that are stored as plain bytes.
"""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from importlib import import_module
from math import prod
from typing import Any
from zipfile import ZipFile

from rx.frontend.torch._interface import Interface, Tree, branches
from rx.ir import ArgumentError, Error, UnsupportedError, import_extra, syntax_tree

torch = import_extra("torch", "torch")
schema = import_module("torch._export.serde.schema")
serialize = import_module("torch._export.serde.serialize")
verifier = import_module("torch._export.verifier")
sympy = import_module("sympy")

_GRAPHS = "models/"
_PICKLED_WEIGHTS = "serialized_state_dict.", "data/weights/model.pt"
_IF_TRUSTED = "if you trust the file, call `from_exported_program(torch.export.load(path))`"

_SCALAR_OPERATORS = {*serialize._SYM_OPS, *verifier.Verifier().allowed_builtin_ops(), torch.sym_sum}
_WITH_SUBGRAPHS = "cond", "wrap_with_autocast", "wrap_with_set_grad_enabled"
_OTHER_OPERATORS = {f"{function.__module__}.{function.__name__}" for function in _SCALAR_OPERATORS}
_OTHER_OPERATORS |= {f"torch.ops.higher_order.{name}" for name in _WITH_SUBGRAPHS}
_FORMULA_NAMES = {
    **vars(import_module("sympy.functions.elementary.piecewise")),
    **vars(sympy),
    **vars(import_module("torch.utils._sympy.numbers")),
    **vars(import_module("torch.utils._sympy.functions")),
}


def read_archive(path: str) -> dict[str, Any]:
    """Each `ExportedProgram` in a file, by name. Nothing in the file is executed."""
    try:
        with ZipFile(path) as file:
            return _Archive(file).programs()
    except Error as error:
        error.message = f"{path} {error.message}"
        raise
    except MemoryError:
        raise
    except Exception as error:  # PyTorch has no class of its own for these.
        reason = str(error).partition("\n")[0][:200]
        message = f"{path} is damaged, or is no program that `torch.export.save` wrote: {reason}"
        raise ArgumentError(message) from None


def _interface(stored: Any) -> Interface:
    """Read as data what `_inert` keeps from PyTorch."""
    call = stored.graph_module.module_call_graph[0].signature
    tuples = stored.graph_module.treespec_namedtuple_fields

    def tree(spec: dict[str, Any]) -> Tree:
        if spec["type"] is None:
            return None
        context = spec["context"]
        if isinstance(context, dict):
            context = context.get("dict_context")
        elif context in tuples:
            context = tuples[context].field_names
        elif context and context.startswith("["):
            context = json.loads(context)
        return branches(context, list(map(tree, spec["children_spec"])))

    inputs, outputs = (tree(json.loads(text)[1]) for text in (call.in_spec, call.out_spec))
    found = Interface.from_trees(inputs, call.forward_arg_names, outputs, list(stored.guards_code))
    specs = stored.graph_module.signature
    counts = (
        sum(spec.type in ("user_input", "constant_input") for spec in specs.input_specs),
        sum(spec.type == "user_output" for spec in specs.output_specs),
    )
    if (len(found.inputs), len(found.outputs)) != counts:
        raise ValueError("its signature does not match its graph")
    return found


class _Archive:
    def __init__(self, file: ZipFile) -> None:
        self._file = file
        # All records are in one folder, whose name is free.
        self._records = {name.split("/", 1)[-1]: name for name in file.namelist()}
        self._storages: dict[str, Any] = {}

    def programs(self) -> dict[str, Any]:
        if any(record.startswith(_PICKLED_WEIGHTS) for record in self._records):
            remedy = f"save it with PyTorch 2.9 or later; or, {_IF_TRUSTED}"
            raise UnsupportedError("has pickled weights, and unpickling can run code", remedy)
        graphs = (record for record in self._records if record.startswith(_GRAPHS))
        names = [g.removeprefix(_GRAPHS).removesuffix(".json") for g in graphs if g != _GRAPHS]
        if not names:
            remedy = "write one with `torch.export.save`; rx does not load compiled models"
            raise ArgumentError("holds no exported program", remedy)
        return {name: self._program(name) for name in names}

    def _read(self, record: str) -> bytes:
        return self._file.read(self._records[record])

    def _program(self, name: str) -> Any:
        weights = self._tensors("data/weights", f"{name}_weights_config.json")
        constants = self._tensors("data/constants", f"{name}_constants_config.json")
        graph = json.loads(self._read(f"{_GRAPHS}{name}.json"))
        stored = serialize._dict_to_dataclass(schema.ExportedProgram, graph)
        interface = _interface(stored)
        deserializer = serialize.ExportedProgramDeserializer()
        program = deserializer.deserialize(_inert(stored), weights, constants)
        program.graph_module.meta[Interface] = interface
        return program

    def _tensors(self, folder: str, index: str) -> dict[str, Any]:
        entries = json.loads(self._read(f"{folder}/{index}"))["config"]
        return {name: self._tensor(name, folder, entry) for name, entry in entries.items()}

    def _tensor(self, name: str, folder: str, entry: dict[str, Any]) -> Any:
        if entry["use_pickle"]:
            message = f"has {name!r} as a pickle, and unpickling can run code"
            raise UnsupportedError(message, f"export with plain tensors; or, {_IF_TRUSTED}")
        meta = serialize._dict_to_dataclass(schema.TensorMeta, entry["tensor_meta"])
        dtype = serialize._SERIALIZE_TO_TORCH_DTYPE[meta.dtype]
        shape, strides = ([size.as_int for size in sizes] for sizes in (meta.sizes, meta.strides))
        if prod(shape) == 0:
            tensor = torch.empty(shape, dtype=dtype)
        else:
            record = f"{folder}/{entry['path_name']}"
            if record not in self._storages:  # Tied weights are views of one record.
                self._storages[record] = bytearray(self._read(record))
            if not self._storages[record]:
                remedy = "load the weights before exporting"
                raise ArgumentError(f"has no data for {name!r}", remedy)
            flat = torch.frombuffer(self._storages[record], dtype=dtype)
            tensor = flat.as_strided(shape, strides, meta.storage_offset.as_int)
        return torch.nn.Parameter(tensor, meta.requires_grad) if entry["is_param"] else tensor


def _inert(program: Any) -> Any:
    """Check a `schema.ExportedProgram`, and strip it in place of what the importer does not use.

    PyTorch's deserialiser evaluates the formulas of sizes, executes guards, imports the modules
    that the structure of the inputs names, looks operators up by any path, and pastes names into
    Python that it generates and runs. So every string must be a plain name, unless its field has a
    rule of its own here.
    """
    _checked(program)
    program.graph_module.module_call_graph = [_flat_call(program.graph_module.signature)]
    return program


def _checked(value: Any) -> Any:
    if isinstance(value, str):
        return _name(value)
    if isinstance(value, list):
        return list(map(_checked, value))
    if isinstance(value, dict):
        return {_name(key): _checked(item) for key, item in value.items()}
    if is_dataclass(type(value)):
        is_union = isinstance(value, schema._Union)
        for name in [value.type] if is_union else [field.name for field in fields(value)]:
            setattr(value, name, _RULES.get(name, _checked)(getattr(value, name)))
    return value


def _refusal(what: str, text: str) -> UnsupportedError:
    return UnsupportedError(f"has the {what} {text[:80]!r}, which rx does not read", _IF_TRUSTED)


def _name(text: str) -> str:
    if text and not text.isidentifier():
        raise _refusal("name", text)
    return text


def _weight_name(text: str) -> str:
    """Any key of a `ModuleDict` may be part of one, and PyTorch puts it between quotes as it is."""
    if not text.isprintable() or re.search(r"""["'\\]""", text):
        raise _refusal("weight", text)
    return text


def _operator(text: str) -> str:
    if text not in _OTHER_OPERATORS and not _is_tensor_operator(text):
        raise _refusal("operator", text)
    return text


def _is_tensor_operator(text: str) -> bool:
    """Outside the dispatcher, ATen also has TorchScript's built-ins, and one writes files."""
    match = re.fullmatch(r"torch\.ops\.(aten|prims)\.(\w+)\.(\w+)", text)
    if not match or match[2] == "from_file":
        return False
    name = "{}::{}.{}".format(*match.groups()).removesuffix(".default")
    return bool(torch._C._dispatch_has_kernel(name))


def _formula(text: str) -> Any:
    """The expression that `sympy.srepr` wrote. SymPy evaluates any string that it is handed."""

    def built(node: ast.expr) -> Any:
        match node:
            case ast.Call(ast.Name("Symbol" | "Float" as kind), [ast.Constant(str(word))], options):
                if re.fullmatch(r"[a-z]+\d+" if kind == "Symbol" else r"[-+.e\d]+", word):
                    literals: Any = {each.arg: ast.literal_eval(each.value) for each in options}
                    if all(isinstance(literal, int) for literal in literals.values()):
                        return _FORMULA_NAMES[kind](word, **literals)
            case ast.Call(ast.Name(name), operands, []):
                function = _FORMULA_NAMES.get(name)
                if isinstance(function, type) and issubclass(function, sympy.Basic):
                    return function(*map(built, operands))
            case ast.Name(name) if isinstance(_FORMULA_NAMES.get(name), sympy.Basic):
                return _FORMULA_NAMES[name]
            case ast.Constant(int(number)):
                return sympy.Integer(number)
            case ast.UnaryOp(ast.USub(), operand):
                return -built(operand)
        raise _refusal("size", text)

    return built(syntax_tree(text, mode="eval").body)


def _flat_call(signature: Any) -> Any:
    """A calling convention with the inputs and the results in flat tuples, as rx has them."""
    specs = map(serialize.GraphModuleDeserializer().deserialize_input_spec, signature.input_specs)
    inputs = [spec.arg.name for spec in specs if spec.kind.name == "USER_INPUT"]
    names = [name or f"arg_{index}" for index, name in enumerate(inputs)]
    outputs = [0 for spec in signature.output_specs if spec.type == "user_output"]
    pytree = torch.utils._pytree
    trees: Any = (tuple(names), {}), tuple(outputs)
    in_spec, out_spec = (pytree.treespec_dumps(pytree.tree_flatten(tree)[1]) for tree in trees)
    return schema.ModuleCallEntry("", schema.ModuleCallSignature([], [], in_spec, out_spec, names))


def _as_it_is(value: Any) -> Any:
    return value


_RULES: dict[str, Callable[[Any], Any]] = {
    "expr_str": _formula,
    **dict.fromkeys(("target", "as_operator"), _operator),
    **dict.fromkeys(("parameter_name", "buffer_name", "tensor_constant_name"), _weight_name),
    **dict.fromkeys(("device", "as_device"), lambda _: schema.Device("cpu")),
    # Strings among the operands are quoted properly, and the others are only compared.
    **dict.fromkeys(("as_string", "as_strings", "torch_version"), _as_it_is),
    # A formula's range follows from its symbols', and PyTorch fails to decompose if it has one.
    "range_constraints": lambda ranges: _checked({k: ranges[k] for k in ranges if k.isalnum()}),
    # The path of the layer that made a value gives the value its name.
    "metadata": lambda notes: {key: notes[key] for key in notes if key == "nn_module_stack"},
    **dict.fromkeys(("guards_code", "module_call_graph"), lambda _: []),
    "treespec_namedtuple_fields": lambda _: {},
}
