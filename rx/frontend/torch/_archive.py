"""Reading a `.pt2` archive as data.

`torch.export.load` unpickles sample inputs and some weights, and loads compiled models. This reads
only the graphs, which are JSON, and the tensors that are stored as plain bytes.
"""

from __future__ import annotations

import json
from importlib import import_module
from math import prod
from typing import Any
from zipfile import ZipFile

from rx.frontend.torch._inert import IF_TRUSTED, inert
from rx.frontend.torch._interface import Interface, Tree, branches
from rx.ir import ArgumentError, Error, UnsupportedError, import_extra

torch = import_extra("torch", "torch")
schema = import_module("torch._export.serde.schema")
serialize = import_module("torch._export.serde.serialize")

_GRAPHS = "models/"
_PICKLED_WEIGHTS = "serialized_state_dict.", "data/weights/model.pt"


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
    """Read as data what `inert` keeps from PyTorch."""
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
            remedy = f"save it with PyTorch 2.9 or later; or, {IF_TRUSTED}"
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
        program = deserializer.deserialize(inert(stored), weights, constants)
        program.graph_module.meta[Interface] = interface
        return program

    def _tensors(self, folder: str, index: str) -> dict[str, Any]:
        entries = json.loads(self._read(f"{folder}/{index}"))["config"]
        return {name: self._tensor(name, folder, entry) for name, entry in entries.items()}

    def _tensor(self, name: str, folder: str, entry: dict[str, Any]) -> Any:
        if entry["use_pickle"]:
            message = f"has {name!r} as a pickle, and unpickling can run code"
            raise UnsupportedError(message, f"export with plain tensors; or, {IF_TRUSTED}")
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
