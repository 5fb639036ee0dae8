"""Everything that users may rely on, against its record. Lines may be added, but never changed.

After an addition, record it with `pytest tests/test_public_surface.py --rx-update`.
"""

import inspect
import pkgutil
import re
from enum import Enum
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest

import rx
from rx.cli import main

RECORD = Path(__file__).with_name("public_surface.txt")


def public_modules(package):
    yield package
    for child in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if not child.name.startswith("_"):
            yield from public_modules(import_module(f"{package.__name__}.{child.name}"))


def parameters(function):
    """Names, order and defaults. Annotations promise nothing to a running program."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return ""
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return re.sub(r"<[^<>]*>", "...", str(inspect.Signature(bare)))


def members(kind):
    """Those that the class itself, or a private base of it, defines."""
    bases = [base for base in kind.__mro__[1:] if base.__name__.startswith("_")]
    for base in (kind, *bases):
        for name in {*vars(base), *vars(base).get("__annotations__", ())}:
            if not name.startswith("_"):
                member = getattr(kind, name, None)
                yield name + (parameters(member) if callable(member) else "")


def describe(name, value):
    if not inspect.isclass(value):
        yield name + (parameters(value) if callable(value) else "")
    elif value.__module__.startswith("rx."):
        constructors = vars(value).keys() & {"__init__", "__new__"}
        yield name + (parameters(value) if constructors and not issubclass(value, Enum) else "")
        yield from (f"{name}.{member}" for member in members(value))
    else:
        yield name


def python_surface():
    described = set()
    for module in (*public_modules(rx), import_module("script")):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_repeat = isinstance(value, ModuleType) or id(value) in described
            described.add(id(value))
            yield from [path] if is_repeat else describe(path, value)


def command_surface(capsys):
    main(["--help"])
    for command in re.findall(r"^    (\w+)", capsys.readouterr().out, re.MULTILINE):
        main([command, "--help"])
        for entry in re.findall(r"^  (-.*?)(?:  |$)", capsys.readouterr().out, re.MULTILINE):
            yield from (f"$ rx {command} {flag}" for flag in re.findall(r"(?<!\S)-[\w-]+", entry))


def test_the_public_surface_is_as_recorded(request, capsys):
    for extra in ("graphviz", "llvmlite", "onnx", "torch"):
        pytest.importorskip(extra)
    surface = sorted({*python_surface(), *command_surface(capsys)})
    if request.config.getoption("--rx-update", False):
        RECORD.write_text("\n".join(surface) + "\n")
    recorded = RECORD.read_text().splitlines()
    assert not set(recorded) - set(surface), "a released name or signature has changed"
    assert not set(surface) - set(recorded), "record what is new, or make it private"
