"""Questions about IR."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.analysis._well_formed import *
    from rx.core._lattice import BaseCheckResult as BaseCheckResult
    from rx.core._lattice import erase_to_well_defined as erase_to_well_defined
    from rx.core._lattice import get_static_type as get_static_type
    from rx.core._lattice import struct_info_base_check as struct_info_base_check
    from rx.core._lattice import struct_info_lca as struct_info_lca
    from rx.core._infer import derive_call_ret_struct_info as derive_call_ret_struct_info
    from rx.analysis._variables import *
    from rx.analysis._symbolic import *
    from rx.analysis._effects import *
    from rx.analysis._call_graph import *
    from rx.analysis._reinfer import *
    from rx.analysis._memory import *
    from rx.analysis._reshape import *
    from rx._late import DataflowBlockRewrite as DataflowBlockRewrite
    from rx._late import remove_all_unused as remove_all_unused
    from rx.analysis._shape_function import shape_function as shape_function
    from rx.core._visitor import post_order_visit as post_order_visit
else:
    __getattr__, __dir__ = facade(__name__)
