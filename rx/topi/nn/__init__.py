"""Neural-network operators as tensor expressions."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.topi.nn._activation import *
    from rx.topi.nn._dense import *
    from rx.topi.nn._norm import *
    from rx.topi.nn._pad import *
    from rx.topi.nn._pool import *
    from rx.topi.nn._convolution import *
    from rx.topi.nn._attention import *
    from rx.topi.nn._loss import *
    from rx.topi.nn._pixel_shuffle import *
    from rx.topi.image import upsampling as upsampling
else:
    __getattr__, __dir__ = facade(__name__)
