"""The two sides of a comparison, and what happens when one runs, as it is or in float64."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import cached_property
from io import StringIO
from typing import Any, NamedTuple

import numpy as np

from rx.analysis import calls_operator_with, function_in, input_count
from rx.arith import normal_form, replace, variables_in
from rx.arith.builders import cast
from rx.arith.nodes import Add, Cast, Div, FloatImm, Mul, Sub
from rx.arith.nodes import Call as Intrinsic
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Binding,
    BlockBuilder,
    Call,
    Constant,
    DataTypeImm,
    Expr,
    ExternFunc,
    Function,
    PrimStructInfo,
    PrimValue,
    StructInfo,
    TensorStructInfo,
    Tuple,
    Var,
    VarBinding,
    builder_over,
    definable_variables,
    is_void,
    operator_name,
)
from rx.ir import (
    Array,
    Attrs,
    BaseFunc,
    DataType,
    Error,
    GlobalVar,
    IRModule,
    KindError,
    Node,
    Op,
    Trait,
    dtype_of,
    post_order,
    rewrite,
)
from rx.op import builtin, seeded
from rx.runtime import Interpreter, filling, from_host, map_arrays
from rx.tir import For, PrimFunc
from rx.tir.analysis import Filling, written_parameters
from rx.verify._values import FARTHEST

Derive = Callable[..., Sequence[Any]]
FLOAT64 = DataType("float64")
# Of the last operand.
CASTS = "relax.astype", "relax.wrap_param", "relax.full", "relax.full_like"
_SEEING_BYTES = (
    "tirx.reinterpret",
    "tirx.tvm_call_packed",
    "relax.inspect.",
    "relax.call_py_func",
    "relax.memory.view",
)
_MOVING = Trait.VIEW | Trait.CALLS
Nudge = Callable[[Array], Array]


class CannotCheck(Exception):
    """Why a function's results cannot be compared."""


def as_module(program: object, name: str = "main") -> IRModule:
    if isinstance(program, IRModule):
        return program.clone()
    if not isinstance(program, BaseFunc):
        raise KindError(f"expected a function or a module, not a {type(program).__name__}")
    return IRModule({name: program.with_attr("global_symbol", name)})


def runnable(program: object, entry: str, keeps_outputs: bool = False) -> IRModule:
    """A module in which `entry` is an `R.function`. For a kernel, that is one which calls it."""
    module = _with_entry(program, entry)
    if isinstance(kernel := module[entry], PrimFunc):
        callee = builder_over(module).add_func(kernel.without_attr("global_symbol"), "kernel")
        module[entry] = _caller(module, callee, keeps_outputs).with_attr("global_symbol", entry)
    elif not isinstance(kernel, Function):
        raise KindError(f"`{entry}` is neither an `R.function` nor a kernel")
    return module


def both_runnable(before: object, after: object, entry: str) -> tuple[IRModule, IRModule]:
    """Two kernels get the same outputs to start from, so that a missing store shows."""
    are_kernels = all(isinstance(_with_entry(x, entry)[entry], PrimFunc) for x in (before, after))
    return runnable(before, entry, are_kernels), runnable(after, entry, are_kernels)


def _with_entry(program: object, entry: str) -> IRModule:
    """A module's only `R.function`, or else its only kernel, stands in for "main"."""
    module = as_module(program, entry)
    if entry == "main" and entry not in module:
        functions = list(module.by_name.values())
        only = functions[0] if len(functions) == 1 else function_in(module, None)[1]
        module[entry] = only.with_attr("global_symbol", entry)
    return module


def _caller(module: IRModule, callee: GlobalVar, keeps_outputs: bool) -> Function:
    """From a kernel's inputs to what it writes. With `keeps_outputs`, from and to all it takes."""
    kernel = module[callee]
    values = _kernel_parameters(kernel)
    written = {values[at]: at for at in sorted(written_parameters(kernel))}
    outputs = {x for x, at in written.items() if filling(kernel, at) is not Filling.READ_FIRST}
    known = set(definable_variables(x.struct_info for x in values if x not in outputs))
    made = {x for x in outputs if known >= set(variables_in(x.struct_info)) and not keeps_outputs}
    builder, params = BlockBuilder(module), [x for x in values if x not in made]
    with builder.function(f"call_{callee.name_hint}", params, pure=False, private=True):
        args: list[Expr] = []
        for value, param in zip(values, kernel.params, strict=True):
            sinfo: Any = value.struct_info
            if value in made:
                allocation = builtin.alloc_tensor(sinfo.shape, sinfo.dtype, 0)
                builder.append(VarBinding(value, builder.normalize(allocation)))
            size = getattr(sinfo, "value", None)
            args.append(value if size is None else PrimValue(cast(param.dtype, size)))
        returned = builder.emit(Call(callee, args), "returned")
        results = [*(values if keeps_outputs else written)]
        results += [] if is_void(returned.struct_info) else [returned]
        caller = builder.emit_func_output(results[0] if len(results) == 1 else Tuple(results))
    return builder.get()[caller]  # type: ignore[no-any-return]


def _kernel_parameters(kernel: Any) -> list[Var]:
    """An integer that gives a dimension or the length of a loop becomes a symbolic size."""
    dims = (dim for buffer in kernel.buffer_map.values() for dim in buffer.shape)
    lengths = (node.extent for node in post_order(kernel.body) if isinstance(node, For))
    used = (var for x in (*dims, *lengths) for var in variables_in(x) if var.dtype.is_int)
    sizes = {var: ScalarVar(var.name, "int64") for var in used}
    wide = {var._atom: normal_form(size) for var, size in sizes.items()}

    def parameter(param: ScalarVar, sinfo: StructInfo) -> Var:
        if param not in kernel.buffer_map:
            return Var(param.name, PrimStructInfo(value=sizes[param]) if param in sizes else sinfo)
        buffer = kernel.buffer_map[param].of_scalars
        shape = [replace(normal_form(dim), wide) for dim in buffer.shape]
        return Var(buffer.name, TensorStructInfo(shape, buffer.dtype))

    return list(map(parameter, kernel.params, kernel.struct_info.params))


def float_constants(program: Program) -> Iterator[Array]:
    for node in program.nodes:
        if isinstance(node, FloatImm):
            yield np.array(node.value, node.dtype.numpy)
        elif isinstance(node, Constant) and node.data.dtype.is_float:
            yield np.asarray(node.data)


class Outcome(NamedTuple):
    result: Any
    printed: str
    error: Exception | None
    steps: list[tuple[Binding, Any]]  # If asked for: each binding's value, each time that it runs.
    largest: float  # If asked for: the greatest finite magnitude among them.

    def by_key(self, key_of: Callable[[Binding], object]) -> dict[Any, tuple[Binding, Any]]:
        times: Counter[object] = Counter()
        found = {}
        for binding, value in self.steps:
            times[key := key_of(binding)] += 1
            found[key, times[key]] = binding, value
        return found


def message_of(error: Exception) -> str:
    return error.message if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def in_float64(value: Any) -> Any:
    return map_arrays(value, lambda x: x.astype("float64") if dtype_of(x).is_float else x)


class _Watcher(Interpreter):
    """rounded: By the `id` of a call, the dtype to round its result to."""

    def __init__(self, module: IRModule, rounded: dict[int, DataType]) -> None:
        super().__init__(module)
        self.rounded = rounded
        self.steps: list[tuple[Binding, Any]] | None = None
        self.largest: float | None = None
        self.masks: Sequence[float] = ()

    def bind(self, binding: Binding, value: Any) -> Any:
        if dtype := self.rounded.get(id(binding.value)):
            value = value.astype(dtype.numpy).astype(value.dtype)
        if self.largest is not None and not calls_operator_with(Trait.ALLOCATES, binding.value):
            map_arrays(value, self._measure)
            if self.steps is not None:
                self.steps.append((binding, map_arrays(value, np.copy)))
        return value

    def _measure(self, array: Array) -> Array:
        if array.dtype == "float64":
            self.largest = max(self.largest or 0, largest_of(np.abs(array), self.masks))
        return array


def masks_in(arrays: Iterable[Array]) -> list[float]:
    """The magnitudes that stand for infinity, such as that of -1e30."""
    floats = (np.abs(x.astype("float64")) for x in arrays if dtype_of(x).is_float)
    return [size for size in {largest_of(x, ()) for x in floats} if size >= FARTHEST]


def largest_of(sizes: Array, masks: Sequence[float]) -> float:
    """The greatest magnitude that is a number, and no mask."""
    counts = sizes < 1e38  # The end of a dtype's range stands for infinity, as masks do.
    for mask in masks:
        counts &= (sizes < mask / 16) | (sizes > mask * 16)
    return float(sizes.max(initial=0, where=counts))


class Program:
    """A function of a module, or of Python's.

    derive: Makes its arguments from those of the other side. Or else the name of the module's own
        function that transforms the weights, and the function whose weights they are.
    is_precise: Whether it takes float64 for every float.
    """

    def __init__(
        self,
        code: IRModule | Callable[..., Any],
        entry: str,
        derive: Derive | tuple[str, Function] | None = None,
        is_precise: bool = False,
        rounded: dict[int, DataType] | None = None,
    ) -> None:
        self.code, self.entry, self.derive, self.is_precise = code, entry, derive, is_precise
        self._watcher = _Watcher(code, rounded or {}) if isinstance(code, IRModule) else None

    @cached_property
    def nodes(self) -> list[Node]:
        functions = self.code.by_name.values() if isinstance(self.code, IRModule) else ()
        return [node for function in functions for node in post_order(function)]

    @cached_property
    def _masks(self) -> list[float]:
        return masks_in(float_constants(self))

    def run(
        self, args: Sequence[Any], traced: bool = False, masks: Sequence[float] = ()
    ) -> Outcome:
        watcher, result, failure = self._watcher, None, None
        steps: list[tuple[Binding, Any]] = []
        if watcher is not None:
            watcher.steps = steps if traced else None
            watcher.largest = 0.0 if traced or self.is_precise else None
            watcher.masks = [*self._masks, *masks] if self.is_precise else ()
        with redirect_stdout(StringIO()) as printed, seeded(0):
            try:
                result = self._result(map_arrays(tuple(args), np.copy))  # It may overwrite them.
            except CannotCheck:
                raise
            except Exception as error:  # A user's function may raise anything.
                failure = error
        return Outcome(
            result, printed.getvalue(), failure, steps, (watcher and watcher.largest) or 0
        )

    def _result(self, args: Any) -> Any:
        if callable(self.derive):
            try:
                args = self.derive(*args)
            except Exception as error:
                raise CannotCheck(f"`derive` raised {message_of(error)}") from error
            if not isinstance(args, (tuple, list)):
                raise CannotCheck("`derive` must return a tuple, with each of the new arguments")
            args = from_host(tuple(args))
        args = in_float64(args) if self.is_precise else args
        if self._watcher is None:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)  # Of the mean of nothing, say.
                return from_host(self.code(*args))  # type: ignore[operator]
        if isinstance(self.derive, tuple):
            name, split = self.derive[0], input_count(self.derive[1])
            args = *args[:split], *self._watcher.run(args[split:], entry=name)
        return self._watcher.run(*args, entry=self.entry)


def epsilon(dtype: Any) -> float:
    return float(DataType(dtype).finfo.eps)


def working_dtypes(program: Program) -> set[DataType]:
    """The floats that a program takes or computes in. A cast to any other is meant to round."""
    found: set[Any] = set()
    for node in program.nodes:
        op = node.op if isinstance(node, Call) else None
        if isinstance(node, (Add, Sub, Mul, Div, Intrinsic)):
            found.add(node.dtype)
        elif isinstance(node, Function) and "global_symbol" in node.attrs:
            infos = (part for param in node.params for part in post_order(param.struct_info))
            found.update(getattr(sinfo, "dtype", "") for sinfo in infos)
        elif isinstance(op, Op) and not (op.name in CASTS or op.has_trait(_MOVING)):
            found.add(getattr(node.struct_info_, "dtype", ""))  # type: ignore[attr-defined]
    return {dtype for dtype in found if dtype and dtype.is_float}


def nudging(shared: Iterable[bytes], random: np.random.Generator) -> Nudge:
    """Moves each constant that a rewrite may have rounded, by as much as rounding could have."""
    same = set(shared)

    def nudged(array: Array) -> Array:
        wide = array.astype("float64")
        if array.tobytes() in same:
            return wide
        step = epsilon(array.dtype)
        # As 6 and 0.5 are.
        is_short = np.frexp(wide)[0] / 2.0 ** np.ceil(np.log2(step) / 2) % 1 == 0
        by = random.uniform(0.25, 0.5, wide.shape) * random.choice([-step, step], wide.shape)
        return np.where(is_short, wide, wide * (1 + by))

    return nudged


def precise(program: Program, working: set[DataType], nudge: Nudge | None = None) -> Program | None:
    """The program in float64, or None if it depends on how its floats are stored."""
    if not isinstance(program.code, IRModule):
        return Program(program.code, program.entry, program.derive, is_precise=True)
    if any(map(_sees_bytes, program.nodes)):
        return None
    rounded: dict[int, DataType] = {}
    widen = nudge or (lambda array: array.astype("float64"))

    def changed(old: Any, node: Any) -> Any:
        if isinstance(node, Constant) and node.data.dtype.is_float:
            return Constant(np.asarray(widen(np.asarray(node.data))))
        if isinstance(node, FloatImm):
            return FloatImm(FLOAT64, float(widen(np.array(node.value, node.dtype.numpy))))
        if isinstance(node, Attrs):
            return node._replace(entries={k: _wider(v) for k, v in node.entries.items()})
        if isinstance(node, DataTypeImm):
            return node._replace(value=_wider(node.value))
        if operator_name(node) in CASTS:
            if _is_narrow(dtype := old.struct_info.dtype) and dtype not in working:
                rounded[id(node)] = dtype
        elif "dtype" in node._state and _is_narrow(node.dtype):
            if isinstance(node, Cast) and node.dtype not in working:
                return Cast(FLOAT64, node)
            return node._replace(dtype=_wider(node.dtype))
        return node

    module = program.code.clone()
    with np.errstate(all="ignore"):
        for name, function in program.code.by_name.items():
            module[name] = rewrite(function, changed)
    return Program(module, program.entry, program.derive, True, rounded)


def _is_narrow(dtype: object) -> bool:
    return isinstance(dtype, DataType) and dtype.is_float and dtype.bits < 64


def _wider(value: Any) -> Any:
    return FLOAT64.with_lanes(value.lanes) if _is_narrow(value) else value


def _sees_bytes(node: object) -> bool:
    if isinstance(node, Op):
        return node.name.startswith(_SEEING_BYTES)
    return isinstance(node, ExternFunc)
