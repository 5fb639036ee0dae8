"""Running the functions that `SetupTrainer` has made, and keeping the values between steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rx._lazy import np
from rx.backend import VirtualMachine
from rx.core import Var
from rx.ir import (
    ArgumentError,
    Device,
    Error,
    IRModule,
    ShapeError,
    Tensor,
    UnknownNameError,
    count,
    suggest,
)
from rx.runtime import tensor
from rx.training import _setup
from rx.training.optimizer import fixed_shape

Values = Sequence[Any] | Mapping[str, Any]


class _Held:
    """The current values of the parameters, or of the states."""

    def __init__(self, noun: str, variables: Sequence[Var], device: Device) -> None:
        self._noun, self._variables, self._device = noun, variables, device
        self._names = [var.name_hint for var in variables]
        self.values: list[Any] = [None] * len(variables)
        self.are_unchosen = False  # Whether they are zeros that the user has not asked for.

    def fill(self, make: Callable[[list[int]], Any]) -> None:
        self.load([make(fixed_shape(x)).astype(_info(x).dtype.numpy) for x in self._variables])

    def load(self, given: Values) -> None:
        """Nothing changes unless all of it fits."""
        if isinstance(given, Mapping):
            places = list(map(self._place, given))
            given = list(given.values())
        elif not isinstance(given, (list, tuple)):
            raise ArgumentError(f"expected a list or a dict, got {type(given).__name__}")
        elif len(places := list(range(len(self.values)))) != len(given):
            wanted = count(len(places), self._noun)
            raise ArgumentError(f"the model has {wanted}, but is given {len(given)}")
        for place, value in zip(places, list(map(self._fitting, places, given)), strict=True):
            self.values[place] = value
        self.are_unchosen = False

    def require_learning(self, gradients: Sequence[Tensor]) -> None:
        """Layers that all start from zeros hold each other there."""
        for name, gradient in zip(self._names, gradients, strict=True):
            if (array := gradient.numpy()).size and not array.any():
                raise Error(
                    f"the parameters start from zeros, at which `{name}` has no gradient",
                    "call `xaiver_uniform_init_params` or `load_params`; "
                    "or `zero_init_params`, if you mean zeros",
                )
        self.are_unchosen = False

    def _place(self, name: str) -> int:
        if (found := self._names.count(name)) != 1:
            remedy = "give a list" if found else suggest(name, self._names)
            raise UnknownNameError(f"the model has {count(found, self._noun)} `{name}`", remedy)
        return self._names.index(name)

    def _fitting(self, place: int, value: Any) -> Tensor:
        var, copy = self._variables[place], tensor(value, self._device)
        sinfo, shape = _info(var), tuple(copy.shape)
        sizes = [getattr(size, "value", None) for size in sinfo.shape or ()]
        differs = any(size not in (None, n) for size, n in zip(sizes, shape, strict=False))
        if differs or sinfo.ndim not in (-1, len(shape)) or sinfo.dtype not in ("", copy.dtype):
            raise ShapeError(f"`{var}` is {sinfo}, but is given {copy.dtype} of shape {shape}")
        return copy

    def complete(self) -> list[Tensor]:
        for name, value in zip(self._names, self.values, strict=True):
            if value is None:
                raise Error(f"the {self._noun} `{name}` has no value", "load or initialise it")
        return self.values

    def exported(self) -> dict[str, Tensor]:
        pairs = zip(self._names, self.complete(), strict=True)
        return {self._names[self._place(name)]: tensor(value) for name, value in pairs}


def _info(var: Var) -> Any:
    return var.struct_info


def _xavier(shape: list[int]) -> Any:
    fans = sum(shape[:2]) * math.prod(shape[2:])
    bound = math.sqrt(6 / max(fans, 1))
    return np.random.uniform(-bound, bound, shape)


def _listed(values: Any) -> Sequence[Any]:
    return values if isinstance(values, (list, tuple)) else [values]


class Trainer:
    """Holds the parameters, the model's states and the optimizer's, and takes steps.

    train_mod: A result of `SetupTrainer`, which `vm` has been built from.
    zero_init_param_state: Start from zeros, unless the module comes from `as_backbone`.
    """

    BACKBONE_FUNC, BACKBONE_LOSS_FUNC = _setup.BACKBONE, _setup.LOSS
    ADJOINT_FUNC, OPTIMIZER_FUNC = _setup.ADJOINT, _setup.OPTIMIZER

    def __init__(
        self,
        train_mod: IRModule,
        vm: VirtualMachine,
        device: Device,
        zero_init_param_state: bool = True,
    ) -> None:
        if "optim_state" not in train_mod.attrs:
            raise ArgumentError("the module is not set up for training", "apply `SetupTrainer`")
        self.mod, self.vm, self.device = train_mod, vm, device
        self._inputs, params, states = _setup.parts_of(train_mod)
        self._params = _Held("parameter", params, device)
        self._states = _Held("state", states, device)
        self._optim_state = tuple(train_mod.attrs["optim_state"])
        attrs = train_mod[self.BACKBONE_FUNC].attrs
        for held, key in ((self._params, "params"), (self._states, "initial_state")):
            if attrs.get(key):
                held.load(list(attrs[key]))
            elif zero_init_param_state and key not in attrs:
                held.fill(np.zeros)
                held.are_unchosen = True

    def xaiver_uniform_init_params(self) -> None:
        """Glorot's uniform values, from `numpy.random`. Axes after the first two are a window's."""
        self._params.fill(_xavier)

    def zero_init_params(self) -> None:
        self._params.fill(np.zeros)

    def zero_init_states(self) -> None:
        self._states.fill(np.zeros)

    def load_params(self, params: Values) -> None:
        """Copy in all of them from a list, or some of them by name."""
        self._params.load(params)

    def load_states(self, states: Values) -> None:
        """Copy in all of them from a list, or some of them by name."""
        self._states.load(states)

    def export_params(self) -> dict[str, Tensor]:
        """Copies, by name."""
        return self._params.exported()

    def export_states(self) -> dict[str, Tensor]:
        """Copies of the model's, by name. The optimizer's are in `export_optimizer_state`."""
        return self._states.exported()

    def export_optimizer_state(self) -> list[Tensor]:
        """Copies of what the optimizer remembers, which training needs in order to go on."""
        return list(map(tensor, self._optim_state))

    def load_optimizer_state(self, state: Sequence[Any]) -> None:
        """Copy in what `export_optimizer_state` gave."""
        infos = _info(self.mod[self.OPTIMIZER_FUNC].params[-1]).fields
        variables = [Var(f"state_{place}", info) for place, info in enumerate(infos)]
        (held := _Held("optimizer state", variables, self.device)).load(state)
        self._optim_state = tuple(held.complete())

    def predict(self, *input_instances: Any) -> Any:
        """The backbone's prediction, or a tuple of them. The states do not change."""
        results = self.vm[self.BACKBONE_FUNC](*self._arguments(input_instances))
        if not isinstance(results, (list, tuple)):
            return results
        predictions = results[: len(results) - len(self._states.values)]
        return predictions[0] if len(predictions) == 1 else predictions

    def update(self, input_instances: Any, targets: Any) -> Tensor:
        """Take one step, and return the loss before it. Several inputs or targets go in a list."""
        arguments = *self._arguments(_listed(input_instances)), *_listed(targets)
        value, gradients = self.vm[self.ADJOINT_FUNC](*arguments)
        loss, *states = _listed(value)
        if self._params.are_unchosen and len(gradients) > 1 and float(loss):
            self._params.require_learning(gradients)
        step = self.vm[self.OPTIMIZER_FUNC]
        params, self._optim_state = step(tuple(self._params.values), gradients, self._optim_state)
        # A new state may be an input itself, whose array the caller will fill again.
        self._params.values, self._states.values = list(params), list(map(tensor, states))
        return loss  # type: ignore[no-any-return]

    def _arguments(self, inputs: Sequence[Any]) -> list[Any]:
        if len(inputs) != len(self._inputs):
            wanted = count(len(self._inputs), "input")
            raise ArgumentError(f"the backbone takes {wanted}, but is given {len(inputs)}")
        return [*inputs, *self._params.complete(), *self._states.complete()]
