"""Questions about IR."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx._late import DataflowBlockRewrite as DataflowBlockRewrite
    from rx._late import remove_all_unused as remove_all_unused
    from rx.analysis._call_graph import *
    from rx.analysis._effects import *
    from rx.analysis._memory import *
    from rx.analysis._reinfer import *
    from rx.analysis._reshape import *
    from rx.analysis._shape_function import *
    from rx.analysis._symbolic import *
    from rx.analysis._variables import *
    from rx.analysis._well_formed import *
    from rx.core._infer import *
    from rx.core._lattice import *
    from rx.core._visitor import post_order_visit as post_order_visit

__getattr__, __dir__ = facade(
    __name__,
    *"._well_formed rx.core._lattice rx.core._infer ._variables ._symbolic ._effects".split(),
    *"._call_graph ._reinfer ._memory ._reshape".split(),
    "rx._late: DataflowBlockRewrite remove_all_unused",
    "._shape_function: shape_function",
    "rx.core._visitor: post_order_visit",
)
