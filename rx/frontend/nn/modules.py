"""The layers and effects that come with rx. Weights have the names and shapes of PyTorch's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx import op as R
from rx.core import BlockBuilder, ObjectStructInfo, PrimValue, ShapeExpr, TensorStructInfo, Var
from rx.frontend.nn import op
from rx.frontend.nn._module import Effect, Module, ModuleList
from rx.frontend.nn._tensor import IntExpr, Parameter, Tensor, emit, get_default_dtype, wrap
from rx.ir import ArgumentError, KindError, UnsupportedError, WellFormedError

__all__ = [
    "GELU",
    "Attention",
    "Conv1D",
    "Conv2D",
    "Conv3D",
    "ConvTranspose1D",
    "Embedding",
    "GroupNorm",
    "IOEffect",
    "Identity",
    "KVCache",
    "LayerNorm",
    "Linear",
    "RMSNorm",
    "ReLU",
    "SiLU",
    "TimestepEmbedding",
    "Timesteps",
]

Size = IntExpr | str
Ints = int | Sequence[int]


class Identity(Module):
    def forward(self, x: Tensor) -> Tensor:
        return x


class ReLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return op.relu(x)


class SiLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return op.silu(x)


class GELU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return op.gelu(x)


class Linear(Module):
    """`x @ weight.T + bias`. The bias has `out_dtype`, if one is given."""

    def __init__(
        self,
        in_features: Size,
        out_features: Size,
        bias: bool = True,
        dtype: str | None = None,
        out_dtype: str | None = None,
    ) -> None:
        self.in_features, self.out_features, self.out_dtype = in_features, out_features, out_dtype
        self.weight = Parameter((out_features, in_features), dtype)
        self.bias = Parameter((out_features,), out_dtype or dtype) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        product = op.matmul(x, op.permute_dims(self.weight), self.out_dtype)
        return product if self.bias is None else product + self.bias

    def _cast(self, dtype: str) -> None:
        super()._cast(dtype)
        if self.bias is not None:
            self.bias.to(self.out_dtype)


class Embedding(Module):
    def __init__(self, num: Size, dim: Size, dtype: str | None = None) -> None:
        self.num, self.dim = num, dim
        self.weight = Parameter((num, dim), dtype)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 1:
            return op.take(self.weight, x, axis=0)
        return op.take(self.weight, x.reshape(-1), axis=0).reshape(*x.shape, self.weight.shape[1])


class _Convolution(Module):
    _rank: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: str | None = None,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            channels = f"{in_channels} and {out_channels} channels"
            raise ArgumentError(f"{channels} cannot be split into {groups} groups")
        window = (
            list(kernel_size) if isinstance(kernel_size, Sequence) else [kernel_size] * self._rank
        )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = window if self._rank > 1 else kernel_size
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.weight = Parameter((*self._channels(), *window), dtype)
        self.bias = Parameter((out_channels,), dtype) if bias else None

    def _channels(self) -> tuple[int, int]:
        return self.out_channels, self.in_channels // self.groups

    def _arguments(self) -> dict[str, Any]:
        names = "weight", "bias", "stride", "padding", "dilation", "groups"
        return {name: getattr(self, name) for name in names}


class Conv1D(_Convolution):
    _rank = 1

    def forward(self, x: Tensor) -> Tensor:
        return op.conv1d(x, **self._arguments())


class Conv2D(_Convolution):
    _rank = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: str | None = None,
        data_layout: str = "NCHW",
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, dtype)
        self.data_layout = data_layout

    def forward(self, x: Tensor) -> Tensor:
        return op.conv2d(x, data_layout=self.data_layout, **self._arguments())


class Conv3D(_Convolution):
    _rank = 3

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: str | None = None,
        data_layout: str = "NCDHW",
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, dtype)
        self.data_layout = data_layout

    def forward(self, x: Tensor) -> Tensor:
        return op.conv3d(x, data_layout=self.data_layout, **self._arguments())


class ConvTranspose1D(_Convolution):
    _rank = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        output_padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: str | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, dtype)
        self.output_padding = output_padding

    def _channels(self) -> tuple[int, int]:
        return self.in_channels, self.out_channels // self.groups

    def forward(self, x: Tensor) -> Tensor:
        return op.conv1d_transpose(x, output_padding=self.output_padding, **self._arguments())


class LayerNorm(Module):
    def __init__(
        self,
        normalized_shape: Ints,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.normalized_shape, self.eps = normalized_shape, eps
        self.elementwise_affine = elementwise_affine
        shape = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        self.weight = Parameter(shape, dtype) if elementwise_affine else None
        self.bias = Parameter(shape, dtype) if elementwise_affine else None

    def forward(self, x: Tensor) -> Tensor:
        return op.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    def __init__(
        self,
        hidden_size: int,
        axes: Ints,
        epsilon: float = 1e-5,
        bias: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.epsilon, self.axes = epsilon, axes
        self.weight = Parameter((hidden_size,), dtype)
        self.bias = Parameter((hidden_size,), dtype) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        normed = op.rms_norm(x, self.weight, self.axes, self.epsilon)
        return normed if self.bias is None else normed + self.bias


class GroupNorm(Module):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.weight = Parameter((num_channels,), dtype) if affine else None
        self.bias = Parameter((num_channels,), dtype) if affine else None

    def forward(self, x: Tensor, channel_axis: int = 1, axes: list[int] | None = None) -> Tensor:
        affine = self.weight, self.bias
        return op.group_norm(x, self.num_groups, *affine, self.eps, channel_axis, axes)


def _activation(name: str) -> Module:
    layers = {"silu": SiLU, "relu": ReLU, "gelu": GELU}
    if name not in layers:
        raise ArgumentError(f"an activation must be one of {list(layers)}, not {name!r}")
    return layers[name]()


class TimestepEmbedding(Module):
    """The two-layer network through which a diffusion model takes its embedded time."""

    def __init__(
        self,
        in_channels: int,
        time_embed_dim: int,
        act_fn: str = "silu",
        out_dim: int | None = None,
        post_act_fn: str | None = None,
        cond_proj_dim: int | None = None,
    ) -> None:
        self.linear_1 = Linear(in_channels, time_embed_dim)
        self.cond_proj = Linear(cond_proj_dim, in_channels, bias=False) if cond_proj_dim else None
        self.act = _activation(act_fn)
        self.linear_2 = Linear(time_embed_dim, out_dim or time_embed_dim)
        self.post_act = _activation(post_act_fn) if post_act_fn else None

    def forward(self, sample: Tensor, condition: Tensor | None = None) -> Any:
        if condition is not None:
            if self.cond_proj is None:
                raise ArgumentError("the layer takes no condition", "give it a `cond_proj_dim`")
            sample = sample + self.cond_proj(condition)
        sample = self.linear_2(self.act(self.linear_1(sample)))
        return sample if self.post_act is None else self.post_act(sample)


class Timesteps(Module):
    def __init__(
        self, num_channels: int, flip_sin_to_cos: bool = False, downscale_freq_shift: float = 1
    ) -> None:
        self.num_channels, self.flip_sin_to_cos = num_channels, flip_sin_to_cos
        self.downscale_freq_shift = downscale_freq_shift

    def forward(self, x: Tensor) -> Tensor:
        options = self.flip_sin_to_cos, self.downscale_freq_shift
        return op.get_timestep_embedding(x, self.num_channels, *options)


class Attention(Module):
    """Attention of a sequence to itself or to an encoder's, as diffusion models have it."""

    def __init__(
        self,
        query_dim: int,
        cross_attention_dim: int | None = None,
        heads: int = 8,
        dim_head: int = 64,
        bias: bool = False,
        norm_num_groups: int | None = None,
        out_bias: bool = True,
        scale_qk: bool = True,
    ) -> None:
        self.query_dim, self.cross_attention_dim = query_dim, cross_attention_dim or query_dim
        self.heads, self.dim_head, self.inner_dim = heads, dim_head, heads * dim_head
        self.bias, self.out_bias, self.norm_num_groups = bias, out_bias, norm_num_groups
        self.scale_qk, self.scale = scale_qk, dim_head**-0.5 if scale_qk else 1.0
        self.to_q = Linear(query_dim, self.inner_dim, bias)
        self.to_k = Linear(self.cross_attention_dim, self.inner_dim, bias)
        self.to_v = Linear(self.cross_attention_dim, self.inner_dim, bias)
        self.group_norm = GroupNorm(norm_num_groups, query_dim) if norm_num_groups else None
        self.to_out = ModuleList([Linear(self.inner_dim, query_dim, out_bias)])

    def forward(
        self,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        **cross_attention_kwargs: Any,
    ) -> Any:
        """attention_mask: As `scaled_dot_product_attention` takes it."""
        if cross_attention_kwargs:
            raise UnsupportedError(f"`{min(cross_attention_kwargs)}` is not supported")
        if self.group_norm is not None:
            hidden_states = self.group_norm(hidden_states, channel_axis=2, axes=[1])
        context = hidden_states if encoder_hidden_states is None else encoder_hidden_states
        projections = self.to_q(hidden_states), self.to_k(context), self.to_v(context)
        query, key, value = (x.reshape(0, -1, self.heads, self.dim_head) for x in projections)
        scale = None if self.scale_qk else self.scale
        mixed = op.scaled_dot_product_attention(query, key, value, attention_mask, scale=scale)
        return self.to_out(mixed.reshape(0, -1, self.inner_dim))


# Effects: the order of debugging calls, and a growing cache


class _OneObject(Effect):
    _state: Var | None = None

    @property
    def state(self) -> Var:
        if self._state is None:
            remedy = 'keep it in an attribute of a layer, and use no `effect_mode` of "none"'
            raise WellFormedError(f"this {type(self).__name__} is no part of the function", remedy)
        return self._state

    def create(self, name_hint: str) -> list[Var]:
        return [Var(name_hint, ObjectStructInfo())]

    def set_state(self, state_vars: list[Var]) -> None:
        (self._state,) = state_vars

    def finalize(self) -> list[Var]:
        last, self._state = self.state, None
        return [last]


class IOEffect(_OneObject):
    """Each debugging call takes the last one's result, so that none is dropped or moved."""

    def emit_init(self, name_hint: str, builder: BlockBuilder) -> list[Var]:
        return [builder.emit(R.null_value(), f"{name_hint}_io")]

    def create(self, name_hint: str) -> list[Var]:
        return super().create(f"{name_hint}_io")


class KVCache(_OneObject):
    """Rows of `unit_shape` that last from call to call. It grows past `init_seq_len` as needed."""

    def __init__(
        self, init_seq_len: int, unit_shape: Sequence[int], dtype: str | None = None
    ) -> None:
        self.init_seq_len, self.unit_shape = init_seq_len, list(map(int, unit_shape))
        self.dtype = dtype or get_default_dtype()

    def emit_init(self, name_hint: str, builder: BlockBuilder) -> list[Var]:
        room = ShapeExpr([self.init_seq_len, *self.unit_shape])
        args = R.zeros(room, self.dtype), room, PrimValue(0)
        create = "vm.builtin.attention_kv_cache_create"
        cache = R.call_pure_packed(create, *args, sinfo_args=ObjectStructInfo())
        return [builder.emit(cache, name_hint)]

    def to(self, dtype: str | None = None) -> None:
        self.dtype = dtype or self.dtype

    def view(self, seq_len: IntExpr) -> Tensor:
        """All the rows so far, which must be `seq_len`."""
        shape = ShapeExpr([seq_len, *self.unit_shape])
        sinfo, view = TensorStructInfo(shape, self.dtype), "vm.builtin.attention_kv_cache_view"
        return wrap(R.call_pure_packed(view, self.state, shape, sinfo_args=sinfo), "view")

    def append(self, new_element: Tensor) -> None:
        if new_element.dtype != self.dtype:
            raise KindError(f"the cache holds {self.dtype}, and cannot take {new_element.dtype}")
        append = R.call_inplace_packed(
            "vm.builtin.attention_kv_cache_append",
            self.state,
            new_element._expr,
            inplace_indices=[0],
            sinfo_args=ObjectStructInfo(),
        )
        self.set_state([emit(append, "cache")])
