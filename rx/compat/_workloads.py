"""The tensor expressions that TVM's tests of schedules start from, with its names for the parts."""

from __future__ import annotations

from typing import Any

from rx import te, topi

Tensors = tuple[te.Tensor, ...]


def _dot(a: Any, b: Any, axes: Any, dtype: str) -> Any:
    return te.sum(a.astype(dtype) * b.astype(dtype), axis=axes)


def matmul(
    n: int, m: int, k: int, in_dtype: str = "float32", out_dtype: str = "float32"
) -> Tensors:
    a, b = te.placeholder((n, k), in_dtype, "A"), te.placeholder((k, m), in_dtype, "B")
    r = te.reduce_axis((0, k), "k")
    return a, b, te.compute((n, m), lambda i, j: _dot(a[i, r], b[r, j], r, out_dtype), name="C")


def matmul_relu(
    n: int, m: int, k: int, in_dtype: str = "float32", out_dtype: str = "float32"
) -> Tensors:
    a, b, c = matmul(n, m, k, in_dtype, out_dtype)
    return a, b, topi.nn.relu(c)


def batch_matmul_nkkm(
    B: int, N: int, M: int, K: int, in_dtype: str = "float32", out_dtype: str = "float32"
) -> Tensors:
    x, y = te.placeholder((B, N, K), in_dtype, "X"), te.placeholder((B, K, M), in_dtype, "Y")
    k = te.reduce_axis((0, K), "k")
    z = te.compute((B, N, M), lambda b, i, j: _dot(x[b, i, k], y[b, k, j], k, out_dtype), name="Z")
    return x, y, z


def conv2d_nhwc(
    N: int,
    H: int,
    W: int,
    CI: int,
    CO: int,
    kernel_size: int,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
    in_dtype: str = "float32",
    out_dtype: str = "float32",
) -> Tensors:
    depth, reach = CI // groups, dilation * (kernel_size - 1) + 1
    data = te.placeholder((N, H, W, CI), in_dtype, "inputs")
    weight = te.placeholder((kernel_size, kernel_size, depth, CO), in_dtype, "weight")
    padded = topi.nn.pad(data, [0, padding, padding, 0], name="PadInput")
    rh, rw = (te.reduce_axis((0, kernel_size), name) for name in ("rh", "rw"))
    rc = te.reduce_axis((0, depth), "rc")

    def element(n: Any, h: Any, w: Any, co: Any) -> Any:
        channel = co // (CO // groups) * depth + rc
        seen = padded[n, h * stride + rh * dilation, w * stride + rw * dilation, channel]
        return _dot(seen, weight[rh, rw, rc, co], [rh, rw, rc], out_dtype)

    height, width = ((size + 2 * padding - reach) // stride + 1 for size in (H, W))
    return data, weight, te.compute((N, height, width, CO), element, name="conv2d_nhwc")
