"""The kinds of instruction. Tracing, printing, JSON and replay all go by these."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from functools import wraps
from numbers import Integral
from typing import Any, TypeVar, cast

from rx.ir import KindError, suggest
from rx.tir.schedule._handles import LoopRV, SBlockRV
from rx.tir.schedule._tree import ScheduleError

__all__ = ["InstructionKind"]

Method = TypeVar("Method", bound=Callable[..., Any])
KINDS: dict[str, InstructionKind] = {}
_TYPES: dict[str, tuple[Any, str]] = {  # What the arguments with these annotations are checked for.
    "int": (Integral, "an integer"),
    "bool": (Integral, "True or False"),
    "str": (str, "a string"),
    "Sequence": ((list, tuple, range), "a list"),
    "Sequence | None": ((list, tuple, type(None)), "a list"),
}


def step(name: str, inputs: str = "", *, pure: bool = False) -> Callable[[Method], Method]:
    """Declare a method of `Schedule` to be a step, under TVM's name for its instruction.

    `inputs` are the parameters that may hold handles or samples; a `*` marks a list that TVM
    splices among them. `decision` is the random choice, and the other parameters are the attrs.
    A `pure` step changes no kernel.

    A name given for an input called "...block..." is looked up before the method runs. The method
    may `_record` its decision, or the plain form of an argument. Steps that it takes itself are
    left out of the trace, and are undone if it fails.
    """

    def declare(method: Method) -> Method:
        KINDS[name] = kind = InstructionKind(name, method, inputs, pure)

        @wraps(method)
        def taken(self: Any, *args: Any, **kwargs: Any) -> Any:
            return self._take(kind, args, kwargs)

        return cast(Method, taken)

    return declare


class InstructionKind:
    """A step of a schedule, and how its arguments are laid out in an `Instruction`."""

    def __init__(self, name: str, method: Callable[..., Any], inputs: str, is_pure: bool) -> None:
        self.name, self.is_pure, self.method = name, is_pure, method
        signature = inspect.signature(method)
        parameters = list(signature.parameters.values())[1:]
        self.signature = signature.replace(parameters=parameters)
        self.input_names = inputs.replace("*", "").split()
        others = {*self.input_names, "decision"}
        self.attr_names = [p.name for p in parameters if p.name not in others]
        self.decides = "decision" in signature.parameters
        self.gives_list = signature.return_annotation.startswith("list[")
        gives = signature.return_annotation
        self.output = LoopRV if "LoopRV" in gives else SBlockRV if "BlockRV" in gives else None
        self._checks = [
            (p.name, *_TYPES[word])
            for p in parameters
            if (word := re.sub(r"\[.*\]", "", p.annotation)) in _TYPES
        ]
        self._spliced = next((word[1:] for word in inputs.split() if word[0] == "*"), None)
        self._variadic = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), None)

    @staticmethod
    def get(name: str) -> InstructionKind:
        """The kind that TVM calls by this name, such as "ComputeAt"."""
        name = "GetSBlock" if name == "GetBlock" else name  # As it was before TVM 0.25.
        if name not in KINDS:
            raise ScheduleError(f"there is no instruction {name!r}", suggest(name, KINDS))
        return KINDS[name]

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"InstructionKind({self.name!r})"

    def named(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments of a call by name, with the defaults."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            remedy = f"its parameters are {', '.join(self.signature.parameters)}"
            raise KindError(f"{self.method.__name__}: {error}", remedy) from None
        bound.apply_defaults()
        for name, types, wanted in self._checks:
            if not isinstance(given := bound.arguments[name], types):
                raise KindError(
                    f"`{name}` of {self.method.__name__} must be {wanted}, not {given!r}"
                )
        return bound.arguments

    def is_optional(self, name: str) -> bool:
        return self.signature.parameters[name].default is None

    def outputs_in(self, result: Any) -> list[Any]:
        return result if self.gives_list else [] if result is None else [result]

    def call(self, arguments: dict[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """The reverse of `named`."""
        kwargs = {name: value for name, value in arguments.items() if name != self._variadic}
        return arguments[self._variadic] if self._variadic else (), kwargs

    def laid_out(self, arguments: dict[str, Any]) -> tuple[list[Any], list[Any]]:
        """The inputs and the attrs."""
        inputs: list[Any] = []
        for name in self.input_names:
            inputs += arguments[name] if name == self._spliced else [arguments[name]]
        return inputs, [arguments[name] for name in self.attr_names]

    def gathered(self, inputs: Sequence[Any], attrs: Sequence[Any]) -> dict[str, Any]:
        """The reverse of `laid_out`."""
        values = list(inputs)
        if self._spliced and len(values) >= len(self.input_names) - 1:
            start = self.input_names.index(self._spliced)
            spliced = slice(start, start + len(values) - len(self.input_names) + 1)
            values[spliced] = [values[spliced]]
        for what, names, given in (
            ("inputs", self.input_names, values),
            ("attrs", self.attr_names, attrs),
        ):
            if len(names) != len(given):
                raise ScheduleError(f"{self.name} takes the {what} {names}, but has {len(given)}")
        found = dict(zip([*self.input_names, *self.attr_names], [*values, *attrs], strict=True))
        return {name: found[name] for name in self.signature.parameters if name in found}
