"""The short way to the script language: `from script import relax as R`.

PYTEST_DONT_REWRITE: pytest would warn if this were imported before rx's plugin.
"""

from rx.script import I, R, T, from_source, ir, ir_module, relax, tir, tirx

__all__ = ["I", "R", "T", "from_source", "ir", "ir_module", "relax", "tir", "tirx"]
