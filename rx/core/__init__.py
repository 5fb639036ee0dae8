"""Graph-level IR: StructInfo, expressions, visitors and the builder. Public under `rx`."""

from typing import TYPE_CHECKING

from rx._lazy import facade

# StructInfo and expressions refer to each other, and this is the order in which they load.
from rx.core import _struct_info

if TYPE_CHECKING:
    from rx.core._expr import *
    from rx.core._struct_info import *
    from rx.core._operators import *
    from rx.core._convert import *
    from rx.core._builder import *
    from rx.core._copy import *
    from rx.core._visitor import ExprFunctor as ExprFunctor
    from rx.core._visitor import PyExprVisitor as PyExprVisitor
    from rx.core._rewriter import Rewriter as Rewriter
    from rx.core._mutator import PyExprMutator as PyExprMutator

    # For rx's other packages.
    from rx.core._bounds import LOWER_BOUND, UPPER_BOUND, Bound, bounds_of, with_bounds
    from rx.core._builder import builder_over, known_struct_info, with_public_names
    from rx.core._convert import call_with, rounded_const
    from rx.core._expr import bindings_of, operator_name, set_struct_info
    from rx.core._infer import argument_names, derive_call_ret_struct_info, infer_call
    from rx.core._infer import is_impure_call, name_of, signature_of
    from rx.core._kernel_signature import kernel_signature
    from rx.core._lattice import BaseCheckResult, base_check, definable_variables
    from rx.core._lattice import erase_to_well_defined, get_static_type, is_base_of, lca, no_facts
    from rx.core._lattice import scalars_in, struct_info_base_check, struct_info_lca, substitute_in
    from rx.core._lattice import placement, substitute_scalar
    from rx.core._normalizer import is_hand_built, merge_blocks
    from rx.core._operators import Property, call_operator, item_at, operation
    from rx.core._rewriter import has_open_annotation, replace_variables, same_info
    from rx.core._scope import Requirement, Scope, align, sizes_given_by
    from rx.core._struct_info import LARGEST_RANK, OBJECT, PACKED_FUNC, VIEW_FUNC, VOID, Dims
    from rx.core._struct_info import as_dimension, as_struct_info, declared_result, is_void
    from rx.core._struct_info import keep_if_same, map_struct_info, tensor_info
    from rx.core._visitor import METHOD_FOR, post_order_visit, shapes_in
else:
    __getattr__, __dir__ = facade(__name__)
