"""Native kernels, `build`, and the virtual machine."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.backend._build import *
    from rx.backend._executable import *
    from rx.backend._vm import *
    from rx.backend._interpreter import *
    from rx.backend._timing import *

    # For rx's other packages.
    from rx.backend._executable import load_module
    from rx.backend._target import GPU_TARGETS, require_buildable
    from rx.backend._llvm import host, llvm_version
    from rx.backend._cache import cache_folder
    from rx.backend._native import kernel_digest
    from rx.backend._threads import thread_count
else:
    __getattr__, __dir__ = facade(__name__)
