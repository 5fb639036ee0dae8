"""`rx.frontend.nn` under a shorter name, also in `import` statements."""

import sys
from importlib import import_module
from pkgutil import walk_packages
from typing import TYPE_CHECKING

from rx.frontend import nn

if TYPE_CHECKING:
    from rx.frontend.nn import *

# Otherwise `import rx.nn.spec` would load a second copy, with other classes.
for _module in walk_packages(nn.__path__, f"{nn.__name__}."):
    if "._" not in _module.name:
        sys.modules[_module.name.replace(nn.__name__, __name__)] = import_module(_module.name)
sys.modules[__name__] = nn
