"""A code generator that hands a model's dense layers to ONNX Runtime. rx runs the rest.

It needs `pip install onnx onnxruntime`.
"""

import numpy as np
import onnxruntime

import rx
from rx.dpl import is_op, wildcard
from rx.script import I, R

PATTERNS = [
    ("ort.matmul", is_op("relax.matmul")(wildcard(), wildcard())),
    ("ort.add", is_op("relax.add")(wildcard(), wildcard())),
    ("ort.relu", is_op("relax.nn.relu")(wildcard())),
]


@rx.register_func("relax.ext.ort")
def generate(functions, options, constant_names):
    """One session for each function. Its constants are in its ONNX model, and need no names."""
    settings = onnxruntime.SessionOptions()
    for name, value in options.items():
        setattr(settings, name, value)
    return [compiled(function, settings) for function in functions]


def compiled(function, settings):
    model = rx.export.to_onnx(function).SerializeToString()
    session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]

    def run(*arrays):
        inputs, outputs = arrays[: len(names)], arrays[len(names) :]
        results = session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))
        for output, result in zip(outputs, results, strict=True):
            output[...] = result

    return run


offload = rx.transform.Sequential(
    [
        rx.transform.FuseOpsByPattern(PATTERNS),  # Marks each call that ONNX Runtime is to run.
        rx.transform.MergeCompositeFunctions(),  # Joins neighbours into subgraphs.
        rx.transform.RunCodegen({"ort": {"intra_op_num_threads": 1}}),
    ]
)


@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor(("n", 8), "float32"), w: R.Tensor((8, 8), "float32")):
        with R.dataflow():
            hidden = R.nn.relu(x @ w + R.const(0.5))
            ranked = R.sort(hidden, axis=1)
            out = ranked @ w
            R.output(out)
        return out


if __name__ == "__main__":
    offloaded = offload(Model)
    offloaded.show()
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in ((3, 8), (8, 8)))
    print("largest difference:", abs(rx.run(offloaded, x, w) - rx.run(Model, x, w)).max())
