"""Running a module on arrays: at once, or after building it. Its effects last between calls."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from rx.backend import VirtualMachine, build
from rx.frontend.nn import spec
from rx.frontend.nn._export import INITIALIZER, Exporter
from rx.frontend.nn._module import Effect, Module
from rx.frontend.nn._tensor import Parameter, Tensor, leaves, map_leaves
from rx.frontend.nn.llm.kv_cache import PagedKVCache
from rx.ir import ArgumentError, Device, DeviceTensor, KindError, count, device, import_extra
from rx.runtime import PagedCache, RowCache, ShapeTuple, from_host, map_arrays, run, tensor


def run_now(module: Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Trace `forward` for these very arrays, and interpret it. Other arguments are constants."""
    __tracebackhide__ = True
    call = inspect.signature(module.forward).bind(*args, **kwargs)  # type: ignore[attr-defined]
    given = dict(call.arguments)
    arrays = [(name, x) for name, value in given.items() for x in leaves(value) if _is_array(x)]

    def forward(*tensors: Tensor) -> Any:
        supply = iter(tensors)
        call.arguments.update(map_leaves(lambda x: next(supply) if _is_array(x) else x, given))
        return module(*call.args, **call.kwargs)

    cache = spec.Object(PagedKVCache)
    specs = [cache if isinstance(x, PagedCache) else spec.of_value(x, name) for name, x in arrays]
    method = spec.MethodSpec(forward, [name for name, _ in arrays], specs)
    exporter = Exporter(debug=True)
    mod, params, _ = exporter.build(spec.ModuleSpec(module, ["forward"], [method]))
    weights, effects = _values(params), [effect for _, effect in exporter.effects]

    def by_effect(states: Sequence[Any]) -> Iterator[tuple[Effect, tuple[Any, ...]]]:
        supply = iter(states)
        return zip(effects, (tuple(islice(supply, n)) for n in exporter.state_counts), strict=True)

    first = by_effect(run(mod, entry=INITIALIZER))
    states = _drafts([value for effect, state in first for value in effect._kept or state])
    result, states = run(mod, *(x for _, x in arrays), *states, *weights, entry="forward")
    for effect, state in by_effect(states):
        effect._kept = state
    return result


def _is_array(value: object) -> bool:
    if isinstance(value, Tensor):
        raise KindError("a Tensor has no values to run on", "pass arrays, or use `export_tvm`")
    return hasattr(value, "__dlpack__") or isinstance(value, PagedCache)


def _drafts(states: Sequence[Any]) -> list[Any]:
    """States for a call that may fail. A copy of a cache shares its rows, but not their number."""
    return [copy(state) if isinstance(state, RowCache) else state for state in states]


def _values(params: Sequence[tuple[str, Parameter]]) -> list[Any]:
    if unbound := [name for name, param in params if param.data is None]:
        listed = ", ".join(unbound[:5]) + ", ..." * (len(unbound) > 5)
        message = f"there are no values for {count(len(unbound), 'parameter')}: {listed}"
        raise ArgumentError(message, "call `load_state_dict`, or set each one's `data`")
    return [param.data for _, param in params]


class Compiled:
    """What `Module.jit` returns. Indexing it by a method's name gives that method."""

    def __init__(
        self,
        module_spec: spec.ModuleSpec,
        on: str | Device,
        pipeline: Any,
        format: str,
        debug: bool,
    ) -> None:
        if format not in ("torch", "numpy"):
            raise ArgumentError(f'`out_format` must be "torch" or "numpy", not {format!r}')
        self._convert = _torch_converter() if format == "torch" else np.asarray
        mod, params, _ = Exporter(debug).build(module_spec)
        self._device = place = on if isinstance(on, Device) else device(on)
        is_cpu, weights = place.type == "cpu", _values(params)
        target = "llvm" if is_cpu else place.type
        self.vm = VirtualMachine(build(mod, target, relax_pipeline=pipeline), place)
        self.spec = module_spec
        self.params = list(map(from_host if is_cpu else self._there, weights))  # Not at each call.
        self.effects = self.vm[INITIALIZER]() if INITIALIZER in mod else ()

    def __getitem__(self, method_name: str) -> Callable[..., Any]:
        function = self.vm[method_name]
        return partial(self._call, function, dict(self.spec.items())[method_name])

    def _call(self, function: Any, method: spec.MethodSpec, /, *args: Any, **kwargs: Any) -> Any:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in method.arg_names])
        inputs = map(_as_input, method.arg_specs, signature.bind(*args, **kwargs).args)
        effects = _passed(_drafts(self.effects), method.effect_mode)
        result = function(
            *map(self._there, inputs), *effects, *_passed(self.params, method.param_mode)
        )
        if self.effects and method.effect_mode != "none":
            result, self.effects = result
        here = map_leaves(lambda x: x.numpy() if isinstance(x, DeviceTensor) else x, result)
        return _as_lists(map_arrays(from_host(here), self._convert))

    def _there(self, value: Any) -> Any:
        def moved(x: Any) -> Any:
            is_on_host = hasattr(x, "__dlpack__") and not isinstance(x, DeviceTensor)
            return tensor(x, self._device) if is_on_host else x

        return value if self._device.type == "cpu" else map_leaves(moved, value)


def _passed(values: Sequence[Any], mode: str) -> Sequence[Any]:
    return {"plain": values, "packed": [tuple(values)], "none": []}[mode]


def _as_input(arg_spec: spec.SpecAny, value: Any) -> Any:
    if isinstance(arg_spec, spec.Int) and isinstance(value, (int, np.integer)):
        return ShapeTuple([int(value)])
    is_nest = isinstance(arg_spec, spec.Tuple) and type(value) in (list, tuple)
    if is_nest and len(value) == len(elements := arg_spec.elements):  # type: ignore[union-attr]
        return tuple(map(_as_input, elements, value))
    return value  # The function checks it.


def _as_lists(value: Any) -> Any:
    return list(map(_as_lists, value)) if type(value) is tuple else value


def _torch_converter() -> Callable[[Any], Any]:
    torch = import_extra("torch", "torch")

    def convert(array: Any) -> Any:
        bits = torch.from_numpy(np.array(array).view(f"i{array.itemsize}"))
        return bits.view(getattr(torch, array.dtype.name))

    return convert
