"""`tvm.testing`. Nothing here needs a `conftest.py`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any, NoReturn

import pytest

from rx._lazy import np
from rx.arith import Analyzer
from rx.ir import ArgumentError, Device, IRModule, Target, assert_structural_equal, device

__all__ = [
    "CompareBeforeAfter",
    "assert_allclose",
    "assert_prim_expr_equal",
    "check_numerical_grads",
    "device_enabled",
    "enabled_targets",
    "exclude_targets",
    "fixture",
    "known_failing_targets",
    "main",
    "parameter",
    "parameters",
    "parametrize_targets",
    "requires_package",
    "skip_if_32bit",
    "slow",
]


def main() -> NoReturn:
    """Run pytest on the calling file, and exit."""
    file = sys._getframe(1).f_globals["__file__"]
    sys.exit(pytest.main([file, "-p", "rx.compat.plugin", *sys.argv[1:]]))


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    """Like NumPy's, but the shapes must be the same and `atol` is not 0."""
    __tracebackhide__ = True
    actual, desired = np.asarray(actual), np.asarray(desired)
    np.testing.assert_equal(actual.shape, desired.shape, "the shapes differ")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, verbose=verbose)


def check_numerical_grads(
    function: Callable[..., Any],
    input_values: Any,
    grad_values: Any,
    function_value: float | None = None,
    delta: float = 1e-3,
    atol: float = 1e-2,
    rtol: float = 0.1,
) -> None:
    """Compare gradients, in a list or a dict, with finite differences of a function of arrays.

    Each may be as far away as `atol` times the root of its size, plus `rtol` times its norm.
    """
    __tracebackhide__ = True
    is_named = isinstance(input_values, Mapping)
    inputs, grads = (dict(x if is_named else enumerate(x)) for x in (input_values, grad_values))

    def value_at(values: Mapping[Any, Any]) -> Any:
        return function(**values) if is_named else function(*values.values())

    centre = value_at(inputs) if function_value is None else function_value

    def rise(key: Any, index: Any, step: float) -> float:
        moved = np.array(inputs[key])
        moved[index] += step
        return float(value_at({**inputs, key: moved}) - centre)

    for key, given in grads.items():
        grad, shape = np.asarray(given), np.shape(inputs[key])
        if grad.shape != shape:
            raise AssertionError(f"input {key!r} has the shape {shape}, its gradient {grad.shape}")
        found = np.zeros(shape)
        for index in np.ndindex(shape):
            right = rise(key, index, delta)
            found[index] = right / delta
            if not np.isclose(found[index], grad[index], rtol, atol):  # Then it is worth more runs.
                near = right - rise(key, index, -delta)
                nearer = rise(key, index, delta / 2) - rise(key, index, -delta / 2)
                found[index] = (8 * nearer - near) / (6 * delta)
        distance = np.linalg.norm((found - grad).ravel())
        if (
            not distance
            <= atol * np.sqrt(found.size) + rtol * np.linalg.norm(found.ravel())
            < np.inf
        ):
            raise AssertionError(
                f"the gradient of input {key!r} is\n{grad}\nbut finite differences give\n{found}"
            )


def assert_prim_expr_equal(lhs: Any, rhs: Any) -> None:
    if not Analyzer().can_prove_equal(lhs, rhs):
        raise ArgumentError(f"`{lhs}` cannot be proved equal to `{rhs}`")


def parameter(
    *values: Any, ids: Sequence[str] | None = None, by_dict: Mapping[str, Any] | None = None
) -> Any:
    """A fixture that takes each value in turn. It is named by assigning it."""
    if by_dict is not None:
        if values or ids:
            raise ArgumentError("both `by_dict` and values or `ids` are given", "leave out one")
        ids, values = list(by_dict), tuple(by_dict.values())

    def value(*instance: object, request: pytest.FixtureRequest) -> Any:
        return request.param

    return pytest.fixture(value, params=values, ids=ids, scope="session")


def parameters(*value_sets: Sequence[Any], ids: Sequence[str] | None = None) -> list[Any]:
    """Fixtures that vary together: one for each place in the tuples given."""
    # They all read one parameter, which pytest finds only if the caller's module holds it.
    namespace = sys._getframe(1).f_globals
    shared = f"_parameters_{len(namespace)}"
    namespace[shared] = parameter(*value_sets, ids=ids)

    def component(index: int) -> Any:
        def value(*instance: object, **fixtures: Any) -> Any:
            return fixtures[shared][index]

        kinds = inspect.Parameter
        signature = [kinds("instance", kinds.VAR_POSITIONAL), kinds(shared, kinds.KEYWORD_ONLY)]
        vars(value)["__signature__"] = inspect.Signature(signature)
        return pytest.fixture(value)

    return [component(index) for index in range(len(value_sets[0]))]


def fixture(func: Callable[..., Any] | None = None, *, cache_return_value: bool = False) -> Any:
    """A pytest fixture. Each test gets a fresh value, with or without `cache_return_value`."""
    return pytest.fixture if func is None else pytest.fixture(func)


def enabled_targets() -> list[tuple[str, Device]]:
    return [("llvm", device("llvm"))]


def device_enabled(target: Any) -> bool:
    return device(Target(target).kind).exist


def parametrize_targets(*targets: Any) -> Any:
    """Give a test's `target` and `dev` each target in turn, skipping those without a device."""
    if len(targets) == 1 and inspect.isfunction(targets[0]):
        return parametrize_targets()(targets[0])

    def decorate(test: Any) -> Any:
        names = [name for name in ("target", "dev") if name in inspect.signature(test).parameters]
        cases = []
        for target in targets or ["llvm"]:
            values = {"target": target, "dev": device(Target(target).kind)}
            skip = pytest.mark.skipif(not device_enabled(target), reason=f"rx has no {target}")
            cases.append(pytest.param(*map(values.get, names), marks=skip, id=str(target)))
        return pytest.mark.parametrize(names, cases)(test) if names else test

    return decorate


def _is_cpu_among(targets: Iterable[Any]) -> bool:
    return any(str(target).startswith("llvm") for target in targets)


def exclude_targets(*targets: Any) -> Any:
    return pytest.mark.skipif(_is_cpu_among(targets), reason="the test excludes the CPU")


def known_failing_targets(*targets: Any) -> Any:
    return pytest.mark.xfail(_is_cpu_among(targets), reason="the test is known to fail on the CPU")


def requires_package(*packages: str) -> Any:
    missing = [name for name in packages if find_spec(name.partition(".")[0]) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def skip_if_32bit(reason: str) -> Any:
    return pytest.mark.skipif(sys.maxsize < 2**32, reason=reason)


def slow(test: Any) -> Any:
    """Slow tests run like any other."""
    return test


class CompareBeforeAfter:
    """A test that `transform` turns `before` into `expected`, or raises it.

    Each of the two is a module, a function, or a method that returns one.
    """

    def _part(self, name: str) -> Any:
        part = getattr(self, name if hasattr(self, name) else name.capitalize())
        return part() if inspect.ismethod(part) else part

    def test_compare(self) -> None:
        before, expected, transform = map(self._part, ("before", "expected", "transform"))
        module = before if isinstance(before, IRModule) else IRModule({"main": before})
        if isinstance(expected, type) and issubclass(expected, Exception):
            with pytest.raises(expected):
                transform(module)
        elif module is before:
            assert_structural_equal(transform(module), expected)
        else:
            pair = transform(module)["main"], expected
            assert_structural_equal(*(func.without_attr("global_symbol") for func in pair))


# `requires_cuda`, `has_cuda` and their kin. Of TVM's features, rx has the CPU and some GPUs.

_PRESENT = "cpu llvm llvm_min_version llvm_minimum_version".split()
_DEVICES = {"cuda": ["cuda"], "opencl": ["opencl"], "gpu": ["cuda", "opencl"]}
_ABSENT = """
    aarch64 aarch64_sme aarch64_sve adreno_clml adreno_opencl adreno_opencl_real
    adreno_opencl_vulkan adreno_vulkan aprofile_aem_fvp arm arm_dot arm_fp16 cmsisnn corstone300
    cpu_feature cublas cuda_compute cuda_compute_version cudagraph cudnn cutlass ethosn ethosu
    flashinfer hexagon hexagon_toolchain hipblas libtorch matrixcore metal micro mrvl multi_gpu
    nccl nnapi nvcc_version nvptx nvshmem openclml rocm rpc tensorcore vitis_ai vulkan webgpu
    x86 x86_amx x86_avx512 x86_vnni
""".split()


def _has(feature: str) -> bool:
    return feature in _PRESENT or any(Device(kind).exist for kind in _DEVICES.get(feature, ()))


class Requirement:
    """A decorator that skips a test if a feature is absent."""

    def __init__(self, feature: str) -> None:
        self._feature = feature

    def __call__(
        self, *version: Any, support_required: str = "compile-and-run", **parts: Any
    ) -> Any:
        """Mark a test, or give the decorator for a version. rx has every version or none."""
        for key in parts.keys() - {"major_version", "minor_version", "release_version", "exact"}:
            raise ArgumentError(f"a requirement has no option `{key}`")
        (mark,) = self.marks(support_required=support_required)
        return mark(version[0]) if version and callable(version[0]) else mark

    def marks(self, support_required: str = "compile-and-run") -> list[pytest.MarkDecorator]:
        levels = "compile-and-run", "compile-only", "optional"
        if support_required not in levels:
            raise ArgumentError(f"unknown support {support_required!r}", f"use one of {levels}")
        only_builds = support_required == "compile-only" and self._feature in _DEVICES
        runs = support_required == "optional" or only_builds or _has(self._feature)
        return [pytest.mark.skipif(not runs, reason=f"rx has no {self._feature}")]


def _question(feature: str) -> Callable[..., bool]:
    def has(*version: Any, **parts: Any) -> bool:
        """Whether rx has the feature, which holds for every `version` and its `parts` or none."""
        return _has(feature)

    return has


_NAMES: dict[str, Any] = {"uses_gpu": Requirement("cpu")}
for _feature in [*_PRESENT, *_DEVICES, *_ABSENT]:
    _NAMES |= {
        f"requires_{_feature}": Requirement(_feature),
        f"has_{_feature}": _question(_feature),
    }
globals().update(_NAMES)

__all__ += _NAMES
