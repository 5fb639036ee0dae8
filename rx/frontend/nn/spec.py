"""What each method of a module takes."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rx.frontend.nn._tensor import Dims, as_array, dimensions
from rx.ir import ArgumentError, DataType, KindError, UnknownNameError, dtype_of, suggest

__all__ = ["Int", "MethodSpec", "ModuleSpec", "Object", "Tensor", "Tuple"]

_MODES = ("plain", "packed", "none")


class Int:
    """A size. The method gets a symbolic variable, and the function a shape of one extent."""

    def __repr__(self) -> str:
        return "int"


class Tensor:
    """A tensor. Sizes with one name are equal throughout a method's inputs."""

    def __init__(self, shape: Dims, dtype: str) -> None:
        dimensions(shape, {})
        self.shape, self.dtype = list(shape), str(DataType(dtype))

    def __repr__(self) -> str:
        return f"Tensor([{', '.join(map(str, self.shape))}], '{self.dtype}')"


@dataclass
class Object:
    """An instance of a subclass of `nn.Object`."""

    object_type: type

    def __repr__(self) -> str:
        return "object"


@dataclass
class Tuple:
    """A tuple or a list, as `elements` is."""

    name: str
    elements: Sequence[SpecAny]

    def __repr__(self) -> str:
        return repr(self.elements)


SpecAny = Int | Tensor | Object | Tuple


def _parsed(raw: Any, name: str) -> SpecAny:
    if isinstance(raw, SpecAny):
        return raw
    if raw is int or raw is Int or (isinstance(raw, str) and raw == "int"):
        return Int()
    if type(raw) in (list, tuple):
        return Tuple(name, type(raw)(_parsed(item, f"{name}_{i}") for i, item in enumerate(raw)))
    remedy = "give `nn.spec.Tensor(shape, dtype)`, `int`, or a tuple or list of those"
    raise KindError(f"the spec of `{name}` is {raw!r}", remedy)


def of_value(value: Any, name: str) -> SpecAny:
    """The spec that an array, an integer or a nest of those has."""
    if type(value) in (list, tuple):
        return Tuple(name, type(value)(of_value(x, f"{name}_{i}") for i, x in enumerate(value)))
    if type(value) is int:
        return Int()
    array = as_array(value)
    return Tensor(array.shape, dtype_of(array))


@dataclass
class MethodSpec:
    """A mode says whether weights or effects are parameters each, one tuple, or left out."""

    method: Callable[..., Any]
    arg_names: list[str]
    arg_specs: list[SpecAny]
    param_mode: str = "plain"
    effect_mode: str = "plain"

    def __post_init__(self) -> None:
        for name in ("param_mode", "effect_mode"):
            if (mode := getattr(self, name)) not in _MODES:
                raise ArgumentError(f"`{name}` must be one of {_MODES}, not {mode!r}")

    def _repr(self, name: str) -> str:
        pairs = zip(self.arg_names, self.arg_specs, strict=True)
        return f"{name}({', '.join(f'{name}: {spec}' for name, spec in pairs)})"

    def __repr__(self) -> str:
        return self._repr("MethodSpec")

    @staticmethod
    def from_raw(spec: MethodSpec | Mapping[str, Any], method: Callable[..., Any]) -> MethodSpec:
        """From a spec for each argument's name, and the modes under "$"."""
        if isinstance(spec, MethodSpec):
            return spec
        title = f"`{getattr(method, '__name__', 'the method')}`"
        if not isinstance(spec, Mapping):
            raise KindError(f"the spec of {title} must be a dict by argument, not {spec!r}")
        parameters = inspect.signature(method).parameters
        named = [
            n for n, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        names, left_out = ([n for n in named if (n in spec) is wanted] for wanted in (True, False))
        for name in (name for name in spec if name not in (*named, "$")):
            if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
                names.append(name)
            elif name in parameters:
                raise KindError(f"a spec cannot describe `*{name}`", "take one tuple instead")
            elif left_out:  # It may be a slip of the pen, and the default would be used in silence.
                raise UnknownNameError(f"{title} has no argument `{name}`", suggest(name, left_out))
            else:
                warnings.warn(f"{title} has no argument `{name}`", stacklevel=2)
        if missing := [name for name in left_out if parameters[name].default is inspect._empty]:
            raise KindError(f"the spec of {title} lacks {', '.join(f'`{n}`' for n in missing)}")
        modes = spec.get("$", {})
        if unknown := modes.keys() - {"param_mode", "effect_mode"}:
            raise ArgumentError(f'"$" takes `param_mode` and `effect_mode`, not `{min(unknown)}`')
        return MethodSpec(method, names, [_parsed(spec[name], name) for name in names], **modes)

    @staticmethod
    def from_torch(args: Sequence[Any], method: Callable[..., Any]) -> MethodSpec:
        """From examples of the arguments, which may be any library's tensors."""
        examples = inspect.signature(method).bind(*args).arguments
        return MethodSpec.from_raw({n: of_value(x, n) for n, x in examples.items()}, method)


@dataclass
class ModuleSpec:
    module: Any
    method_names: list[str]
    method_specs: list[MethodSpec]

    def items(self) -> list[tuple[str, MethodSpec]]:
        return list(zip(self.method_names, self.method_specs, strict=True))

    def __repr__(self) -> str:
        return "\n  ".join(["ModuleSpec:", *(spec._repr(name) for name, spec in self.items())])

    @staticmethod
    def from_raw(spec: ModuleSpecType, module: Any) -> ModuleSpec:
        """From the spec of each method, by its name."""
        if isinstance(spec, ModuleSpec):
            return spec
        remedy = 'write `{"forward": {"x": nn.spec.Tensor(shape, dtype)}}`'
        if not isinstance(spec, Mapping):
            raise KindError(f"a spec is a dict by method, not {spec!r}", remedy)
        for name in spec:
            if not callable(getattr(module, name, None)):
                raise UnknownNameError(f"{type(module).__name__} has no method `{name}`", remedy)
        methods = [MethodSpec.from_raw(raw, getattr(module, name)) for name, raw in spec.items()]
        return ModuleSpec(module, list(spec), methods)


ModuleSpecType = ModuleSpec | Mapping[str, MethodSpec | Mapping[str, Any]]
