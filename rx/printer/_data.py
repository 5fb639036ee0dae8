"""Attributes, arrays, devices and static types."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import product
from math import isfinite, prod
from typing import Any

from rx._lazy import np
from rx.ir import (
    ArgumentError,
    Attrs,
    DataType,
    Device,
    DummyGlobalInfo,
    FuncType,
    Node,
    PackedFuncType,
    PointerType,
    PrimType,
    ShapeType,
    Target,
    Tensor,
    TensorType,
    TupleType,
    VDevice,
    exact_array,
    to_base64,
)
from rx.printer._literal import call_text, float_text, list_text, quote
from rx.printer._printer import Printer, Spelling, call, each, spells
from rx.printer._scalar import type_text
from rx.printer._tvm_json import tensor_json

_MOST_LISTED = 256
_MOST_ABBREVIATED = 16


def listed(value: Any) -> Any:
    """An attribute's value with lists for its tuples, as attributes are written."""
    if isinstance(value, tuple):
        return [listed(item) for item in value]
    return value


@spells(dict, Attrs)
def _entries(p: Printer, mapping: Mapping[Any, Any] | Attrs) -> str:
    if known := p.shared_texts.get(id(mapping)):
        return known[0]
    entries, items = mapping.entries if isinstance(mapping, Attrs) else mapping, []
    for key in sorted(entries, key=str):
        items.append(p.field(f"{p.text(key)}: {p.text(listed(entries[key]))}", mapping, key))
    text = "{" + ", ".join(items) + "}"
    if isinstance(mapping, Attrs) and mapping._is_closed:
        p.shared_texts[id(mapping)] = text, mapping
    return text


def constant_arguments(p: Printer, tensor: Tensor) -> list[str]:
    """The arguments of the `R.const` that holds a tensor."""
    size, dtype, shape = prod(tensor.shape), quote(tensor.dtype), f"shape={tensor.shape}"
    if p.options.refer_to_tensor and (reference := p.options.refer_to_tensor(tensor)):
        return [reference]
    if p.options.abbreviate and size > _MOST_ABBREVIATED:
        return ["...", dtype, shape]
    if p.dialect.is_tvm and not 0 < size <= _MOST_LISTED:
        return [f"tvm.ir.load_json('{tensor_json(tensor)}')", dtype]
    if size == 0:
        return ["[]", dtype, shape]
    if size > _MOST_LISTED:
        return [f'"{to_base64(tensor)}"', dtype, shape]
    array = np.asarray(tensor)
    values = (array.astype("float64") if tensor.dtype.is_float else array).tolist()
    return [_nested(values, tensor.dtype, p.options.concise), dtype]


def _nested(values: Any, dtype: DataType, concise: bool) -> str:
    if isinstance(values, list):
        return list_text([_nested(value, dtype, concise) for value in values])
    if not isinstance(values, float):
        return repr(values)
    return float_text(_with_fewest_digits(values, dtype) if concise else values, concise)


def _with_fewest_digits(value: float, dtype: DataType) -> float:
    """The shortest decimal that `R.const` rounds to an element of a tensor."""
    is_written_in_full = value.is_integer() and abs(value) < 1e16  # 65500.0 saves nothing.
    return value if is_written_in_full or not isfinite(value) else _shortest(value, dtype)


@lru_cache(maxsize=1024)
def _shortest(value: float, dtype: DataType) -> float:
    from decimal import ROUND_HALF_EVEN, ROUND_UP, Context

    # The step above a power of two is the wider one, so a farther decimal may serve there.
    for digits, rounding in product(range(1, 17), (ROUND_HALF_EVEN, ROUND_UP)):
        decimal = float(Context(digits, rounding).create_decimal_from_float(value))
        with suppress(ArgumentError):
            if float(exact_array(decimal, dtype, "the constant")) == value:
                return decimal
    return value


@spells(Tensor)
def _tensor(p: Printer, tensor: Tensor) -> str:
    return call_text("R.const", constant_arguments(p, tensor)) + ".data"


@spells(Device)
def _device(p: Printer, device: Device) -> str:
    return f"R.device(device_type={device.device_type}, index={device.index})"


@spells(Target)
def _target(p: Printer, target: Target) -> str:
    return p.call("T.target" if p.dialect.is_tvm else "T.Target", target.export())


def declare_vdevice(device: VDevice) -> Spelling[str]:
    target = device.target and device.target.export()
    return call("I.vdevice", target, device.vdevice_id, device.memory_scope)


@spells(VDevice)
def _vdevice(p: Printer, device: VDevice) -> Spelling[str] | str:
    if device in p.vdevices:
        return quote(p.vdevices[device])
    # Outside a module a name is all that is needed, if it can say everything.
    target = device.target
    if p.function_names or target is None or target.attrs or target.host or device.vdevice_id < 0:
        return declare_vdevice(device)
    return quote(f"{target.kind}:{device.vdevice_id}:{device.memory_scope}")


@spells(DummyGlobalInfo)
def _dummy_global_info(p: Printer, info: DummyGlobalInfo) -> str:
    return "I.dummy_global_info()"


@spells(PackedFuncType)
def _packed_func_type(p: Printer, kind: PackedFuncType) -> str:
    return "R.PackedFunc"


@spells(PrimType)
def _prim_type(p: Printer, kind: PrimType) -> str:
    return type_text(kind.dtype)


@spells(PointerType)
def _pointer_type(p: Printer, kind: PointerType) -> str:
    element = kind.element_type
    scope = [kind.storage_scope] if kind.storage_scope else []
    return p.call("T.handle", element.dtype if isinstance(element, PrimType) else element, *scope)


@spells(ShapeType)
def _shape_type(p: Printer, kind: ShapeType) -> str:
    return f"R.Shape(ndim={kind.ndim})"


@spells(TensorType)
def _tensor_type(p: Printer, kind: TensorType) -> str:
    return p.call("R.Tensor", ndim=kind.ndim, dtype=kind.dtype)


@spells(TupleType)
def _tuple_type(p: Printer, kind: TupleType) -> Spelling[str]:
    return call_text("T.Tuple", (yield from each(kind.fields))) if kind.fields else "None"


@spells(FuncType)
def _func_type(p: Printer, kind: FuncType) -> Spelling[str]:
    return call("I.FuncType", list(kind.arg_types), kind.ret_type)


@spells(Node)
def _by_fields(p: Printer, node: Node) -> str:
    """A node that the language has no syntax for."""
    return p.call(type(node).__name__, **{name: getattr(node, name) for name in node._fields})
