"""What is tuned: kernels, with the sizes that a module calls them with, and how often."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from rx.analysis import walk
from rx.arith import evaluate, value_at, variables_in
from rx.arith.nodes import Var
from rx.core import Call, Function, PrimStructInfo, ShapeStructInfo, TupleStructInfo
from rx.ir import (
    ArgumentError,
    Attrs,
    Error,
    GlobalVar,
    IRModule,
    KindError,
    Op,
    UnknownNameError,
    UnsupportedError,
    suggest,
)
from rx.runtime import plan_of
from rx.tir import Buffer, PrimFunc
from rx.tir.analysis import work_of
from rx.tir.transform import linked
from rx.tune._machine import structure_of

__all__ = ["Task", "tasks_of"]

_MOST_BYTES = 1 << 32


class Task(NamedTuple):
    """A kernel to tune. `calls` counts the places that call it, or one like it, at these sizes."""

    name: str
    kernel: PrimFunc
    sizes: Mapping[str, Any]
    calls: int = 1

    @property
    def work(self) -> int:
        """About how much all those calls compute."""
        whole = [var for var in variables_of(self.kernel) if var.dtype.is_int]
        steps = work_of(self.kernel.body, whole)
        return self.calls * value_at(steps, lambda atom: self.sizes[atom.source.name])


def kernels_of(mod: IRModule) -> dict[str, PrimFunc]:
    return {n: linked(f, mod.by_name) for n, f in mod.by_name.items() if isinstance(f, PrimFunc)}


def tasks_of(mod: IRModule, sizes: Mapping[Any, int] | None = None) -> list[Task]:
    """One for each distinct kernel, at the sizes where it has most work, the largest first.

    `sizes` are those of the module's functions, by name. Where a call's sizes depend on data, it
    is left out.
    """
    kernels = kernels_of(mod)
    graphs = [function for function in mod.by_name.values() if isinstance(function, Function)]
    values = _checked({getattr(k, "name", k): n for k, n in (sizes or {}).items()}, graphs, kernels)
    uses = _calls(graphs, kernels, values) if graphs else _each_once(kernels, values)
    structures = {name: structure_of(kernel) for name, kernel in kernels.items()}
    first = {structure: name for name, structure in reversed(structures.items())}
    counts = Counter((first[structures[name]], tuple(own.values())) for name, own in uses)
    tasks = []
    for (name, own), calls in counts.items():
        names = dict.fromkeys(var.name for var in variables_of(kernels[name]))
        tasks.append(Task(name, kernels[name], dict(zip(names, own, strict=False)), calls))
    largest: dict[str, Task] = {}
    for task in sorted(tasks, key=lambda task: -task.work):
        largest.setdefault(task.name, task)
    return list(largest.values())


def _checked(
    sizes: dict[str, int], graphs: list[Function], kernels: Mapping[str, PrimFunc]
) -> dict[str, int]:
    infos = (param.struct_info for graph in graphs for param in graph.params)
    needed = {var.name for info in infos for var in variables_in(info)}
    known = needed | {var.name for kernel in kernels.values() for var in variables_of(kernel)}
    for name in sizes.keys() - known:
        raise UnknownNameError(f"the module has no size `{name}`", suggest(str(name), known))
    for name, size in sizes.items():
        if not isinstance(size, (int, np.integer)) or size < 0:
            raise KindError(f"the size `{name}` must be a count, not {size!r}")
    if missing := sorted(needed - sizes.keys()):
        remedy = f"give the usual values, as in `sizes={dict.fromkeys(missing, 64)}`"
        raise ArgumentError(f"the model's speed depends on {', '.join(missing)}", remedy)
    return sizes


def _each_once(kernels: Mapping[str, PrimFunc], sizes: Mapping[str, int]) -> Iterator[Any]:
    for name, kernel in kernels.items():
        own = {var.name: sizes[var.name] for var in variables_of(kernel) if var.name in sizes}
        yield name, checked_sizes(kernel, own)


def _calls(
    graphs: list[Function], kernels: Mapping[str, PrimFunc], sizes: Mapping[str, int]
) -> Iterator[Any]:
    for call in (node for graph in graphs for node in walk(graph) if isinstance(node, Call)):
        callee, operands = call.op, [arg.struct_info for arg in call.args]
        if isinstance(callee, Op) and callee.name.startswith("relax.call_tir"):
            callee = call.args[0]
            operands = [operands[1], *_new_outputs(call), *operands[2:]]
        if isinstance(callee, GlobalVar) and (kernel := kernels.get(callee.name_hint)):
            try:
                args = [arg for info in operands for arg in _stand_ins(info, sizes)]
                yield callee.name_hint, checked_sizes(kernel, sizes_in(kernel, args))
            except (Error, LookupError):
                continue


def _new_outputs(call: Call) -> list[Any]:
    outputs = [part for info in call.sinfo_args for part in getattr(info, "fields", [info])]
    places = (call.attrs or Attrs({})).get("inplace_indices", [-1] * len(outputs))
    return [output for output, place in zip(outputs, places, strict=True) if place == -1]


def _stand_ins(info: Any, sizes: Mapping[str, int]) -> list[Any]:
    """Arguments that take no memory. What is not known raises `LookupError`."""

    def value(dim: Any) -> Any:
        if dim is None:
            raise LookupError
        return evaluate(dim, {var: sizes[var.name] for var in variables_in(dim)})

    if isinstance(info, TupleStructInfo):
        return [arg for field in info.fields for arg in _stand_ins(field, sizes)]
    if isinstance(info, PrimStructInfo):
        return [1.0 if info.dtype.is_float else value(info.value)]
    if getattr(info, "dims", None) is None:
        raise LookupError
    shape = list(map(value, info.dims))
    if isinstance(info, ShapeStructInfo):
        return shape
    element = np.zeros((), info.dtype.numpy)
    return [np.lib.stride_tricks.as_strided(element, shape, [0] * len(shape))]


def variables_of(kernel: PrimFunc) -> list[Var]:
    """The scalar parameters and the symbolic sizes."""
    shapes = (var for b in kernel.buffer_map.values() for n in b.shape for var in variables_in(n))
    scalars = (param for param in kernel.params if param not in kernel.buffer_map)
    return list(dict.fromkeys([*scalars, *shapes]))


def sizes_in(kernel: PrimFunc, args: Sequence[Any]) -> dict[str, Any]:
    signature = plan_of(kernel).signature
    values = signature.sizes(signature.convert(args))
    return {var.name: values[var] for var in variables_of(kernel)}


def checked_sizes(kernel: PrimFunc, sizes: Mapping[Any, Any]) -> dict[str, Any]:
    """A value for each variable, by name. Only a float may be left out."""
    variables = {var.name: var for var in variables_of(kernel)}
    given = {getattr(key, "name", key): value for key, value in sizes.items()}
    for name in given.keys() - variables.keys():
        remedy = suggest(str(name), variables) or f"its variables are {list(variables)}"
        raise UnknownNameError(f"the kernel has no size `{name}`", remedy)
    values = {}
    for name, var in variables.items():
        if var.dtype == "handle":
            raise UnsupportedError(f"the tuner cannot make up the handle `{name}`")
        value = given.get(name, 0.75 if var.dtype.is_float else None)
        if value is None:
            remedy = f"give the usual one, as in `sizes={{{name!r}: 256}}`"
            raise ArgumentError(f"the kernel's speed depends on the value of `{name}`", remedy)
        if not isinstance(
            value, (int, np.integer) if var.dtype.is_int else (int, float, np.number)
        ):
            raise ArgumentError(f"`{name}` has dtype {var.dtype}, and cannot be {value!r}")
        values[name] = float(value) if var.dtype.is_float else int(value)
    shapes = {b: shape_at(b, values) for b in plan_of(kernel).signature.buffers.values()}
    if any(n < 0 for shape in shapes.values() for n in shape):
        raise ArgumentError(f"the sizes {values} make a dimension negative")
    if sum(prod(shape) * b.dtype.itemsize for b, shape in shapes.items()) > _MOST_BYTES:
        raise UnsupportedError(f"the tuner takes at most {_MOST_BYTES >> 30} GiB of arguments")
    return values


def shape_at(buffer: Buffer, sizes: Mapping[str, Any]) -> list[int]:
    return [evaluate(n, {var: sizes[var.name] for var in variables_in(n)}) for n in buffer.shape]
