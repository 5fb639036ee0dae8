"""Graph-level functions whose tensors are on a GPU.

A tensor is a `DeviceArray`, unless it is a constant or the host made it. It is then NumPy's, and is
copied when a kernel needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from rx.analysis import walk
from rx.backend._interpreter import Instrumented
from rx.backend.gpu._devices import driver_of
from rx.backend.gpu._executable import GpuExecutable, is_for_host, misplaced, place_of
from rx.core import Binding, Call, Constant, Function, StructInfo, TupleStructInfo
from rx.ir import (
    ArgumentError,
    Array,
    BaseFunc,
    Device,
    DeviceArray,
    DeviceTensor,
    Op,
    Tensor,
    Trait,
    UnsupportedError,
)
from rx.op import display_name
from rx.runtime import Builtin, from_host, map_arrays, plan_of
from rx.tir import PrimFunc

# Operators and builtins, by the last part of their names.
_PASSING = """call_tir_dyn copy invoke_closure kill_object kill_storage kill_tensor make_closure
    make_tuple to_device tuple_getitem tuple_reset_item""".split()
_ON_LAYOUTS = """TVMTensorCreateView check_tensor_info ensure_zero_offset match_shape reshape
    shape_of tensor_byte_offset tensor_dtype_bits tensor_dtype_code tensor_dtype_lanes
    tensor_elem_offset tensor_ndim tensor_shape_i tensor_stride_i""".split()
_OF_THE_HOST = """alloc_shape_heap assert_op debug_print invoke_debug_func make_prim_value
    make_shape match_prim_value print read_if_cond shape_to_tensor tensor_to_shape""".split()

Run = Callable[[Sequence[Any]], Any]


def _mapped(value: Any, change: Callable[[Any], Any], kinds: Any = DeviceArray) -> Any:
    if type(value) in (tuple, list):
        return tuple(_mapped(item, change, kinds) for item in value)
    return change(value) if isinstance(value, kinds) else value


def _tensors_in(value: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(value, found.append, (DeviceArray, np.ndarray))
    return found


def _is_on_cpu(sinfo: StructInfo | None) -> bool:
    """Whether a program says that a tensor, or the first of several, is to be there."""
    if isinstance(sinfo, TupleStructInfo):
        return any(map(_is_on_cpu, sinfo.fields[:1]))
    target = getattr(getattr(sinfo, "vdevice", None), "target", None)
    return target is not None and Device(target.kind).type == "cpu"


def _owner(array: Array) -> int:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return id(array)


class GpuInterpreter(Instrumented):
    executable: GpuExecutable

    def __init__(self, executable: GpuExecutable, device: Device) -> None:
        super().__init__(executable)
        self._driver = driver_of(device)
        graphs = (f for f in self.module.by_name.values() if isinstance(f, Function))
        constants = (node for f in graphs for node in walk(f) if isinstance(node, Constant))
        self._constants = {_owner(np.asarray(node.data)) for node in constants}
        self._uploaded: dict[object, DeviceArray] = {}

    # What users give and get

    def taken(self, value: Any) -> Any:
        def own(tensor: DeviceTensor) -> DeviceArray:
            if tensor.array.driver is not self._driver:
                raise misplaced("a tensor", tensor.array.driver, place_of(self._driver))
            return tensor.array

        return from_host(_mapped(value, own, DeviceTensor))

    def shown(self, value: Any) -> Any:
        return map_arrays(_mapped(value, DeviceTensor), Tensor)

    def as_inputs(self, function: BaseFunc, args: list[Any]) -> list[Any]:
        sinfos = [getattr(param, "struct_info_", None) for param in getattr(function, "params", ())]
        return list(self.shown(tuple(map(self._placed, sinfos, self.taken(args)))))

    def call(self, function: BaseFunc, args: Sequence[Any]) -> Any:
        if isinstance(function, PrimFunc):
            return self.executable._call_kernel(function, *args)
        for param, arg in zip(getattr(function, "params", ()), args, strict=False):
            self._check_place(param.struct_info, arg, f"`{param.name_hint}`")
        result = super().call(function, self.taken(args))
        return self._placed(getattr(function, "ret_struct_info", None), result)

    def _check_place(self, sinfo: Any, arg: Any, subject: str) -> None:
        if type(arg) in (tuple, list):
            fields = getattr(sinfo, "fields", [None] * len(arg))
            for index, (field, item) in enumerate(zip(fields, arg, strict=False)):
                self._check_place(field, item, f"field {index} of {subject}")
        elif hasattr(arg, "__dlpack__"):
            driver = arg.array.driver if isinstance(arg, DeviceTensor) else None
            if driver is not (wanted := None if _is_on_cpu(sinfo) else self._driver):
                raise misplaced(subject, driver, place_of(wanted))

    def _placed(self, sinfo: Any, value: Any) -> Any:
        if type(value) is tuple:
            fields = getattr(sinfo, "fields", [None] * len(value))
            return tuple(map(self._placed, fields, value))
        if _is_on_cpu(sinfo):
            return _mapped(value, DeviceArray.read)
        return map_arrays(value, partial(DeviceArray.holding, self._driver))

    # Kernels

    def run_kernel(self, kernel: PrimFunc, args: Sequence[Any]) -> Any:
        if is_for_host(kernel):
            return self._on_copies(partial(super().run_kernel, kernel), args)
        return self._on_device(
            partial(self.executable.launch, kernel), args, plan_of(kernel).signature.outputs
        )

    def _on_device(self, run: Run, args: Sequence[Any], outputs: Sequence[int]) -> Any:
        arrays = {id(arg): arg for arg in args if isinstance(arg, np.ndarray)}
        copies = {key: self._upload(array) for key, array in arrays.items()}
        written = [arg for n, arg in enumerate(args) if n in outputs and id(arg) in copies]
        if not all(array.flags.writeable for array in written):
            raise ArgumentError("a kernel writes to a constant", "pass it a copy")
        result = run([copies.get(id(arg), arg) for arg in args])
        changed = [
            (x, new) for x in written if (new := copies[id(x)].read()).tobytes() != x.tobytes()
        ]
        for array, new in changed:
            if any(
                other is not array and np.shares_memory(array, other) for other in arrays.values()
            ):
                raise UnsupportedError(
                    "a call on a GPU writes to a tensor of the host, and gets a view of it too",
                    "pass it a copy of one",
                )
            array[...] = new
        return result

    def _upload(self, array: Array) -> DeviceArray:
        if array.flags.writeable or _owner(array) not in self._constants:
            return DeviceArray.holding(self._driver, array)
        key = array.ctypes.data, array.shape, array.strides, array.dtype
        if key not in self._uploaded:
            self._uploaded[key] = DeviceArray.holding(self._driver, array)
        return self._uploaded[key]

    def call_packed(self, name: str, args: Sequence[Any]) -> Any:
        """As in TVM, a registered function gets its tensors on the device."""
        writable = [
            n for n, arg in enumerate(args) if isinstance(arg, np.ndarray) and arg.flags.writeable
        ]
        return self._on_device(partial(super().call_packed, name), args, writable)

    # Operators

    def call_operator(self, call: Call, operands: list[Any], scope: Any) -> Any:
        def run(operands: Sequence[Any]) -> Any:
            return super(GpuInterpreter, self).call_operator(call, list(operands), scope)

        op, name = call.op, call.op.name.rpartition(".")[2]
        if name == "to_vdevice":
            return self._moved(operands[0], call.attrs.dst_vdevice)
        if _is_on_cpu(call.struct_info):
            return self._on_cpu(call, run, operands)
        if op.has_trait(Trait.PASSES_OUTPUTS):
            return self._into_outputs(run, operands)
        if name in _PASSING or (op.has_trait(Trait.CALLS) and name != "call_py_func"):
            return run(operands)
        if op.has_trait(Trait.ALLOCATES) and not _tensors_in(operands):
            return self._allocated(run(operands))
        is_on_layout = op.has_trait(Trait.VIEW | Trait.ALLOCATES) or name in _ON_LAYOUTS
        return (self._on_layout if is_on_layout else self._on_host)(display_name(op), run, operands)

    def function_of(self, builtin: Builtin) -> Callable[..., Any]:
        name = builtin.name.rpartition(".")[2]
        if name in _PASSING:
            return builtin.function
        route = self._on_layout if name in _ON_LAYOUTS else self._on_host
        return lambda *args: route(builtin.name, lambda args: builtin.function(*args), args)

    def bind(self, binding: Binding, value: Any) -> Any:
        op = getattr(binding.value, "op", None)
        may_copy = isinstance(op, Op) and op.has_trait(Trait.VIEW) and not op.has_trait(Trait.ALIAS)
        is_copied = may_copy and binding.var.vid in self._overwritten
        return _mapped(value, DeviceArray.copy) if is_copied else value

    def _allocated(self, array: Array) -> DeviceArray:
        """In place of zeros that NumPy has made, and nothing has touched."""
        return DeviceArray.zeros(self._driver, array.shape, array.dtype)

    def _into_outputs(self, run: Run, operands: Sequence[Any]) -> Any:
        (callee, inputs, *sizes), outputs = operands, {}

        def call(*args: Any) -> None:
            fresh = (arg for arg in args[len(inputs) :] if isinstance(arg, np.ndarray))
            outputs.update({id(array): self._allocated(array) for array in fresh})
            callee(*(outputs.get(id(arg), arg) for arg in args))

        return map_arrays(run([call, inputs, *sizes]), lambda x: outputs.get(id(x), x))

    def _moved(self, value: Any, vdevice: Any) -> Any:
        kind = Device(vdevice.target.kind).type if vdevice.target else self._driver.device.type
        if kind == "cpu":
            return _mapped(value, DeviceArray.read)
        if kind != self._driver.device.type or vdevice.vdevice_id:
            wanted = f"{kind}:{vdevice.vdevice_id}"
            raise UnsupportedError(
                f"a machine runs on one GPU, and cannot move a tensor to {wanted}"
            )
        return map_arrays(value, partial(DeviceArray.holding, self._driver))

    def _on_cpu(self, call: Call, run: Run, operands: Sequence[Any]) -> Any:
        """A call that the program puts there."""
        kernel = (
            self.module.by_name.get(getattr(call.args[0], "name_hint", "")) if call.args else None
        )
        if call.op.has_trait(Trait.PASSES_OUTPUTS) and isinstance(kernel, PrimFunc):
            operands = [lambda *args: self.executable._run_kernel(kernel, args), *operands[1:]]
        return self._on_copies(run, operands)

    def _on_layout(self, name: str, run: Run, operands: Sequence[Any]) -> Any:
        """What does not read its first operand, unless its result turns out to be no dense view."""
        first, *others = operands
        if not _tensors_in(first) or isinstance(first, np.ndarray):
            return self._on_copies(run, operands)
        stand_in = _mapped(first, DeviceArray.stand_in)
        result = run([stand_in, *_mapped(others, DeviceArray.read)])

        def offset(view: Array) -> int:
            return int(view.ctypes.data - stand_in.ctypes.data) if view.size else 0

        def is_view(view: Array) -> bool:
            is_dense = view.flags.c_contiguous
            return isinstance(first, DeviceArray) and is_dense and _owner(view) == id(stand_in)

        if all(map(is_view, _tensors_in(result))):
            return map_arrays(result, lambda view: first.view(offset(view), view.shape, view.dtype))
        return self._on_host(name, run, operands)

    def _on_host(self, name: str, run: Run, operands: Sequence[Any]) -> Any:
        result = self._on_copies(run, operands)
        if _tensors_in((operands, result)) and name.rpartition(".")[2] not in _OF_THE_HOST:
            self.executable.note(f"`{name}` has no kernel, and ran on the CPU")
        return result

    def _on_copies(self, run: Run, operands: Sequence[Any]) -> Any:
        """Run on the host, and copy back what that changes."""
        arrays = {id(x): x for x in _tensors_in(operands) if isinstance(x, DeviceArray)}
        copies = {key: array.read() for key, array in arrays.items()}
        before = {key: copy.tobytes() for key, copy in copies.items()}
        result = run(_mapped(operands, lambda array: copies[id(array)]))
        for key, copy in copies.items():
            if copy.tobytes() != before[key]:
                arrays[key].write(copy)
        return result
