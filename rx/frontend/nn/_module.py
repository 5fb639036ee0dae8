"""A layer, which holds weights, effects and other layers; its containers; and their mutator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from os import PathLike
from typing import Any, TypeVar

from typing_extensions import Self

from rx.core import BlockBuilder, Var
from rx.frontend.nn._tensor import Parameter, Tensor, inside
from rx.frontend.nn.spec import ModuleSpec, ModuleSpecType
from rx.ir import ArgumentError, DataType, Device, KindError, UnsupportedError

__all__ = [
    "Effect",
    "Module",
    "ModuleDict",
    "ModuleList",
    "Mutator",
    "ParameterDict",
    "ParameterList",
    "Sequential",
]

Part = TypeVar("Part")
Item = TypeVar("Item")


class Effect:
    """State that each exported function takes as parameters, and returns beside its result."""

    _kept: tuple[Any, ...] = ()  # The state that the last call on arrays left.

    def emit_init(self, name_hint: str, builder: BlockBuilder) -> list[Var]:
        """Emit the first state, in `_initialize_effect`."""
        raise NotImplementedError

    def create(self, name_hint: str) -> list[Var]:
        """New variables for a function to take the state in."""
        raise NotImplementedError

    def set_state(self, state_vars: list[Var]) -> None:
        raise NotImplementedError

    def finalize(self) -> list[Var]:
        """The state that the function returns."""
        raise NotImplementedError

    def to(self, dtype: str | None = None) -> None:
        """An effect that holds tensors takes this `dtype` for them."""


class Module:
    """A layer. With `define_subroutine`, it becomes a private function that each use calls."""

    define_subroutine = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Trace `forward` inside another layer. Anywhere else, run it on arrays."""
        __tracebackhide__ = True
        forward = getattr(self, "forward", None)
        if forward is None:
            raise UnsupportedError(f"{type(self).__name__} must define `forward` to be called")
        if BlockBuilder.current() is None:
            from rx.frontend.nn._run import run_now

            return run_now(self, args, kwargs)
        with inside(self):
            if self.define_subroutine:
                from rx.frontend.nn._export import traced_as_subroutine

                return traced_as_subroutine(self, args, kwargs)
            return forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        is_computed = isinstance(value, Tensor) and not isinstance(value, Parameter)
        if is_computed and BlockBuilder.current() and isinstance(vars(self).get(name), Parameter):
            remedy = "return the new value, or keep state in an `Effect`"
            raise KindError(f"`{name}` is a weight, which a method cannot change", remedy)
        super().__setattr__(name, value)

    def _members(self) -> Iterable[tuple[Any, Any]]:
        """What it holds, by key. A container holds its items in place of its attributes."""
        return vars(self).items()

    def _replace_member(self, key: Any, value: Any) -> None:
        setattr(self, key, value)

    def _find(
        self, kind: type[Part], prefix: str = "", holders: tuple[Module, ...] = ()
    ) -> Iterator[tuple[str, Part]]:
        if any(self is holder for holder in holders):
            remedy = "pass it to `forward`, or keep it in a plain list"
            raise ArgumentError(f"`{prefix[:-1]}` is a layer that holds it in turn", remedy)
        for key, member in self._members():
            if isinstance(member, kind):
                yield f"{prefix}{key}", member
            if isinstance(member, Module):
                yield from member._find(kind, f"{prefix}{key}.", (*holders, self))

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
        return self._find(Parameter, prefix)

    def parameters(self) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters())

    def state_dict(
        self, *, prefix: str = "", destination: dict[str, Parameter] | None = None
    ) -> dict[str, Parameter]:
        """The parameters themselves, by their dotted names."""
        destination = {} if destination is None else destination
        destination.update(self.named_parameters(prefix))
        return destination

    def load_state_dict(
        self, state_dict: Mapping[str, Any] | str | PathLike[str], strict: bool = True
    ) -> tuple[list[str], list[str]]:
        """Copy weights from a dict of tensors, a safetensors file, or a folder of such files.

        Returns the names that were missing and those that were extra, which `strict` refuses.
        After an error, no weight has changed.
        """
        from rx.frontend.nn._weights import load_weights

        return load_weights(self.state_dict(), state_dict, strict)

    def to(self, dtype: str | None = None) -> Self:
        """Change the dtype of all that it holds, and its own attribute `dtype` if it has one.

        Integer weights do not become floats. After an error, nothing has changed.
        """
        if dtype is None:
            return self
        dtype = str(DataType(dtype))
        parts = (x for _, x in self._find(object) if isinstance(x, (Module, Parameter, Effect)))
        before = [(part, dict(vars(part))) for part in parts]
        try:
            self._cast(dtype)
        except BaseException:
            for part, attributes in before:
                vars(part).update(attributes)
            raise
        return self

    def _cast(self, dtype: str) -> None:
        for _, member in self._members():
            is_weight = isinstance(member, Parameter)
            if is_weight and DataType(dtype).is_float and not member.dtype.is_float:
                continue  # It holds indices or packed bits.
            if is_weight or isinstance(member, (Module, Effect)):
                member.to(dtype=dtype)
        if isinstance(getattr(self, "dtype", None), str):
            self.dtype = dtype

    def export_tvm(
        self, spec: ModuleSpecType, debug: bool = False, allow_extern: bool = False
    ) -> tuple[Any, ...]:
        """A module with a function for each method of the spec, and the named parameters.

        debug: Adds the effect that `print_` and `debug_func` need.
        allow_extern: Also returns the `ExternModule`s that were called.
        """
        from rx.frontend.nn._export import Exporter

        mod, params, externs = Exporter(debug).build(ModuleSpec.from_raw(spec, self))
        if externs and not allow_extern:
            raise ArgumentError("the model calls an ExternModule", "pass `allow_extern=True`")
        return (mod, params, externs) if allow_extern else (mod, params)

    def jit(
        self,
        spec: ModuleSpecType,
        device: str | Device = "cpu",
        pipeline: Any = "default",
        out_format: str = "torch",
        debug: bool = False,
    ) -> Any:
        """Build the methods, with the weights as they are now: `model.jit(spec)["forward"](x)`.

        device: Where they run. Arguments are copied to a GPU, and results back.
        out_format: "torch" or "numpy", for the results.
        """
        from rx.frontend.nn._run import Compiled

        return Compiled(ModuleSpec.from_raw(spec, self), device, pipeline, out_format, debug)


# Lists and dicts whose items count as parts of the model


class _Container(Module):
    _items: Any
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._items[key] = self._checked(value)

    def _checked(self, value: Any) -> Any:
        return value

    def __delitem__(self, key: Any) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[Any]:
        yield from self._items

    def __len__(self) -> int:
        return len(self._items)

    def _members(self) -> Iterable[tuple[Any, Any]]:
        items = self._items.items() if isinstance(self._items, dict) else enumerate(self._items)
        return [*items, *super()._members()]  # A subclass may have layers of its own.

    def _replace_member(self, key: Any, value: Any) -> None:
        if key in vars(self):
            setattr(self, key, value)
        else:
            self[key] = value


class _List(_Container, MutableSequence[Item]):
    def insert(self, index: int, value: Item) -> None:
        self._items.insert(index, self._checked(value))


class ModuleList(_List[Module]):
    """Layers by position. Calling it applies them in turn."""

    _items = property(lambda self: self.modules)

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        self.modules = list(modules)

    def forward(self, x: Any) -> Any:
        for module in self.modules:
            x = module(x)
        return x


class Sequential(ModuleList):
    """A `ModuleList` as PyTorch spells it."""

    def __init__(self, *modules: Module) -> None:
        if others := [type(x).__name__ for x in modules if not isinstance(x, Module)]:
            raise KindError(f"each argument of Sequential is a layer, not a {others[0]}")
        super().__init__(modules)


class _OfParameters(_Container):
    _items = property(lambda self: self.params)

    def _checked(self, value: Any) -> Any:
        if not isinstance(value, Parameter):
            items = f"{type(self).__name__} {'values' if isinstance(self, Mapping) else 'elements'}"
            raise KindError(f"{items} must be nn.Parameter, but got {type(value).__name__}")
        return value


class ParameterList(_OfParameters, _List[Parameter]):
    def __init__(self, params: Iterable[Parameter] | None = None) -> None:
        self.params = list(map(self._checked, params or ()))


class ModuleDict(_Container, MutableMapping[str, Module]):
    _items = property(lambda self: self.modules)

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        self.modules = dict(modules or {})


class ParameterDict(_OfParameters, MutableMapping[str, Parameter]):
    def __init__(self, params: Mapping[str, Parameter] | None = None) -> None:
        self.params: dict[str, Parameter] = {}
        self.update(params or {})

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(key, str):
            raise KindError(f"ParameterDict keys must be strings, but got {type(key).__name__}")
        super().__setitem__(key, value)


_VISITS = {
    ModuleDict: "visit_moduledict",
    ModuleList: "visit_modulelist",
    ParameterDict: "visit_parameterdict",
    ParameterList: "visit_parameterlist",
    Module: "visit_module",
    Effect: "visit_effect",
    Parameter: "visit_param",
}


class Mutator:
    """Replaces parts of a model before it is traced.

    Each `visit_*` gets a part with its dotted name, and returns what takes its place.
    """

    def visit(self, name: str, node: Any) -> Any:
        """Visit what a node holds, and replace it in place."""
        for key, member in list(node._members()) if isinstance(node, Module) else ():
            if kind := next((kind for kind in _VISITS if isinstance(member, kind)), None):
                path = f"{name}.{key}" if name else str(key)
                if (new := getattr(self, _VISITS[kind])(path, member)) is None:
                    remedy = "return the node to keep it"
                    raise KindError(f"`{_VISITS[kind]}` returned None for `{path}`", remedy)
                node._replace_member(key, new)
        return node

    def visit_module(self, name: str, node: Any) -> Any:
        return self.visit(name, node)

    visit_moduledict = visit_modulelist = visit_parameterdict = visit_parameterlist = visit_module
    visit_effect = visit_param = visit_module
