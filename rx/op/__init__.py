"""The operators, by family, and the decorator that defines one."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.op import builtin as builtin
    from rx.op import ccl as ccl
    from rx.op import grad as grad
    from rx.op import image as image
    from rx.op import inspect as inspect
    from rx.op import memory as memory
    from rx.op import nn as nn
    from rx.op import vision as vision
    from rx.op import vm as vm
    from rx.op._binary import *
    from rx.op._unary import *
    from rx.op._linear_algebra import *
    from rx.op._reshape import *
    from rx.op._join import *
    from rx.op._slicing import *
    from rx.op._indexing import *
    from rx.op._calls import *
    from rx.op._statistics import *
    from rx.op._cast import *
    from rx.op._create import *
    from rx.op._ternary import *
    from rx.op._basics import *
    from rx.op._einsum import *
    from rx.op._search import *
    from rx.op._shape_values import *
    from rx.op._random import *
    from rx.op._require import *
    from rx.op._definition import Definition as Definition
    from rx.op._definition import Fusion as Fusion
    from rx.op._definition import Kind as Kind
    from rx.op._definition import definition_of as definition_of
    from rx.op._definition import Trait as Trait
    from rx.op._definition import call_op as call_op
    from rx.op._definition import make_call as make_call
    from rx.op._definition import operator as operator
    from rx.op._definition import register_gradient as register_gradient
    from rx.op._rule import Context as Context
    from rx.op._rule import Scalar as Scalar
    from rx.op._rule import Shape as Shape
    from rx.op._rule import Tensor as Tensor

    # For rx's other packages.
    from rx.op._arguments import beside
    from rx.op._cast import dequantized, quantized
    from rx.op._contents import contents_of
    from rx.op._definition import display_name
    from rx.op._emit_te import call_te, gen_call_tir_inputs, te_tensor
    from rx.op._lowering import as_expr, formulas, unproved_agreements, with_named_sizes
    from rx.op._lowering import is_immediate
    from rx.op._gradient._pull import added, may_be_float, partials, primal_gradient, with_field
    from rx.op._gradient._pull import zeros_of
    from rx.op._gradient._rules import info, transposed
    from rx.op._numbers import check_invertible, common_dtype, converted, operator_for
    from rx.op._numbers import result_dtype
    from rx.op._numeric import accumulator, is_of_kind
    from rx.op._rule import fields, keyword_filter
    from rx.op._random import seed, seeded
    from rx.op._search import run_multinomial
    from rx.op._slicing import FAR_END
    from rx.op.memory import call_kernel, tensor_in
    from rx.op.nn._spatial import Layout
else:
    __getattr__, __dir__ = facade(__name__)
