"""Importing a function of tensors. Importing this module skips the test file without PyTorch."""

import numpy as np
import pytest

import rx
from rx.frontend.torch import from_exported_program

torch = pytest.importorskip("torch")


class Lambda(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def rand(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def export(module, *example, dims=None):
    module = module if isinstance(module, torch.nn.Module) else Lambda(module)
    return torch.export.export(module, example, dynamic_shapes=dims)


def imported(module, *example, dims=None, **options):
    program = export(module, *example, dims=dims)
    mod = from_exported_program(program, unwrap_unit_return_tuple=True, **options)
    assert rx.analysis.well_formed(mod)
    return mod


def run(mod, *args):
    return rx.run(mod, *(x.numpy() if torch.is_tensor(x) else x for x in args))


def assert_matches(mod, function, *args):
    result, expected = run(mod, *args), function(*args).detach().numpy()
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
