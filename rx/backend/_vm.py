"""TVM's virtual machine, as a layer over the interpreter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rx.backend._executable import Executable
from rx.backend._interpreter import Instrumented
from rx.backend._repeats import Repeating
from rx.backend._target import GPU_TARGETS
from rx.backend._timing import BenchmarkResult, time_evaluator
from rx.core import Function, ShapeStructInfo, StructInfo, TensorStructInfo, TupleStructInfo
from rx.ir import (
    ArgumentError,
    Array,
    BaseFunc,
    Device,
    KindError,
    RunError,
    Tensor,
    UnsupportedError,
    as_device,
    count,
    cpu,
)
from rx.runtime import in_order, map_arrays, parameter_names

__all__ = ["VirtualMachine"]


class VirtualMachine:
    """Runs the functions of an executable: `vm["main"](x)`.

    Arrays and DLPack producers go in without a copy. Tensors come out as `rx.runtime.Tensor`.
    """

    NAIVE_ALLOCATOR, POOLED_ALLOCATOR = 1, 2

    def __init__(
        self, rt_mod: Executable, device: Device | Sequence[Device], memory_cfg: Any = None
    ) -> None:
        """NumPy allocates the memory, whichever of TVM's allocators `memory_cfg` names."""
        for name in memory_cfg.values() if isinstance(memory_cfg, dict) else [memory_cfg]:
            if name not in (None, "naive", "pooled"):
                raise ArgumentError(f"unknown allocator {name!r}", 'use "naive" or "pooled"')
        if not isinstance(rt_mod, Executable):
            raise KindError(
                f"a VirtualMachine runs an executable, not a {type(rt_mod).__name__}",
                'make one with `rx.build(mod, "llvm")`',
            )
        self._interpreter = _interpreter_for(rt_mod, device)
        self._saved: dict[str, Callable[..., Any]] = {}
        self._inputs: dict[str, list[Any]] = {}
        self._outputs: dict[str, Any] = {}

    @property
    def module(self) -> VirtualMachine:
        """The machine itself. TVM keeps its runtime module here."""
        return self

    @property
    def imports(self) -> list[Executable]:
        """What holds the kernels, as on TVM's runtime module."""
        return [self._interpreter.executable]

    imported_modules = imports  # The name before TVM 0.25.

    def __getitem__(self, key: str) -> Callable[..., Any]:
        if key in self._saved:
            return self._saved[key]
        if key in ("invoke_stateful", "set_input") and key not in self._interpreter.module:
            return getattr(self, key)  # type: ignore[no-any-return]  # For `time_evaluator`.
        function = self._interpreter.module[key]
        return partial(self._call, function)

    def invoke_closure(self, closure: Callable[..., Any], *args: Any) -> Any:
        """Call a closure that a function returned."""
        own = self._interpreter
        return own.shown(map_arrays(own.taken(closure(*own.taken(args))), _as_result))

    def save_function(
        self,
        func_name: str,
        saved_name: str,
        *args: Any,
        include_return: bool = True,
        **kwargs: Any,
    ) -> None:
        """Make `vm[saved_name]()` call a function on these arguments."""
        if saved_name in self._interpreter.module:
            raise ArgumentError(f"the module has a function {saved_name!r}", "choose another name")
        call = partial(self[func_name], *self._arguments(func_name, args, kwargs))

        def saved() -> Any:
            result = call()
            return result if include_return else None

        self._saved[saved_name] = saved

    def set_input(self, func_name: str, *args: Any, **kwargs: Any) -> None:
        """Keep arguments for `invoke_stateful`. Tensors are copied to a GPU that needs them."""
        function, values = (
            self._interpreter.module[func_name],
            self._arguments(func_name, args, kwargs),
        )
        self._inputs[func_name] = self._interpreter.as_inputs(function, values)

    def invoke_stateful(self, func_name: str) -> None:
        """Call a function on what `set_input` gave it, and keep the result for `get_outputs`."""
        function = self[func_name]
        if func_name not in self._inputs:
            raise RunError(f"no inputs are set for {func_name!r}", "call `set_input` first")
        self._outputs[func_name] = function(*self._inputs[func_name])

    def get_outputs(self, func_name: str) -> Any:
        """The result of the latest `invoke_stateful`."""
        if func_name not in self._outputs:
            raise RunError(f"no output is kept for {func_name!r}", "call `invoke_stateful` first")
        return self._outputs[func_name]

    def set_instrument(self, instrument: Callable[..., Any] | None) -> None:
        """Call `instrument(func, name, before_run, result, *args)` around each call of a kernel
        or a registered function. If it answers `SKIP_RUN` beforehand, the call is left out.
        """
        self._interpreter.instrument = instrument

    def time_evaluator(
        self,
        func_name: str,
        dev: Device,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: int = 0,
        cooldown_interval_ms: int = 0,
        repeats_to_cooldown: int = 1,
        f_preproc: str = "",
    ) -> Callable[..., BenchmarkResult]:
        """A function that times another on its arguments: `repeat` means of `number` calls."""
        self._interpreter.executable.check_device(dev)
        options = min_repeat_ms, cooldown_interval_ms, repeats_to_cooldown, f_preproc
        return time_evaluator(self[func_name], as_device(dev), number, repeat, *options)

    def _call(self, function: BaseFunc, /, *positional: Any, **named: Any) -> Any:
        args = in_order(function, positional, named)
        if isinstance(function, Function):
            for param, arg in zip(function.params, args, strict=False):
                if isinstance(arg, (list, tuple, int, float)):
                    _check_kind(param.struct_info, arg, f"`{param.name_hint}`")
        own = self._interpreter
        values = [own.as_callback(arg) if callable(arg) else arg for arg in args]
        return own.shown(map_arrays(own.call(function, values), _as_result))

    def _arguments(self, func_name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """The named arguments at their parameters, and the others in the places left."""
        function = self._interpreter.module[func_name]
        names = parameter_names(function)
        if len(args) + len(kwargs) != len(names):
            raise ArgumentError(
                f"`{func_name}` takes {count(len(names), 'argument')}, "
                f"but is given {len(args) + len(kwargs)}"
            )
        if kwargs and args:
            left = (name for name in names if name not in kwargs)
            args, kwargs = (), kwargs | dict(zip(left, args, strict=False))
        return list(in_order(function, args, kwargs))


def _check_kind(sinfo: StructInfo, arg: Any, subject: str) -> None:
    """Unlike `rx.run`, the machine makes no tensors or shapes out of Python's numbers and lists."""
    is_literal = type(arg) in (list, tuple, int, float, bool)
    if isinstance(sinfo, TensorStructInfo) and is_literal:
        raise KindError(
            f"{subject} must be a tensor, but is a Python {type(arg).__name__}",
            "pass a NumPy array or an `rx.runtime.tensor`",
        )
    if isinstance(sinfo, ShapeStructInfo) and isinstance(arg, list):
        raise KindError(f"{subject} must be a shape, but is a list", "pass a tuple")
    if isinstance(sinfo, TupleStructInfo) and isinstance(arg, (list, tuple)):
        for index, (field, item) in enumerate(zip(sinfo.fields, arg, strict=False)):
            _check_kind(field, item, f"field {index} of {subject}")


def _as_result(array: Array) -> Tensor:
    """Operators may give views, but a result must be fit to pass to a kernel."""
    is_plain = array.flags.c_contiguous and array.flags.writeable
    return Tensor(array if is_plain else array.copy())


def _interpreter_for(executable: Any, devices: Device | Sequence[Device]) -> Instrumented:
    given = list(map(as_device, devices if isinstance(devices, (list, tuple)) else [devices]))
    gpus = list(dict.fromkeys(device for device in given if device.type != "cpu"))
    for device in gpus or given or [cpu()]:
        executable.check_device(device)
    if executable.target.kind not in GPU_TARGETS:
        return Repeating(executable)
    if gpus[1:]:
        raise UnsupportedError(f"a machine runs on one GPU, not on {gpus}", "make one for each")
    from rx.backend.gpu._machine import GpuInterpreter

    return GpuInterpreter(executable, gpus[0])
