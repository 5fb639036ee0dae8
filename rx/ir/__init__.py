"""What every level of the IR shares: nodes, errors, modules, passes, equality and hash."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.ir import instrument as instrument
    from rx.ir import transform as transform
    from rx.ir._errors import *
    from rx.ir._equal import *
    from rx.ir._module import *
    from rx.ir._expr import *
    from rx.ir._op import *
    from rx.ir._attrs import *
    from rx.ir._device import *
    from rx.ir._dtype import *
    from rx.ir._node import *
    from rx.ir._span import *
    from rx.ir._path import *
    from rx.ir._type import *
    from rx.ir._registry import *
    from rx.ir._hash import *
    from rx.ir._json import *
else:
    __getattr__, __dir__ = facade(__name__)
