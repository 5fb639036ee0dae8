"""Where the sweep expects anything but the right result. Each table is strict in both directions.

A row starts with names of probes and with dtypes. "sum/*" is every probe of `sum`.
"""

from op.sweep.values import BOOL, DTYPES, FLOATS, INTEGERS

WHOLE, DOUBLE = (*BOOL, *INTEGERS), ("float64",)
CHOOSING = "vision.get_valid_counts vision.non_max_suppression"

# The call cannot be built.
REFUSED = [
    ("exp log sqrt rsqrt sigmoid erf hamming_window quantize/* multinomial_from_uniform", WHOLE),
    ("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", WHOLE),
    ("nn.gelu nn.gelu_tanh nn.leakyrelu nn.prelu nn.selu nn.silu nn.softplus/*", WHOLE),
    ("nn.softmax/* nn.log_softmax/* nn.attention/* nn.attention_bias nn.attention_var_len", WHOLE),
    ("nn.batch_norm/* nn.group_norm/* nn.instance_norm/* nn.layer_norm/* nn.rms_norm/*", WHOLE),
    ("image.affine_grid vision.roi_align vision.roi_pool vision.multibox_transform_loc", WHOLE),
    (f"{CHOOSING} vision.all_class_non_max_suppression", WHOLE),
    ("one_hot", (*BOOL, *FLOATS)),
]

# `LegalizeOps` leaves the call, which then runs on NumPy.
NOT_LOWERED = [
    ("median sort/* argsort/* topk unique nonzero multinomial_from_uniform", DTYPES),
    ("dynamic_strided_slice nn.attention_var_len", DTYPES),
    (f"{CHOOSING} vision.all_class_non_max_suppression", FLOATS),
    ("memory.view memory.ensure_zero_offset builtin.stop_lift_params", DTYPES),
    ("to_vdevice hint_on_device require", DTYPES),
    ("bitwise_not bitwise_and bitwise_or bitwise_xor", FLOATS),
    ("ceil floor round trunc isnan isinf isfinite abs negative/* square sign clip/*", BOOL),
    ("add/* subtract multiply divide mod floor_divide floor_mod maximum minimum power", BOOL),
    ("left_shift right_shift ewise_fma nn.relu6 linear outer", BOOL),
]

# `to_onnx` raises `UnsupportedError`.
NOT_EXPORTED = [
    ("memory.view layout_transform nn.attention_var_len", DTYPES),
    ("bitwise_not bitwise_and bitwise_or bitwise_xor", FLOATS),
    ("tan asin acos atan atan2 sinh cosh asinh acosh atanh erf", DOUBLE),
    ("nn.gelu nn.gelu_tanh vision.all_class_non_max_suppression", DOUBLE),
    (CHOOSING, FLOATS),
    ("nn.conv1d/* nn.conv2d nn.conv3d", (*BOOL, "int64", "uint64", *DOUBLE)),
    ("nn.conv1d_transpose nn.conv2d_transpose nn.conv3d_transpose", (*WHOLE, *DOUBLE)),
    ("nn.avg_pool1d/* nn.avg_pool2d nn.avg_pool3d", (*WHOLE, *DOUBLE)),
    ("nn.adaptive_avg_pool1d/* nn.adaptive_avg_pool2d nn.adaptive_avg_pool3d", WHOLE),
    ("nn.max_pool1d nn.max_pool2d nn.max_pool3d", ("int64", "uint32", "uint64")),
]

# Functions that are probed though they are no operators of their own.
SPELLED_WITH_OTHERS = "linear masked_fill nn.relu6".split()

# These compute nothing from elements. Their cases, and the tests of the interpreter, cover them.
WITHOUT_ELEMENTS = """
    add_shape sub_shape mul_shape div_ceil_shape div_floor_shape concat_shape const_shape dim
    from_extents get_extent shape_of shape_to_tensor tensor_to_shape value_of with_shape item
    assert_op print null_value make_closure invoke_closure invoke_pure_closure
    call_builtin_with_ctx call_dps_packed call_inplace_packed call_pure_packed call_py_func
    call_tir call_tir_inplace call_tir_with_grad random_normal random_uniform
    ccl.allgather ccl.allreduce ccl.broadcast_from_worker0 ccl.scatter_from_worker0
    grad.no_grad grad.start_checkpoint grad.end_checkpoint
    inspect.tensor_byte_offset inspect.tensor_dtype_bits inspect.tensor_dtype_code
    inspect.tensor_dtype_lanes inspect.tensor_elem_offset inspect.tensor_ndim
    inspect.tensor_shape_i inspect.tensor_stride_i
    builtin.alloc_tensor memory.alloc_storage memory.alloc_tensor memory.kill_storage
    memory.kill_tensor vm.alloc_storage vm.alloc_tensor vm.call_tir_dyn vm.kill_object
""".split()
