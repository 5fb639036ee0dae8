"""IR to text that parses back to an equal node."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.printer._script import *
    from rx.printer._options import *

    # For rx's other packages.
    from rx.printer._alignment import aligned, changes, unified
    from rx.printer._diff import explain, summarise
    from rx.printer._call import call_form
    from rx.printer._html import mismatch_html, plain_html, script_html, side_by_side
    from rx.printer._literal import as_name, is_name
    from rx.printer._mending import mended, outside_functions, unused_name
    from rx.printer._obstacles import Obstacles
    from rx.printer._options import Dialect
    from rx.printer._script import coloured, shown
    from rx.printer._table import Table
    from rx.printer._tvm_json import load_tensors
else:
    __getattr__, __dir__ = facade(__name__)
