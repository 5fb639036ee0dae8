"""What `tvm.relax.testing` has for virtual machines. It registers the "test.vm.*" functions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rx.backend import Executable, VirtualMachine
from rx.ir import Device, Tensor, register_func
from rx.runtime import tensor

__all__ = [
    "LibCompareVMInstrument",
    "add",
    "add_scalar",
    "check_if_defined",
    "check_saved_func",
    "equal_zero",
    "get_device_id",
    "identity_packed",
    "move",
    "mul",
    "subtract_one",
    "tile_packed",
]


def move(src: Any) -> Any:
    return src


def add(a: Tensor, b: Tensor) -> Tensor:
    return tensor(np.add(a, b))


def mul(a: Tensor, b: Tensor) -> Tensor:
    return tensor(np.multiply(a, b))


def equal_zero(a: Tensor) -> Tensor:
    return tensor(np.equal(a, 0).all())


def subtract_one(a: Tensor) -> Tensor:
    return tensor(np.subtract(a, np.ones((), a.dtype.numpy)))


def identity_packed(a: Tensor, b: Tensor) -> Tensor:
    return b.copyfrom(a)


def tile_packed(a: Tensor, b: Tensor) -> Tensor:
    return b.copyfrom(np.tile(a, (1, 2)))


def add_scalar(a: Any, b: Any) -> Any:
    return a + b


def get_device_id(device: Device) -> int:
    return device.index


def check_if_defined(obj: Any) -> bool:
    return obj is not None


for _function in (
    *(move, add, mul, equal_zero, subtract_one, identity_packed, tile_packed),
    *(add_scalar, get_device_id, check_if_defined),
):
    register_func(f"test.vm.{_function.__name__.removesuffix('_packed')}", _function)


def check_saved_func(vm: VirtualMachine, func_name: str, *inputs: Any) -> Any:
    """Call a function directly and through `save_function`, which must agree; give the result."""
    saved_name = f"{func_name}_saved"
    vm.save_function(func_name, saved_name, *inputs)
    result = vm[func_name](*inputs)
    np.testing.assert_allclose(np.asarray(vm[saved_name]()), np.asarray(result), 1e-7, 1e-7)
    return result


class LibCompareVMInstrument:
    """An instrument that runs each kernel again from another executable, which must agree.

    The last argument of a kernel is taken for its output.
    """

    def __init__(
        self,
        mod: Executable,
        device: Device,
        verbose: bool = True,
        rtol: float = 1e-5,
        atol: float = 1e-5,
    ) -> None:
        self.mod, self.device, self.verbose = mod, device, verbose
        self.rtol, self.atol = rtol, atol

    def compare(
        self,
        name: str,
        ref_args: Sequence[Any],
        new_args: Sequence[Any],
        ret_indices: Iterable[int],
    ) -> None:
        self.mod[name](*new_args)
        for index in ret_indices:
            pair = np.asarray(new_args[index]), np.asarray(ref_args[index])
            np.testing.assert_allclose(*pair, self.rtol, self.atol, err_msg=f"in `{name}`")
        if self.verbose:
            print(f"{name} agrees")

    def skip_instrument(self, func: Any, name: str, before_run: bool, *values: Any) -> bool:
        """Override this to leave out some calls."""
        return False

    def __call__(self, func: Any, name: str, before_run: bool, ret_val: Any, *args: Any) -> None:
        if before_run or not self.mod.implements_function(name):
            return
        if all(isinstance(arg, Tensor) for arg in args) and not self.skip_instrument(
            func, name, before_run, ret_val, *args
        ):
            # The output starts afresh, or a kernel that wrote nothing would agree.
            copies = [*map(tensor, args[:-1]), Tensor(np.zeros_like(args[-1]))]
            self.compare(name, args, copies, [len(args) - 1])
