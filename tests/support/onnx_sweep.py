"""Models of one node, run by rx in several forms and by an oracle that is not rx."""

import warnings
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from support.onnx_models import run
from support.onnx_runtime import onnx, run_model

import rx

# The inputs after the first are constants, except in "fed". In "kept" they are weights as parameters.
FORMS = "constant", "symbolic", "kept", "fed"


@dataclass
class Probe:
    """oracle: "runtime", "reference", or the expected results where both are wrong or silent."""

    operator: str
    opset: int
    inputs: list
    attributes: dict
    outputs: int
    oracle: object

    def __repr__(self):
        def brief(x):
            return x if x is None else f"{x.dtype}{x.tolist() if x.size < 7 else x.shape}"

        return f"{self.operator}-{self.opset}{list(map(brief, self.inputs))} {self.attributes}"

    def model(self, form="constant", inputs=None):
        """The model, and the arguments that it takes."""
        helper, inputs = onnx.helper, self.inputs if inputs is None else inputs
        names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
        given = [(name, x) for name, x in zip(names, inputs, strict=True) if name]
        count = len(given) if form == "fed" else 1
        domain, _, operator = self.operator.rpartition(".")
        outputs = [f"y{i}" for i in range(self.outputs)]

        def declared(name, x):
            shape = [f"d{axis}" for axis in range(x.ndim)] if form == "symbolic" else x.shape
            code = helper.np_dtype_to_tensor_dtype(x.dtype)
            return helper.make_tensor_value_info(name, code, shape)

        graph = helper.make_graph(
            [helper.make_node(operator, names, outputs, domain=domain, **self.attributes)],
            "probe",
            [declared(*pair) for pair in given[:count]],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [onnx.numpy_helper.from_array(x, name) for name, x in given[count:]],
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return model, [x for _, x in given[:count]]

    def expected(self):
        """Floats of 16 bits reach the oracle as float32, so its results need one rounding."""
        if not isinstance(self.oracle, str):
            return [np.asarray(y) for y in self.oracle]
        model, arguments = self.model("fed", [_in_float32(x) for x in self.inputs])
        if self.oracle == "runtime":
            return run_model(model, *arguments)
        from onnx.reference import ReferenceEvaluator

        feed = {info.name: x for info, x in zip(model.graph.input, arguments, strict=True)}
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ReferenceEvaluator(model).run(None, feed)

    def actual(self, form):
        model, arguments = self.model(form)
        mod = rx.frontend.onnx.from_onnx(model, keep_params_in_input=form == "kept")
        mod, weights = rx.frontend.detach_params(mod)
        assert rx.analysis.well_formed(mod)
        return run(mod, *arguments, *weights.get("main", ()))

    def check(self, actual, expected):
        halves = {x.dtype for x in self.inputs if _in_float32(x) is not x}
        for got, wanted in zip(actual, expected, strict=True):
            assert got.shape == wanted.shape, f"{got.shape} is not {wanted.shape}"
            is_rounded = got.dtype in halves and wanted.dtype == "float32"
            assert got.dtype == wanted.dtype or is_rounded, f"{got.dtype} is not {wanted.dtype}"
            if not rx.DataType(got.dtype).is_float:
                np.testing.assert_array_equal(got, wanted)
                continue
            with np.errstate(over="ignore"):
                wanted = wanted.astype(got.dtype).astype("float64")
            info = ml_dtypes.finfo(got.dtype)
            # An attribute's default is a float32, even in a node of float64.
            rtol = max(float(info.eps), 1e-7 if got.dtype == "float64" else 2e-5)
            # A sum errs in proportion to its terms. Edge values are no such terms.
            usual = np.abs(wanted[np.abs(wanted) < 1e3]).max(initial=0)
            atol = 0 if self.oracle_is_exact else usual * (1e-9 if got.dtype == "float64" else 3e-6)
            np.testing.assert_allclose(got.astype("float64"), wanted, rtol, atol)

    @property
    def oracle_is_exact(self):
        return not isinstance(self.oracle, str)


def _in_float32(x):
    return x.astype("float32") if x is not None and x.dtype.name.endswith("float16") else x


def probe(operator, opset, *inputs, outputs=1, oracle="runtime", **attributes):
    arrays = [None if x is None else np.asarray(x) for x in inputs]
    return Probe(operator, opset, arrays, attributes, outputs, oracle)
