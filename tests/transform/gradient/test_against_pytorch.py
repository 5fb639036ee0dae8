"""Each differentiable operator against PyTorch's autograd, at two sizes of `n`."""

import re

import numpy as np
import pytest
from support.operators import built_in_operators
from support.scripts import parse

import rx

torch = pytest.importorskip("torch")
F = torch.nn.functional

SHAPES = {
    "x": ("n", 4), "y": ("n", 4), "v": (4,), "u": (4,), "m": (4, 3), "s": (), "t": (2, "n", 4),
    "c1": (2, 4, "n + 3"), "c2": (2, 4, "n + 3", 5), "c3": (1, 4, "n + 2", 3, 3),
    "w1": (4, 2, 3), "w2": (4, 2, 3, 2), "w3": (4, 2, 2, 2, 2), "grid": (2, "n", 3, 2),
    "q": (1, "n", 4, 3), "k": (1, "n + 1", 2, 3), "b": (1, 4, "n", "n + 1"), "theta": ("n", 2, 3),
}  # fmt: skip
INDICES = {"i": ("n",), "j": ("n", 4)}  # Below 3, with repeats.
SAME_NAME = """
    abs acos asin asinh atan atanh ceil cos cosh erf exp floor negative round sigmoid sign sin sinh
    square tan tanh trunc flatten zeros_like ones_like tril triu
""".split()
HEADS = "q.transpose(1, 2), k.transpose(1, 2), (k * k).transpose(1, 2)"
CASES = {
    **{f"R.{name}(x)": f"torch.{name}(x)" for name in SAME_NAME},
    **{f"R.{name}(x + 2.0)": f"torch.{name}(x + 2)" for name in "log sqrt rsqrt acosh".split()},
    **{f"R.{name}(x, v)": f"torch.{name}(x, v)" for name in "add subtract multiply divide maximum minimum atan2".split()},
    **{f"R.nn.{name}(x * 3.0)": f"F.{name}(x * 3)" for name in "relu silu gelu selu softplus".split()},
    **{f"R.{name}(t, [0, 1])": f"torch.{name}(t, (0, 1))" for name in ("sum", "mean")},
    **{f"R.{name}(x, 0)": f"torch.{name}(x, 0)" for name in ("prod", "cumsum", "cumprod")},
    **{f"R.nn.{name}(x, 0)": f"F.{name}(x, 0)" for name in ("softmax", "log_softmax")},
    **{f"R.nn.conv{r}d(c{r}, w{r}, 2, 1, groups=2)": f"F.conv{r}d(c{r}, w{r}, None, 2, 1, groups=2)" for r in (1, 2, 3)},
    **{f"R.nn.conv{r}d_transpose(c{r}, w{r}, 2, 1, 1)": f"F.conv_transpose{r}d(c{r}, w{r}, None, 2, 1, 1)" for r in (1, 2, 3)},
    **{f"R.nn.max_pool{r}d(c{r}, 2, 2, 1, ceil_mode=True)": f"F.max_pool{r}d(c{r}, 2, 2, 1, ceil_mode=True)" for r in (1, 2, 3)},
    **{f"R.nn.avg_pool{r}d(c{r}, 3, 2, 1, count_include_pad=False)": f"F.avg_pool{r}d(c{r}, 3, 2, 1, count_include_pad=False)" for r in (1, 2, 3)},
    **{f"R.nn.adaptive_avg_pool{r}d(c{r}, 2)": f"F.adaptive_avg_pool{r}d(c{r}, 2)" for r in (1, 2, 3)},
    **{f"R.nn.pad(c1, [0, 0, 0, 0, 2, 1], '{mode}')": f"F.pad(c1, [2, 1], '{mode}')" for mode in ("constant", "reflect", "replicate", "circular")},
    **{f"R.scatter_elements(x, j, y, 1, '{ours}')": f"x.scatter_reduce(1, j, y, '{theirs}')" for ours, theirs in {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}.items()},
    **{f"R.image.resize2d(c2, (n * 2, 7), method='{name}')": f"F.interpolate(c2, (n * 2, 7), mode='bi{name}')" for name in ("linear", "cubic")},
    "R.image.resize3d(c3, (5, 4, 2))": "F.interpolate(c3, (5, 4, 2), mode='trilinear')",
    "R.image.grid_sample(c2, grid)": "F.grid_sample(c2, grid, align_corners=False)",
    "R.image.affine_grid(theta, (3, 2))": "F.affine_grid(theta, (n, 1, 3, 2), True).permute(0, 3, 1, 2)",
    "R.power(x + 2.0, v)": "(x + 2) ** v",
    "R.mod(x * 5.0, v + 2.0)": "torch.fmod(x * 5, v + 2)",
    "R.floor_mod(x * 5.0, v + 2.0)": "torch.remainder(x * 5, v + 2)",
    "R.floor_divide(x, v) * x": "(x / v).floor() * x",
    "R.log_add_exp(x, v) + R.log_add_exp(x, x)": "x.logaddexp(v) + x.logaddexp(x)",
    "R.ewise_fma(x, y, x)": "x * y + x",
    "R.clip(x, -0.3, 0.4)": "x.clip(-0.3, 0.4)",
    "R.where(x > y, x, v)": "torch.where(x > y, x, v)",
    "R.astype(R.wrap_param(x, 'float32'), 'float64')": "x.float().double()",
    "R.nn.gelu_tanh(x)": "F.gelu(x, approximate='tanh')",
    "R.nn.softplus(x * 900.0)": "F.softplus(x * 900)",
    "R.nn.leakyrelu(x, 0.2)": "F.leaky_relu(x, 0.2)",
    "R.nn.prelu(x, v)": "F.prelu(x, v)",
    "R.nn.dropout(x)[0]": "x",
    "R.max(R.round(x) + (y - R.grad.no_grad(y)), 0) + R.min(x, 0)": "(x.round() + (y - y.detach())).amax(0) + x.amin(0)",
    "R.median(t, [2])[0]": "t.median(2)[0]",
    "R.variance(x, [0]) + R.std(x, [0])": "x.var(0, False) + x.std(0, False)",
    "R.prod(x * R.astype(x > 0.0, 'float64'), 1)": "(x * (x > 0)).prod(1)",
    "R.cumprod(x * R.astype(x > -0.5, 'float64') + y - R.grad.no_grad(y), 1)": "(x * (x > -0.5) + y - y.detach()).cumprod(1)",
    "R.sort(x, 0)": "x.sort(0)[0]",
    "R.topk(x, 2)[0]": "x.topk(2)[0]",
    "R.matmul(t, m)": "t @ m",
    "R.matmul(v, R.permute_dims(t, [0, 2, 1]))": "v @ t.mT",
    "R.outer(v, u)": "torch.outer(v, u)",
    "R.einsum([t, m], 'abc,cd->dba')": "torch.einsum('abc,cd->dba', t, m)",
    "R.einsum([R.outer(v, u), x], 'aa,bc->b')": "torch.einsum('aa,bc->b', v.outer(u), x)",
    "R.reshape(R.squeeze(R.expand_dims(x, 0)[:, :1], 0), (-1, 2))": "x[:1].reshape(-1, 2)",
    "R.nn.batch_flatten(t)": "t.flatten(1)",
    "R.broadcast_to(v, (n, 4)) + R.collapse_sum_to(t, (1, 4)) + R.collapse_sum_like(t, x)": "v + t.sum((0, 1)) + t.sum(0) + x * 0",
    "R.full((n, 4), s) * R.full_like(x, s)": "s * s + x * 0",
    "R.concat([x, y, x])": "torch.cat([x, y, x])",
    "R.stack([x, y], 1)": "torch.stack([x, y], 1)",
    "R.split(x, [1, 3], 1)[1]": "x[:, 1:3]",
    "R.meshgrid([v, u])[1]": "torch.meshgrid(v, u, indexing='ij')[1]",
    "R.flip(x, 0)": "x.flip(0)",
    "R.tile(x, [2, 1]) + R.repeat(y, 2, 0)": "x.tile(2, 1) + y.repeat_interleave(2, 0)",
    "R.strided_slice(t, [1, 2], [-1, 1], [-9, 4], [-1, 2])": "t.flip(1)[:, :, 1::2]",
    "R.dynamic_strided_slice(x, R.const([1, 0], 'int64'), R.const([9, 4], 'int64'), R.const([1, 3], 'int64'))": "x[1:, ::3]",
    "R.slice_scatter(x, y[:, :2], 1, 4, 2, 1)": "x.slice_scatter(y[:, :2], 1, 1, 4, 2)",
    "R.layout_transform(x, lambda a, b: (b // 2, a, b % 2))": "x.reshape(n, 2, 2).transpose(0, 1)",
    "R.nn.pixel_shuffle(c2, 2)": "F.pixel_shuffle(c2, 2)",
    "R.take(m, j, 1)": "m[:, j]",
    "R.gather_elements(x, j, 1)": "x.gather(1, j)",
    "R.gather_nd(m, j[:, :2])": "m[j[:, 0], j[:, 1]]",
    "R.index_tensor(m, [i, j[:, 0]])": "m[i, j[:, 0]]",
    "R.index_put(m, [i, i], x[:, 0], True)": "m.index_put([i, i], x[:, 0], True)",
    "R.scatter_nd(m, j[:, :1], x[:, :3], 'add')": "m.index_add(0, j[:, 0], x[:, :3])",
    "R.dequantize(R.astype(j, 'int8'), R.astype(v, 'float32'), R.const([1] * 4, 'int8'))": "(j - 1) * v.float()",
    "R.nn.layer_norm(x, v, u, -1)": "F.layer_norm(x, [4], v, u)",
    "R.nn.rms_norm(x, v)": "F.rms_norm(x, [4], v, 1e-5)",
    "R.nn.group_norm(c1, v, u, 2, 1, [2])": "F.group_norm(c1, 2, v, u)",
    "R.nn.instance_norm(c1, v, u, 1, [2])": "F.instance_norm(c1, None, None, v, u)",
    "R.nn.batch_norm(c1, v, u, R.zeros_like(v), R.ones_like(v), 1)[0]": "F.batch_norm(c1, None, None, v, u, True)",
    "R.nn.attention(q, k, k * k, causal_mask='TopLeft')": f"F.scaled_dot_product_attention({HEADS}, is_causal=True, enable_gqa=True).transpose(1, 2)",
    "R.nn.attention(q, k, k * k, b)": f"F.scaled_dot_product_attention({HEADS}, b, enable_gqa=True).transpose(1, 2)",
    "R.nn.cross_entropy_with_logits(x, y)": "-(x * y).sum() / n",
    "R.nn.nll_loss(x, i, v + 2.0, ignore_index=1)": "-(x[range(n), i] * (v + 2)[i] * (i != 1)).sum() / ((v + 2)[i] * (i != 1)).sum()",
    "R.grad.take_backward(x[:, :3], m, i, 0)": "(m * 0).index_add(0, i, x[:, :3])",
}  # fmt: skip
# These give no floats, take none, or only pass their operand on.
NOTHING_TO_CHECK = r"""(?x)
    .*(shape|equal|extent|closure).* | arg.* | bit.* | .*shift | logical.* | is.* | less | greater | eye.*
    | (builtin|call|ccl|inspect|memory|vm|random|vision).* | grad\.(start|end|.*(pool2d|loss)).* | arange
    | assert_op | bucketize | dim | hamming_window | hint_on_device | item | multinomial.* | nonzero
    | null_value | one_hot | ones | print | quantize | require | size | to_vdevice | value_of | zeros
"""
REFUSED = ["nn.attention_var_len", "unique"]


def built(source):
    names = [
        name for name in SHAPES | INDICES if re.search(rf"(?<![\w.',]){name}\b(?![':])", source)
    ]
    floats = [name for name in names if name in SHAPES]
    params = [f"{name}: R.Tensor({SHAPES[name]}, 'float64')" for name in floats]
    params += [f"{name}: R.Tensor({INDICES[name]}, 'int64')" for name in names if name in INDICES]
    body = f"n = T.int64()\nr = {source}\nreturn R.sum(R.sin(R.astype(r, 'float64') + 1.0))"
    return parse(body, ", ".join(["size: R.Shape(['n'])", *params])), floats


@pytest.mark.parametrize("source", CASES)
def test_the_gradients_are_those_of_autograd(source):
    function, floats = built(source)
    gradient = rx.grad(function, floats, with_value=True)
    rx.analysis.well_formed(gradient)
    for n in (3, 6):
        torch.manual_seed(n)
        values = {}
        for name in (param.name_hint for param in function.params[1:]):
            shape = [eval(str(dim), {"n": n}) for dim in (SHAPES | INDICES)[name]]
            is_float = name in SHAPES
            drawn = torch.rand(shape).double() * 1.8 - 0.9 if is_float else torch.randint(3, shape)
            values[name] = drawn.requires_grad_(is_float)
        result = eval(CASES[source], {"torch": torch, "F": F, "n": n, **values})
        total = (result + 1 + 0 * sum(values[name].sum() for name in floats)).double().sin().sum()
        wanted = torch.autograd.grad(total, [values[name] for name in floats])
        value, found = rx.run(gradient, (n,), *values.values())
        np.testing.assert_allclose(value, total.item(), rtol=1e-5)
        for actual, reference in zip(found, wanted, strict=True):
            assert actual.shape == reference.shape
            np.testing.assert_allclose(actual, reference, rtol=1e-5, atol=1e-6)


def test_every_differentiable_operator_has_a_case():
    bindings = (b for source in CASES for b in rx.analysis.bindings_in(built(source)[0]))
    used = {b.value.op.name[6:] for b in bindings if isinstance(b.value, rx.Call)}
    others = (name for name in built_in_operators() if not re.fullmatch(NOTHING_TO_CHECK, name))
    assert sorted(set(others) - used) == REFUSED
