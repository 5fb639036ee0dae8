"""DLPack's codes, under the names that TVM gives them."""

from __future__ import annotations

from enum import IntEnum

from rx.ir import DEVICE_TYPES, NARROW_FLOATS, DataType

_KINDS = {"INT": "int8", "UINT": "uint8", "FLOAT": "float32", "HANDLE": "handle"}
_KINDS |= {"BFLOAT": "bfloat16", "BOOL": "bool"}
_KINDS |= {"Float" + name[5:].replace("_", "").upper(): name for name in NARROW_FLOATS}
DataTypeCode = IntEnum(  # type: ignore[misc]
    "DataTypeCode", {kind: DataType(name).type_code for kind, name in _KINDS.items()}
)

_DEVICES = "CPU CUDA OpenCL Vulkan Metal VPI ROCM WebGPU Hexagon".split()
DLDeviceType = IntEnum(  # type: ignore[misc]
    "DLDeviceType",
    {f"kDL{name}": DEVICE_TYPES[name.lower()] for name in _DEVICES}
    | {"kDLCUDAHost": 3, "kDLROCMHost": 11, "kDLExtDev": 12, "kDLCUDAManaged": 13}
    | {"kDLOneAPI": 14, "kDLMAIA": 17, "kDLTrn": 18},
)
