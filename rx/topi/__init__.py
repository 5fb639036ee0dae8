"""Operators as tensor expressions."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.topi import image as image
    from rx.topi import nn as nn
    from rx.topi._elementwise import *
    from rx.topi._transform import *
    from rx.topi._reduction import *
    from rx.topi._indexing import *
    from rx.topi._linear import *
    from rx.topi._shape import get_const_tuple as get_const_tuple

    # For rx's other packages.
    from rx.topi._algebra import Algebra
    from rx.topi._elementwise import cast_to
    from rx.topi._indexing import slice_bounds
    from rx.topi._linear import Labels, einsum_labels, einsum_steps, einsum_terms
    from rx.topi._precision import Widened, difference, extremes, floored_mean, halves
    from rx.topi._precision import mean_of_halves, rounded_once, saturated
    from rx.topi._rope import Rope, pair_that_turns, rope_kind
    from rx.topi.image import affine_grid, most_samples, roi_align, roi_pool, sample_grid
else:
    __getattr__, __dir__ = facade(__name__)
