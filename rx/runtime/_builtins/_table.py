"""Every builtin, by the name that it is called by."""

from __future__ import annotations

from rx.runtime._builtins import (
    _kv_state,
    _machine,
    _plain_cache,
    _recurrent_state,
    _sampling,
    _tensor_cache,
)
from rx.runtime._values import Builtin

_FAMILIES = _kv_state, _machine, _plain_cache, _recurrent_state, _sampling, _tensor_cache
_FUNCTIONS = {
    f"vm.builtin.{name}": function
    for family in _FAMILIES
    for name, function in family.FUNCTIONS.items()
} | {"runtime.TVMTensorCreateView": _machine.create_view}
BUILTINS = {name: Builtin(name, function) for name, function in _FUNCTIONS.items()}
