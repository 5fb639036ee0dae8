"""The patterns of `tvm.relax.backend`, which mark work for a library. rx runs what they mark."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any, TypeAlias

from rx.core import DataflowVar
from rx.dpl import DFPattern, is_op, wildcard
from rx.ir import IRModule
from rx.transform import FuseOpsByPattern, FusionPattern, PatternCheckContext, as_fusion_pattern

__all__ = [
    "get_pattern",
    "get_patterns_with_prefix",
    "has_leaking_intermediate_variables",
    "make_conv2d_pattern",
    "make_fused_bias_activation_pattern",
    "make_matmul_pattern",
    "make_residual_block_pattern",
    "partition_for_cublas",
    "partition_for_cutlass",
    "register_patterns",
]

Annotated: TypeAlias = tuple[DFPattern, dict[str, DFPattern]]  # With its parts by name.

_registered: list[FusionPattern] = []


def register_patterns(patterns: Iterable[FusionPattern | tuple[Any, ...]]) -> None:
    """Add patterns, each of which goes before all that were added earlier."""
    _registered.extend(map(as_fusion_pattern, patterns))


def get_patterns_with_prefix(prefix: str) -> list[FusionPattern]:
    """The registered patterns whose names start so, in the order in which to try them."""
    return [pattern for pattern in reversed(_registered) if pattern.name.startswith(prefix)]


def get_pattern(name: str) -> FusionPattern | None:
    return next((pattern for pattern in reversed(_registered) if pattern.name == name), None)


def _with_epilogue(
    parts: dict[str, DFPattern], with_bias: bool, activation: str | None
) -> Annotated:
    result = parts["root"]
    if with_bias:
        result = is_op("relax.add")(result, parts.setdefault("bias", wildcard()))
    return (is_op(activation)(result) if activation else result), parts


def make_fused_bias_activation_pattern(
    op_name: str, with_bias: bool = False, activation: str | None = None
) -> Annotated:
    """A binary operator, then perhaps a bias, then perhaps an activation."""
    lhs, rhs = wildcard(), wildcard()
    parts = {"lhs": lhs, "rhs": rhs, "root": is_op(op_name)(lhs, rhs)}
    return _with_epilogue(parts, with_bias, activation)


def make_conv2d_pattern(with_bias: bool = False, activation: str | None = None) -> Annotated:
    data, weight = wildcard(), wildcard()
    parts = {"input": data, "weight": weight, "root": is_op("relax.nn.conv2d")(data, weight)}
    return _with_epilogue(parts, with_bias, activation)


def make_matmul_pattern(
    with_bias: bool = False, activation: str | None = None, transposed_rhs: bool = False
) -> Annotated:
    lhs, rhs = wildcard(), wildcard()
    right = is_op("relax.permute_dims")(rhs) if transposed_rhs else rhs
    parts = {"lhs": lhs, "rhs": rhs, "root": is_op("relax.matmul")(lhs, right)}
    return _with_epilogue(parts, with_bias, activation)


def make_residual_block_pattern(
    node_output: DFPattern | Annotated, binary_op: str = "relax.add", activation: str | None = None
) -> Annotated:
    """A pattern's result combined with another value, then perhaps an activation."""
    inner, parts = node_output if isinstance(node_output, tuple) else (node_output, {})
    residual, combine = wildcard(), is_op(binary_op)
    result: DFPattern = combine(inner, residual) | combine(residual, inner)
    return (is_op(activation)(result) if activation else result), {**parts, "residual": residual}


def has_leaking_intermediate_variables(context: PatternCheckContext) -> bool:
    """Whether a value of the match, other than its result, is used outside it."""
    inside = context.matched_bindings
    return any(
        not isinstance(var, DataflowVar) or not inside.keys() >= set(context.var_usages[var])
        for var, value in inside.items()
        if value is not context.matched_expr
    )


def _is_supported(dtypes: str, context: PatternCheckContext) -> bool:
    root: Any = context.annotated_expr["root"]
    left, right = (operand.struct_info for operand in root.args)
    if left.dtype != right.dtype or str(left.dtype) not in dtypes.split():
        return False
    if root.op.name == "relax.matmul":
        a, b = left._normal_dims(), right._normal_dims()
        # A library takes a fixed depth, and one batch: the same on both sides, or on one only.
        if not (a and b and type(a[-1]) is int):
            return False
        if a[:-2] and b[:-2] and a[:-2] != b[:-2]:
            return False
    residual = context.annotated_expr.get("residual")
    is_own_residual = any(residual is value for value in context.matched_bindings.values())
    return not (is_own_residual or has_leaking_intermediate_variables(context))


def _family(
    name: str, make: Callable[..., Annotated], *activations: str
) -> Iterator[tuple[str, Annotated]]:
    yield name, make()
    yield f"{name}_bias", make(with_bias=True)
    for activation in activations:
        yield f"{name}_bias_{activation}", make(with_bias=True, activation=f"relax.nn.{activation}")


def _register_libraries() -> None:
    transposed = partial(make_matmul_pattern, transposed_rhs=True)
    matmuls = [
        *_family("matmul", make_matmul_pattern, "relu", "gelu"),
        *_family("matmul_transposed", transposed, "relu", "gelu"),
    ]
    plain = [*_family("conv2d", make_conv2d_pattern, "relu", "silu"), *matmuls]
    endings = {"": None, "_relu": "relax.nn.relu"}
    residual = [
        (
            f"{name}_residual_{op}{end}",
            make_residual_block_pattern(inner, f"relax.{op}", endings[end]),
        )
        for end, (name, inner), op in product(endings, plain, ("add", "multiply"))
        if "bias" in inner[1]
    ]
    for library, dtypes, patterns in (
        ("cublas", "float16 bfloat16 float32 int8", matmuls),
        ("cutlass", "float16 float32 int8 uint8", plain + residual),
    ):
        check = partial(_is_supported, dtypes)
        register_patterns((f"{library}.{name}", *pattern, check) for name, pattern in patterns)


_register_libraries()


def partition_for_cublas(mod: IRModule, bind_constants: bool = False) -> IRModule:
    """Move matrix products, with their bias and activation, into "Codegen" functions."""
    return FuseOpsByPattern(get_patterns_with_prefix("cublas"), bind_constants, True)(mod)


def partition_for_cutlass(mod: IRModule, annotate_codegen: bool = True) -> IRModule:
    """Likewise for matrix products and convolutions, which may also take a residual."""
    return FuseOpsByPattern(get_patterns_with_prefix("cutlass"), False, annotate_codegen)(mod)
