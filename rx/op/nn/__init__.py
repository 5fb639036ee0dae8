"""Neural network operators."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.op.nn._activations import *
    from rx.op.nn._normalization import *
    from rx.op.nn._convolution import *
    from rx.op.nn._pooling import *
    from rx.op.nn._attention import *
    from rx.op.nn._rearrange import *
    from rx.op.nn._losses import *

    # For rx's other packages.
    from rx.op.nn._spatial import spatial_axes
    from rx.op.nn._rearrange import NUMPY_PAD_MODES, shuffled
else:
    __getattr__, __dir__ = facade(__name__)
