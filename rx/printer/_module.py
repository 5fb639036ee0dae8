"""Modules, and whatever else stands at the top of a script."""

from __future__ import annotations

from collections import Counter
from typing import Any

from rx.core import ExternFunc, Function, If, SeqExpr
from rx.ir import BaseFunc, GlobalVar, IRModule, Node, VDevice
from rx.printer._data import declare_vdevice
from rx.printer._function import branches, function, sequence, write_attrs
from rx.printer._kernel import kernel
from rx.printer._literal import list_text, member_name, quote
from rx.printer._names import Names
from rx.printer._printer import Printer, Spelling, each

# What Python itself looks for in the body of a class.
_CLASS_PROTOCOL = (*(name for name in dir(type) if name[:2] == "__"), "__slots__", "__classcell__")


def _top_level(p: Printer, func: Any, name: str, python_name: str) -> Spelling[None]:
    """A function whose name is its `global_symbol`, unless it is private or says otherwise."""
    attrs = dict(func.attrs.entries)
    flags: dict[str, Any] = {} if "global_symbol" in attrs else {"private": True}
    if python_name != name:
        flags["name"] = name
    if attrs.get("global_symbol") == name:
        del attrs["global_symbol"]
    python_name = p.field(python_name, func.attrs, "global_symbol")
    return (function if isinstance(func, Function) else kernel)(p, func, python_name, flags, attrs)


def _module(p: Printer, mod: IRModule) -> Spelling[None]:
    module_name = p.names.class_name = p.names.define(mod, p.options.name or "Module")
    p.write("@I.ir_module")
    p.write(f"class {module_name}:")
    names = Names(module_name, *p.reserved, *_CLASS_PROTOCOL)
    for name in sorted(mod.by_name, key=lambda name: member_name(name) != name):
        same = names.define(name, member_name(name)) == name
        p.function_names[name] = f".{name}" if same else f"[{quote(name)}]"
    with p.indented():
        start = len(p.lines)
        write_attrs(p, "I.module_attrs", mod, mod.attrs.entries)
        yield _global_infos(p, mod)
        for name, func in sorted(mod.by_name.items(), key=_place_in_module):
            if isinstance(func, ExternFunc):
                target = name if names.of[name] == name else module_name + p.function_names[name]
                p.write(f"{target} = {(yield func)}")
            else:
                yield _top_level(p, func, name, names.of[name])
                p.lines.append("\n")
        if len(p.lines) == start:
            p.write("pass")


def _place_in_module(item: tuple[str, BaseFunc]) -> tuple[bool, bool, bool, str]:
    name, func = item
    return name == "main", isinstance(func, Function), not isinstance(func, ExternFunc), name


def _global_infos(p: Printer, mod: IRModule) -> Spelling[None]:
    entries = []
    for key, infos in sorted(mod.global_infos.items()):
        texts = yield from each(declare_vdevice(i) if isinstance(i, VDevice) else i for i in infos)
        entries.append(f"{quote(key)}: {list_text(texts)}")
    if entries:
        p.write(p.field(f"I.module_global_infos({{{', '.join(entries)}}})", mod, "global_infos"))
    seen: Counter[str] = Counter()
    for device in mod.global_infos.get("vdevice", ()):
        if isinstance(device, VDevice) and device.target is not None:
            kind = device.target.kind
            p.vdevices.setdefault(device, f"{kind}:{seen[kind]}:{device.memory_scope}")
            seen[kind] += 1


def _lone_function(p: Printer, func: BaseFunc) -> Spelling[None]:
    symbol = str(func.attrs.get("global_symbol", p.options.name or "main"))
    if own_name := p.names.of.get(GlobalVar(symbol)):  # It calls itself.
        return _top_level(p, func, symbol, own_name)
    name = p.options.name or symbol
    return _top_level(p, func, name, Names(*p.reserved).define(name, name))


def outermost(p: Printer, node: Node) -> Any:
    """What to spell for the node that printing starts from."""
    if isinstance(node, IRModule):
        return _module(p, node)
    if isinstance(node, BaseFunc) and not isinstance(node, ExternFunc):
        return _lone_function(p, node)
    if isinstance(node, SeqExpr):
        return sequence(p, node)
    return branches(p, node) if isinstance(node, If) else node
