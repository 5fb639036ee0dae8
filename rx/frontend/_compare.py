"""Comparing a module with the model that it came from, layer by layer."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from rx._lazy import np
from rx.analysis import (
    Layers,
    Readers,
    bindings_in,
    function_in,
    input_count,
    input_names,
    path_of,
    uses,
)
from rx.core import Binding, Function, Id, PrimStructInfo, Var
from rx.ir import (
    ArgumentError,
    Array,
    IRModule,
    KindError,
    RunError,
    count,
    dtype_of,
    import_extra,
)
from rx.printer import Table, plain_html
from rx.runtime import Interpreter, from_host, map_arrays

__all__ = ["Comparison", "compare"]

_TOLERANCES = {8: 0.25, 16: 0.05, 32: 1e-3, 64: 1e-6}  # By the bits of a float.
_CLOSER = 20
_MOST_ABOVE_MEDIAN = 30
_ROWS_AROUND = 6


def compare(
    module: IRModule | Function,
    source: Any,
    /,
    *args: Any,
    rtol: float | None = None,
    atol: float = 1e-4,
    **named: Any,
) -> Comparison:
    """Run a module's `main` and its source model on the same inputs, and compare their layers.

    source: A `torch.nn.Module`, an `ExportedProgram`, an `onnx.ModelProto` or an ONNX file's path.
    args, named: The inputs, as the source takes them. Weights and state come from the source,
        unless the module holds them.
    rtol, atol: An element may be off by `atol`, plus `rtol` times the sum of its size and that of
        the tensor's typical element. By default `rtol` is 1e-3 for float32, and suits other floats.
    """
    module, function = function_in(module, None)
    packages = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if "torch" in packages:
        run = _run_torch(source, args, named)
    elif isinstance(source, (str, os.PathLike)) or type(source).__name__ == "ModelProto":
        run = _run_onnx(source, args, named)
    else:
        raise KindError(f"expected a PyTorch or ONNX model, not a {type(source).__name__}")
    checkpoints = _Checkpoints(function, run)
    recorder = _Recorder(module, checkpoints.wanted)
    results = recorder.call(function, _arguments(function, run))
    judge = _Judge(rtol, atol)
    layers = list(checkpoints.judged(recorder.values, judge))
    # What is right for an inner layer is not the outer one's value, which fusion has removed.
    right = {id(row.var) for row in layers if row.agrees}
    layers = [row for row in layers if row.agrees or id(row.var) not in right]
    pairs = zip([x for x in _leaves(results) if x is not None], run.results, strict=False)
    outputs = [Row(f"result {i}", *judge(*pair), None) for i, pair in enumerate(pairs)]
    if not outputs:
        raise ArgumentError("the module and the model have no results to compare")
    return Comparison(layers, outputs, _culprit(function, layers, outputs), run)


def _arguments(function: Function, run: SourceRun) -> list[Any]:
    """Inputs go by name and then in order. What is left are weights and state."""
    named = {path_of(name): value for name, value in run.named.items()}
    stored = {path_of(name): value for name, value in run.weights.items()}
    own = dict(
        zip(
            function.params[input_count(function) :], function.attrs.get("params", ()), strict=False
        )
    )
    pending, values = list(run.args), []
    for param, original in zip(function.params, input_names(function), strict=True):
        path = path_of(original)
        # Export fixes an argument that is a number, and makes no parameter of it.
        while pending and not isinstance(param.struct_info, PrimStructInfo):
            if isinstance(pending[0], np.ndarray):
                break
            del pending[0]
        if path in named or param in own:
            values.append(named[path] if path in named else own[param])
        elif pending or path in stored:
            values.append(pending.pop(0) if pending else stored[path])
        else:
            raise ArgumentError(
                f"neither the inputs nor the model give `{param.name_hint}` a value"
            )
    return values


class Row(NamedTuple):
    """One value of the source. `error` is the greatest difference of an element."""

    name: str
    agrees: bool
    is_close: bool  # Well within the tolerance, so that no earlier difference lives on in it.
    error: float
    note: str
    var: Var | None


class _Judge(NamedTuple):
    rtol: float | None
    atol: float

    def __call__(self, actual: Any, expected: Array) -> tuple[bool, bool, float, str]:
        actual, dtype = np.asarray(actual), dtype_of(expected)
        if actual.shape != expected.shape:
            return False, False, np.inf, f"the shape is {actual.shape}, not {expected.shape}"
        with np.errstate(all="ignore"):
            is_same = is_close = (actual == expected) | (
                (actual != actual) & (expected != expected)
            )
            wanted = expected.astype("float64")
            errors = np.where(is_same, 0, np.abs(actual.astype("float64") - wanted))
            if dtype.is_float:
                sizes = np.where(np.isfinite(wanted), np.abs(wanted), 0)
                rtol = _TOLERANCES[max(dtype.bits, 8)] if self.rtol is None else self.rtol
                allowed = self.atol + rtol * (sizes + _typical(sizes[~is_same]))
                is_same, is_close = errors <= allowed, errors <= allowed / _CLOSER
        note = ""
        if wrong := is_same.size - np.count_nonzero(is_same):
            index = tuple(map(int, np.argwhere(~is_same)[0]))
            first = f"at {list(index)} it is {actual[index]!s}, not {expected[index]!s}"
            note = f"{wrong:,} of {is_same.size:,} differ; {first}"
        return not wrong, bool(is_close.all()), float(errors.max(initial=0)), note


def _typical(sizes: Array) -> float:
    """The root mean square, with which rounding grows, unless a mask's -1e9 would decide it."""
    if not (sizes := sizes[sizes > 0]).size:
        return 0.0
    return float(min(np.sqrt(np.mean(sizes**2)), np.median(sizes) * _MOST_ABOVE_MEDIAN))


class _Checkpoints:
    """For each of the source's layers, the values that leave the module's layer of that name.

    An importer may split, merge or drop a layer's last step, so no one name is sure to hold it.
    """

    def __init__(self, function: Function, run: SourceRun) -> None:
        self._run, layers, readers = run, Layers(function), Readers(function)
        members: dict[tuple[str, ...], list[Binding]] = defaultdict(list)
        for binding in bindings_in(function):
            path = layers.paths[binding.var.vid]
            for end in range(1, len(path) + 1):
                members[path[:end]].append(binding)
        self._leaving = {}
        for name, _ in run.layers:
            path = path_of(name)
            # A builder numbers the second value of a name: `relu`, `relu1`.
            again = (members.get(path_of(f"{name}{n}"), ()) for n in range(1, run.calls[name] + 1))
            is_numbered = run.calls[name] > 1 and not name[-1].isdigit()
            own = [*members.get(path, ()), *(b for each in again if is_numbered for b in each)]
            self._leaving[name] = readers.leaving(own)
        self.wanted = {var.vid for leaving in self._leaving.values() for var in leaving}

    def judged(self, values: Mapping[Id, Any], judge: _Judge) -> Iterator[Row]:
        used: dict[str, set[Id]] = defaultdict(set)  # By the earlier calls of a layer.
        for name, expected in self._run.layers:
            rows = [
                Row(name, *judge(value, expected), var)
                for var in self._leaving[name]
                for value in _leaves(values.get(var.vid))
                if getattr(value, "shape", None) == expected.shape and var.vid not in used[name]
            ]
            if rows:
                fallback = rows[0] if self._run.calls[name] > 1 else rows[-1]
                row = next((row for row in rows if row.agrees), fallback)
                used[name].update(var.vid for var in [row.var] if var is not None)
                yield row


class _Recorder(Interpreter):
    def __init__(self, module: IRModule, wanted: set[Id]) -> None:
        super().__init__(module)
        self.values: dict[Id, Any] = {}
        self._wanted = wanted

    def bind(self, binding: Binding, value: Any) -> Any:
        if binding.var.vid in self._wanted:
            self.values[binding.var.vid] = map_arrays(value, np.copy)
        return value


def _culprit(function: Function, layers: Sequence[Row], outputs: Sequence[Row]) -> Row | None:
    """The first layer that differs, and that is not made good by later ones which agree.

    Folding a normalisation into a convolution changes the convolution's values, to no harm.
    """
    if all(row.is_close for row in outputs):
        return None
    close = {row.var.vid for row in layers if row.is_close and row.var is not None}
    felt = {var.vid for var in uses(function.body.body)}
    for binding in reversed(list(bindings_in(function))):
        if binding.var.vid in felt and binding.var.vid not in close:
            felt.update(var.vid for var in uses(binding.value))
    wrong = (row for row in layers if row.var is not None and row.var.vid in felt)
    return next((row for row in (*wrong, *outputs) if not row.agrees), None)


class Comparison:
    """What `compare` found, as a table. It is true if no difference reaches the results.

    first_difference: The first layer on the way to them that differs, or a result, or None.
    layers, results: For each that was compared, its `name`, whether it `agrees`, and its `error`.
    """

    def __init__(
        self, layers: list[Row], results: list[Row], culprit: Row | None, run: SourceRun
    ) -> None:
        self.layers, self.results = layers, results
        self.first_difference = culprit.name if culprit else None
        self._culprit = culprit
        self._compared = f"{len(layers)} of the model's {count(len(run.layers), 'layer')}"
        if len(results) < len(run.results):
            self._compared += f", and only {len(results)} of its {len(run.results)} results"

    def __bool__(self) -> bool:
        return self._culprit is None

    def _verdict(self) -> str:
        if self._culprit is None:
            others = [row.name for row in self.layers if not row.agrees]
            verdict = f"the results agree; the module has {self._compared}"
            unfelt = f"\nvalues differ in {len(others)}, to no effect on these results"
            return f"{verdict}{unfelt}; the first is `{others[0]}`" if others else verdict
        name, note, var = self._culprit.name, self._culprit.note, self._culprit.var
        place = "" if var is None else f", at `{var.name_hint}`"
        return f"the first to differ is `{name}`{place}: {note}\nthe module has {self._compared}"

    def _table(self) -> Table:
        """The layers around the first difference, or else the last ones."""
        places = (i for i, row in enumerate(self.layers) if row is self._culprit)
        end = next(places, len(self.layers))
        shown = [*self.layers[max(end - _ROWS_AROUND, 0) : end + _ROWS_AROUND], *self.results]
        marked = next((i for i, row in enumerate(shown) if row is self._culprit), None)
        rows = [
            (
                row.name,
                f"{row.error:.2g}",
                "<- first" if i == marked else "differs" * (not row.agrees),
            )
            for i, row in enumerate(shown)
        ]
        return Table(("layer", "greatest error", ""), rows, (1,), marked)

    def __repr__(self) -> str:
        return f"{self._verdict()}\n\n{self._table().text()}"

    def _repr_html_(self) -> str:
        return plain_html(self._verdict()) + self._table().html()


# Running the model in its own framework, and keeping what each of its layers gives


@dataclass
class SourceRun:
    args: list[Any]  # The inputs by position, flattened.
    named: dict[str, Any]
    weights: Mapping[str, Array]  # And state, as it was before the run.
    layers: list[tuple[str, Array]]  # In the order in which they finish.
    results: list[Array]

    @cached_property
    def calls(self) -> Counter[str]:
        return Counter(name for name, _ in self.layers)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (tuple, list, Mapping)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value


def _run_torch(source: Any, args: Sequence[Any], named: Mapping[str, Any]) -> SourceRun:
    """Run on copies of the inputs and the buffers, which a model may change."""
    torch = import_extra("torch", "torch")
    pytree = torch.utils._pytree

    def as_tensor(value: Any) -> Any:
        is_array = isinstance(value, np.ndarray)
        return (
            torch.tensor(value) if is_array else value.clone() if torch.is_tensor(value) else value
        )

    def as_array(value: Any, is_copy: bool = True) -> Any:
        if not torch.is_tensor(value):
            return value
        array = from_host(value.cpu().resolve_conj().resolve_neg())
        return array.copy() if is_copy else array

    def arrays_in(value: Any) -> list[Array]:
        tensors = [leaf for leaf in pytree.tree_leaves(value) if torch.is_tensor(leaf)]
        return [as_array(tensor) for tensor in tensors if not tensor.is_complex()]

    layers: list[tuple[str, Array]] = []

    def record(name: str, value: Any) -> None:
        layers.extend((name, array) for array in arrays_in(value)[:1] if name)

    flat_args = [as_array(leaf) for leaf in pytree.tree_leaves(tuple(args))]
    flat_named = {
        pytree.keystr(path): as_array(leaf)
        for path, leaf in pytree.tree_leaves_with_path(dict(named))
    }
    args, named = pytree.tree_map(as_tensor, (tuple(args), dict(named)))
    with torch.no_grad():
        if isinstance(source, torch.export.ExportedProgram):
            stored = {**source.constants, **source.state_dict}
            results = _run_exported(torch, source, stored, args, named, record)
        elif isinstance(source, torch.nn.Module):
            stored = {**dict(source.named_buffers()), **source.state_dict()}
            results = _run_module(torch, source, args, named, record)
        else:
            raise KindError(f"expected a PyTorch model, not a {type(source).__name__}")
    weights = {name: as_array(tensor, is_copy=False) for name, tensor in stored.items()}
    numbers = (leaf for leaf in pytree.tree_leaves(results) if _is_numeric(torch, leaf))
    return SourceRun(
        flat_args, flat_named, weights, layers, [np.asarray(as_array(n)) for n in numbers]
    )


def _is_numeric(torch: Any, value: object) -> bool:
    return torch.is_tensor(value) or isinstance(value, (int, float))


def _run_module(torch: Any, model: Any, args: Any, named: Any, record: Any) -> Any:
    def hook(name: str, module: Any, inputs: Any, output: Any) -> None:
        record(name, output)

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(hook, name)))
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        return torch.func.functional_call(model, buffers, args, named)


def _run_exported(torch: Any, program: Any, stored: Any, args: Any, named: Any, record: Any) -> Any:
    def calls_of(node: Any) -> dict[str, str]:
        """The module of each call that a node is inside, the innermost first."""
        stack = node.meta.get("nn_module_stack") or {}
        return {call: path for call, (path, _) in reversed(stack.items())}

    module = program.module()
    for name, buffer in list(module.named_buffers()):
        owner, _, attribute = name.rpartition(".")
        setattr(module.get_submodule(owner), attribute, buffer.clone())
    nodes = [n for n in module.graph.nodes if n.op == "call_function" and n.users]
    last = {call: node for node in nodes for call in calls_of(node)}

    class Recorder(torch.fx.Interpreter):  # type: ignore[misc]
        def run_node(self, node: Any) -> Any:
            value = super().run_node(node)
            for call, path in calls_of(node).items():
                if last.get(call) is node:
                    record(path, value)
            return value

    inputs = torch.fx._pytree.tree_flatten_spec((args, named), program.call_spec.in_spec)
    return Recorder(module).run(*inputs, enable_io_processing=False)


def _run_onnx(source: Any, args: Sequence[Any], named: Mapping[str, Any]) -> SourceRun:
    """Run in ONNX Runtime, unoptimised, with every node's results as outputs."""
    onnx, runtime = import_extra("onnx", "onnx"), import_extra("onnxruntime", "compare")
    model = onnx.ModelProto()
    model.CopyFrom(source if isinstance(source, onnx.ModelProto) else onnx.load(source))
    graph = model.graph
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    names = [value.name for value in graph.input if value.name not in weights]
    if len(args) > len(names) or not named.keys().isdisjoint(names[: len(args)]):
        raise ArgumentError(f"the model takes {', '.join(names) or 'no input'}, once each")
    given = zip(names, args, strict=False)
    feeds = {name: np.asarray(value) for name, value in (*given, *named.items())}
    results = [value.name for value in graph.output]
    computed = [name for n in graph.node if n.op_type != "Constant" for name in n.output if name]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in computed if name not in results)
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4  # Its errors are raised too.
    with TemporaryDirectory() as folder:  # No message of protobuf can exceed 2 GB.
        onnx.save(model, path := Path(folder, "model.onnx"), save_as_external_data=True)
        try:
            session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
            outputs = [output.name for output in session.get_outputs()]
            values = dict(zip(outputs, session.run(None, feeds), strict=True))
        except Exception as error:  # Its errors have no base of their own.
            raise RunError(f"ONNX Runtime cannot run the model: {error}") from None
    # TorchScript's exporter names each value after its node, with this suffix.
    layers = [(name.removesuffix("_output_0"), values[name]) for name in computed]
    return SourceRun(
        [],
        feeds,
        weights,
        [(name, value) for name, value in layers if isinstance(value, np.ndarray)],
        [leaf for name in results for leaf in _leaves(values[name]) if leaf is not None],
    )
