"""`tvm.relax.testing.lib_comparator`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rx.backend import Executable
from rx.ir import Device, Tensor
from rx.runtime import tensor

__all__ = ["LibCompareVMInstrument"]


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
