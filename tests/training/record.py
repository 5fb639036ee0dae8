"""Writes recorded.txt. Run it with TVM 0.25's Python; the tests evaluate the same expressions."""

from pathlib import Path

RECORDED = Path(__file__).with_name("recorded.txt")
BACKBONE = """
@I.ir_module
class Module:
    I.module_attrs({"param_num": 1, "state_num": 1})

    @R.function
    def backbone(x: R.Tensor((3, 5), "float32"), w: R.Tensor((3, 5), "float32"), s: R.Tensor((3, 5), "float32")):
        with R.dataflow():
            y = R.multiply(x, w)
            t = R.add(s, x)
            R.output(y, t)
        return y, t
"""
CASES = """
loss.L1Loss()(matrix, matrix)
loss.MSELoss("none")(x, matrix)
loss.CrossEntropyLoss("sum", 1)(matrix, Tensor((3,), "int64"), vector)
loss.CrossEntropyLoss()(matrix, Tensor((3,), "int64"))
loss.CategoricalCrossEntropyLoss("sum")(matrix, Tensor((3, 5), "int64"), vector)
loss.CategoricalCrossEntropyLoss("mean", 1)(matrix, Tensor((3, 5), "int64"))
optimizer.SGD(0.01, 0.02).init([x, y]).get_function()
optimizer.MomentumSGD(0.01, 0.9).init([x, y]).get_function()
optimizer.MomentumSGD(0.01, 0.9, 0.85, 0.02, True).init(x).get_function()
optimizer.Adam(0.01).init([x, y]).get_function()
optimizer.Adam(0.01, (0.8, 0.85), 1e-7, 0.1).init(wide).get_function()
AppendLoss("backbone", loss.L1Loss()(matrix, matrix))(backbone)
AppendLoss("backbone", loss.L1Loss()(matrix, matrix), 2, "both")(backbone)
SetupTrainer(loss.MSELoss("sum"), optimizer.MomentumSGD(0.1, 0.1), [matrix] * 2, False)(backbone).without_attr("optim_state")
""".strip().splitlines()


def evaluate(case, relax, from_source):
    tensor = relax.TensorStructInfo
    matrix, vector = tensor((3, 5), "float32"), tensor((5,), "float32")
    names = {name: getattr(relax.training, name) for name in dir(relax.training)}
    names |= {"Tensor": tensor, "matrix": matrix, "vector": vector}
    names |= {"x": relax.Var("x", matrix), "y": relax.Var("y", vector)}
    names |= {"wide": relax.Var("z", tensor((3,), "float64")), "backbone": from_source(BACKBONE)}
    return eval(case, names)


if __name__ == "__main__":
    import tvm.relax.training
    import tvm.script

    def text(case):
        found = evaluate(case, tvm.relax, tvm.script.from_source)
        lines = found.script(show_all_struct_info=False).splitlines()
        return "".join(f"{line}\n" for line in lines if line.strip() and line[0] != "#")

    RECORDED.write_text("".join(f"=== {case}\n{text(case)}" for case in CASES))
