"""Questions about IR."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.analysis._well_formed import *
    from rx.core import BaseCheckResult as BaseCheckResult
    from rx.core import erase_to_well_defined as erase_to_well_defined
    from rx.core import get_static_type as get_static_type
    from rx.core import struct_info_base_check as struct_info_base_check
    from rx.core import struct_info_lca as struct_info_lca
    from rx.core import derive_call_ret_struct_info as derive_call_ret_struct_info
    from rx.analysis._variables import *
    from rx.analysis._symbolic import *
    from rx.analysis._effects import *
    from rx.analysis._call_graph import *
    from rx.analysis._interface import *
    from rx.analysis._reinfer import *
    from rx.analysis._memory import *
    from rx.analysis._reshape import *
    from rx.analysis._layers import *
    from rx.analysis._summary import *
    from rx.analysis._differences import *
    from rx._late import DataflowBlockRewrite as DataflowBlockRewrite
    from rx._late import remove_all_unused as remove_all_unused
    from rx.analysis._shape_function import shape_function as shape_function
    from rx.core import post_order_visit as post_order_visit

    # For rx's other packages.
    from rx.analysis._aliases import Aliases, Memory, callee_and_arguments, prerequisites
    from rx.analysis._call_graph import call_groups, only_called_directly, reachable
    from rx.analysis._call_graph import referenced_names
    from rx.analysis._checks import checks_of, operand_checks
    from rx.analysis._effects import KnownEarly, calls_operator_with, has_effect
    from rx.analysis._flops import work_of_kernel
    from rx.analysis._interface import described_leaves, input_count, inputs_and_weights
    from rx.analysis._layers import Fold, Folding, Layer, Layers, Readers, excerpt, is_within
    from rx.analysis._layers import operator_name, path_of
    from rx.analysis._shape_function import NamedSizes, Source, root_of
    from rx.analysis._symbolic import known_dims, mentioned_symbolic_vars
    from rx.analysis._variables import bindings_in, named_functions, needs, shape_vars_in, uses
    from rx.analysis._variables import as_function, function_in, walk
    from rx.analysis._well_formed import FORCE_PURE, broken_rules
else:
    __getattr__, __dir__ = facade(__name__)
