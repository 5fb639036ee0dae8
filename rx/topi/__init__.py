"""Operators as tensor expressions."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.topi import image as image
    from rx.topi import nn as nn
    from rx.topi._broadcast import *
    from rx.topi._math import *
    from rx.topi._transform import *
    from rx.topi._reduction import *
    from rx.topi._creation import *
    from rx.topi._indexing import *
    from rx.topi._linear import *
    from rx.topi._sequential import *
    from rx.topi._indexing import slice_bounds
    from rx.topi._math import cast_to
    from rx.topi._precision import Widened, rounded_once
    from rx.topi._sampling import affine_grid, sample_grid
    from rx.topi._range import difference, extremes, floored_mean, halves, mean_of_halves, saturated
    from rx.topi._shape import get_const_tuple as get_const_tuple

    # For rx's other packages.
    from rx.topi._regions import most_samples, roi_align, roi_pool
    from rx.topi._rope import Rope, pair_that_turns, rope_kind
    from rx.topi._subscripts import Labels, einsum_labels, einsum_steps, einsum_terms
    from rx.topi._algebra import Algebra
else:
    __getattr__, __dir__ = facade(__name__)
