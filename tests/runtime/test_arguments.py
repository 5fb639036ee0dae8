"""Arguments by name, and tensors of other libraries."""

import numpy as np
import pytest

import rx
from rx.script import I, R, T

A, B = np.float32([5, 7]), np.float32([1, 2])


@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2,), "float32"), entry: R.Tensor((2,), "float32")):
        return x - entry

    @R.function
    def other(self: R.Tensor((2,), "float32"), function: R.Tensor((2,), "float32")):
        R.func_attr({"input_names": {"function": "input.1"}})
        return self - function

    @T.prim_func
    def copy(source: T.Buffer((2,), "float32"), target: T.Buffer((2,), "float32")):
        for i in range(2):
            target[i] = source[i]


def machine(name):
    return rx.VirtualMachine(rx.build(Module, "llvm"), rx.cpu())[name]


CALLERS = {
    "run": lambda name: lambda *args, **named: rx.run(Module[name], *args, **named),
    "call": lambda name: Module[name],
    "trace": lambda name: lambda *args, **named: rx.trace(Module[name], *args, **named).result,
    "machine": machine,
}
each_way = pytest.mark.parametrize("caller", CALLERS.values(), ids=list(CALLERS))


@each_way
def test_by_name(caller):
    main, other = caller("main"), caller("other")
    results = [main(entry=B, x=A), main(A, entry=B), other(function=B, self=A)]
    for result in [*results, other(A, **{"input.1": B})]:
        assert np.asarray(result).tolist() == [4, 5]


@each_way
@pytest.mark.parametrize(
    ("args", "named", "message"),
    [
        ((A,), {"entri": B}, "no parameter `entri`(.|\n)*did you mean `entry`"),
        ((A,), {"q": B}, "it takes `x`, `entry`"),
        ((A,), {"x": B}, "given `x` twice"),
        ((A, B, B), {"entry": B}, "given `entry` twice"),
        ((), {"x": A}, "no argument for `entry`"),
    ],
)
def test_a_call_that_python_would_refuse(caller, args, named, message):
    with pytest.raises(rx.ArgumentError, match=message):
        caller("main")(*args, **named)


def test_with_a_module_only_a_string_names_the_function():
    for run in (lambda **named: rx.run(Module, **named)), rx.runtime.Interpreter(Module).run:
        assert run(x=A, entry=B).tolist() == [4, 5]
        assert run(self=B, function=A, entry="other").tolist() == [-4, -5]
    with pytest.raises(rx.KindError, match="name of a function in a module"):
        rx.run(Module["other"], A, B, entry="other")


def test_a_kernel_s_parameters_have_their_buffers_names():
    target = np.zeros(2, "float32")
    rx.run(Module, target=target, source=A, entry="copy")
    assert target.tolist() == [5, 7]


def test_a_name_that_two_parameters_have():
    first, second = (rx.Var("x", R.Tensor((2,), "float32")) for _ in range(2))
    with pytest.raises(rx.ArgumentError, match="several parameters named `x`"):
        rx.run(rx.Function([first, second], first), A, x=B)


def test_a_capsule_is_shared_and_used_once():
    array = np.arange(6, dtype="int16").reshape(2, 3).T
    tensor = rx.runtime.from_dlpack(capsule := array.__dlpack__())
    tensor[0, 1] = 9
    assert tensor.numpy().tolist() == array.tolist() == [[0, 9], [1, 4], [2, 5]]
    with pytest.raises(rx.ArgumentError, match="used before"):
        rx.runtime.from_dlpack(capsule)
    with pytest.raises(rx.KindError, match="neither a DLPack capsule"):
        rx.runtime.from_dlpack([1, 2])


def test_a_capsule_from_pytorch_outlives_its_tensor():
    torch = pytest.importorskip("torch")
    tensor = rx.runtime.from_dlpack(torch.utils.dlpack.to_dlpack(torch.arange(1000.0)))
    torch.zeros(1000)
    assert tensor.numpy().tolist() == list(range(1000))
