"""Programs that release 0.1.0 printed and saved, and then could not read as they were."""

import numpy as np

import rx
from rx.ir._node import set_field
from rx.ir._walk import post_order
from rx.script import from_source

VECTOR = 'R.Tensor((20,), "float32")'
KERNEL = """
    @T.prim_func
    def copy(A: T.Buffer((20,), "float32"), B: T.Buffer((20,), "float32")):
        for i in range(20):
            B[i] = A[i]
"""
CALLER = f"""
@I.ir_module
class Module:{KERNEL}
    @R.function
    def main(x: {VECTOR}):
        y = R.call_tir(Module.copy, (x,), {VECTOR})
        z = R.call_tir(Module.copy, (y,), {VECTOR})
        return z
"""
RECURSIVE = f"""
@R.function(name=NAME)
def f(x: {VECTOR}, c: R.Prim("bool")) -> {VECTOR}:
    y = x + weight
    if c:
        z = f(y, R.prim_value(False))
    else:
        z = y
    return z
"""
PROJECT = f"@R.function\ndef project(x: {VECTOR}):\n    y = x * 2\n    return y + weight"


def _parsed(text, symbol=None, **new_names):
    weight = rx.const(np.arange(20, dtype="float32"))
    program = from_source(text, {"weight": weight, "NAME": symbol})
    for node in post_order(program):
        if isinstance(node, rx.Var):
            node.vid.name_hint = new_names.get(node.name_hint, node.name_hint)
        elif isinstance(node, rx.tir.Var):
            set_field(node, "name", new_names.get(node.name, node.name))
    return program


def _calling(name, callee):
    builder, x = rx.BlockBuilder(rx.IRModule({name: callee})), rx.Var("x", rx.ObjectStructInfo())
    with builder.function("main", [x], pure=False):
        builder.emit_func_output(builder.emit(builder.get().get_global_var(name)(x)))
    return builder.get()


def _identity():
    return _parsed("@R.function(private=True)\ndef f(x: R.Object):\n    return x")


_LOCAL_SYMBOL = """
@R.function
def f(x: R.Object):
    @R.function
    def g(y: R.Object):
        R.func_attr({"symbol": "h"})
        return y
    return g(x)
"""


def _with_local_symbol():
    function = _parsed(_LOCAL_SYMBOL)
    local = function.body.blocks[0].bindings[0].value
    set_field(local, "attrs", rx.ir.Attrs(global_symbol="h"))
    return function


_LATE_SIZE = """
@R.function
def f(x: R.Tensor(ndim=1)):
    @R.function
    def g(y: R.Tensor(ndim=1)):
        with R.dataflow():
            inner = R.exp(y)
            z = R.exp(inner)
            R.output(z)
        return z
    n = T.int64()
    return R.match_cast(g(x), R.Tensor((n,)))
"""
_SIZES = '@R.function\ndef f(x: R.Tensor(("n", "n * 2", "T.max(n, 3)"))):\n    return x'

MISPRINTED = {
    "another_key": lambda: rx.IRModule({"main": _parsed(PROJECT)}),
    "two_keys": lambda: rx.IRModule(dict.fromkeys(["a", "b.c"], _parsed(PROJECT))),
    "variable_stored": lambda: _parsed(PROJECT, y="stored"),
    "function_stored": lambda: rx.IRModule.from_expr(_parsed(RECURSIVE, "stored")),
    "variable_like_function": lambda: _parsed(RECURSIVE, "dense", y="dense"),
    "parameter_like_function": lambda: _parsed(RECURSIVE, "dense", x="dense"),
    "result_like_function": lambda: _parsed(
        RECURSIVE.replace("return z", "return f(z, c)"), "dense", z="dense"
    ),
    "function_R": lambda: _parsed(RECURSIVE, "R"),
    "empty_name": lambda: _calling("", _identity()),
    "underscore": lambda: _calling("_helper", _identity()),
    "external_function": lambda: _calling("my.func", rx.ExternFunc("my.func")),
    "local_symbol": _with_local_symbol,
    "size_min": lambda: _parsed(_SIZES, n="min"),
    "size_like_inner_variable": lambda: _parsed(_LATE_SIZE, inner="n"),
    "kernel_key": lambda: _parsed(CALLER)["copy"].with_attr("tir.noalias", True),
}
# These call what they do not hold, or break a rule, so only a saved file gives them back unasked.
INCOMPLETE = {
    "without_module": lambda: _parsed(CALLER)["main"],
    "variable_like_kernel": lambda: _parsed(CALLER, y="copy")["main"],
    "undeclared_device": lambda: rx.IRModule.from_expr(
        _parsed('@R.function\ndef f(x: R.Tensor((2,), "int8", "cuda")):\n    return x')
    ),
}
