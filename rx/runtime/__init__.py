"""Running IR on NumPy."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.runtime._interpreter import *
    from rx.runtime._values import *
    from rx.runtime._trace import *
    from rx.runtime._threads._cost import GpuCost as GpuCost
    from rx.runtime._threads._cost import gpu_cost as gpu_cost
    from rx.ir import Device as Device
    from rx.ir import cpu as cpu
    from rx.ir import cuda as cuda
    from rx.ir import opencl as opencl
    from rx.ir import device as device
    from rx.ir import DataType as DataType
    from rx.ir import Tensor as Tensor
    from rx._late import load_module as load_module

    # For rx's other packages.
    from rx.runtime._arguments import in_order, parameter_names
    from rx.runtime._builtins._kv_state import AttnKind
    from rx.runtime._builtins._paged_cache import PagedCache, RopeMode
    from rx.runtime._builtins._plain_cache import RowCache
    from rx.runtime._builtins._table import BUILTINS
    from rx.runtime._interpreter import Closure, Scope
    from rx.runtime._kernel._faults import reported_at
    from rx.runtime._kernel._plan import filling, outputs_read_first, plan_of, run_kernel
    from rx.runtime._kernel._reference import Executor, execute
    from rx.runtime._kernel._signature import Signature, is_addressable
    from rx.runtime._origin import Origin, origins_of
    from rx.runtime._plan import Step
    from rx.runtime._random import ANY_RANK, ANY_SIZE, made_up, random_value
    from rx.runtime._values import Builtin, from_host, map_arrays, zeros
    from rx.runtime._threads._executor import Watcher
    from rx.runtime._threads._grid import Grid, Touch
    from rx.runtime._threads._watch import watch_threads
else:
    __getattr__, __dir__ = facade(__name__)
