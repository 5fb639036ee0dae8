"""Neural-network operators as tensor expressions."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.topi.nn._activation import *
    from rx.topi.nn._products import *
    from rx.topi.nn._normalizing import *
    from rx.topi.nn._rearrange import *
    from rx.topi.nn._window import *
    from rx.topi.image import upsampling as upsampling
else:
    __getattr__, __dir__ = facade(__name__)
