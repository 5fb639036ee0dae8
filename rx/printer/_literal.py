"""Python's own syntax: strings, numbers, tuples and names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from keyword import iskeyword
from math import isfinite
from unicodedata import normalize

# Names that the text itself uses, which nothing may hide.
RESERVED = ("I", "R", "T", "float", "range")


def quote(text: str) -> str:
    if text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'
    return '"' + "".join('\\"' if char == '"' else repr(char)[1:-1] for char in text) + '"'


def dtype_text(dtype: str) -> str:
    return f'"{dtype or "void"}"'


def float_text(value: float, concise: bool) -> str:
    if not isfinite(value):
        return f'float("{value}")'
    if concise:
        return repr(float(value))
    return f"{value:.1f}" if value.is_integer() else f"{value:.17g}"


def tuple_text(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def list_text(items: Sequence[str]) -> str:
    return f"[{', '.join(items)}]"


def call_text(callee: str, arguments: Sequence[str]) -> str:
    return f"{callee}({', '.join(arguments)})"


def is_name(text: str) -> bool:
    """Whether Python reads the text as a name, and as that very name."""
    if not text.isidentifier() or iskeyword(text) or text == "__debug__":
        return False
    return text.isascii() or normalize("NFKC", text) == text


def as_name(hint: str) -> str:
    """The hint itself if it is a name, or else a name that resembles it."""
    if is_name(hint):
        return hint
    name = re.sub(r"\W", "_", normalize("NFKC", hint), flags=re.ASCII) or "v"
    if name[0].isdigit():
        return f"v{name}"
    return name if is_name(name) else f"{name}_"


def member_name(name: str) -> str:
    """A name for a function in a class, where Python would mangle one such as `__f`."""
    return as_name(name.lstrip("_") if name.startswith("__") and not name.endswith("__") else name)
