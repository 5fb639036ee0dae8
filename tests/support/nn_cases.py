"""A use of each function and layer of `nn`, beside what it is in PyTorch.

Run with TVM 0.25's Python, this file prints `tests/frontend/nn/recorded.txt`.
"""

import inspect
import re

INPUTS = {
    "x": ((2, 4, 6, 6), "float32"),
    "y": ((2, 4, 6, 6), "float32"),
    "s": ((2, 4, 9), "float32"),
    "t": ((2, 5, 6), "float32"),
    "c": ((2, 4, 3, 4, 5), "float32"),
    "w": ((4, 4, 3, 3), "float32"),
    "k": ((4, 4, 2), "float32"),
    "k3": ((4, 4, 2, 1, 2), "float32"),
    "b": ((4,), "float32"),
    "v": ((6,), "float32"),
    "u": ((6,), "float32"),
    "m": ((3, 6), "float32"),
    "i": ((5,), "int32"),
    "j": ((2, 3), "int32"),
    "z": ((3, 1), "float32"),
}
UNARY = "relu relu6 silu gelu sigmoid tanh softplus".split()
BINARY = (
    "add subtract multiply divide maximum minimum less less_equal greater greater_equal not_equal"
)
HEADS_SECOND = "x.transpose(1, 2), y.transpose(1, 2), y.transpose(1, 2)"
FUNCTIONS = {
    **{f"op.{name}(x * 9)": f"F.{name}(x * 9)" for name in UNARY},
    **{f"op.{name}(x)": f"torch.{name}(x)" for name in "exp floor negative square".split()},
    **{f"op.{name}(x * x)": f"torch.{name}(x * x)" for name in ("log", "sqrt")},
    **{f"op.{name}(x, v)": f"torch.{name}(x, v)" for name in BINARY.split()},
    "op.equal(op.floor(x), op.floor(y))": "x.floor() == y.floor()",
    "(1 + x, 2 - x, 3 * x, x / 4, x - y, x < 0, x >= y)": "(1 + x, 2 - x, 3 * x, x / 4, x - y, x < 0, x >= y)",
    "(x.maximum(0), x.minimum(y), x.astype('float16'))": "(x.relu(), x.minimum(y), x.half())",
    "(x.reshape(8, -1), x.permute_dims(1, 0, 3, 2), v.repeat(2))": "(x.reshape(8, -1), x.permute(1, 0, 3, 2), v.repeat_interleave(2))",
    "op.gelu(x, 'tanh')": "F.gelu(x, approximate='tanh')",
    "op.softplus(x, 2.0, 1.0)": "F.softplus(x, 2.0, 1.0)",
    "op.softmax(x, 1)": "x.softmax(1)",
    "op.prelu(x, b)": "F.prelu(x, b)",
    "(op.sum(x, [1, 2], True), op.max(x, 1), op.min(x))": "(x.sum((1, 2), True), x.amax(1), x.min())",
    "op.matmul(x, op.permute_dims(m))": "x @ m.T",
    "op.where(x > 0, x, v)": "torch.where(x > 0, x, v)",
    "op.where(i, op.arange(5), op.ones([5]))": "torch.where(i != 0, torch.arange(5.0), 1.0)",
    "(op.astype(x * 5, 'int32'), op.astype(x, 'float32'))": "((x * 5).int(), x)",
    "(op.unsqueeze(x, -1), op.squeeze(z))": "(x.unsqueeze(-1), z.squeeze(-1))",
    "(op.reshape(x, [-1, 6]), op.broadcast_to(v, [2, 6]))": "(x.reshape(-1, 6), v.expand(2, 6))",
    "op.permute(x, [0, 2, 3, 1])": "x.permute(0, 2, 3, 1)",
    "op.repeat(x, 2, 1)": "x.repeat_interleave(2, 1)",
    "op.concat([x, y], 2)": "torch.cat([x, y], 2)",
    "op.split(x, [1, 4], 3)": "x.tensor_split([1, 4], 3)",
    "op.chunk(s, 2, 2)": "s.chunk(2, 2)",
    "op.take(x, i, 1)": "x[:, i]",
    "op.triu(x, 1)": "x.triu(1)",
    "op.pad(m, [1, 0, 2, 3], value=2.0)": "F.pad(m, [2, 3, 1, 0], value=2.0)",
    "op.pad(x, [0, 0, 0, 0, 1, 2, 3, 0], 'reflect')": "F.pad(x, [3, 0, 1, 2], 'reflect')",
    "(op.cumsum(m, 1), op.cumsum(v, exclusive=True))": "(m.cumsum(1), v.cumsum(0) - v)",
    "(op.sort(m, 0, True), op.argsort(m))": "(m.sort(0, True)[0], m.argsort().int())",
    "op.topk(m, 2, dtype='int64')": "m.topk(2)",
    "op.topk(m, 2, 0, 'values', False)": "m.topk(2, 0, False)[0]",
    "op.arange(1, 8, 3, 'int64')": "torch.arange(1, 8, 3)",
    "(op.full([2], 1.5), op.full([2], op.max(v)))": "(torch.full([2], 1.5), v.max().expand(2))",
    "op.zeros([2, 3], 'int32')": "torch.zeros(2, 3).int()",
    "op.empty([0, 3])": "torch.empty(0, 3)",
    "op.conv1d(s, k, b, 2, 1, 2)": "F.conv1d(s, k, b, 2, 1, 2)",
    "op.conv2d(x, w, b, (2, 1), (1, 2))": "F.conv2d(x, w, b, (2, 1), (1, 2))",
    "op.conv2d(x.permute_dims(0, 2, 3, 1), w, b, data_layout='NHWC')": "F.conv2d(x, w, b).permute(0, 2, 3, 1)",
    "op.conv3d(c, k3, b, padding=1)": "F.conv3d(c, k3, b, padding=1)",
    "op.conv1d_transpose(s, k, b, 2, 1, 1)": "F.conv_transpose1d(s, k, b, 2, 1, 1)",
    "op.layer_norm(x, 6, v, u, 0.1)": "F.layer_norm(x, [6], v, u, 0.1)",
    "op.layer_norm(x, [6, 6])": "F.layer_norm(x, [6, 6])",
    "op.rms_norm(x, v, -1, 0.1)": "F.rms_norm(x, [6], v, 0.1)",
    "op.group_norm(x, 2, b, b)": "F.group_norm(x, 2, b, b)",
    "op.scaled_dot_product_attention(x, y, y, is_causal=True, scale=0.5)": f"F.scaled_dot_product_attention({HEADS_SECOND}, is_causal=True, scale=0.5).transpose(1, 2)",
    "op.interpolate(x, (4, 9), mode='bilinear')": "F.interpolate(x, (4, 9), mode='bilinear')",
    "op.interpolate(x, None, 1.5, 'bicubic', True)": "F.interpolate(x, None, 1.5, 'bicubic', True)",
    "op.get_timestep_embedding(v, 8, True, 0, 2.0, 100)": "timesteps(v * 2, 4, 0, 100).roll(4, 1)",
    "(op.ccl_allreduce(x), op.ccl_allgather(x, 1), op.ccl_broadcast_from_worker0(x))": "(x, x, x)",
    "op.tensor_expr_op(lambda a, n: te.compute(a.shape, lambda p: a[p] + n), 'plus', [v, 3])": "v + 3",
    "op.multinomial_from_uniform(op.softmax(m), z * z)": "(m.softmax(1).cumsum(1) < z * z).sum(1, True)",
}
# TVM refuses these, or computes something else than PyTorch does.
BEYOND_TVM = {
    "(-x, 2 / v, v**2, m @ v, x[1, ::2, None], ~(x > 0) | (x == y))": "(-x, 2 / v, v**2, m @ v, x[1, ::2, None], ~(x > 0) | (x == y))",
    "(i // 2, i % 3, (i << 2) & 12, i >> 1, i != 1)": "(i // 2, i % 3, (i << 2) & 12, i >> 1, i != 1)",
    "op.conv1d(s, k, padding='same', dilation=3)": "F.conv1d(F.pad(s, [1, 2]), k, dilation=3)",
    "op.conv2d(x, w, padding='valid')": "F.conv2d(x, w)",
    "op.group_norm(x, 2, None, None)": "F.group_norm(x, 2)",
    "op.group_norm(x, 2, v, u, channel_axis=-1)": "F.group_norm(x.movedim(3, 1), 2, v, u).movedim(1, 3)",
    "op.scaled_dot_product_attention(x, y, y, w[:, :, 0, 0])": f"F.scaled_dot_product_attention({HEADS_SECOND}, w[:, :, 0, 0]).transpose(1, 2)",
    "op.scaled_dot_product_attention(x, y, y, b >= op.unsqueeze(b, 1))": f"F.scaled_dot_product_attention({HEADS_SECOND}, b >= b[:, None]).transpose(1, 2)",
    "op.interpolate(x, (4, 11))": "F.interpolate(x, (4, 11))",
    "op.interpolate(x, scale_factor=1.3, recompute_scale_factor=True)": "F.interpolate(x, scale_factor=1.3, recompute_scale_factor=True)",
    "op.get_timestep_embedding(v, 7)": "F.pad(timesteps(v, 3), [0, 1])",
}  # fmt: skip
# A layer, its inputs, and PyTorch's layer with the same weights.
LAYERS = {
    "ReLU()": ("x", "ReLU()"),
    "SiLU()": ("x", "SiLU()"),
    "GELU()": ("x", "GELU()"),
    "Identity()": ("x", "Identity()"),
    "Linear(6, 5)": ("x", "Linear(6, 5)"),
    "Linear(6, 5, bias=False)": ("v", "Linear(6, 5, bias=False)"),
    "Embedding(4, 3)": ("i", "Embedding(4, 3)"),
    "Embedding(7, 3)": ("j", "Embedding(7, 3)"),
    "Conv1D(4, 6, 3, 2, 1, 1, 2)": ("s", "Conv1d(4, 6, 3, 2, 1, 1, 2)"),
    "Conv2D(4, 2, [3, 2], 1, 1, 2, bias=False)": ("x", "Conv2d(4, 2, (3, 2), 1, 1, 2, bias=False)"),
    "Conv3D(4, 2, 2, [1, 2, 1], [1, 0, 1])": ("c", "Conv3d(4, 2, 2, (1, 2, 1), (1, 0, 1))"),
    "ConvTranspose1D(4, 6, 3, 2, 1, 1, groups=2)": ("s", "ConvTranspose1d(4, 6, 3, 2, 1, 1, 2)"),
    "LayerNorm(6, 0.1)": ("x", "LayerNorm(6, 0.1)"),
    "LayerNorm(6, elementwise_affine=False)": ("x", "LayerNorm(6, elementwise_affine=False)"),
    "RMSNorm(6, -1, bias=False)": ("x", "RMSNorm(6, 1e-5)"),
    "GroupNorm(2, 4)": ("x", "GroupNorm(2, 4)"),
    "RMSNorm(6, [1])": ("m", None),
    "Timesteps(8)": ("v", None),
    "TimestepEmbedding(6, 5, out_dim=2, cond_proj_dim=1)": ("m z", None),
    "Attention(6, 9, 2, 3, norm_num_groups=2)": ("t s", None),
}


def inputs_of(source):
    return [name for name in INPUTS if re.search(rf"(?<![\w.']){name}\b", source)]


def model_of(source, nn, te):
    """A module for a case, and the names of its inputs."""
    if source in LAYERS:
        return eval(source, vars(nn.modules)), LAYERS[source][0].split()
    names = inputs_of(source)
    forward = eval(f"lambda self, {', '.join(names)}: {source}", {"op": nn.op, "te": te})
    return type("Case", (nn.Module,), {"forward": forward})(), names


def exported(source, nn, te):
    model, names = model_of(source, nn, te)
    arguments = inspect.signature(model.forward).parameters
    specs = {
        arg: nn.spec.Tensor(*INPUTS[name]) for arg, name in zip(arguments, names, strict=False)
    }
    return model.export_tvm({"forward": specs})[0]


def whole_models(nn):
    """Functions that export a model with effects, modes, nests and subroutines, by name."""
    rows = nn.spec.Tensor(["b", 4], "float32")

    class Cached(nn.Module):
        def __init__(self):
            self.out, self.cache = nn.Linear(4, "m"), nn.KVCache(8, [4])

        def forward(self, x, total):
            self.cache.append(x)
            return self.out(self.cache.view(total)), [x]

        def nested(self, pair):
            nn.op.debug_func("f", pair[0], 1, 2.0, "text", _line_info="here")
            return nn.op.extern("g", [pair[1][0], 3, "s"], nn.Tensor.placeholder([2], "int8"))

    class InnerLayer(nn.Module):
        define_subroutine = True

        def __init__(self):
            self.weight = nn.Parameter((4, 4))

        def forward(self, x):
            return nn.op.matmul(x, self.weight)

    class Stack(nn.Module):
        def __init__(self):
            self.layers = nn.ModuleList([InnerLayer(), InnerLayer()])

        def forward(self, x):
            return self.layers(x)

    def cached(params, effects):
        modes = {"param_mode": params, "effect_mode": effects}
        specs = {"forward": {"x": rows, "total": int, "$": modes}}
        return lambda: Cached().export_tvm(specs, debug=params == effects)[0]

    def nested():
        specs = {"nested": {"pair": (rows, [rows]), "$": {"param_mode": "none"}}}
        return Cached().export_tvm(specs, debug=True)[0]

    def subroutines():
        return Stack().export_tvm({"forward": {"x": rows}})[0]

    modes = "plain", "packed"
    found = {f"{a} weights, {b} effects": cached(a, b) for a in modes for b in modes}
    return found | {"nests": nested, "subroutines": subroutines}


if __name__ == "__main__":
    from tvm import te
    from tvm.relax.frontend import nn

    modules = {source: exported(source, nn, te) for source in (*FUNCTIONS, *LAYERS)}
    modules |= {name: export() for name, export in whole_models(nn).items()}
    for name, module in modules.items():
        lines = str(module.script(show_meta=True)).splitlines()
        text = "\n".join(line for line in lines if line.strip() and not line.startswith("#"))
        print(f"=== {name}\n" + re.sub(r"\n\s*(?=[\"\[\]{}\d])", "", text))
