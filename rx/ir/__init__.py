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

    # For rx's other packages.
    from rx.ir._attrs import NO_ATTRS, as_attrs, attr_value, shared_attrs
    from rx.ir._collector import fewer_rescans, lasting
    from rx.ir._device import DEVICE_TYPES, TAGS, as_device, require_cpu
    from rx.ir._device_array import LARGEST_EXTENT, DeviceArray, DeviceMemory, DeviceTensor
    from rx.ir._dtype import BOOL, FLOAT32, HANDLE, INT32, INT64, NARROW_FLOATS, SCALAR_DTYPES, VOID
    from rx.ir._dtype import MOST_LANES, NAMED_LANES
    from rx.ir._equal import Comparer, witnesses
    from rx.ir._errors import as_text, choice, closest, count, namesake, refuse_misspelt, suggest
    from rx.ir._errors import check_callback, import_compiled, import_extra
    from rx.ir._exact import Array, exact_array, exact_number, unmasked
    from rx.ir._expr import StructInfo, update_struct_info
    from rx.ir._former import FormerAttribute, in_place_of
    from rx.ir._guard import defining, for_script, is_asked_by_script, is_asked_for_value
    from rx.ir._guard import Models, is_asked_by_model, no_hash, no_truth, reader, tracing
    from rx.ir._json import from_json, to_json
    from rx.ir._node import Pair, set_field, setter
    from rx.ir._notebook import display_in_notebook, in_notebook, is_internal
    from rx.ir._op import Trait, declare_op, operator_ending_in, registered_function
    from rx.ir._path import Key, Step
    from rx.ir._quick import Correspondence
    from rx.ir._span import clip, syntax_tree, underline
    from rx.ir._tensor import Tensor, dtype_of, from_bytes, to_base64, to_bytes
    from rx.ir._tensor import same_data, same_leaf
    from rx.ir._walk import Steps, children, nodes_in, post_order, rewrite, trampoline
else:
    __getattr__, __dir__ = facade(__name__)
