"""The built-in passes that a name alone can ask for, as on a command line or in a menu."""

from __future__ import annotations

from collections.abc import Callable
from inspect import Parameter, signature

from rx import transform
from rx.ir.transform import Pass


def pass_maker(name: str) -> Callable[[], Pass] | None:
    """What makes the pass of a name, if there is one and it needs no arguments."""
    maker = getattr(transform, name) if name[:1].isupper() and name in dir(transform) else None
    if not callable(maker) or maker.__module__.startswith("rx.ir"):
        return None
    if isinstance(maker, type) and not issubclass(maker, Pass):
        return None
    parameters = signature(maker).parameters.values()
    if any(p.default is Parameter.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters):
        return None
    return maker  # type: ignore[no-any-return]


def pass_summaries() -> dict[str, str]:
    """The first paragraph of each such pass's docstring, by name."""
    makers = {name: maker for name in dir(transform) if (maker := pass_maker(name))}
    return {
        name: " ".join((maker.__doc__ or "").partition("\n\n")[0].split())
        for name, maker in makers.items()
    }
