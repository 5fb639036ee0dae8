"""`I`: what a module's class may say about the module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rx.arith.nodes import Range
from rx.ir import DummyGlobalInfo, GlobalInfo, KindError, ScriptError, VDevice
from rx.script._annotations import lookup_vdevice
from rx.script._entry import ir_module
from rx.script._module import ModuleParser
from rx.script._parser import current_parser

__all__ = [
    "Range",
    "dummy_global_info",
    "ir_module",
    "lookup_vdevice",
    "module_attrs",
    "module_get_attr",
    "module_global_infos",
    "module_set_attr",
    "vdevice",
]


def _module_parser() -> ModuleParser | None:
    """None while Python runs the class's body, which it does before the class is parsed."""
    parser = current_parser()
    return parser if isinstance(parser, ModuleParser) else None


def module_attrs(attrs: Mapping[str, Any], allow_overwrite: bool = False) -> None:
    """Give the module attributes."""
    if parser := _module_parser():
        for key in attrs:
            if key in parser.result.attrs and not allow_overwrite:
                raise ScriptError(f"the attribute {key!r} is given twice")
        parser.set_attrs(attrs)


def module_set_attr(attr_key: str, attr_value: Any, allow_overwrite: bool = False) -> None:
    module_attrs({attr_key: attr_value}, allow_overwrite)


def module_get_attr(attr_key: str) -> Any:
    parser = _module_parser()
    return parser and parser.result.get_attr(attr_key)


def module_global_infos(global_infos: Mapping[str, Sequence[GlobalInfo]]) -> None:
    """Declare what the module's functions may refer to, such as `{"vdevice": [...]}`."""
    if parser := _module_parser():
        for name, infos in global_infos.items():
            kind = VDevice if name == "vdevice" else GlobalInfo
            if not all(isinstance(info, kind) for info in infos):
                raise KindError(f"each global info under {name!r} must be a {kind.__name__}")
            parser.result.update_global_info(name, infos)


def vdevice(target: Any = None, vdevice_id: int = 0, memory_scope: str = "global") -> VDevice:
    """A virtual device."""
    return VDevice(target, vdevice_id, memory_scope)


def dummy_global_info() -> DummyGlobalInfo:
    return DummyGlobalInfo()
