"""Making half-typed code, and IPython's lines, into Python that has every other line in place.

A statement that is no Python gives way to one that assigns `UNKNOWN` to the same names.
"""

from __future__ import annotations

import keyword
import re
from functools import lru_cache
from typing import NamedTuple

from rx.ir import ScriptError
from rx.lsp._lines import indentation, split_lines
from rx.script import Source

UNKNOWN = "__unknown__"
ANY_NAME = f"from {UNKNOWN} import *"
MOST_REPAIRS = 10

_TOKEN = re.compile(
    r"""\#.*|'''(?:\\[\s\S]|[^\\])*?'''|\"\"\"(?:\\[\s\S]|[^\\])*?\"\"\"
    |'(?:\\[\s\S]|[^\\\n'])*'|"(?:\\[\s\S]|[^\\\n"])*"|\\\n|[][(){}\n]""",
    re.VERBOSE,
)
_CONTINUATION = re.compile(r"\s*([])}]|(elif|else|except|finally)\b)")
_NO_CODE = re.compile(r"\s*(#|$)")
_TARGETS = re.compile(
    r"^\s*(?:(?:def|class)\s+(\w+)|for\s([^:]*?)\sin\b|(?:from\s.*)?import\s(.*)"
    r"|([\w\s,()*]+?)(?::|[-+*/@]?=(?!=)|$))",
    re.MULTILINE,
)
_LACKS_BLOCK = re.compile(r"expected an indented block .* on line (\d+)")
_MAGIC = re.compile(r"\s*(?:[\w\s,]+=\s*[%!]|[%!?]|[\w.*]+\?\??\s*$)")
_TIMED = re.compile(r"(\s*)%time\s")
_DEFINES_NAMES = re.compile(r"\s*%(run|load|store|pylab|sql|macro)\b")
_PYTHON_CELL = re.compile(r"\s*%%(time|timeit|capture|prun)\b")


class Repair(NamedTuple):
    """source: None if the text could not be made Python.
    lines: Those that were replaced.
    """

    source: Source | None
    errors: list[ScriptError]
    lines: set[int]


def repaired(text: str) -> Repair:
    repair, lines = Repair(None, [], set()), split_lines(text)
    for _ in range(MOST_REPAIRS):
        try:
            return repair._replace(source=Source(text, "script"))
        except ScriptError as error:
            if error.span is None:
                return repair._replace(errors=[*repair.errors, error])
            lacking = _LACKS_BLOCK.search(error.message)
            at = min(int(lacking[1]) if lacking else error.span.line, len(lines)) - 1
            # An error in a line that was replaced is a consequence of replacing it.
            repair.errors.extend([error] * (at not in repair.lines))
            repair.lines.update(
                _replace(lines, max(at, 0), "indent" in error.message and not lacking)
            )
            text = "\n".join(lines)
    return repair


def _statement_starts(lines: list[str]) -> list[int]:
    """The lines that start outside all brackets and strings."""
    starts, number, depth = [0], 0, 0
    for token in _TOKEN.findall("\n".join(lines)):
        if token == "\n":
            number += 1
            if not depth:
                starts.append(number)
        elif token in "([{":
            depth += 1
        elif token in ")]}":
            depth = max(depth - 1, 0)
        else:
            number += token.count("\n")
    return starts


def _replace(lines: list[str], at: int, is_misplaced: bool) -> range:
    """Replace the statement around a line, with its decorators and its blocks."""
    starts = [n for n in _statement_starts(lines[: at + 1]) if not _NO_CODE.match(lines[n])] or [at]
    start = starts.pop()
    indent = indentation(lines[start])
    stop = start + 1
    while stop < len(lines) and _continues(lines[stop], indent):
        stop += 1
    while starts and lines[starts[-1]].startswith(indent + "@"):
        start = starts.pop()
    if is_misplaced:
        indent = indentation(lines[starts[-1]]) if starts else ""
    has_own_scope = re.match(r"\s*(@|def\s|class\s)", lines[start])
    own = [line for line in lines[start:stop] if not has_own_scope or indentation(line) == indent]
    lines[start:stop] = [indent + _assignment(own), *[""] * (stop - start - 1)]
    return range(start, stop)


def _continues(line: str, indent: str) -> bool:
    own = len(indentation(line))
    if own == len(indent) and _CONTINUATION.match(line):
        return True
    return own > len(indent) or bool(_NO_CODE.match(line))


def _assignment(lines: list[str]) -> str:
    targets = " ".join(part for line in lines for found in _TARGETS.findall(line) for part in found)
    words = dict.fromkeys(re.findall(r"\w+", targets))
    names = [word for word in words if word.isidentifier() and not keyword.iskeyword(word)]
    return " = ".join([*names, UNKNOWN])


@lru_cache(maxsize=1024)
def without_magics(cell: str) -> str:
    """A cell of a notebook as Python. What a magic or a shell command assigns is unknown."""
    lines = split_lines(cell)
    if cell.lstrip().startswith("%%") and not _PYTHON_CELL.match(cell):
        return "\n" * (len(lines) - 1)
    done = 0
    while later := [n for n in _statement_starts(lines) if n >= done and _MAGIC.match(lines[n])]:
        line, done = lines[later[0]], later[0] + 1
        if _TIMED.match(line):
            python = _assignment([_TIMED.sub("", line)])
        else:
            python = ANY_NAME if _DEFINES_NAMES.match(line) else _assignment([line])
        lines[later[0]] = indentation(line) + python
        while line.endswith("\\") and done < len(lines):
            line, lines[done], done = lines[done], "", done + 1
    return "\n".join(lines)
