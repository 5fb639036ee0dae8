"""Running kernels as machine code.

A kernel is compiled when it first runs. Other sizes use the same code, unless they need other
checks or are of another order.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any
from weakref import WeakValueDictionary

from rx.arith import variables_in
from rx.arith.nodes import Var
from rx.backend._cache import cached_code
from rx.backend._codegen import RETURNED, Generator, frame_dtype
from rx.backend._foreign import Foreign
from rx.backend._llvm import MachineCode
from rx.backend._lowering import Lowering, Variant
from rx.backend._threads import pool, thread_count
from rx.ir import (
    Array,
    Attrs,
    Error,
    Node,
    RunError,
    ShapeError,
    UnsupportedError,
    fewer_rescans,
    post_order,
)
from rx.runtime import is_addressable, plan_of, reported_at, run_kernel
from rx.tir import AllocBuffer, Buffer, PrimFunc

_CACHED_LAUNCHES = 64  # For each kernel.
_FORMATS = {"float64": "d", "int64": "q", "uint64": "Q", "bool": "?"}
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_char_p)
_loaded: WeakValueDictionary[str, MachineCode] = WeakValueDictionary()

Launch = Callable[..., Any]  # It takes the arrays, and any floats with their places.


class NativeKernel:
    """A kernel as a Python function. What has no native code runs on the reference executor."""

    def __init__(self, func: PrimFunc, checked: bool) -> None:
        self._func, self.signature = func, plan_of(func).signature
        self.has_threads = plan_of(func).threaded is not None
        params = [param for param in self.signature.params if isinstance(param, Var)]
        sizes = (var for b in self.signature.buffers.values() for var in variables_in(b))
        self._scalars = [v for v in dict.fromkeys([*params, *sizes]) if v.dtype != "handle"]
        whole = [var for var in self._scalars if var.dtype.is_int]
        self._lowerings = [Lowering(func, whole, checked, overlaps) for overlaps in (False, True)]
        # Where each float is among the scalars and the parameters. A launch leaves them open.
        places = {param: n for n, param in enumerate(self.signature.params)}
        self._floats = [(at, places[v]) for at, v in enumerate(self._scalars) if v.dtype.is_float]
        self.fallback = ""  # Why it last ran on the reference executor, if it has.
        self._latest: Variant | None = None
        self._launches: dict[tuple[Any, ...], Launch | None] = {}
        self._codes: dict[Variant, MachineCode] = {}

    def __call__(self, args: Sequence[Any]) -> Any:
        signature = self.signature
        given = signature.convert(args)
        args = list(given)
        key: list[Any] = [overlapping := signature.overlaps(given)]
        for position, param in enumerate(signature.params):
            arg = args[position]
            if isinstance(param, Buffer):
                if not is_addressable(param, arg):
                    if overlapping:  # A copy would no longer overlap.
                        self.fallback = "its arrays overlap, and are not contiguous"
                        return run_kernel(self._func, given)
                    arg = args[position] = arg.copy()
                key += arg.shape, arg.dtype, param.strides and arg.strides
            elif param.dtype.is_int or param.dtype.is_bool:
                key.append(arg)
        try:
            launch = self._launches[tuple(key)]
        except KeyError:
            if len(self._launches) >= _CACHED_LAUNCHES:
                self._launches.clear()
            launch = self._launches[tuple(key)] = self.prepare(args, overlapping)
        if launch is None:
            return run_kernel(self._func, given)
        try:
            return launch(
                [args[n] for n in signature.buffers], [(at, args[n]) for at, n in self._floats]
            )
        finally:
            for position in signature.outputs:
                if args[position] is not given[position]:
                    given[position][...] = args[position]

    def prepare(self, args: Sequence[Any], overlapping: bool = False) -> Launch | None:
        """The kernel for arrays of these shapes, dtypes and layouts, which it checks no more."""
        signature, threads = self.signature, thread_count()
        values = signature.sizes(args)
        try:
            sizes = {var: values[var] for var in self._scalars if var.dtype.is_int}
            with fewer_rescans():
                self._latest = variant = self._lowerings[overlapping].variant(sizes, threads)
                code = self._codes[variant] = self._codes.get(variant) or self._load(variant)
        except UnsupportedError as error:
            if self._foreign.calls:  # NumPy could not run it either.
                raise
            self.fallback = error.message
            return None
        entry, is_shared = _ENTRY(code.address("kernel")), bool(code.address("task0"))
        arrays = list(signature.buffers)
        formats = (_FORMATS[frame_dtype(var.dtype)] for var in self._scalars)
        pack = struct.Struct("Q" * (1 + len(arrays)) + "".join(formats)).pack
        scalars = [values[var] for var in self._scalars]

        def launch(given: Sequence[Array], floats: Sequence[tuple[int, float]] = ()) -> Any:
            words = scalars
            for position, value in floats:
                words = [*words[:position], value, *words[position + 1 :]]
            frame = pack(is_shared and pool(threads), *map(id, given), *words)
            status = entry(frame, report := bytes(16))  # New, and so ours to write.
            return self._outcome(variant, status, report) if status else None

        return launch

    def latest(self) -> Variant:
        """The variant of the latest new kind of call, or before any that for large sizes."""
        return self._latest or self._lowerings[False].variant(None, thread_count())

    def steps(self, variant: Variant) -> dict[str, PrimFunc]:
        return dict(self._lowerings[variant.overlapping].steps(variant))

    def lowered(self, variant: Variant) -> PrimFunc:
        return self.steps(variant).popitem()[1]

    def generator(self, variant: Variant) -> Generator:
        func = self.lowered(variant)
        buffers = [func.buffer_map[param] for param in func.params if param in func.buffer_map]
        return Generator(
            func.body, buffers, self._scalars, variant.overlapping, self._foreign.definitions
        )

    def compiled(self, variant: Variant, form: str = "object") -> bytes:
        return self._foreign.compile(self.generator(variant).out.text(), form)

    @cached_property
    def _foreign(self) -> Foreign:
        return Foreign(self._func)

    @cached_property
    def _digest(self) -> str:
        return kernel_digest(self._func) + self._foreign.key()

    def _load(self, variant: Variant) -> MachineCode:
        key = f"{self._digest} {variant}"
        code = _loaded.get(key) or MachineCode(cached_code(key, lambda: self.compiled(variant)))
        return _loaded.setdefault(key, code)

    def _outcome(self, variant: Variant, status: int, report: bytes) -> Any:
        """Give the value that the kernel returned, or raise the error that it stopped with."""
        if status < 0:
            return struct.unpack_from(_FORMATS[RETURNED[-1 - status]], report)[0]
        # Equal kernels share their code, but each has its own names and lines.
        statement, node = self.generator(variant).exits[status - 1]
        raise _error(node, *struct.unpack("qq", report)).at(statement.span)


def _error(node: Node, first: int, second: int) -> Error:
    if isinstance(node, AllocBuffer) and first < 0:
        return ShapeError(
            f"the temporary `{node.buffer.name}` would have size {first} on axis {second}"
        )
    if isinstance(node, AllocBuffer):
        return RunError(f"there is no memory for the temporary `{node.buffer.name}`")
    return reported_at(node, first, second)


def kernel_digest(func: PrimFunc) -> str:
    """The same, in any process, for kernels that differ in nothing but names and lines."""
    numbers: dict[int, int] = {}

    def spelled(value: Any) -> Any:
        if isinstance(value, Node):
            return numbers[id(value)]
        if isinstance(value, dict):
            return spelled(tuple(value.items()))
        return list(map(spelled, value)) if isinstance(value, tuple) else repr(value)

    parts: list[Any] = [func.is_scheduled]
    attrs = {key: value for key, value in func.attrs.items() if key != "global_symbol"}
    for node in post_order(func._replace(attrs=Attrs(attrs))):
        numbers[id(node)] = len(numbers)
        parts.append((type(node).__name__, [spelled(getattr(node, name)) for name in node._fields]))
    return sha256(repr(parts).encode()).hexdigest()
