"""The import hook that serves TVM's module names from the table, and advises on the others."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from rx._lazy import is_internal
from rx.compat._table import IMPORTABLE, MODULES, REGISTERING, SHADOWED
from rx.ir import Error, Models, UnknownNameError, in_place_of, operator_ending_in, suggest

_ROOTS = ("tvm", "tvm_ffi")


def _sources(name: str) -> tuple[str, ...] | None:
    """The table's entry, or else the like-named submodule of what the parent stands for."""
    if name in MODULES:
        return MODULES[name]
    parent, _, child = name.rpartition(".")
    package = next((source for source in _sources(parent) or () if ":" not in source), "")
    is_package = package and hasattr(import_module(package), "__path__")
    if is_package and not child.startswith("_") and find_spec(f"{package}.{child}"):
        return (f"{package}.{child}",)
    return () if name in IMPORTABLE else None


class Alias(ModuleType):
    """One of TVM's modules. It looks up each name in rx on first use."""

    def _offers(self) -> Iterator[tuple[str, dict[str, str] | None]]:
        for source in _sources(self.__name__) or ():
            path, colon, listed = source.partition(":")
            pairs = (entry.partition("=") for entry in listed.split())
            yield path, {old: new or old for old, _, new in pairs} if colon else None

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [offered for offered in self._names() if offered.isidentifier()]
        if (child := f"{self.__name__}.{name}") in MODULES and child not in SHADOWED:
            return import_module(child)
        for path, names in self._offers():
            if names is None:
                is_hidden = name.startswith("__") or is_internal(import_module(path), name)
                new = None if is_hidden else name
            else:
                new = next((new for old, new in names.items() if fnmatchcase(name, old)), None)
            if new is not None and hasattr(module := import_module(path), new):
                value = getattr(module, new)  # What its module does not keep may yet change.
                return vars(self).setdefault(name, value) if new in vars(module) else value
        if child in IMPORTABLE:
            return import_module(child)
        raise UnknownNameError(*self._lacks(name))

    def __setattr__(self, name: str, value: Any) -> None:
        if not (isinstance(value, Alias) and value.__name__ in SHADOWED):
            super().__setattr__(name, value)

    def _lacks(self, name: str) -> tuple[str, str]:
        path = f"{self.__name__}.{name}"
        close = "" if name.startswith("__") else suggest(name, self._names(), f"{self.__name__}.")
        remedy = _replacement_of(path) or "; or ".join(filter(None, (_advice_on(path), close)))
        return f"rx has no `{path}` (here `tvm` is rx, through rx.compat)", remedy

    def _names(self) -> list[str]:
        found: set[str] = set()
        for path, names in self._offers():
            found.update(getattr(import_module(path), "__all__", ()) if names is None else names)
        return sorted(name for name in found if not name.startswith("_"))

    def __dir__(self) -> list[str]:
        paths = (name.rpartition(".") for name in MODULES)
        return [*self._names(), *(child for parent, _, child in paths if parent == self.__name__)]


class Finder:
    """The entry of `sys.meta_path`, and the loader of every alias."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """An alias is in no file, so the name decides, and not `path` or `target`."""
        if name.partition(".")[0] not in _ROOTS:
            return None
        if _sources(name) is not None:
            return ModuleSpec(name, cls, is_package=True)  # type: ignore[arg-type]
        # Unlike returning None, this keeps the message when the import is `from tvm import x`.
        parent, _, child = name.rpartition(".")
        raise ModuleNotFoundError("; ".join(filter(None, Alias(parent)._lacks(child))))

    @staticmethod
    def create_module(spec: ModuleSpec) -> Alias:
        return Alias(spec.name)

    @staticmethod
    def exec_module(module: Alias) -> None:
        """An alias starts empty. Some modules are imported only for what they register."""
        for source in REGISTERING.intersection(MODULES.get(module.__name__, ())):
            import_module(source)


def install() -> None:
    """Make `import tvm` and `import tvm_ffi` give rx, even where TVM is installed."""
    if any(not isinstance(sys.modules.get(root, Alias(root)), Alias) for root in _ROOTS):
        raise Error("the real TVM is imported already", "call `rx.compat.install()` before that")
    if Finder not in sys.meta_path:
        sys.meta_path.insert(0, Finder)
    Models.are_for_tvm = True


def uninstall() -> None:
    """Undo `install`. Modules that have imported `tvm` keep what they got."""
    if Finder in sys.meta_path:
        sys.meta_path.remove(Finder)
    Models.are_for_tvm = False
    for name in [name for name, module in sys.modules.items() if type(module) is Alias]:
        del sys.modules[name]


# Patterns of names after "tvm.", with the advice. The first that matches a name or one of its
# modules holds. A name that rx has never gets here, so a pattern may be wide.
_ADVICE = {
    "*.SourceModule *.ObjectModule": (
        "out of scope, since it needs TVM's C++ runtime: use `rx.register_func` and `nn.extern`"
    ),
    "*.register_object *.init_ffi_api *.system_lib *.load_static_library libinfo ffi.[A-Z]*": (
        "out of scope, since it needs TVM's C++ runtime: use Python's values and `rx.register_func`"
    ),
    "*_param_dict* contrib.tvmjs": "store weights with `rx.save`, or in a safetensors file",
    "*.BasePyModule *.pyfunc": "call Python with `rx.register_func` and `R.call_packed`",
    "*.ExecBuilder relax.exec_builder": "rx runs the IR itself, not bytecode: use `rx.build`",
    "rpc *.rpc_run runtime.disco relax.distributed relax.op.distributed *IPC*": (
        "out of scope, since rx runs in one process: export to ONNX or TVM"
    ),
    "contrib.* support.* backend relax.backend.* *CUDA* *GPU* *FlashInfer* "
    "*.AllocateWorkspace *.tensor_intrin *.hexagon *.vpi *.ext_dev *stream": (
        "out of scope, since it needs a vendor's tools or device: export to ONNX or TVM"
    ),
    "*meta_schedule": "`rx.tune` has one search, and takes spaces of your own: see docs/tuning.md",
    "*.dlight": (
        "`rx.build` arranges loops itself; to go further, use `rx.tir.Schedule` or `tune_tir`"
    ),
    "*tir*.transform *tir*.*_pipeline": (
        "`rx.build` lowers kernels itself; to change one, use `rx.tir.Schedule` or `prim_func_pass`"
    ),
    "*vscale*": "rx's vectors have a fixed number of lanes: choose one, or use `T.vectorized`",
    "script.*tir* tir*.*": "write the kernel with the statements in docs/kernels.md",
    "s_tir.*": "use the steps of `rx.tir.Schedule`, which docs/schedules.md lists",
    "script.*": "write the same with Python's statements, or build it with `rx.BlockBuilder`",
    "relax.transform.*": "write it with `rx.dpl` or `rx.Rewriter`, as in docs/writing-passes.md",
    "relax.op.*": "define the operator yourself, as in docs/defining-operators.md",
    "relax.frontend.stablehlo relax.frontend.tflite": "convert the model to ONNX, and import that",
    "topi.testing": "compare with NumPy, or with `rx.run` of the operator",
    "topi.* te.*": "call the operator under `R`, or write its formula with `te.compute`",
    "arith.*": "ask `rx.arith.Analyzer`, which simplifies, bounds and proves",
    "testing.*": "use pytest, `numpy.testing` or `rx.testing`",
}
_OTHERWISE = "docs/from-tvm.md lists what is absent"


def _replacement_of(name: str) -> str:
    """For a full name that was only respelled or moved, such as "tvm.relax.op.relu"; else ""."""
    module, _, last = name.rpartition(".")
    is_graph_level = "relax" in module.split(".")
    if not (is_graph_level or module.endswith("meta_schedule")):
        return ""
    path = operator_ending_in(last) if is_graph_level else ""
    return in_place_of(last) or (path and f"write `relax.op.{path}`")


def _advice_on(name: str) -> str:
    """For a full name, such as "tvm.rpc.connect"."""
    path = name.replace("tvm_ffi", "tvm.ffi").partition(".")[2]
    for patterns, advice in _ADVICE.items():
        for pattern in patterns.split():
            if fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}.*"):
                return advice
    return _OTHERWISE
