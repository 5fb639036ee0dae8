"""A model of any depth, whose values or weights are named after their layers."""

import numpy as np

import rx
from rx import op

WIDTH = 8


def stack(depth, names="values", change=lambda name, value: value):
    """`names` is "values" with constant weights, "weights" with parameters, or "none"."""
    rng, builder = np.random.default_rng(0), rx.BlockBuilder()
    x = rx.Var("x", rx.TensorStructInfo([rx.tir.Var("n", "int64"), WIDTH], "float32"))
    paths = [f"model.layers.{i}.mlp.{part}" for i in range(depth) for part in ("up", "down")]
    square = rx.TensorStructInfo([WIDTH, WIDTH], "float32")
    params = {path: rx.Var(f"{path}.weight", square) for path in paths if names == "weights"}

    def emit(name, value):
        return builder.emit(change(name, value), name.replace(".", "_") * (names == "values"))

    def project(path, value):
        data = rx.const(rng.uniform(-0.3, 0.3, (WIDTH, WIDTH)).astype("float32"))
        weight = params[path] if params else emit(f"{path}.weight", data)
        return emit(path, op.matmul(value, weight))

    with builder.function("main", [x, *params.values()], {"num_input": 1}):
        with builder.dataflow():
            hidden = emit("model.embed", op.tanh(x))
            for layer in (f"model.layers.{i}" for i in range(depth)):
                normed = emit(f"{layer}.norm", op.nn.softmax(hidden))
                active = emit(f"{layer}.mlp.act", op.nn.relu(project(f"{layer}.mlp.up", normed)))
                hidden = emit(f"{layer}.add", hidden + project(f"{layer}.mlp.down", active))
            result = builder.emit_output(op.exp(hidden), "logits")
        builder.emit_func_output(result)
    return builder.get()


X = np.linspace(-1, 1, 3 * WIDTH, dtype="float32").reshape(3, WIDTH)
