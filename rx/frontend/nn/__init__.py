"""Defining a model as Python classes, and tracing it into a module."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.frontend.nn import llm as llm
    from rx.frontend.nn import modules as modules
    from rx.frontend.nn import op as op
    from rx.frontend.nn import spec as spec
    from rx.frontend.nn._tensor import *
    from rx.frontend.nn._module import *
    from rx.frontend.nn.modules import *
    from rx.frontend.nn.op import *
    from rx.frontend.nn._export import *
    from rx.frontend.nn.op._calls import ExternModule as ExternModule
    from rx.frontend.nn.op._calls import add_extern as add_extern

    # For rx's other packages.
    from rx.frontend.nn._export import call_subroutine
else:
    __getattr__, __dir__ = facade(__name__)
