"""The script language: `from rx.script import relax as R, tir as T, ir as I`."""

import sys
from typing import TYPE_CHECKING

from rx._lazy import facade
from rx.ir import lasting

with lasting():  # The collector would add a tenth to the start.
    from rx.script import ir, relax, tir

from rx.script._entry import from_source, ir_module, read_source
from rx.script._log import Reading

# For rx's other packages.
from rx.script._advice import Output, Reannotation, Respelling
from rx.script._calls import Routine
from rx.script._frame import FAILED
from rx.script._limits import LONGEST_SOURCE, LimitError
from rx.script._names import ANY_NAME, assigned_by
from rx.script._pieces import BLOCKS
from rx.script._source import Lookup, Source, first_line
from rx.script._text import imported
from rx.script._values import is_buffer, is_same

# Only an editor needs these.
if TYPE_CHECKING:
    from rx.script._inspection import Findings, Inspector, importable_names
else:
    __getattr__ = facade(__name__)[0]

R, T, I = relax, tir, ir  # noqa: E741
tirx = sys.modules[f"{__name__}.tirx"] = tir  # Its name since TVM 0.25.

__all__ = [
    "I",
    "R",
    "Reading",
    "T",
    "from_source",
    "ir",
    "ir_module",
    "read_source",
    "relax",
    "tir",
    "tirx",
]
__dir__ = __all__.copy
