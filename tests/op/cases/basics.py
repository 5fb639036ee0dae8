import numpy as np
from support.operators import Case, floats, ints

import rx
from rx import op
from rx.op import builtin, inspect, memory, vm
from rx.runtime import ShapeTuple

X = floats(2, 3, 4)


def nothing(*operands):
    return ()


def unchanged(build):
    return Case(build, X, reference=lambda x: x)


def field(function, value, *axis):
    return Case(lambda x: function(x, *axis), X, reference=lambda x: value)


def zeros(*operands):
    return np.zeros((2, 3), "int16")


def planned(shape):
    return memory.alloc_tensor(memory.alloc_storage([16], 0, "global", "int16"), 4, shape, "int16")


CASES = [
    Case(lambda x: op.print(x, (x, 1), format="{} and {}"), ints(2), reference=nothing),
    Case(lambda c, x: op.assert_op(c, [x, x], "{} {}"), np.array(True), X, reference=nothing),
    Case(lambda c, x: op.assert_op(c, [(x, x)]), True, X, reference=nothing),
    Case(op.null_value, reference=lambda: None),
    Case(op.shape_of, X, reference=np.shape),
    Case(op.size, X, reference=lambda x: np.int64(x.size)),
    Case(op.shape_to_tensor, ShapeTuple((2, 0)), reference=np.int64),
    Case(op.shape_to_tensor, ShapeTuple(()), reference=np.int64),
    Case(op.tensor_to_shape, np.array([2, 3]), reference=tuple),
    Case(
        lambda x: op.tensor_to_shape((op.shape_to_tensor(op.shape_of(x)) - 7) / 2 + 5),
        X,
        reference=lambda x: (3, 3, 4),
    ),
    unchanged(lambda x: op.to_vdevice(x, rx.VDevice("llvm"))),
    unchanged(lambda x: op.hint_on_device(x, rx.device("cuda", 1), "global.texture")),
    unchanged(lambda x: op.require(x, True, "it always holds")),
    unchanged(builtin.stop_lift_params),
    unchanged(memory.ensure_zero_offset),
    unchanged(memory.view),
    Case(
        lambda x: memory.view(x, (5, 2), "uint16", 8),
        X,
        reference=lambda x: np.frombuffer(x.tobytes(), "uint16", 10, 8).reshape(5, 2),
    ),
    Case(memory.view, X, ShapeTuple(()), reference=lambda x, shape: x[0, 0, 0]),
    field(inspect.tensor_dtype_code, 2),
    field(inspect.tensor_dtype_bits, 32),
    field(inspect.tensor_dtype_lanes, 1),
    field(inspect.tensor_ndim, 3),
    field(inspect.tensor_shape_i, 3, 1),
    field(inspect.tensor_stride_i, 12, 0),
    field(inspect.tensor_byte_offset, 0),
    field(inspect.tensor_elem_offset, 0),
    Case(inspect.tensor_shape_i, X, -1, reference=np.size),
    Case(lambda s: builtin.alloc_tensor(s, "int16", 0), ShapeTuple((2, 3)), reference=zeros),
    Case(planned, ShapeTuple((2, 3)), reference=zeros),
    Case(
        lambda s: vm.alloc_tensor(vm.alloc_storage(s, 0, "int16"), 0, s, "int16"),
        ShapeTuple((2, 3)),
        reference=zeros,
    ),
    *(
        Case(f, X, reference=nothing)
        for f in (memory.kill_tensor, memory.kill_storage, vm.kill_object)
    ),
]
