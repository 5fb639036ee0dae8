"""No function accepts an argument and ignores it in silence."""

import ast
import platform
from pathlib import Path

import numpy as np
import pytest

import rx
from rx import te, tir, topi
from rx.script import R, T, from_source
from rx.transform import PassContext, Sequential

# These have the signature that their caller gives all of their kind. Most also get surroundings,
# which one of them may have no use for.
HOOKS = ("visit_", "infer_", "run_before_pass", "run_after_pass", "__exit__", "__new__")
SURROUNDINGS = {"self", "cls", "builder", "ctx", "g", "_"}
EXEMPT = {"cli/_main.py: __call__"}  # An action of argparse.


def is_public(function):
    return not function.name.startswith("_") or function.name.endswith("__")


def is_placeholder(function):
    """Whether it does nothing but refuse, or give the default for an override."""
    return all(
        isinstance(statement, ast.Raise)
        or (isinstance(statement, (ast.Expr, ast.Return)) and type(statement.value) is ast.Constant)
        for statement in function.body
    )


def ignored_parameters(function):
    read = {node.id for s in function.body for node in ast.walk(s) if isinstance(node, ast.Name)}
    args = function.args
    parameters = [*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg]
    names = {parameter.arg for parameter in parameters if parameter} - read - SURROUNDINGS
    return sorted(name for name in names if f"`{name}`" not in (ast.get_docstring(function) or ""))


def test_each_parameter_is_read_or_explained_in_the_docstring():
    root, ignored = Path(rx.__file__).parent, {}
    for path in root.rglob("*.py"):
        module = ast.parse(path.read_text(encoding="utf-8"))
        for owner in (module, *(node for node in module.body if isinstance(node, ast.ClassDef))):
            for node in owner.body:
                if not isinstance(node, ast.FunctionDef) or node.name.startswith(HOOKS):
                    continue
                if is_public(node) and not is_placeholder(node) and ignored_parameters(node):
                    ignored[f"{path.relative_to(root).as_posix()}: {node.name}"] = (
                        ignored_parameters(node)
                    )
    assert {place: names for place, names in ignored.items() if place not in EXEMPT} == {}


@R.function
def scaled(x: R.Tensor((1,), "float32"), weight: R.Tensor((1,), "float32")):
    return x * weight


@T.prim_func
def clear(out: T.Buffer((1,), "float32")):
    out[0] = 0.0


MODULE, ONE = rx.IRModule({"main": scaled}), np.ones(1, "float32")
MATRICES = te.placeholder((2, 3, 3))


def kernel(statement):
    return from_source(f'@T.prim_func\ndef main(A: T.Buffer((4,), "float32")):\n    {statement}')


def under(context, function, *args):
    with context:
        return function(*args)


REFUSED = {
    "wieght": lambda: rx.build(MODULE, params={"wieght": ONE}),
    "defualt": lambda: rx.build(clear, relax_pipeline="defualt"),
    "fastest": lambda: rx.build(MODULE, tir_pipeline="fastest"),
    "Sequential": lambda: rx.build(MODULE, relax_pipeline=[rx.transform.FoldConstant()]),
    "wasm32": lambda: rx.build(MODULE, "llvm -mtriple=wasm32-unknown-unknown"),
    "hexagon": lambda: rx.build(
        MODULE, rx.ir.Target("llvm", {"kind": "llvm", "mtriple": "hexagon"})
    ),
    "ios": lambda: rx.build(MODULE, f"llvm -mtriple={platform.machine()}-apple-ios"),
    "mtripel": lambda: rx.build(MODULE, "llvm -mtripel=wasm32"),
    "rocm": lambda: under(rx.ir.Target("rocm"), rx.build, MODULE),
    "system library": lambda: rx.build(MODULE, system_lib=True),
    "fcompile": lambda: rx.build(clear).jit(fcompile=print),
    "metal": lambda: rx.build(clear).time_evaluator("clear", rx.ir.device("metal")),
    "poled": lambda: rx.VirtualMachine(rx.build(MODULE), rx.cpu(), "poled"),
    "texture": lambda: rx.runtime.empty([1], mem_scope="global.texture"),
    "vulkan": lambda: rx.runtime.tensor(ONE).copyto(rx.ir.device("vulkan")),
    "max_depth": lambda: PassContext(config={"FuseOps.max_dept": 2}),
    "disable_vectorize": lambda: PassContext(config={"tir.disable_vectorize": True}),
    "FoldConstants": lambda: under(
        PassContext(disabled_pass=["FoldConstants"]),
        Sequential([rx.transform.FoldConstant()]),
        MODULE,
    ),
    "oshape": lambda: topi.nn.batch_matmul(MATRICES, MATRICES, oshape=(2, 3, 4)),
    "int8": lambda: tir.decl_buffer((1,)).vload([0], "int8"),
    "stride": lambda: kernel("B = T.alloc_buffer((4,), stride=(2,))"),
    "byte_offset": lambda: kernel("B = T.decl_buffer((2,), data=A.data, byte_offset=8)"),
    "float64": lambda: kernel('A[0] = T.exp(A[0], dtype="float64")'),
}


@pytest.mark.parametrize("named", REFUSED)
def test_an_argument_that_cannot_be_honoured_is_refused(named):
    with pytest.raises(rx.Error, match=named):
        REFUSED[named]()


def test_build_takes_this_machine_variables_as_keys_and_a_named_second_pipeline():
    seen = []
    rx.register_pipeline("tests.arguments")(lambda: lambda mod: seen.append(mod) or mod)
    target = f"llvm -mtriple={platform.machine()}-unknown -mcpu=generic"
    built = rx.build(MODULE, target, {scaled.params[1]: 3 * ONE}, tir_pipeline="tests.arguments")
    assert rx.VirtualMachine(built, rx.cpu())["main"](ONE).numpy().tolist() == [3]
    assert len(seen) == 1


def test_no_standard_pass_is_taken_for_a_misspelling_of_another():
    names = [name for name in rx.transform.__all__ if name[0].isupper() and "Pass" not in name]
    for name in names:
        others, likeness = set(names) - {name}, rx.ir.transform._LIKENESS
        rx.ir.refuse_misspelt([name], others, "disabled_pass", likeness=likeness)
    context = PassContext(disabled_pass=["FuseOps"], config={"mine.depth": 1})
    rx.assert_structural_equal(under(context, Sequential([rx.transform.FuseTIR()]), MODULE), MODULE)


def test_an_axis_takes_a_wider_dtype():
    block = (
        'with T.sblock("b"):\n        v = T.axis.spatial(4, 0, dtype="int64")\n        A[v] = 0.0'
    )
    assert "T.int64(4)" in kernel(block).script()


def test_names_for_an_onnx_model():
    model = pytest.importorskip("onnx.parser").parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[2] data) => (float[2] y) {y = Relu(data)}'
    )
    for options in (
        {"dtype_dict": {"dta": "float16"}},
        {"dtype_dict": "float16"},
        {"custom_convert_map": {"relu": R.negative}},
    ):
        with pytest.raises(rx.Error, match=next(iter(options))):
            rx.frontend.onnx.from_onnx(model, **options)
    module = rx.frontend.onnx.from_onnx(model, custom_convert_map={"Selu": R.negative})
    assert rx.run(module, np.float32([-1, 2])).tolist() == [0, 2]


def test_names_for_a_torch_model():
    torch = pytest.importorskip("torch")
    program = torch.export.export(torch.nn.ReLU(), (torch.ones(2),))
    convert = rx.frontend.torch.from_exported_program
    with pytest.raises(rx.Error, match="did you mean `relu.default`"):
        convert(program, custom_convert_map={"relu": print})
    module = convert(program, custom_convert_map={"gelu.default": print, "mine.default": print})
    assert rx.run(module, np.float32([-1, 2]))[0].tolist() == [0, 2]
