"""Reading the script of a saved file."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from rx.core import FuncStructInfo
from rx.ir import GlobalVar, Tensor
from rx.printer import mended, outside_functions, unused_name
from rx.script import from_source

_REFERENCE = re.compile(r'stored(?=\("tensor_\d+"\))')


def read_script(script: str, tensors: Mapping[str, Tensor], path: str) -> Any:
    """The module or function that was saved, whether or not it was well formed."""
    # A function that was saved without its module may call others.
    unknown = FuncStructInfo.opaque_func(purity=True)
    names: dict[str, Any] = {name: GlobalVar(name, unknown) for name in outside_functions(script)}
    stored = unused_name("stored_", script)  # So that no variable hides it.
    # A function, since text may read every attribute of a value that it is handed directly.
    names[stored] = lambda key: tensors[key]
    script = mended(_REFERENCE.sub(stored, script))
    return from_source(script, names, check_well_formed=False, filename=f"<{path}>")
