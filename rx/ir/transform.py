"""Passes: what one is, how to write one, and the context in which they run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ClassVar, TypeVar, cast

from rx._late import late
from rx.ir._errors import (
    ArgumentError,
    Error,
    KindError,
    UnknownNameError,
    check_callback,
    refuse_misspelt,
)
from rx.ir._expr import BaseFunc
from rx.ir._module import IRModule
from rx.ir.instrument import PassInstrument

__all__ = ["ModulePass", "Pass", "PassContext", "PassInfo", "PrintIR", "Sequential", "module_pass"]

_contexts: ContextVar[tuple[PassContext, ...]] = ContextVar("pass_contexts", default=())
_watchers: ContextVar[tuple[PassInstrument, ...]] = ContextVar("pass_watchers", default=())
_pass_names: set[str] = set()  # Of all that were ever made.
_LIKENESS = 0.85  # Above that of `LazyTransformParams` and `LiftTransformParams`.


@contextmanager
def watching(instrument: PassInstrument) -> Iterator[None]:
    """Show an instrument every pass in a block, whichever `PassContext`s open inside it."""
    token = _watchers.set((*_watchers.get(), instrument))
    try:
        yield
    finally:
        _watchers.reset(token)


def _names(names: Iterable[str] | None, role: str) -> list[str]:
    if not isinstance(names, (list, tuple, set, type(None))):
        raise KindError(f"`{role}` must be a list of pass names, not {names!r}")
    return list(names or ())


class PassInfo:
    """A pass's name, the lowest `opt_level` at which a sequence runs it, and what runs first."""

    def __init__(
        self,
        opt_level: int,
        name: str,
        required: Iterable[str] | None = None,
        traceable: bool = False,
    ) -> None:
        """`traceable` is a label for your own tools; no pass reads it."""
        _pass_names.add(name)
        self.opt_level = opt_level
        self.name = name
        self.required = _names(required, "required")
        self.traceable = traceable

    def __repr__(self) -> str:
        return f"PassInfo(opt_level={self.opt_level}, name={self.name!r})"


class PassContext:
    """A `with` block that chooses which passes of a `Sequential` run, and what watches them."""

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[PassInstrument] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.opt_level = opt_level
        self.required_pass = _names(required_pass, "required_pass")
        self.disabled_pass = _names(disabled_pass, "disabled_pass")
        self.instruments = _instruments(instruments)
        self.config = dict(config or {})
        standard = self.list_configs()
        others = [key for key in map(str, self.config) if key not in standard]
        refuse_misspelt(others, standard, "config")
        for key in others:
            if key.startswith(("relax.", "tir.", "tirx.", "s_tir.")):
                remedy = "leave it out, or give your own pass's setting another prefix"
                raise UnknownNameError(f"no standard pass reads the setting {key!r}", remedy)

    @staticmethod
    def current() -> PassContext:
        """The innermost open context, or a default one."""
        contexts = _contexts.get()
        return contexts[-1] if contexts else PassContext()

    @staticmethod
    def list_configs() -> dict[str, Any]:
        """The keys of `config` that the standard passes read. Your own passes may add others."""
        return {
            "relax.FuseOps.max_depth": {"type": "int"},
            "relax.lift_transform_params.consume_params": {"type": "bool"},
            "tir.UnrollLoop": {"type": "dict"},
            "tirx.UnrollLoop": {"type": "dict"},
        }

    def override_instruments(self, instruments: Iterable[PassInstrument] | None) -> None:
        """Exit the present instruments, and enter others."""
        replacements = _instruments(instruments)
        self._exit_instruments()
        self.instruments = replacements
        self._enter_instruments()

    def __enter__(self) -> PassContext:
        self._enter_instruments()
        _contexts.set((*_contexts.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _contexts.set(_contexts.get()[:-1])
        self._exit_instruments()

    def _enter_instruments(self) -> None:
        # An instrument that fails to enter or exit switches all of them off.
        waiting, self.instruments = self.instruments, []
        try:
            for instrument in waiting:
                instrument.enter_pass_ctx()
                self.instruments.append(instrument)
        except BaseException:
            self._exit_instruments()
            self.instruments = []
            raise

    def _exit_instruments(self) -> None:
        entered, self.instruments = self.instruments, []
        for instrument in entered:
            instrument.exit_pass_ctx()
        self.instruments = entered

    def _enables(self, info: PassInfo) -> bool:
        for role in ("required_pass", "disabled_pass"):
            if info.name not in (names := getattr(self, role)):
                unknown = (name for name in names if name not in _pass_names)
                refuse_misspelt(unknown, [info.name], role, likeness=_LIKENESS)
        if info.name in self.disabled_pass:
            return False
        return info.name in self.required_pass or info.opt_level <= self.opt_level


def _instruments(instruments: Iterable[PassInstrument] | None) -> list[PassInstrument]:
    listed = list(instruments or ())
    for instrument in listed:
        if not isinstance(instrument, PassInstrument):
            remedy = "give an instance of a class decorated with `@pass_instrument`"
            raise KindError(f"{instrument!r} is not an instrument", remedy)
    return listed


class Pass:
    """A function from a module to a module. It never changes the one that it is given."""

    def __init__(self, info: PassInfo) -> None:
        self.info = info

    @property
    def pass_info(self) -> PassInfo:
        return self.info

    def __call__(self, mod: IRModule) -> IRModule:
        info, context = self.info, PassContext.current()
        if not isinstance(mod, IRModule):
            raise KindError(
                f"the pass {info.name} takes an IRModule, not a {type(mod).__name__}",
                "wrap a function with `IRModule.from_expr`",
            )
        if info.name not in context.required_pass:
            # Every instrument is asked, also after one has refused.
            answers = [instrument.should_run(mod, info) for instrument in context.instruments]
            if not all(answers):
                return mod
        for instrument in (*context.instruments, *_watchers.get()):
            instrument.run_before_pass(mod, info)
        result = self._run(mod.clone(), context)
        for instrument in (*context.instruments, *_watchers.get()):
            instrument.run_after_pass(result, info)
        return result

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        """Transform a copy of the module, which may be changed in place."""
        raise Error("a bare Pass does nothing", "make one with `module_pass` or `function_pass`")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.info.name!r}, opt_level={self.info.opt_level})"


Result = TypeVar("Result")
Maker = TypeVar("Maker", bound=Callable[..., Pass])
# By the annotation of an option: a method that its value must have, and a word for that.
_OPTIONS = {
    "int": ("__index__", "an integer"),
    "Mapping": ("items", "a dict"),
    **dict.fromkeys(["Iterable", "Sequence"], ("__iter__", "a list")),
}


def makes_pass(make: Maker) -> Maker:
    """Refuse `Name(mod)`, a slip for `Name()(mod)` that would give a pass and change nothing.

    Refuse an option of the wrong kind too, which would fail only deep inside the pass.
    """

    @wraps(make)
    def checked(*options: Any, **named: Any) -> Pass:
        if options and isinstance(options[0], (IRModule, BaseFunc)):
            raise KindError(
                f"`{make.__name__}` makes a pass, and takes no {type(options[0]).__name__}",
                f"apply the pass that it gives, as in `{make.__name__}(...)(mod)`",
            )
        for name, value in (*zip(make.__code__.co_varnames, options, strict=False), *named.items()):
            _check_option(name, value, make.__annotations__.get(name))
        return make(*options, **named)

    return cast(Maker, checked)


def _check_option(name: str, value: object, annotation: object) -> None:
    kind = str(annotation).removesuffix(" | None").partition("[")[0]
    method, wanted = _OPTIONS.get(kind, ("__class__", ""))
    if not hasattr(value, method) and (value is not None or annotation == "int"):
        raise KindError(f"`{name}` must be {wanted}, not {type(value).__name__}")


class CallbackPass(Pass):
    """A pass whose work is done by a function, or by a method of a decorated class."""

    _method: ClassVar[str]
    _given: ClassVar[tuple[str, ...]]  # What it is called with.

    def __init__(self, transform: Callable[..., Any], info: PassInfo) -> None:
        super().__init__(info)
        self._transform = transform

    def _apply(self, expected: type[Result], *args: object) -> Result:
        result = self._transform(*args)
        if not isinstance(result, expected):
            raise KindError(
                f"the pass {self.info.name} returned {type(result).__name__}",
                f"return the {expected.__name__}, changed or not",
            )
        return result

    @classmethod
    def _decorate(
        cls,
        target: Any,
        opt_level: int | None,
        name: str | None,
        required: Iterable[str] | None,
        traceable: bool,
    ) -> Any:
        if opt_level is None:
            raise ArgumentError(
                "a pass needs an `opt_level`", "give `opt_level=0` to always run it"
            )
        needs = _names(required, "required")

        def make(target: Any) -> Any:
            if not callable(target):
                raise KindError(f"a pass is made from a function or a class, not {target!r}")
            info = PassInfo(opt_level, name or target.__name__, needs, traceable)
            if isinstance(target, type):
                return cls._wrap_class(target, info)
            check_callback(target, f"the pass {info.name}", *cls._given)
            return cls(target, info)

        return make if target is None else make(target)

    @classmethod
    def _wrap_class(cls, wrapped: type, info: PassInfo) -> type:
        if not hasattr(wrapped, cls._method):
            raise KindError(f"the pass class `{wrapped.__name__}` has no method `{cls._method}`")

        def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
            self._instance = wrapped(*args, **kwargs)
            method = getattr(self._instance, cls._method)
            check_callback(method, f"`{cls._method}`, after `self`,", *cls._given)
            cls.__init__(self, method, info)

        def forward(self: Any, name: str) -> Any:
            return getattr(object.__getattribute__(self, "_instance"), name)

        members = {"__init__": initialise, "__getattr__": forward}
        labels = {"__doc__": wrapped.__doc__, "__module__": wrapped.__module__}
        return type(wrapped.__name__, (cls,), members | labels)


class ModulePass(CallbackPass):
    """A pass that sees the whole module, and may add and remove functions."""

    _method, _given = "transform_module", ("mod", "ctx")

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        return self._apply(IRModule, mod, context)


def module_pass(
    pass_func: Any = None,
    opt_level: int | None = None,
    name: str | None = None,
    required: Iterable[str] | None = None,
    traceable: bool = False,
) -> Any:
    """Make a pass from `f(mod, ctx)`, or a class of passes from one with `transform_module`."""
    return ModulePass._decorate(pass_func, opt_level, name, required, traceable)


class Sequential(Pass):
    """Passes that run in order, leaving out those that the `PassContext` does not enable."""

    def __init__(
        self,
        passes: Iterable[Pass] | None = None,
        opt_level: int = 0,
        name: str = "sequential",
        required: Iterable[str] | None = None,
        traceable: bool = False,
    ) -> None:
        super().__init__(PassInfo(opt_level, name, required, traceable))
        if not isinstance(passes, (list, tuple, type(None))):
            raise KindError(f"a Sequential takes a list of passes, not {passes!r}")
        self.passes = list(passes or ())
        for step in self.passes:
            if not isinstance(step, Pass):
                remedy = f"call it: `{step.__name__}()`" if hasattr(step, "__name__") else ""
                raise KindError(f"a Sequential holds passes, not {step!r}", remedy)

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        for step in self.passes:
            if context._enables(step.info):
                for name in step.info.required:
                    mod = _standard_pass(name)(mod)
                mod = step(mod)
        return mod


def _standard_pass(name: str) -> Pass:
    if (short := name.rpartition(".")[2]) not in dir(late.transform):
        raise ArgumentError(f"the required pass {name!r} is not in `rx.transform`")
    return getattr(late.transform, short)()  # type: ignore[no-any-return]


@makes_pass
def PrintIR(header: str = "") -> Pass:
    """A pass that prints the module and leaves it as it is."""

    def show(mod: IRModule, context: PassContext) -> IRModule:
        print(f"PrintIR({header}):\n{mod}")
        return mod

    return ModulePass(show, PassInfo(0, "PrintIR"))
