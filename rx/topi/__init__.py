"""Operators as tensor expressions."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.topi import image as image
    from rx.topi import nn as nn
    from rx.topi._broadcast import *
    from rx.topi._creation import *
    from rx.topi._indexing import *
    from rx.topi._linear import *
    from rx.topi._math import *
    from rx.topi._reduction import *
    from rx.topi._sequential import *
    from rx.topi._shape import get_const_tuple as get_const_tuple
    from rx.topi._transform import *

__getattr__, __dir__ = facade(
    __name__,
    *"._broadcast ._math ._transform ._reduction ._creation ._indexing ._linear".split(),
    "._sequential",
    "._shape: get_const_tuple",
    submodules="image nn",
)
