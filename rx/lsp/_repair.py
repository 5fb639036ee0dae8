"""Making half-typed code, and IPython's lines, into Python that has every other line in place.

A statement that is no Python gives way to one that assigns `UNKNOWN` to the same names.
"""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from rx.ir import ScriptError
from rx.lsp._lines import has_code, indentation, split_lines
from rx.lsp._splice import spliced
from rx.script import Source

FILENAME = "<document>"
UNKNOWN = "__unknown__"
_IMPORT_OF_ALL = f"from {UNKNOWN} import *"
MOST_REPAIRS = 10
_LONGEST_TARGETS = 200  # characters

# Comments, strings whether closed or not, joined lines, brackets and ends of lines.
_TOKEN = re.compile(
    r"""\#.* | (['"])\1\1 (?:\\[\s\S]? | [^\\])*? (?:\1\1\1 | \Z)
    | '(?:\\[\s\S] | [^\\\n'])*'? | "(?:\\[\s\S] | [^\\\n"])*"? | \\\n | [][(){}\n]""",
    re.VERBOSE,
)
_CONTINUATION = re.compile(r"\s*([])}]|(elif|else|except|finally)\b)")
_TARGETS = re.compile(
    r"(?:def|class)\s+(\w+)|for\s([^:]*?)\sin\b|(?:from\s.*)?import\s(.*)"
    r"|([\w\s,()*]+?)(?::|[-+*/@]?=(?!=)|$)"
)
_LACKS_BLOCK = re.compile(r"expected an indented block .* on line (\d+)")
_MAGIC = re.compile(r"(?:[\w ,]+= *[%!]|[ \t]*(?:[%!?]|[\w.*]+\?\??$))(?:.*\\\n)*.*", re.MULTILINE)
_TIMED = re.compile(r"%time\s")
_DEFINES_NAMES = re.compile(r"\s*%(run|load|store|pylab|sql|macro)\b")
_PYTHON_CELL = re.compile(r"\s*%%(time|timeit|capture|prun)\b")


class Repair(NamedTuple):
    """source: It is empty if the text could not be made Python.
    lines: Those that were replaced.
    """

    source: Source
    errors: list[ScriptError]
    lines: set[int]


def repaired(text: str, earlier: Source | None = None) -> Repair:
    """earlier: The source of the version before, which this uses up."""
    repair = Repair(Source("", FILENAME), [], set())
    lines = split_lines(text.removeprefix("\ufeff"))
    for _ in range(MOST_REPAIRS + 1):
        try:
            source = earlier and spliced(earlier, lines)
            return repair._replace(source=source or Source(text, FILENAME, is_whole=True))
        except ScriptError as error:
            if error.span is None:
                repair.errors.append(error)
                break
            lacking = _LACKS_BLOCK.search(error.message)
            at = max(min(int(lacking[1]) if lacking else error.span.line, len(lines)) - 1, 0)
            if at not in repair.lines:  # There, it is a consequence of the repair.
                repair.errors.append(error)
            repair.lines.update(_replace(lines, at, "indent" in error.message and not lacking))
            text = "\n".join(lines)
    return repair


def _statement_end(text: str, start: int) -> int:
    """The first end of a line that is outside all brackets and strings."""
    depth = 0
    for match in _TOKEN.finditer(text, start):
        token = match[0]
        if token == "\n" and depth <= 0:
            return match.start()
        depth += (token in "([{") - (token in ")]}")
    return len(text)


def _statement_starts(text: str) -> Iterator[int]:
    number = start = 0
    while start <= len(text):
        yield number
        stop = _statement_end(text, start) + 1
        number, start = number + text.count("\n", start, stop), stop


def _replace(lines: list[str], at: int, is_misplaced: bool) -> range:
    """Replace the statement around a line, with its decorators and its blocks."""
    starts = [n for n in _statement_starts("\n".join(lines[: at + 1])) if has_code(lines[n])]
    start = starts.pop() if starts else at
    indent = indentation(lines[start])
    stop = start + 1
    while stop < len(lines) and _continues(lines[stop], indent):
        stop += 1
    while stop > start + 1 and not has_code(lines[stop - 1]):
        stop -= 1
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
    return own > len(indent) or not has_code(line)


def _assignment(lines: list[str]) -> str:
    found = (_TARGETS.match(line.strip()[:_LONGEST_TARGETS]) for line in lines)
    targets = " ".join(part for match in found if match for part in match.groups(""))
    words = dict.fromkeys(re.findall(r"\w+", targets))
    names = [word for word in words if word.isidentifier() and not keyword.iskeyword(word)]
    return " = ".join([*names, UNKNOWN])


@lru_cache(maxsize=1024)
def without_magics(cell: str) -> str:
    """A cell of a notebook as Python. What a magic or a shell command assigns is unknown."""
    text, pieces, start = "\n".join(split_lines(cell)), [], 0
    if text.lstrip().startswith("%%") and not _PYTHON_CELL.match(text):
        return "\n" * text.count("\n")
    while start <= len(text):
        magic = _MAGIC.match(text, start)
        stop = magic.end() if magic else _statement_end(text, start)
        line, start = text[start:stop], stop + 1
        if magic:
            is_open = _DEFINES_NAMES.match(line)
            python = _IMPORT_OF_ALL if is_open else _assignment([_TIMED.sub("", line)])
            line = indentation(line) + python + "\n" * line.count("\n")
        pieces.append(line)
    return "\n".join(pieces)
